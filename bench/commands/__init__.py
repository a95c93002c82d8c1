"""One module a command: a dataclass of its options, and a function of them that bears its name."""
