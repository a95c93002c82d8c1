"""What every engine's drafter simulators are built from. They work on token ids alone."""
