"""What each command counts and times, and for how long."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from bench.costs import StepCosts
from bench.engines.local.strategies import STRATEGIES, Arm, drafters
from bench.errors import InputError
from bench.experiments.speculation import spec
from bench.experiments.speculation.spec import (
    ESTIMATING,
    FEW_PROMPTS,
    FIRST_LOOK,
    STAGES,
    Counted,
    Timed,
    guessing,
    plain,
    timed,
)
from bench.prompts.catalogue import FILLERS
from bench.runs.plan import LARGE, SMALL, USUAL_SAMPLER, Choices, Preset, Presets, by_preset
from bench.runs.records import Study

Studies = list[Study[Any]]

_HEADLINE, _DRAFTED = (*FILLERS, "prose"), ("edit", "chat")
_FUSED = Arm("fused", "plain", "fused", "best")
_COARSE = 0.1, 0.3, 0.7, 1.0, 1.5
_GRID = 0.05, *(tenths / 10 for tenths in range(1, 14)), 1.5  # where answers may be counted and pairs timed
RESIZED_VOCABULARY = 151_936  # that of goinfer's Qwen models
_GUESSES, _GUESSES_ON_A_GPU = (1, 2, 3, 4, 8), (1, 4, 8, 16)  # where rows cost almost nothing
_GUESSED_TOKENS = 24  # enough to time a guess or a sampler, which cost the same all along an answer
_ALL_PROMPTS, _TOGETHER = 48, 16  # a shipped set's size, and the answers that fill a batch


# Seconds are for everything that the estimate needs. `compare` and `predict` take theirs for each set and model.
_PRESETS: Presets = {
    "first model": by_preset((22, 110, 200), 64, _HEADLINE, _COARSE),
    "several guesses": by_preset((7, 75, 150), 64, ("prose",), _GRID),
    "second model": by_preset((22, 210, 360), 64, _HEADLINE, _COARSE),
    "further model": by_preset((25, 250, 340), 64, _HEADLINE, _COARSE),
    "crossover": by_preset((20, 240, 600), 64, _HEADLINE, _COARSE),
    "one mode": by_preset((20, 240, 600), 64, ("prose",), _COARSE),
    "drafts in a run": {
        "quick": Preset(15, 64, ("edit",), (0.7,)),
        "default": Preset(110, 256, _DRAFTED, (0.7,)),
        "full": Preset(300, 256, _DRAFTED, (0.7,)),
    },
    "draft model in a run": by_preset((8, 120, 170), 96, ("chat",), (0.7,), quick_tokens=32),
    "drafts": by_preset((20, 270, 600), 256, _DRAFTED, (0.0, 0.7, 1.0, 1.5), quick_tokens=64),
    "draft model": by_preset((20, 270, 600), 96, ("chat",), (0.0, 0.7, 1.5), quick_tokens=32),
    "batch": {
        "quick": Preset(6, 24, ("edit",), (0.7,)),
        "default": Preset(100, 96, _DRAFTED, (0.1, 0.7)),
        "full": Preset(200, 128, _DRAFTED, (0.1, 0.7)),
    },
    "advise": by_preset((17, 280, 620), 256, ("chat",), quick_tokens=256),
    "compare": by_preset((8, 62, 200), 96, (), (0.2, 0.7, 1.0, 1.5), quick_tokens=32),
    "no timing": by_preset((3, 45, 115), 96, (), (0.2, 0.7, 1.0), quick_tokens=32),
    "predict": by_preset((3, 52, 115), 96, ("prose", "chat"), (0.05, 0.2, 0.4, 0.7, 1.0, 1.5), quick_tokens=32),
}
# Shares of an estimate's time. The rest goes to timed pairs.
_FIRST_LOOK, _NEAR_THE_CROSSOVER, _COUNTING_DRAFTS, _COSTS = 0.09, 0.36, 0.55, 0.03
_SHORT_PAIRS = 0.2  # of the time that `advise` has


def _cells(row: str, choices: Choices) -> dict[str, Any]:
    return _PRESETS[row][choices.preset].cells(choices)


def in_stages(studies: Sequence[Study[Any]]) -> Studies:
    return sorted(studies, key=lambda study: STAGES.index(study.stage) if study.stage in STAGES else -1)


def _first_look(model: str, cells: dict[str, Any], **fields: Any) -> Counted:
    return Counted(name=f"answers of {model}", stage=FIRST_LOOK, models=(model,), **cells | fields)


def _guessing(
    choices: Choices, first: Counted, seconds: float, modes: list[str], heads: Sequence[int | None] = (None,)
) -> Studies:
    """Optimistic forward on the sets of `first`. A sweep that the user gave is counted and timed whole."""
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
            choices.guesses or (1,),
            seconds=(1 - _FIRST_LOOK - _NEAR_THE_CROSSOVER - _COSTS) * seconds / len(heads),
            sets=first.sets,
            temperatures=near.temperatures,
            sampling=first.sampling,
            max_new_tokens=first.max_new_tokens,
            vocabulary=head,
            is_sparse=not choices.temperatures,
            control_every=7,
        )
        studies += [spec.calibration(study, _COSTS * seconds / len(heads) * len(study.comparisons)), study]
    return studies


def _optimistic(
    choices: Choices, row: str, model: str, modes: list[str], heads: Sequence[int | None] = (None,)
) -> Studies:
    seconds = (cells := _cells(row, choices))["seconds"]
    first = _first_look(model, cells, seconds=_FIRST_LOOK * seconds)
    return [first, *_guessing(choices, first, seconds, modes, heads)]


def _with_costs(study: Timed) -> Studies:
    """`study` gives up some of its seconds for them."""
    guessing_arms = sum(arm.traits.is_optimistic for arm in study.arms)
    costs: Studies = [spec.calibration(study, _COSTS * guessing_arms * study.seconds)] if guessing_arms else []
    costs += [spec.step_times(study, _COSTS * study.seconds)] if any(arm.traits.drafts for arm in study.arms) else []
    study.seconds -= sum(cost.seconds for cost in costs)
    return [*costs, study]


def _counted_for(study: Timed, seconds: float, least_pairs: int = 3) -> Counted:
    shared = "models", "draft_model", "sets", "temperatures", "sampling", "max_new_tokens"
    return Counted(
        name=f"{study.name} answers",
        stage=ESTIMATING,
        seconds=seconds,
        for_drafts=True,
        together=max(1, _TOGETHER // (len(study.sets) * len(study.temperatures))),
        least_pairs=least_pairs,
        **{name: getattr(study, name) for name in shared},
    )


def _with_counts(studies: Sequence[Timed], least_pairs: int = 3) -> Studies:
    """`studies` share their cells, and so their counted answers."""
    counted = _counted_for(studies[0], _COUNTING_DRAFTS * sum(study.seconds for study in studies), least_pairs)
    for study in studies:
        study.seconds *= 1 - _COUNTING_DRAFTS
    return [counted, *(part for study in studies for part in _with_costs(study))]


def _drafting(choices: Choices, strategy: str, model: str, cells: dict[str, Any]) -> Timed:
    sampler, draft_model = choices.sampler or "fused", choices.draft_model or SMALL
    contest = Arm(strategy, strategy, sampler, "best"), plain("best", sampler)
    cells = cells | {"control_every": 5, "draft_model": draft_model if STRATEGIES[strategy].needs_draft_model else None}
    return timed(f"{strategy} on {model}", model, [contest], **cells)


def _with_the_fused_sampler(sampler: str) -> list[tuple[Arm, Arm]]:
    return [] if sampler == "fused" else [(_FUSED, plain("best", sampler))]


def _with_drafts(sampler: str, strategies: list[str]) -> list[tuple[Arm, Arm]]:
    """Drafts run on the fused sampler, and so does their baseline, so that they get no credit for it."""
    baseline = plain("best", sampler) if sampler == "fused" else _FUSED
    return [(Arm(name, name, "fused", "best"), baseline) for name in strategies]


def _guesses_to_try(choices: Choices) -> tuple[int, ...]:
    return choices.guesses or (_GUESSES_ON_A_GPU if choices.on_gpu else _GUESSES)


def _several_guesses(choices: Choices, model: str) -> Studies:
    """On the real prompt set alone. Its answers are counted with those of the one guess."""
    cells, counts = _cells("several guesses", choices), _guesses_to_try(choices)
    cells |= {"sets": cells["sets"][-1:], "is_sparse": not choices.temperatures, "control_every": 7}
    study = spec.optimistic(
        f"guesses on {model}", model, choices.sampler or USUAL_SAMPLER, ["original"], counts[1:], **cells
    )
    return _with_costs(study)


def whole_run(choices: Choices) -> Studies:
    """The second model is timed again with a larger vocabulary, where the sampler's share is larger."""
    studies, sizes = [], choices.sizes
    for place, model in enumerate(sizes):
        heads = (None, RESIZED_VOCABULARY) if place == 1 and choices.preset != "quick" else (None,)
        row = ("first model", "second model", "further model")[min(place, 2)]
        studies += _optimistic(choices, row, model, ["original"], heads)
    studies += _several_guesses(choices, sizes[0])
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
    sampler = choices.sampler or USUAL_SAMPLER
    contests = [*_with_the_fused_sampler(sampler), *_with_drafts(sampler, strategies)]
    cells = _cells("batch", choices) | {"purpose": "batch", "control_every": 3, "draft_model": choices.draft_model}
    sizes = [timed(f"batches of {size}", choices.model, contests, batch=size, **cells) for size in choices.batches]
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
) -> Counted:
    cells = _cells(row, choices)
    cells["seconds"] *= len(cells["sets"])
    if compares and choices.preset != "quick":
        cells["least_pairs"] = FEW_PROMPTS
    return _first_look(
        model, cells, draft_model=choices.draft_model, compares=compares, costs=costs, guesses=choices.guesses or (1,)
    )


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
    """Drafts need whole answers, and many of them. So what a few tokens can time is kept out of their pairs."""
    (batch,), sampler = choices.batches or (1,), choices.sampler or USUAL_SAMPLER
    cells = _cells("advise", choices)
    cells.update(temperatures=(temperature,), purpose="advice", batch=batch)
    seconds, contests = cells.pop("seconds"), _with_the_fused_sampler(sampler)
    if overlaps and temperature > 0 and batch == 1:
        counts = _guesses_to_try(choices)
        contests += [(guessing("cancel", sampler, count), plain("best", sampler)) for count in counts]
    studies: Studies = []
    if contests:
        short = cells | {
            "max_new_tokens": min(cells["max_new_tokens"], _GUESSED_TOKENS),
            "seconds": _SHORT_PAIRS * seconds,
        }
        studies += _with_costs(timed("advise on the sampler", choices.model, contests, control_every=2, **short))
        seconds *= 1 - _SHORT_PAIRS
    drafts = _with_drafts(sampler, drafters(bool(choices.draft_model)))
    study = timed(
        "advise", choices.model, drafts, seconds=seconds, control_every=4, draft_model=choices.draft_model, **cells
    )
    return in_stages([*studies, *_with_counts([study])])
