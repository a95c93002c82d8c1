"""The five conclusions of goinfer's primer, each judged on the headline configuration by a rule fixed beforehand."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from bench.experiments.speculation.analyse import Curve, Rung
from bench.runs.plan import USUAL_SAMPLER
from bench.stats.bootstrap import Estimate
from bench.stats.crossover import difference
from bench.stats.estimates import Row
from bench.stats.verdict import side_of

FIXED_GATE = 0.2
_SAME_COST, _NEAR_ENOUGH = 1.25, 0.02

Ruling = Literal["holds", "doesn't hold here", "unresolved"]
Shown = bool | None  # shown, ruled out, or neither


def _ruling(parts: Iterable[Shown]) -> Ruling:
    found = set(parts)
    return "doesn't hold here" if False in found else "holds" if found == {True} else "unresolved"


def _above(estimate: Estimate, level: float) -> Shown:
    return {"pays": True, "loses": False}.get(side_of(estimate, level))


def _is(rung: Rung | None, verdict: str) -> Shown:
    return None if rung is None or rung.verdict == "unresolved" else rung.verdict == verdict


def is_headline(curve: Curve) -> bool:
    """`reference` with temperature only, "wait", against the reserved baseline or on a GPU."""
    has_a_free_core = curve.against.threads == "reserved" or curve.against.is_gpu_baseline
    return (
        (curve.arm.strategy, curve.arm.sampler) == ("wait", USUAL_SAMPLER)
        and has_a_free_core
        and not curve.study.sampling
    )


@dataclass(frozen=True)
class CostRuling:
    ruling: Ruling
    by_vocabulary: list[Row]
    by_model: list[Row]  # a smaller and a larger, at one vocabulary


def vocabulary_sets_cost(costs: Sequence[Row], model: str, weight_bytes: dict[str, int]) -> CostRuling:
    """A model is set beside the smallest, and the smallest beside the largest."""
    costs = [cost for cost in costs if (cost.sampler, cost.filters) == (USUAL_SAMPLER, "temperature only")]
    models = sorted({cost.model for cost in costs}, key=lambda model: (weight_bytes[model], model))
    sweep = [cost for cost in costs if cost.model == model]
    parts = [_above(Estimate.of(sweep[-1].microseconds / sweep[0].microseconds), 1) if len(sweep) > 1 else None]
    parts += [False for low, high in pairwise(sweep) if Estimate.of(high.microseconds / low.microseconds).high < 1]
    # At the smaller model's own vocabulary where both have it, so that the choice isn't made after the fact.
    pairs = [
        [small, large]
        for small in sorted(costs, key=lambda cost: cost.resized)
        for large in costs
        if small.model == models[0] != large.model == (models[-1] if model == models[0] else model)
        if large.vocabulary == small.vocabulary
    ]
    if not pairs:
        return CostRuling(_ruling([*parts, None]), sweep, [])
    small, large = pairs[0]
    ratio = large.microseconds / small.microseconds
    parts += [_above(Estimate.of(ratio), 1 / _SAME_COST), _above(Estimate.of(1 / ratio), 1 / _SAME_COST)]
    parts.append(_above(Estimate.of(small.share - large.share), 0))
    return CostRuling(_ruling(parts), sweep, pairs[0])


def warmest_up_to(curve: Curve, temperature: float) -> Rung | None:
    """The curve only falls, so a cooler rung's loss stands for a temperature that wasn't timed."""
    losing = [rung for rung in curve.rungs if rung.temperature < temperature and rung.verdict == "loses"]
    return curve.at(temperature) or (losing[-1] if losing else None)


def pays_low_loses_high(prose: Curve) -> Ruling:
    low = {_is(rung, "pays") for rung in prose.rungs if rung.temperature <= FIXED_GATE}
    some_win: Shown = None
    if True in low or low == {False}:
        some_win = True in low
    return _ruling([some_win, *(_is(warmest_up_to(prose, chat), "loses") for chat in (0.7, 1.0))])


def payoff_is_lopsided(prose: Curve) -> tuple[Ruling, Estimate, Estimate] | None:
    """With the best win and the worst loss up to T = 1. A cooler rung's loss can show it, but not rule it out."""
    speedups = [rung.samples for rung in prose.rungs if rung.temperature <= 1]
    if warmest_up_to(prose, 1.0) is None:
        return None
    win, loss = np.maximum(np.max(speedups, axis=0) - 1, 0), np.maximum(1 - np.min(speedups, axis=0), 0)
    shown = _above(Estimate.of(loss - 2 * win), 0)
    return _ruling([shown if shown or prose.at(1.0) else None]), Estimate.of(win), Estimate.of(loss)


def filler_flatters(filler: Curve, prose: Curve) -> Ruling:
    return _ruling([_above(difference(filler.crossover, prose.crossover), 0)])


def given_away(curve: Curve) -> list[tuple[Rung, Estimate]]:
    """At each rung, how far the fixed gate falls short of the better choice. Below 0, it chose well."""
    return [
        (rung, Estimate.of((1 - rung.samples) * (1 if rung.temperature <= FIXED_GATE else -1))) for rung in curve.rungs
    ]


def gate_suits(prose: Curve) -> Ruling:
    too_far = [_above(shortfall, _NEAR_ENOUGH) for _, shortfall in given_away(prose)]
    return _ruling(None if part is None else not part for part in too_far)
