"""Which cells each command times, and for how long."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from bench.engines.local.strategies import STRATEGIES, Arm, drafters
from bench.experiments.speculation.counted.spec import for_model
from bench.experiments.speculation.spec import Timed, calibration, drafting, focus, optimistic, plain, timed
from bench.runs.plan import LARGE, MEDIUM, QUANTISED, SMALL, USUAL_SAMPLER, Choices, Preset, Presets
from bench.runs.records import Study

# `compare` takes its seconds for each set and model, and `batch` for each size. With ends,
# the temperatures are those that rungs may be placed at. The 1.7B is too slow for that, and has two fixed rungs.
_PRESETS: Presets = {
    "headline": {
        "quick": Preset(15, 16, sets=("filler", "filler-chat", "prose"), temperatures=(0.05, 0.3, 1.0)),
        "default": Preset(
            240,
            64,
            sets=("filler", "filler-chat", "prose"),
            ends=(0.05, 1.0),
            temperatures=(0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.2, 1.5),
        ),
        "full": Preset(
            520, 64, sets=("filler", "filler-chat", "prose"), temperatures=(0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1.0, 1.5)
        ),
    },
    "other sizes": {
        "quick": Preset(8, 16, sets=("filler", "prose"), temperatures=(0.2,)),
        "default": Preset(
            330,
            64,
            sets=("filler", "filler-chat", "prose"),
            ends=(0.05, 1.0),
            temperatures=(0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.2, 1.5),
        ),
        "full": Preset(
            380,
            64,
            sets=("filler", "filler-chat", "prose"),
            ends=(0.05, 1.0),
            temperatures=(0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.2, 1.5),
        ),
    },
    "resized": {
        "default": Preset(
            400,
            64,
            sets=("filler", "filler-chat", "prose"),
            ends=(0.05, 1.0),
            temperatures=(0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.2, 1.5),
        ),
        "full": Preset(
            420,
            64,
            sets=("filler", "filler-chat", "prose"),
            ends=(0.05, 1.0),
            temperatures=(0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.2, 1.5),
        ),
    },
    "1.7B": {"full": Preset(830, 64, sets=("filler", "filler-chat", "prose"), temperatures=(0.05, 0.7))},
    "cancel": {
        "quick": Preset(5, 16, sets=("prose",), temperatures=(0.2, 1.0)),
        "default": Preset(20, 32, sets=("prose",), temperatures=(0.2, 0.7, 1.0)),
        "full": Preset(100, 32, sets=("prose", "chat"), temperatures=(0.05, 0.2, 0.5, 0.7, 1.0, 1.5)),
    },
    "top-p 0.9": {"full": Preset(100, 32, sets=("prose",), temperatures=(0.05, 0.2, 0.5, 0.7, 1.0, 1.5))},
    "fused": {"full": Preset(40, 32, sets=("prose",), temperatures=(0.05, 0.2, 0.7, 1.5))},
    "one mode": {
        "quick": Preset(16, 16, sets=("prose",), temperatures=(0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1.0, 1.5)),
        "default": Preset(270, 32, sets=("prose",), temperatures=(0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1.0, 1.5)),
        "full": Preset(600, 32, sets=("prose",), temperatures=(0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1.0, 1.5)),
    },
    "self-draft": {
        "quick": Preset(10, 96, sets=("edit",), temperatures=(0.0, 1.0)),
        "default": Preset(90, 256, sets=("edit", "chat"), temperatures=(0.0, 0.7, 1.5)),
        "full": Preset(260, 256, sets=("prose", "chat", "code", "edit", "document"), temperatures=(0.0, 0.7, 1.5)),
    },
    "draft model": {
        "quick": Preset(7, 48, sets=("chat",), temperatures=(0.7,)),
        "default": Preset(35, 96, sets=("chat",), temperatures=(0.7, 1.5)),
        "full": Preset(200, 96, sets=("chat",), temperatures=(0.0, 0.7, 1.5)),
    },
    "compare": {
        "quick": Preset(5, 16, temperatures=(0.2, 1.0)),
        "default": Preset(60, 32, temperatures=(0.05, 0.2, 0.7, 1.0)),
        "full": Preset(200, 32, temperatures=(0.05, 0.1, 0.2, 0.4, 0.7, 1.0)),
    },
    "batch": {
        "quick": Preset(5, 24, sets=("edit",), temperatures=(0.7,)),
        "default": Preset(100, 96, sets=("edit", "chat"), temperatures=(0.1, 0.7)),
        "full": Preset(200, 128, sets=("edit", "chat"), temperatures=(0.1, 0.7)),
    },
    "batch in run": {"full": Preset(55, 64, sets=("edit",), temperatures=(0.7,))},
    "advise": {
        "quick": Preset(17, 256, sets=("chat",)),
        "default": Preset(280, 256, sets=("chat",)),
        "full": Preset(620, 256, sets=("chat",)),
    },
}
_BATCHES_IN_RUN = 1, 4, 16
RESIZED_VOCABULARY = 151_936  # that of goinfer's Qwen models
# Of a headline's time. The rest goes to the rungs around each crossover.
_CALIBRATION_SHARE, _FIRST_LOOK_SHARE = 0.06, 0.2


def _drafting(request: Choices, strategy: str, model: str, name: str = "") -> Timed:
    draft_model = (request.draft_model or SMALL) if STRATEGIES[strategy].needs_draft_model else None
    cells = _PRESETS["draft model" if draft_model else "self-draft"][request.preset].cells(request)
    return drafting(strategy, model, request.sampler or "fused", name, draft_model=draft_model, **cells)


def _headline(request: Choices, model: str, resized: bool = False) -> Timed:
    is_first = model == request.model
    name = "headline" + ("" if is_first else f" on {model}") + (", resized" if resized else "")
    row = "headline" if is_first else "resized" if resized else "other sizes"
    if _has_fixed_rungs(request, model):
        row = "1.7B"
    cells = _PRESETS[row][request.preset].cells(request) | {"vocabulary": RESIZED_VOCABULARY if resized else None}
    modes = ["original" if cells.get("ends") or row == "1.7B" else "wait"]
    return optimistic(name, model, request.sampler or USUAL_SAMPLER, modes, stage="headline", control_every=6, **cells)


def _has_fixed_rungs(request: Choices, model: str) -> bool:
    return model == LARGE != request.model and request.preset in _PRESETS["1.7B"]


def in_stages(headlines: list[Timed], focused: Sequence[Timed] = ()) -> list[Timed]:
    """Time a hit and a miss, take a first look, and then spend the rest around each crossover of `focused`.

    The first model's last set is the headline figure, and counts triple.
    """
    calibrations, focuses = [calibration(study, _CALIBRATION_SHARE * study.seconds) for study in headlines], []
    for study in focused:
        weights = {name: 3 if study is headlines[0] and name == study.sets[-1] else 1 for name in study.sets}
        part = (1 - _CALIBRATION_SHARE - _FIRST_LOOK_SHARE) * study.seconds / sum(weights.values())
        focuses += [focus(study, name, weight * part) for name, weight in weights.items()]
        study.seconds *= _FIRST_LOOK_SHARE
    return [*calibrations, *headlines, *focuses]


def _headlines(request: Choices, models: tuple[str, ...]) -> list[Timed]:
    heads = (False, True) if request.preset in _PRESETS["resized"] else (False,)
    planned = [_headline(request, models[0])]
    planned += [_headline(request, model, resized) for model in models[1:] for resized in heads]
    focused = [study for study in planned if request.preset != "quick" and not _has_fixed_rungs(request, study.model)]
    return in_stages(planned, focused)


def _other_modes(request: Choices) -> list[Timed]:
    model, sampler = request.model, request.sampler or USUAL_SAMPLER
    planned = [
        optimistic("cancel", model, sampler, ["cancel", "fused"], **_PRESETS["cancel"][request.preset].cells(request))
    ]
    if request.preset in _PRESETS["top-p 0.9"] and not request.sampling:
        cells = _PRESETS["top-p 0.9"][request.preset].cells(request) | {"sampling": {"top_p": 0.9}}
        planned.append(optimistic("top-p 0.9", model, sampler, ["wait", "cancel", "fused"], **cells))
    if request.preset in _PRESETS["fused"] and sampler != "fused":
        planned.append(
            optimistic("fused", model, "fused", ["wait", "cancel"], **_PRESETS["fused"][request.preset].cells(request))
        )
    return planned


def _served(sampler: str, strategies: list[str], overlaps: bool) -> tuple[list[Arm], list[tuple[str, str]]]:
    """Each strategy meets plain decoding with the sampler that it would be served with."""
    arms, pairs, fast = [plain("best", sampler)], [], "best"
    if sampler != "fused":
        fast = "fused"
        arms.append(Arm(fast, "plain", "fused", "best"))
        pairs.append((fast, "best"))
    if overlaps:
        arms.append(Arm("cancel", "cancel", sampler, "all"))
        pairs.append(("cancel", "best"))
    arms += [Arm(name, name, "fused", "best") for name in strategies]
    return arms, [*pairs, *((name, fast) for name in strategies)]


def _by_batch(request: Choices, row: str, model: str, strategies: list[str]) -> list[Timed]:
    arms, pairs = _served(request.sampler or USUAL_SAMPLER, strategies or ["lookup"], overlaps=False)
    cells = _PRESETS[row][request.preset].cells(request) | {"purpose": "batch", "stage": "batches", "control_every": 3}
    cells["draft_model"] = request.draft_model if "draft" in strategies else None
    return [timed(f"{model} in batches of {size}", model, arms, pairs, batch=size, **cells) for size in request.batches]


def whole_run(request: Choices) -> list[Timed]:
    """The headline's last stage comes last, so that it takes up whatever time the others leave."""
    others = _other_modes(request)
    for name in drafters(has_draft_model=bool(request.draft_model or not request.models)):
        others.append(_drafting(request, name, request.sizes[-1 if STRATEGIES[name].needs_draft_model else 0]))
    if request.preset in _PRESETS["batch in run"] and not request.models:
        sized = replace(request, batches=_BATCHES_IN_RUN)
        others += [
            s for model in (MEDIUM, MEDIUM + QUANTISED) for s in _by_batch(sized, "batch in run", model, ["lookup"])
        ]
    return sorted([*_headlines(request, request.sizes), *others], key=lambda study: bool(study.focuses))


def by_batch(request: Choices, strategy: str | None) -> list[Timed]:
    strategies = [name for name in drafters(bool(request.draft_model)) if strategy in (name, None)]
    if strategy in drafters() and not strategies:
        raise ValueError(f"--strategy {strategy} needs --draft-model: a smaller model with the same tokenizer")
    return _by_batch(request, "batch", request.model, strategies)


def crossover(request: Choices, strategy: str, on_miss: str | None = None) -> list[Study[Any]]:
    if strategy in drafters():
        needs_draft_model = STRATEGIES[strategy].needs_draft_model
        if needs_draft_model and request.models and not request.draft_model:
            raise ValueError(f"--strategy {strategy} needs --draft-model: a smaller model with the same tokenizer")
        study = _drafting(request, strategy, request.sizes[-1 if needs_draft_model else 0])
        study.seconds = _PRESETS["one mode"][request.preset].cells(request)["seconds"]
        return [study]
    if on_miss is None:
        curves = for_model("crossover", request, request.model)
        return [curves, *_headlines(request, (request.model,)), *_other_modes(request)]
    cells = _PRESETS["one mode"][request.preset].cells(request) | {"control_every": 2}
    study = optimistic(on_miss, request.model, request.sampler or USUAL_SAMPLER, [on_miss, "fused"], **cells)
    return [*in_stages([study])]


def compare(request: Choices) -> list[Timed]:
    sampler, cells, planned = request.sampler or USUAL_SAMPLER, _PRESETS["compare"][request.preset].cells(request), []
    for model in request.compared_models:
        where = "" if model == request.model else f" on {model}"
        planned.append(optimistic(f"optimistic{where}", model, sampler, ["wait", "cancel"], **cells))
        planned += [_drafting(request, name, model, name + where) for name in drafters(bool(request.draft_model))]
    for study in planned:
        study.seconds = cells["seconds"] * len(request.sets)
    return planned


def advise(request: Choices, temperature: float, overlaps: bool) -> list[Timed]:
    (batch,) = request.batches or (1,)
    guesses = overlaps and temperature > 0 and batch == 1
    arms, pairs = _served(request.sampler or USUAL_SAMPLER, drafters(bool(request.draft_model)), guesses)
    cells = _PRESETS["advise"][request.preset].cells(request) | {
        "temperatures": (temperature,),
        "draft_model": request.draft_model,
    }
    return [timed("advise", request.model, arms, pairs, purpose="advice", batch=batch, control_every=3, **cells)]
