"""Each conclusion is judged on goinfer's own configuration, by a rule fixed beforehand. docs/method.md lists them."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from bench.experiments.share import analyse as share
from bench.experiments.speculation import analyse as speculation
from bench.experiments.speculation.spec import GPU_BASELINE
from bench.prompts.catalogue import FILLERS
from bench.runs.plan import USUAL_SAMPLER
from bench.runs.run import Run, once
from bench.stats.bootstrap import Estimate, Samples
from bench.stats.estimates import Row, estimate, find, groups, keys_of, select, table_of
from bench.stats.verdict import side_of

FIXED_GATE = 0.2
_SAME_COST, _NEAR_ENOUGH = 1.25, 0.02
_ORIGINAL = {"sampler": USUAL_SAMPLER, "filters": "temperature only", "concurrency": 1}

Shown = bool | None  # shown, ruled out, or neither


def _conclusion(number: int, parts: Iterable[Shown], evidence: list[Row], about: Row, **more: Any) -> Row:
    """Its `found` is the rows that it rests on."""
    found = set(parts)
    verdict = "doesn't hold here" if False in found else "holds" if found == {True} else "unresolved"
    keys = {name: getattr(about, name) for name in ("model", "vocabulary", "resized")}
    row = estimate("conclusion", None, about.basis, verdict=verdict, number=number, **keys, **more)
    row.found = evidence
    return row


def _is_above(samples: Samples, level: float) -> Shown:
    return {"pays": True, "loses": False}.get(side_of(Estimate.of(samples), level))


def _is(speedup: Row | None, verdict: str) -> Shown:
    return None if speedup is None or speedup.found.verdict == "unresolved" else speedup.found.verdict == verdict


def _vocabulary_sets_the_cost(run: Run, costs: pd.DataFrame) -> Iterator[Row]:
    """A model is set beside the smallest, and the smallest beside the largest."""
    models = sorted(groups(costs, "model"), key=lambda model: (run.conditions.models[model].weight_bytes, model))
    for model in groups(costs, "model"):
        times = find(costs, "sampler_microseconds", model=model)
        parts = [_is_above(times[-1].samples / times[0].samples, 1) if len(times) > 1 else None]
        parts += [False for low, high in pairwise(times) if _is_above(high.samples / low.samples, 1) is False]
        evidence = [times[0], times[-1]] if len(times) > 1 else times
        small, large = models[0], models[-1] if model == models[0] else model
        # At the smaller model's real vocabulary where both have it, so that the choice isn't made after the fact.
        sizes = [row.vocabulary for row in sorted(find(costs, model=small), key=lambda row: row.resized)]
        shared = [size for size in sizes if small != large and find(costs, model=large, vocabulary=size)]
        if shared:
            (time, share_), (other_time, other_share) = (
                find(costs, model=name, vocabulary=shared[0]) for name in (small, large)
            )
            ratio = other_time.samples / time.samples
            parts += [_is_above(ratio, 1 / _SAME_COST), _is_above(1 / ratio, 1 / _SAME_COST)]
            parts.append(_is_above(share_.samples - other_share.samples, 0))
            evidence += [share_, other_share]
        real = next((row for row in times if not row.resized), times[0])
        yield _conclusion(1, parts if shared else [*parts, None], evidence, real)


def _warmest_up_to(prose: dict[float, Row], limit: float) -> Row | None:
    """The curve only falls, so a loss at a lower temperature stands for one that wasn't measured."""
    losing = [row for temperature, row in prose.items() if temperature < limit and _is(row, "loses")]
    return prose.get(limit) or (losing[-1] if losing else None)


def _pays_low_and_loses_high(prose: dict[float, Row]) -> Iterator[Row]:
    cool = [row for temperature, row in prose.items() if temperature <= FIXED_GATE]
    wins, chat = {_is(row, "pays") for row in cool}, [_warmest_up_to(prose, limit) for limit in (0.7, 1.0)]
    some_win = True if True in wins else False if wins == {False} else None
    quoted = {row.temperature: row for row in (max(cool, key=lambda row: row.low, default=None), *chat) if row}
    if evidence := [*quoted.values()]:
        yield _conclusion(2, [some_win, *(_is(row, "loses") for row in chat)], evidence, evidence[0])


def _derived(quantity: str, samples: Samples, row: Row, temperature: float | None = None) -> Row:
    return estimate(quantity, samples, row.basis, **keys_of(row) | {"temperature": temperature})


def _payoff_is_lopsided(prose: dict[float, Row]) -> Iterator[Row]:
    """Up to T = 1. A loss at a lower temperature can show it, but not rule it out."""
    if not (warmest := _warmest_up_to(prose, 1.0)):
        return
    speedups = [row.samples for temperature, row in prose.items() if temperature <= 1]
    win, loss = np.maximum(np.max(speedups, axis=0) - 1, 0), np.maximum(1 - np.min(speedups, axis=0), 0)
    shown = _is_above(loss - 2 * win, 0)
    yield from (evidence := [_derived("best_win", win, warmest), _derived("worst_loss", loss, warmest)])
    yield _conclusion(3, [shown if shown or 1.0 in prose else None], evidence, warmest)


def _filler_overstates(original: pd.DataFrame) -> Iterator[Row]:
    for row in find(original, "crossover_difference", prompt_set=[*FILLERS], real_set="prose"):
        evidence = find(original, "crossover", prompt_set=[row.prompt_set, "prose"])
        yield _conclusion(
            4, [{"higher": True, "lower": False}.get(row.verdict)], evidence, row, prompt_set=row.prompt_set
        )


def _one_gate_suits(prose: dict[float, Row]) -> Iterator[Row]:
    """At each temperature, how far the fixed gate falls short of the better choice. Below 0, it chose well."""
    shortfalls = {at: (1 - row.samples) * (1 if at <= FIXED_GATE else -1) for at, row in prose.items()}
    too_far = [_is_above(shortfall, _NEAR_ENOUGH) for shortfall in shortfalls.values()]
    worst = max(shortfalls, key=lambda at: shortfalls[at][0])
    yield (evidence := _derived("gate_shortfall", np.maximum(shortfalls[worst], 0), prose[worst], worst))
    yield _conclusion(5, [None if part is None else not part for part in too_far], [evidence], evidence)


@once
def estimates(run: Run) -> pd.DataFrame:
    costs = select(share.estimates(run), "sampler_microseconds", "sampler_share", **_ORIGINAL)
    rows = [*_vocabulary_sets_the_cost(run, costs)]
    design = {"on_miss": "wait", "guesses": 1, "baseline": ["reserved", GPU_BASELINE], "check": None}
    for original in groups(select(speculation.estimates(run), **_ORIGINAL | design), "model", "vocabulary").values():
        if prose := {row.temperature: row for row in find(original, "speedup", prompt_set="prose")}:
            rows += [*_pays_low_and_loses_high(prose), *_payoff_is_lopsided(prose)]
            rows += [*_filler_overstates(original), *_one_gate_suits(prose)]
    return table_of(rows)
