import math
from typing import Annotated, Any

from msgspec.structs import replace

from bench.costs import StepCosts
from bench.fields import NOT_EMPTY, Size
from bench.lab.records import AnswerBlock
from bench.runs.records import Study

FEW_PROMPTS = 8  # under this, a comparison of sets says little


class Curves(Study[AnswerBlock], kw_only=True, tag="curves"):
    block_type, uses_the_clock = AnswerBlock, False
    models: Annotated[tuple[str, ...], NOT_EMPTY]
    compares: bool = False  # the last set is the real one, and the others stand in for it
    for_drafts: bool = False  # it serves only the estimates of drafts
    narrows: str | None = None  # more answers for another study, at the temperatures around each crossover
    together: Size = 1  # pairs in a round, which share their steps
    costs: StepCosts | None = None  # of an engine to project for

    @property
    def builds_on(self) -> str | None:
        return self.narrows

    def pairs_a_round(self) -> int:
        return self.together

    def without_rollback(self) -> "Curves | None":
        return None if self.for_drafts or self.narrows else replace(self, draft_model=None)

    def allows(self, block: AnswerBlock) -> bool:
        text, is_its_cell = block.text, block.set in self.sets and block.temperature in self.temperatures
        is_scored = math.isfinite(text.hit_rate + text.entropy_bits) and bool(text.lookup_runs)
        return is_its_cell and is_scored and bool(text.draft_acceptance) == bool(self.draft_model)

    def describe(self, block: AnswerBlock, arm: str | None) -> dict[str, Any]:
        return {"strategy": "plain", "sampler": "fused"}
