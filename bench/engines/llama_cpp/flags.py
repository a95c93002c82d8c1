"""llama-server's releases and flags."""

from collections.abc import Mapping

# The releases that the rules were checked against. Their drafts differ.
LLAMA, OLD_LLAMA = "llama-server f5e6915", "llama-server b9222"
# What a build calls itself. conda-forge's gives its commit and no number, and llama-cpp-python its own version.
BUILDS = {LLAMA: ("f5e6915", "llama-cpp-python 0.3.38"), OLD_LLAMA: ("b9222-", "3c585b3")}
LONG_DRAFTS = "--spec-type ngram-simple --spec-ngram-simple-size-m 64"  # with which every width can be timed


def llama_flags(kind: str, options: Mapping[str, int]) -> str:
    return " ".join([f"--spec-type {kind}", *(f"--spec-{kind}-{name} {value}" for name, value in options.items())])
