import math
from typing import Annotated, Any

from bench.costs import StepCosts
from bench.fields import NOT_EMPTY
from bench.lab.records import AnswerBlock
from bench.runs.plan import SMALL, Choices, Preset, Presets
from bench.runs.records import Study

# `compare` and `predict` take their seconds for each set and model.
_PRESETS: Presets = {
    "run": {
        "quick": Preset(8, 24, temperatures=(0.2, 1.0), sets=("filler", "filler-chat", "loop", "prose", "chat")),
        "default": Preset(
            75,
            96,
            temperatures=(0.1, 0.2, 0.3, 0.7, 1.0),
            followed=("filler", "filler-chat", "prose"),
            sets=("filler", "filler-chat", "loop", "random", "prose", "chat", "edit"),
        ),
        "full": Preset(
            170,
            96,
            temperatures=(0.0, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1.0, 1.5),
            followed=("filler", "filler-chat", "prose"),
            sets=("filler", "filler-chat", "loop", "random", "prose", "chat", "code", "edit", "document"),
        ),
    },
    "other sizes": {
        "quick": Preset(5, 16, temperatures=(0.2, 1.0), sets=("filler", "filler-chat", "prose")),
        "default": Preset(
            75,
            96,
            temperatures=(0.1, 0.3, 0.7, 1.0),
            followed=("filler", "filler-chat", "prose"),
            sets=("filler", "filler-chat", "prose"),
        ),
        "full": Preset(
            150,
            96,
            temperatures=(0.1, 0.3, 0.7, 1.0),
            followed=("filler", "filler-chat", "prose"),
            sets=("filler", "filler-chat", "prose"),
        ),
    },
    "crossover": {
        "quick": Preset(3, 16, temperatures=(0.2, 1.0), sets=("filler", "filler-chat", "prose")),
        "default": Preset(40, 64, temperatures=(0.1, 0.3, 0.7, 1.0, 1.5), sets=("filler", "filler-chat", "prose")),
        "full": Preset(
            150,
            64,
            temperatures=(0.1, 0.3, 0.7, 1.0, 1.5),
            followed=("filler", "filler-chat", "prose"),
            sets=("filler", "filler-chat", "prose"),
        ),
    },
    "draft": {"full": Preset(50, 96, temperatures=(0.0, 0.7, 1.5), sets=("chat",))},
    "compare": {
        "quick": Preset(5, 96, temperatures=(0.7,)),
        "default": Preset(60, 96, temperatures=(0.2, 0.7, 1.0, 1.5)),
        "full": Preset(175, 96, temperatures=(0.2, 0.7, 1.0, 1.5)),
    },
    "no timing": {
        "quick": Preset(3, 32, temperatures=(0.2, 0.7, 1.0)),
        "default": Preset(45, 96, temperatures=(0.2, 0.7, 1.0)),
        "full": Preset(115, 96, temperatures=(0.2, 0.7, 1.0)),
    },
    "predict": {
        "quick": Preset(3, 32, temperatures=(0.05, 0.2, 0.4, 0.7, 1.0, 1.5), sets=("prose", "chat")),
        "default": Preset(52, 96, temperatures=(0.05, 0.2, 0.4, 0.7, 1.0, 1.5), sets=("prose", "chat")),
        "full": Preset(115, 96, temperatures=(0.05, 0.2, 0.4, 0.7, 1.0, 1.5), sets=("prose", "chat")),
    },
}
LENGTHS = 32, 64, 128, 256  # of an answer, at which a followed set's crossover is projected


class Curves(Study[AnswerBlock], kw_only=True, tag="curves"):
    block_type, uses_the_clock = AnswerBlock, False
    models: Annotated[tuple[str, ...], NOT_EMPTY]
    compares: bool = False  # the last set is the real one, and the others stand in for it
    for_drafts: bool = False  # only a draft model's acceptance is wanted of it
    followed: tuple[str, ...] = ()  # sets whose hit rate is followed to the longest of `LENGTHS`
    costs: StepCosts | None = None  # of an engine to project for

    def allows(self, block: AnswerBlock) -> bool:
        text, is_its_cell = block.text, block.set in self.sets and block.temperature in self.temperatures
        is_scored = math.isfinite(text.hit_rate + text.entropy_bits) and bool(text.lookup_runs)
        return is_its_cell and is_scored and bool(text.draft_acceptance) == bool(self.draft_model)

    def describe(self, block: AnswerBlock, arm: str | None) -> dict[str, Any]:
        return {"strategy": "plain", "sampler": "fused"}


def for_model(row: str, request: Choices, model: str, **fields: Any) -> Curves:
    cells = _PRESETS[row][request.preset].cells(request) | fields
    if "followed" in cells and request.sets:
        cells["followed"] = request.sets
    cells.setdefault("name", "curves" if model == request.model else f"curves on {model}")
    return Curves(stage="curves", models=(model,), **cells)


def plan(request: Choices) -> list[Curves]:
    planned = [for_model("other sizes" if n else "run", request, model) for n, model in enumerate(request.sizes)]
    if request.preset in _PRESETS["draft"] and (request.draft_model or not request.models):
        fields = {"name": "draft curves", "draft_model": request.draft_model or SMALL, "for_drafts": True}
        planned.append(for_model("draft", request, request.sizes[-1], **fields))
    return planned


def for_sets(row: str, request: Choices, model: str | None = None, **fields: Any) -> Curves:
    study = for_model(row, request, model or request.model, draft_model=request.draft_model, **fields)
    study.seconds *= len(study.sets)
    return study
