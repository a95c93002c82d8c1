"""vLLM's `ngram`: k tokens that followed the longest earlier copy of the last `min` to `max`."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bench.costs import LONGEST_DRAFT
from bench.engines.drafting.copying import copied_drafts
from bench.engines.drafting.simulator import DrafterSimulator, Drafting, Steps
from bench.engines.drafting.transcript import Transcript
from bench.engines.vllm.flags import LONGEST_VLLM_MATCH, OLD_VLLM, VLLM, vllm_flags


@dataclass(frozen=True)
class VllmNgram(DrafterSimulator):
    """The latest copy wins. The newest token fills the draft up, so every step verifies k, match or not."""

    name = "vllm/ngram"
    releases = (VLLM,)

    min: int = 5
    max: int = 5
    k: int = 5  # vLLM has no default for it

    def __post_init__(self) -> None:
        self._require("max", 1, LONGEST_VLLM_MATCH)
        self._require("min", 1, self.max)
        self._require("k", 1, LONGEST_DRAFT)

    @classmethod
    def of(cls, given: dict[str, int]) -> Self:
        """Where only one bound is given, the other copies it."""
        bound = given.get("min", given.get("max", cls.max))
        return cls(**{"min": bound, "max": bound} | given)

    @property
    def flags(self) -> str:
        return vllm_flags(
            method="ngram", num_speculative_tokens=self.k, prompt_lookup_min=self.min, prompt_lookup_max=self.max
        )

    def start(self) -> Drafting:
        return self._steps

    def _steps(self, request: Transcript) -> Steps:
        match = request.match(self.max)
        sources = np.where(match.length >= self.min, match.latest, request.places - 1)
        return copied_drafts(request, sources, np.full_like(sources, self.k), self.k)


@dataclass(frozen=True)
class OldVllmNgram(VllmNgram):
    """The earliest copy wins, and nothing is filled up."""

    name = "vllm/ngram-old"
    releases = (OLD_VLLM,)

    def _steps(self, request: Transcript) -> Steps:
        match = request.match(self.max)
        lengths = np.minimum(self.k, request.places - match.earliest) * (match.length >= self.min)
        return copied_drafts(request, match.earliest, lengths, self.k)
