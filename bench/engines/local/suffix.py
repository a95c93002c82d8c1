"""Our own `SuffixLookup`: the library's drafter itself, given the logged tokens in place of a model's."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from bench.costs import LONGEST_DRAFT, StepCosts
from bench.engines.drafting.index import shared_start
from bench.engines.drafting.simulator import DrafterSimulator, Drafting, Steps
from bench.engines.drafting.transcript import Transcript
from decoder.strategies.costs import MAX_DRAFT
from decoder.strategies.suffix import MOST_MEMORY_TOKENS
from decoder.strategies.suffix.memory import Memory

_USUAL_COSTS = StepCosts(step_seconds=1, extra_token_seconds=0.1)


@dataclass(frozen=True)
class Suffix(DrafterSimulator):
    name = "decoder/suffix"
    releases = ("decoder",)
    remembers = True

    k: int = 0  # 0 drafts as far as it pays
    memory: int = 1_000_000

    def __post_init__(self) -> None:
        self._require("k", 0, LONGEST_DRAFT)
        self._require("memory", 0, MOST_MEMORY_TOKENS)

    @property
    def flags(self) -> str:
        given = [f"length={self.k}"] * bool(self.k) + [f"memory_tokens={self.memory}"] * (self.memory != Suffix.memory)
        return f"strategy=decoder.SuffixLookup({', '.join(given)})"

    def start(self) -> Drafting:
        return self.start_at(None)

    def start_at(self, costs: StepCosts | None) -> Drafting:
        costs = costs if costs and len(costs.by_draft()) else _USUAL_COSTS
        relative = costs.by_draft()[: MAX_DRAFT + 1] / costs.step_seconds
        return partial(self._steps, Memory(self.memory), None if self.k else relative.tolist())

    def _steps(self, memory: Memory, costs: list[float] | None, request: Transcript) -> Steps:
        tokens, longest = request.tokens, self.k or MAX_DRAFT
        drafting = memory.begin(tokens[: request.start], len(request.places), request.end_tokens)
        by_draft, accepted, seen, place = np.zeros(longest + 1, np.int64), 0, request.start, request.start + 1
        while place < len(tokens):
            drafting.add(tokens[seen:place])
            draft = drafting.draft(min(longest, request.limit - 1 - place), costs)
            agreed = shared_start(np.array(draft, np.int64), tokens[place : place + len(draft)]) if draft else 0
            by_draft[len(draft)] += 1
            accepted, seen, place = accepted + agreed, place, place + agreed + 1
        drafting.add(tokens[seen:])
        drafting.finish()
        return Steps(by_draft, accepted)
