"""What each command counts and times, and for how long."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from bench.costs import StepCosts
from bench.engines.local.strategies import STRATEGIES, Arm, drafters
from bench.errors import InputError
from bench.experiments.speculation import spec
from bench.experiments.speculation.counted.spec import FEW_PROMPTS, Curves
from bench.experiments.speculation.spec import ESTIMATING, FIRST_LOOK, STAGES, Timed, plain, timed
from bench.prompts.catalogue import FILLERS
from bench.runs.plan import LARGE, SMALL, USUAL_SAMPLER, Choices, Preset, Presets
from bench.runs.records import Study

Studies = list[Study[Any]]

_HEADLINE, _DRAFTED = (*FILLERS, "prose"), ("edit", "chat")
_COARSE = 0.1, 0.3, 0.7, 1.0, 1.5
_GRID = 0.05, *(tenths / 10 for tenths in range(1, 14)), 1.5  # where answers may be counted and pairs timed
RESIZED_VOCABULARY = 151_936  # that of goinfer's Qwen models
_ALL_PROMPTS, _TOGETHER = 48, 16  # a shipped set's size, and the answers that fill a batch


def _by_preset(
    seconds: tuple[float, float, float], tokens: int, *cells: Any, quick_tokens: int = 16
) -> dict[str, Preset]:
    quick, default, full = seconds
    return {
        "quick": Preset(quick, quick_tokens, *cells),
        "default": Preset(default, tokens, *cells),
        "full": Preset(full, tokens, *cells),
    }


# Seconds are for everything that the estimate needs. `compare` and `predict` take theirs for each set and model.
_PRESETS: Presets = {
    "first model": _by_preset((22, 125, 200), 64, _HEADLINE, _COARSE),
    "second model": _by_preset((25, 250, 420), 64, _HEADLINE, _COARSE),
    "further model": _by_preset((25, 250, 400), 64, _HEADLINE, _COARSE),
    "crossover": _by_preset((20, 240, 600), 64, _HEADLINE, _COARSE),
    "one mode": _by_preset((20, 240, 600), 64, ("prose",), _COARSE),
    "drafts in a run": {
        "quick": Preset(15, 64, ("edit",), (0.7,)),
        "default": Preset(120, 256, _DRAFTED, (0.7,)),
        "full": Preset(330, 256, _DRAFTED, (0.7,)),
    },
    "draft model in a run": _by_preset((8, 120, 170), 96, ("chat",), (0.7,), quick_tokens=32),
    "drafts": _by_preset((20, 270, 600), 256, _DRAFTED, (0.0, 0.7, 1.0, 1.5), quick_tokens=64),
    "draft model": _by_preset((20, 270, 600), 96, ("chat",), (0.0, 0.7, 1.5), quick_tokens=32),
    "batch": {
        "quick": Preset(6, 24, ("edit",), (0.7,)),
        "default": Preset(100, 96, _DRAFTED, (0.1, 0.7)),
        "full": Preset(200, 128, _DRAFTED, (0.1, 0.7)),
    },
    "advise": _by_preset((17, 280, 620), 256, ("chat",), quick_tokens=256),
    "compare": _by_preset((8, 62, 200), 96, (), (0.2, 0.7, 1.0, 1.5), quick_tokens=32),
    "no timing": _by_preset((3, 45, 115), 96, (), (0.2, 0.7, 1.0), quick_tokens=32),
    "predict": _by_preset((3, 52, 115), 96, ("prose", "chat"), (0.05, 0.2, 0.4, 0.7, 1.0, 1.5), quick_tokens=32),
}
# Shares of an estimate's time. The rest goes to timed pairs.
_FIRST_LOOK, _NEAR_THE_CROSSOVER, _COUNTING_DRAFTS, _COSTS = 0.09, 0.36, 0.55, 0.03


def _cells(row: str, choices: Choices) -> dict[str, Any]:
    return _PRESETS[row][choices.preset].cells(choices)


def in_stages(studies: Sequence[Study[Any]]) -> Studies:
    return sorted(studies, key=lambda study: STAGES.index(study.stage) if study.stage in STAGES else -1)


def _first_look(model: str, cells: dict[str, Any], **fields: Any) -> Curves:
    return Curves(name=f"answers of {model}", stage=FIRST_LOOK, models=(model,), **cells | fields)


def _guessing(
    choices: Choices, first: Curves, seconds: float, modes: list[str], heads: Sequence[int | None] = (None,)
) -> Studies:
    """Optimistic forward on the sets of `first`. A ladder that the user gave is counted and timed whole."""
    near = replace(first, name=f"{first.name} near the crossover", stage=ESTIMATING, narrows=first.name, compares=False)
    near = replace(
        near, temperatures=choices.temperatures or _GRID, seconds=_NEAR_THE_CROSSOVER * seconds, draft_model=None
    )
    studies: Studies = [near]
    for head in heads:
        study = spec.optimistic(
            f"{modes[0]} on {first.model}" + (f" at {head}" if head else ""),
            first.model,
            choices.sampler or USUAL_SAMPLER,
            modes,
            seconds=(1 - _FIRST_LOOK - _NEAR_THE_CROSSOVER - _COSTS) * seconds / len(heads),
            sets=first.sets,
            temperatures=near.temperatures,
            sampling=first.sampling,
            max_new_tokens=first.max_new_tokens,
            vocabulary=head,
            is_sparse=not choices.temperatures,
            control_every=7,
        )
        studies += [spec.calibration(study, _COSTS * seconds / len(heads)), study]
    return studies


def _optimistic(
    choices: Choices, row: str, model: str, modes: list[str], heads: Sequence[int | None] = (None,)
) -> Studies:
    seconds = (cells := _cells(row, choices))["seconds"]
    first = _first_look(model, cells, seconds=_FIRST_LOOK * seconds)
    return [first, *_guessing(choices, first, seconds, modes, heads)]


def _with_costs(study: Timed) -> Studies:
    """`study` gives up some of its seconds for them."""
    costs: Studies = (
        [spec.calibration(study, _COSTS * study.seconds)] if any(arm.traits.is_optimistic for arm in study.arms) else []
    )
    costs += [spec.step_times(study, _COSTS * study.seconds)] if any(arm.traits.drafts for arm in study.arms) else []
    study.seconds -= sum(own.seconds for own in costs)
    return [*costs, study]


def _with_counts(studies: Sequence[Timed], least_pairs: int = 3) -> Studies:
    """`studies` share their cells, and so their counted answers."""
    first = studies[0]
    counted = Curves(
        name=f"{first.name} answers",
        stage=ESTIMATING,
        seconds=_COUNTING_DRAFTS * sum(study.seconds for study in studies),
        for_drafts=True,
        together=max(1, _TOGETHER // (len(first.sets) * len(first.temperatures))),
        least_pairs=least_pairs,
        **{
            own: getattr(first, own)
            for own in ("models", "draft_model", "sets", "temperatures", "sampling", "max_new_tokens")
        },
    )
    for study in studies:
        study.seconds *= 1 - _COUNTING_DRAFTS
    return [counted, *(own for study in studies for own in _with_costs(study))]


def _drafting(choices: Choices, strategy: str, model: str, cells: dict[str, Any]) -> Timed:
    sampler, draft_model = choices.sampler or "fused", choices.draft_model or SMALL
    arms = plain("best", sampler), Arm(strategy, strategy, sampler, "best")
    cells = cells | {"control_every": 5, "draft_model": draft_model if STRATEGIES[strategy].needs_draft_model else None}
    return timed(f"{strategy} on {model}", model, arms, [(strategy, "best")], **cells)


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


def whole_run(choices: Choices) -> Studies:
    """The second model is timed again with a larger vocabulary, where the sampler's share is larger."""
    studies, sizes = [], choices.sizes
    for place, model in enumerate(sizes):
        heads = (None, RESIZED_VOCABULARY) if place == 1 and choices.preset != "quick" else (None,)
        row = ("first model", "second model", "further model")[min(place, 2)]
        studies += _optimistic(choices, row, model, ["original"], heads)
    for name in drafters(has_draft_model=bool(choices.draft_model) or sizes[-1] == LARGE, remembering=False):
        if STRATEGIES[name].needs_draft_model:
            studies += _with_counts([_drafting(choices, name, sizes[-1], _cells("draft model in a run", choices))])
        else:  # a whole set's answers take a larger model too long for the usual run
            model = sizes[:2][-1] if choices.preset == "full" else sizes[0]
            study = _drafting(choices, name, model, _cells("drafts in a run", choices))
            studies += _with_counts([study], 3 if choices.models or choices.temperatures else _ALL_PROMPTS)
    return in_stages(studies)


def _require_draft_model(choices: Choices, strategy: str) -> None:
    if STRATEGIES[strategy].needs_draft_model and not choices.draft_model:
        raise InputError(f"--strategy {strategy} needs --draft-model: a smaller model with the same tokenizer")


def by_batch(choices: Choices, strategy: str | None) -> Studies:
    if strategy in drafters():
        _require_draft_model(choices, str(strategy))
    strategies = [name for name in drafters(bool(choices.draft_model), bool(strategy)) if strategy in (name, None)]
    arms, pairs = _served(choices.sampler or USUAL_SAMPLER, strategies, overlaps=False)
    cells = _cells("batch", choices) | {"purpose": "batch", "control_every": 3, "draft_model": choices.draft_model}
    sizes = [timed(f"batches of {size}", choices.model, arms, pairs, batch=size, **cells) for size in choices.batches]
    return in_stages(_with_counts(sizes))


def crossover(choices: Choices, strategy: str, on_miss: str | None = None) -> Studies:
    if strategy not in drafters():
        row, modes = ("one mode", [on_miss, "fused"]) if on_miss else ("crossover", ["original"])
        return in_stages(_optimistic(choices, row, choices.model, modes))
    if choices.models:
        _require_draft_model(choices, strategy)
    row, model = (
        ("draft model", choices.sizes[-1]) if STRATEGIES[strategy].needs_draft_model else ("drafts", choices.model)
    )
    if STRATEGIES[strategy].remembers:
        return in_stages([_drafting(choices, strategy, model, _cells(row, choices))])
    study = _drafting(choices, strategy, model, _cells(row, choices) | {"is_sparse": not choices.temperatures})
    return in_stages(_with_counts([study]))


def counted_only(
    row: str, choices: Choices, model: str, compares: bool = False, costs: StepCosts | None = None
) -> Curves:
    cells = _cells(row, choices)
    cells["seconds"] *= len(cells["sets"])
    if compares and choices.preset != "quick":
        cells["least_pairs"] = FEW_PROMPTS
    return _first_look(model, cells, draft_model=choices.draft_model, compares=compares, costs=costs)


def compare(choices: Choices) -> Studies:
    """The answers that the sets are compared on serve the estimates too, so they wait for the costs."""
    studies: Studies = []
    for model in choices.compared_models:
        first = counted_only("compare", choices, model, compares=True)
        seconds = first.seconds
        first = replace(first, stage=ESTIMATING, seconds=0.3 * seconds, together=2)
        studies += [first, *_guessing(choices, first, 0.55 * seconds, ["original"])]
        cells = _cells("compare", choices) | {"seconds": 0.2 * seconds, "is_sparse": not choices.temperatures}
        for name in drafters(bool(choices.draft_model), remembering=False):
            studies += _with_costs(_drafting(choices, name, model, cells))
    return in_stages(studies)


def advise(choices: Choices, temperature: float, overlaps: bool) -> Studies:
    (batch,) = choices.batches or (1,)
    guesses = overlaps and temperature > 0 and batch == 1
    arms, pairs = _served(choices.sampler or USUAL_SAMPLER, drafters(bool(choices.draft_model)), guesses)
    cells = _cells("advise", choices) | {"temperatures": (temperature,), "draft_model": choices.draft_model}
    study = timed("advise", choices.model, arms, pairs, purpose="advice", batch=batch, control_every=3, **cells)
    return in_stages(_with_counts([study]))
