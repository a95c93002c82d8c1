"""llama.cpp's `ngram-simple`: up to m tokens that followed the latest earlier copy of the last n."""

from dataclasses import dataclass

import numpy as np

from bench.costs import LONGEST_DRAFT
from bench.engines.drafting.copying import copied_drafts
from bench.engines.drafting.index import Ints
from bench.engines.drafting.simulator import DrafterSimulator, Drafting, Steps
from bench.engines.drafting.transcript import Transcript
from bench.engines.llama_cpp.flags import LLAMA, OLD_LLAMA, llama_flags
from decoder._jit.compile import kernel


@kernel
def _drafts(latest: Ints, start: int, room: Ints, n: int, m: int, sources: Ints, lengths: Ints) -> None:
    for index in range(len(sources)):
        known, source = start + index - 1, latest[start + index]
        if source == known:  # the server keeps the newest token apart, and never copies it
            source = latest[source]
        length = min(m, known - source)
        # A copy at the very start is never found, and a draft shorter than the key is dropped.
        if known > n + m + 1 and source > n and length >= n:
            sources[index], lengths[index] = source, min(length, room[index])


@dataclass(frozen=True)
class NgramSimple(DrafterSimulator):
    name = "llama.cpp/ngram-simple"
    releases = (LLAMA, OLD_LLAMA)

    n: int = 12
    m: int = 48

    def __post_init__(self) -> None:
        self._require("n", 1, LONGEST_DRAFT)
        self._require("m", 1, LONGEST_DRAFT)

    @property
    def flags(self) -> str:
        return llama_flags("ngram-simple", {"size-n": self.n, "size-m": self.m})

    def start(self) -> Drafting:
        return self._steps

    def _steps(self, request: Transcript) -> Steps:
        sources, lengths = np.zeros((2, len(request.places)), np.int64)
        _drafts(request.repeats(self.n).latest, request.start, request.room, self.n, self.m, sources, lengths)
        return copied_drafts(request, sources, lengths, self.m)
