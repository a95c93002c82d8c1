"""llama-server's releases and flags."""

from collections.abc import Mapping

from bench.engines.launching import Flags, Launching, named, split_off
from bench.engines.llama_cpp.levers import LEVERS

# The releases that the drafter simulators were checked against. Their drafts differ.
LLAMA, OLD_LLAMA = "llama-server f5e6915", "llama-server b9222"
# What a build calls itself. conda-forge's gives its commit and no number, and llama-cpp-python its own version.
BUILDS = {LLAMA: ("f5e6915", "llama-cpp-python 0.3.38"), OLD_LLAMA: ("b9222-", "3c585b3")}
LONG_DRAFTS = "--spec-type ngram-simple --spec-ngram-simple-size-m 64"  # with which every width can be timed


def llama_flags(kind: str, options: Mapping[str, int]) -> str:
    return " ".join([f"--spec-type {kind}", *(f"--spec-{kind}-{name} {value}" for name, value in options.items())])


class LlamaLaunching(Launching):
    levers = LEVERS
    timing = tuple(LONG_DRAFTS.split())

    def draft_model(self, model: str) -> Flags:
        return "--spec-type", "draft-simple", "--spec-draft-model", model

    def drafts_by_a_model(self, flags: Flags) -> bool:
        kinds = " ".join(split_off(flags, named("--spec-type"))[1])
        return "draft-" in kinds and "ngram" not in kinds

    def with_lengths(self, flags: Flags, lengths: Mapping[int, int]) -> Flags:
        return *split_off(flags, named("--spec-draft-n-max"))[0], "--spec-draft-n-max", str(max(lengths.values()))
