"""Where a speed-up curve passes 1."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.optimize import isotonic_regression

from bench.stats.bootstrap import Estimate, Samples, widening
from bench.stats.compare import Comparison
from bench.stats.verdict import Verdict

# Enough for a hit rate that falls from certain to hopeless within half a degree.
_BEND_PER_DEGREE, _MOST_BEND = 3.0, 0.7

Outcome = Literal["crosses", "bounded", "never pays", "pays throughout", "unresolved"]


@dataclass(frozen=True)
class Crossover:
    """`temperature` is -inf where the curve starts below 1, and +inf where it never falls to it.

    "crosses" has both bounds, and "bounded" has one.
    """

    outcome: Outcome
    temperature: Estimate
    samples: Samples


def first_crossing(temperatures: Sequence[float], values: Sequence[float] | Samples, level: float) -> float:
    if np.isnan(values).any():
        return np.nan
    if values[0] <= level:
        return -np.inf
    for index in range(1, len(values)):
        if values[index] <= level:
            fraction = (values[index - 1] - level) / (values[index - 1] - values[index])
            return float(temperatures[index - 1] + fraction * (temperatures[index] - temperatures[index - 1]))
    return np.inf


def speedup_crossing(temperatures: Sequence[float], speedups: Samples) -> float:
    """Interpolated in time and not in speed-up, since it is time that is linear in the hit rate."""
    return first_crossing(temperatures, -1 / speedups, -1.0)


def _with_unknown_bends(temperatures: Sequence[float], crossings: Samples) -> Samples:
    """Nothing is known between two temperatures, so each resample's line is bent at random, more over a wider gap."""
    inside, swept = np.flatnonzero(np.isfinite(crossings[1:])) + 1, np.array(temperatures)
    above = np.searchsorted(swept, crossings[inside]).clip(1, len(swept) - 1)
    gaps = swept[above] - swept[above - 1]
    along = (crossings[inside] - swept[above - 1]) / gaps
    bends = np.random.default_rng(0).normal(size=len(inside)) * np.minimum(_BEND_PER_DEGREE * gaps, _MOST_BEND)
    bent = crossings.copy()
    bent[inside] = swept[above - 1] + gaps * np.clip(along + bends * along * (1 - along), 0, 1)
    return bent


def _outcome(temperature: Estimate, verdicts: Sequence[Verdict], falls: bool) -> Outcome:
    if set(verdicts) == {"loses"} or (falls and verdicts[0] == "loses" and temperature.high == -np.inf):
        return "never pays"
    if set(verdicts) == {"pays"} or (falls and verdicts[-1] == "pays" and temperature.low == np.inf):
        return "pays throughout"
    if temperature.is_bounded:
        return "crosses"
    return "bounded" if temperature.low > -np.inf or temperature.high < np.inf else "unresolved"


def find_crossover(
    sweep: Mapping[float, Comparison],
    level: float = 1.0,
    falls: bool = False,
    pays_at_first: bool = False,
    verdicts: Sequence[Verdict] = (),
) -> Crossover:
    """Where the speed-ups of a sweep first fall to `level`. It is found again in every resample.

    A curve that is known to fall is smoothed by isotonic regression. An upper bound needs a point that loses. A lower
    bound needs one that pays, unless the caller knows that it `pays_at_first`. `verdicts` overrule the points' own.
    """
    temperatures, verdicts = [*sweep], verdicts or [point.against(level) for point in sweep.values()]
    curves = np.stack([point.samples / level for point in sweep.values()], axis=1)
    if falls and np.isfinite(curves).all():
        precisions = [point.pairs / widening(point.pairs) ** 2 for point in sweep.values()]
        for curve in curves:
            if (curve[1:] > curve[:-1]).any():
                curve[:] = isotonic_regression(curve, weights=precisions, increasing=False).x
    samples = _with_unknown_bends(temperatures, np.array([speedup_crossing(temperatures, c) for c in curves]))
    found, pays, loses = Estimate.of(samples), "pays" in verdicts or pays_at_first, "loses" in verdicts
    if loses and "pays" in verdicts[verdicts.index("loses") :]:  # it recovers, so there is no one crossover
        pays = loses = False
    temperature = Estimate(found.value, found.low if pays else -np.inf, found.high if loses else np.inf)
    return Crossover(_outcome(temperature, verdicts, falls), temperature, samples)


def difference(first: Crossover, second: Crossover) -> Estimate:
    """`first` minus `second`. Infinite where one is off the sweep, and unknown where both are off the same end.

    It has no bound that rests on one which a crossover lacks.
    """
    with np.errstate(invalid="ignore"):
        found = Estimate.of(first.samples - second.samples)
    has_low = first.temperature.low > -np.inf and second.temperature.high < np.inf
    has_high = first.temperature.high < np.inf and second.temperature.low > -np.inf
    return Estimate(found.value, found.low if has_low else -np.inf, found.high if has_high else np.inf)
