"""The five conclusions of goinfer, the engine that optimistic forward comes from, judged on this run."""
