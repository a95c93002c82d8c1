"""What every engine's drafting rules are built from. They work on token ids alone."""
