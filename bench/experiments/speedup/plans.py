"""Which cells each command times, and for how long."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from bench.arms import STRATEGIES, Arm, drafters
from bench.experiments.predictability.spec import for_model
from bench.experiments.speedup.spec import Timed, calibration, drafting, focus, optimistic, plain, timed
from bench.runs.plan import LARGE, MEDIUM, QUANTISED, SMALL, USUAL_SAMPLER, Presets, Request
from bench.runs.records import Study

# `compare` takes its seconds for each set and model, and `batch` for each size. With ends,
# the temperatures are those that rungs may be placed at. The 1.7B is too slow for that, and has two fixed rungs.
_PRESETS = Presets("""
study       | preset  | seconds | tokens | sets                               | ends    | temperatures
headline    | quick   | 15      | 16     | filler, filler-chat, prose         |         | 0.05, 0.3, 1
headline    | default | 240     | 64     | filler, filler-chat, prose         | 0.05, 1 | 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1, 1.2, 1.5
headline    | full    | 520     | 64     | filler, filler-chat, prose         |         | 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1, 1.5
other sizes | quick   | 8       | 16     | filler, prose                      |         | 0.2
other sizes | default | 330     | 64     | filler, filler-chat, prose         | 0.05, 1 | 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1, 1.2, 1.5
other sizes | full    | 380     | 64     | filler, filler-chat, prose         | 0.05, 1 | 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1, 1.2, 1.5
resized     | default | 400     | 64     | filler, filler-chat, prose         | 0.05, 1 | 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1, 1.2, 1.5
resized     | full    | 420     | 64     | filler, filler-chat, prose         | 0.05, 1 | 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1, 1.2, 1.5
1.7B        | full    | 830     | 64     | filler, filler-chat, prose         |         | 0.05, 0.7
cancel      | quick   | 5       | 16     | prose                              |         | 0.2, 1
cancel      | default | 20      | 32     | prose                              |         | 0.2, 0.7, 1
cancel      | full    | 100     | 32     | prose, chat                        |         | 0.05, 0.2, 0.5, 0.7, 1, 1.5
top-p 0.9   | full    | 100     | 32     | prose                              |         | 0.05, 0.2, 0.5, 0.7, 1, 1.5
fused       | full    | 40      | 32     | prose                              |         | 0.05, 0.2, 0.7, 1.5
one mode    | quick   | 16      | 16     | prose                              |         | 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1, 1.5
one mode    | default | 270     | 32     | prose                              |         | 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1, 1.5
one mode    | full    | 600     | 32     | prose                              |         | 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1, 1.5
self-draft  | quick   | 10      | 96     | edit                               |         | 0, 1
self-draft  | default | 90      | 256    | edit, chat                         |         | 0, 0.7, 1.5
self-draft  | full    | 260     | 256    | prose, chat, code, edit, document  |         | 0, 0.7, 1.5
draft model | quick   | 7       | 48     | chat                               |         | 0.7
draft model | default | 35      | 96     | chat                               |         | 0.7, 1.5
draft model | full    | 200     | 96     | chat                               |         | 0, 0.7, 1.5
compare     | quick   | 5       | 16     |                                    |         | 0.2, 1
compare     | default | 60      | 32     |                                    |         | 0.05, 0.2, 0.7, 1
compare     | full    | 200     | 32     |                                    |         | 0.05, 0.1, 0.2, 0.4, 0.7, 1
batch       | quick   | 5       | 24     | edit                               |         | 0.7
batch       | default | 100     | 96     | edit, chat                         |         | 0.1, 0.7
batch       | full    | 200     | 128    | edit, chat                         |         | 0.1, 0.7
batch in run| full    | 55      | 64     | edit                               |         | 0.7
advise      | quick   | 17      | 256    | chat                               |         |
advise      | default | 280     | 256    | chat                               |         |
advise      | full    | 620     | 256    | chat                               |         |
""")  # noqa: E501
_BATCHES_IN_RUN = 1, 4, 16
RESIZED_VOCABULARY = 151_936  # that of goinfer's Qwen models
# Of a headline's time. The rest goes to the rungs around each crossover.
_CALIBRATION_SHARE, _FIRST_LOOK_SHARE = 0.06, 0.2


def _drafting(request: Request, strategy: str, model: str, name: str = "") -> Timed:
    draft_model = (request.draft_model or SMALL) if STRATEGIES[strategy].needs_draft_model else None
    cells = _PRESETS.cells("draft model" if draft_model else "self-draft", request)
    return drafting(strategy, model, request.sampler or "fused", name, draft_model=draft_model, **cells)


def _headline(request: Request, model: str, resized: bool = False) -> Timed:
    is_first = model == request.model
    name = "headline" + ("" if is_first else f" on {model}") + (", resized" if resized else "")
    row = "headline" if is_first else "resized" if resized else "other sizes"
    if _has_fixed_rungs(request, model):
        row = "1.7B"
    cells = _PRESETS.cells(row, request) | {"vocabulary": RESIZED_VOCABULARY if resized else None}
    modes = ["original" if cells["ends"] or row == "1.7B" else "wait"]
    return optimistic(name, model, request.sampler or USUAL_SAMPLER, modes, stage="headline", control_every=6, **cells)


def _has_fixed_rungs(request: Request, model: str) -> bool:
    return model == LARGE != request.model and _PRESETS.has("1.7B", request)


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


def _headlines(request: Request, models: tuple[str, ...]) -> list[Timed]:
    heads = (False, True) if _PRESETS.has("resized", request) else (False,)
    planned = [_headline(request, models[0])]
    planned += [_headline(request, model, resized) for model in models[1:] for resized in heads]
    focused = [study for study in planned if request.preset != "quick" and not _has_fixed_rungs(request, study.model)]
    return in_stages(planned, focused)


def _other_modes(request: Request) -> list[Timed]:
    model, sampler = request.model, request.sampler or USUAL_SAMPLER
    planned = [optimistic("cancel", model, sampler, ["cancel", "fused"], **_PRESETS.cells("cancel", request))]
    if _PRESETS.has("top-p 0.9", request) and not request.sampling:
        cells = _PRESETS.cells("top-p 0.9", request) | {"sampling": {"top_p": 0.9}}
        planned.append(optimistic("top-p 0.9", model, sampler, ["wait", "cancel", "fused"], **cells))
    if _PRESETS.has("fused", request) and sampler != "fused":
        planned.append(optimistic("fused", model, "fused", ["wait", "cancel"], **_PRESETS.cells("fused", request)))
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


def _by_batch(request: Request, row: str, model: str, strategies: list[str]) -> list[Timed]:
    arms, pairs = _served(request.sampler or USUAL_SAMPLER, strategies or ["lookup"], overlaps=False)
    cells = _PRESETS.cells(row, request) | {"purpose": "batch", "stage": "batches", "control_every": 3}
    cells["draft_model"] = request.draft_model if "draft" in strategies else None
    return [timed(f"{model} in batches of {size}", model, arms, pairs, batch=size, **cells) for size in request.batches]


def whole_run(request: Request) -> list[Timed]:
    """The headline's last stage comes last, so that it takes up whatever time the others leave."""
    others = _other_modes(request)
    for name in drafters(has_draft_model=bool(request.draft_model or not request.models)):
        others.append(_drafting(request, name, request.sizes[-1 if STRATEGIES[name].needs_draft_model else 0]))
    if _PRESETS.has("batch in run", request) and not request.models:
        sized = replace(request, batches=_BATCHES_IN_RUN)
        others += [
            s for model in (MEDIUM, MEDIUM + QUANTISED) for s in _by_batch(sized, "batch in run", model, ["lookup"])
        ]
    return sorted([*_headlines(request, request.sizes), *others], key=lambda study: bool(study.focuses))


def by_batch(request: Request, strategy: str | None) -> list[Timed]:
    strategies = [name for name in drafters(bool(request.draft_model)) if strategy in (name, None)]
    if strategy in drafters() and not strategies:
        raise ValueError(f"--strategy {strategy} needs --draft-model: a smaller model with the same tokenizer")
    return _by_batch(request, "batch", request.model, strategies)


def crossover(request: Request, strategy: str, on_miss: str | None = None) -> list[Study[Any]]:
    if strategy in drafters():
        needs_draft_model = STRATEGIES[strategy].needs_draft_model
        if needs_draft_model and request.models and not request.draft_model:
            raise ValueError(f"--strategy {strategy} needs --draft-model: a smaller model with the same tokenizer")
        study = _drafting(request, strategy, request.sizes[-1 if needs_draft_model else 0])
        study.seconds = _PRESETS.cells("one mode", request)["seconds"]
        return [study]
    if on_miss is None:
        curves = for_model("crossover", request, request.model)
        return [curves, *_headlines(request, (request.model,)), *_other_modes(request)]
    cells = _PRESETS.cells("one mode", request) | {"control_every": 2}
    study = optimistic(on_miss, request.model, request.sampler or USUAL_SAMPLER, [on_miss, "fused"], **cells)
    return [*in_stages([study])]


def compare(request: Request) -> list[Timed]:
    sampler, cells, planned = request.sampler or USUAL_SAMPLER, _PRESETS.cells("compare", request), []
    for model in request.compared_models:
        where = "" if model == request.model else f" on {model}"
        planned.append(optimistic(f"optimistic{where}", model, sampler, ["wait", "cancel"], **cells))
        planned += [_drafting(request, name, model, name + where) for name in drafters(bool(request.draft_model))]
    for study in planned:
        study.seconds = cells["seconds"] * len(request.sets)
    return planned


def advise(request: Request, temperature: float, overlaps: bool) -> list[Timed]:
    if len(request.batches) > 1:
        raise ValueError("advise takes one --batch: `crossover --batch` compares several")
    (batch,) = request.batches or (1,)
    guesses = overlaps and temperature > 0 and batch == 1
    arms, pairs = _served(request.sampler or USUAL_SAMPLER, drafters(bool(request.draft_model)), guesses)
    cells = _PRESETS.cells("advise", request) | {"temperatures": (temperature,), "draft_model": request.draft_model}
    return [timed("advise", request.model, arms, pairs, purpose="advice", batch=batch, control_every=3, **cells)]
