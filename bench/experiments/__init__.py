"""The experiments, one folder each. None imports another: see docs/architecture.md."""
