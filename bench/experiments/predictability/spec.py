import math
from typing import Annotated, Any

from bench.experiments.records import Answer
from bench.runs.plan import SMALL, Presets, Request
from bench.runs.records import NOT_EMPTY, Amount, Record, Seconds, Study
from bench.stats.bootstrap import Estimate

# `compare` and `predict` take their seconds for each set and model.
_PRESETS = Presets("""
study       | preset  | seconds | tokens | temperatures                             | followed                   | sets
run         | quick   | 8       | 24     | 0.2, 1                                   |                            | filler, filler-chat, loop, prose, chat
run         | default | 75      | 96     | 0.1, 0.2, 0.3, 0.7, 1                    | filler, filler-chat, prose | filler, filler-chat, loop, random, prose, chat, edit
run         | full    | 170     | 96     | 0, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1, 1.5 | filler, filler-chat, prose | filler, filler-chat, loop, random, prose, chat, code, edit, document
other sizes | quick   | 5       | 16     | 0.2, 1                                   |                            | filler, filler-chat, prose
other sizes | default | 75      | 96     | 0.1, 0.3, 0.7, 1                         | filler, filler-chat, prose | filler, filler-chat, prose
other sizes | full    | 150     | 96     | 0.1, 0.3, 0.7, 1                         | filler, filler-chat, prose | filler, filler-chat, prose
crossover   | quick   | 3       | 16     | 0.2, 1                                   |                            | filler, filler-chat, prose
crossover   | default | 40      | 64     | 0.1, 0.3, 0.7, 1, 1.5                    |                            | filler, filler-chat, prose
crossover   | full    | 150     | 64     | 0.1, 0.3, 0.7, 1, 1.5                    | filler, filler-chat, prose | filler, filler-chat, prose
draft       | full    | 50      | 96     | 0, 0.7, 1.5                              |                            | chat
compare     | quick   | 5       | 96     | 0.7                                      |                            |
compare     | default | 60      | 96     | 0.2, 0.7, 1, 1.5                         |                            |
compare     | full    | 175     | 96     | 0.2, 0.7, 1, 1.5                         |                            |
no timing   | quick   | 3       | 32     | 0.2, 0.7, 1                              |                            |
no timing   | default | 45      | 96     | 0.2, 0.7, 1                              |                            |
no timing   | full    | 115     | 96     | 0.2, 0.7, 1                              |                            |
predict     | quick   | 3       | 32     | 0.05, 0.2, 0.4, 0.7, 1, 1.5              |                            | prose, chat
predict     | default | 52      | 96     | 0.05, 0.2, 0.4, 0.7, 1, 1.5              |                            | prose, chat
predict     | full    | 115     | 96     | 0.05, 0.2, 0.4, 0.7, 1, 1.5              |                            | prose, chat
""")  # noqa: E501
LENGTHS = 32, 64, 128, 256  # of an answer, at which a followed set's crossover is projected
# What a miss costs beyond the wasted step, in plain tokens: the mean of two engines, and the range over their models.
# docs/performance.md has the measurements.
MISS_EXCESS = Estimate(0.18, 0.07, 0.25)


class Costs(Record):
    """In milliseconds. `miss` is what a miss costs beyond a plain token, and `overhead` what every guess adds."""

    step: Seconds
    sampler: Seconds
    miss: Amount | None = None
    overhead: Amount = 0.0
    extra_token: Amount | None = None
    draft_step: Amount | None = None

    @property
    def plain(self) -> float:
        return self.step + self.sampler

    @property
    def sampler_share(self) -> float:
        return self.sampler / self.plain

    @property
    def hidden(self) -> float:
        return min(self.step, self.sampler)

    def miss_penalty(self, excess: Any = MISS_EXCESS.value) -> Any:
        """Unless it was given, a miss waits for the wasted step, and `excess` plain tokens more."""
        return self.step - self.hidden + excess * self.plain if self.miss is None else self.miss

    def break_even_hit_rate(self, excess: float = MISS_EXCESS.value) -> float:
        """Above 1 where the overhead outweighs even a hit."""
        return float((self.miss_penalty(excess) + self.overhead) / (self.hidden + self.miss_penalty(excess)))

    def optimistic_speedup(self, hit_rate: Any, excess: Any = MISS_EXCESS.value) -> Any:
        lost = (1 - hit_rate) * self.miss_penalty(excess)
        return self.plain / (self.plain + self.overhead - hit_rate * self.hidden + lost)


class Curves(Study[Answer], kw_only=True, tag="curves"):
    block_type, uses_the_clock = Answer, False
    models: Annotated[tuple[str, ...], NOT_EMPTY]
    compares: bool = False  # the last set is the real one, and the others stand in for it
    for_drafts: bool = False  # only a draft model's acceptance is wanted of it
    followed: tuple[str, ...] = ()  # sets whose hit rate is followed to the longest of `LENGTHS`
    costs: Costs | None = None  # of an engine to project for

    def allows(self, block: Answer) -> bool:
        text, is_its_cell = block.text, block.set in self.sets and block.temperature in self.temperatures
        is_scored = math.isfinite(text.hit_rate + text.entropy_bits) and bool(text.lookup_runs)
        return is_its_cell and is_scored and bool(text.draft_acceptance) == bool(self.draft_model)

    def describe(self, block: Answer, arm: str | None) -> dict[str, Any]:
        return {"strategy": "plain", "sampler": "fused"}


STUDIES = (Curves,)


def for_model(row: str, request: Request, model: str, **fields: Any) -> Curves:
    cells = _PRESETS.cells(row, request) | fields
    if cells["followed"] and request.sets:
        cells["followed"] = request.sets
    cells.setdefault("name", "curves" if model == request.model else f"curves on {model}")
    return Curves(stage="curves", models=(model,), **cells)


def plan(request: Request) -> list[Curves]:
    planned = [for_model("other sizes" if n else "run", request, model) for n, model in enumerate(request.sizes)]
    if _PRESETS.has("draft", request) and (request.draft_model or not request.models):
        fields = {"name": "draft curves", "draft_model": request.draft_model or SMALL, "for_drafts": True}
        planned.append(for_model("draft", request, request.sizes[-1], **fields))
    return planned


def for_sets(row: str, request: Request, model: str | None = None, **fields: Any) -> Curves:
    study = for_model(row, request, model or request.model, draft_model=request.draft_model, **fields)
    study.seconds *= len(study.sets)
    return study
