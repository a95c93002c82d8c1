"""Our own `PromptLookup`, with a fixed draft length."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bench.costs import LONGEST_DRAFT
from bench.engines.drafting.copying import copied_drafts
from bench.engines.drafting.index import Ints, shared_start
from bench.engines.drafting.simulator import DrafterSimulator, Drafting, Steps
from bench.engines.drafting.transcript import Transcript
from decoder.strategies.costs import MAX_DRAFT

_SIZES = (1, 2, 3, 4, 6, 12)


def _drafts(request: Transcript) -> tuple[Ints, Ints]:
    """For each place in the answer, where its draft starts and how long it may be."""
    sources = np.zeros_like(request.places)
    for size in _SIZES:
        latest = request.repeats(size).latest[request.start : -1]
        sources = np.where(latest > 0, latest, sources)
    # A draft stops after an end token.
    is_end = np.any(request.tokens == np.array(list(request.end_tokens))[:, None], axis=0)
    ends = np.append(np.flatnonzero(is_end), len(request.tokens))
    next_end = ends[np.searchsorted(ends, sources)]
    longest = np.where(next_end < request.places, np.minimum(request.room, next_end + 1 - sources), request.room)
    return sources, longest * (sources > 0)


def lookup_runs(prompt: Sequence[int], answer: Sequence[int]) -> list[int]:
    """At each place in `answer`, how many looked-up tokens would be accepted; -1 where nothing is found."""
    request = Transcript(prompt, answer)
    tokens, (sources, _) = request.tokens, _drafts(request)
    return [
        shared_start(tokens[source:], tokens[place : place + MAX_DRAFT]) if source else -1
        for place, source in zip(request.places, sources, strict=True)
    ]


@dataclass(frozen=True)
class Lookup(DrafterSimulator):
    name = "decoder/lookup"
    releases = ("decoder",)

    k: int = 4

    def __post_init__(self) -> None:
        self._require("k", 1, LONGEST_DRAFT)

    @property
    def flags(self) -> str:
        return f"strategy=decoder.PromptLookup(length={self.k})"

    def start(self) -> Drafting:
        return self._steps

    def _steps(self, request: Transcript) -> Steps:
        sources, longest = request.once(_drafts)
        return copied_drafts(request, sources, np.minimum(self.k, longest), self.k, loops=True)
