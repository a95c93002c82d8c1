"""llama.cpp's `ngram-map-k` and `ngram-map-k4v`.

Both draft m tokens after an indexed copy of the last n, and from then on as many as that key last had accepted.
"""

from dataclasses import dataclass

from bench.costs import LONGEST_DRAFT
from bench.engines.drafting.simulator import DrafterSimulator, Drafting
from bench.engines.llama_cpp.flags import LLAMA, OLD_LLAMA, llama_flags
from bench.engines.llama_cpp.map_slot import Slot


@dataclass(frozen=True)
class NgramMapK(DrafterSimulator):
    name = "llama.cpp/ngram-map-k"
    releases = (LLAMA,)

    n: int = 12
    m: int = 48

    def __post_init__(self) -> None:
        self._require("n", 1, LONGEST_DRAFT)
        self._require("m", 1, LONGEST_DRAFT)

    @property
    def flags(self) -> str:
        return llama_flags("ngram-map-k", {"size-n": self.n, "size-m": self.m})

    def start(self) -> Drafting:
        return Slot(self.n, self.m).steps


@dataclass(frozen=True)
class NgramMapK4v(NgramMapK):
    """Drafts only from a key's `hits`-th use, and while one of up to four continuations clearly leads."""

    name = "llama.cpp/ngram-map-k4v"

    hits: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("hits", 1, LONGEST_DRAFT)

    @property
    def flags(self) -> str:
        return llama_flags("ngram-map-k4v", {"size-n": self.n, "size-m": self.m, "min-hits": self.hits})

    def start(self) -> Drafting:
        return Slot(self.n, self.m, self.hits).steps


@dataclass(frozen=True)
class OldNgramMapK(NgramMapK):
    """After a longer prompt, it takes the whole of a shorter one to be indexed already."""

    name = "llama.cpp/ngram-map-k-old"
    releases = (OLD_LLAMA,)

    def start(self) -> Drafting:
        return Slot(self.n, self.m, trims=False).steps
