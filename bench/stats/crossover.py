"""Where a speed-up curve passes 1."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Literal

import numpy as np
from scipy.optimize import isotonic_regression

from bench.stats.bootstrap import Estimate, Samples, widening
from bench.stats.compare import Comparison
from bench.stats.verdict import Verdict

# The error of interpolating between two temperatures. It allows for a hit rate that falls from 1 to 0 over 0.5 of T.
_BEND_PER_UNIT_T, _MOST_BEND = 3.0, 0.7

Outcome = Literal["crosses", "bounded", "never pays", "pays throughout", "unresolved"]


@dataclass(frozen=True, eq=False)
class Crossover(Estimate):
    """It is -inf where the curve starts below 1, and +inf where it never falls to it.

    The outcome "crosses" has both bounds, and "bounded" has only one. `samples` are as in bootstrap.py.
    """

    outcome: Outcome
    samples: Samples
    swept: tuple[float, float]  # the lowest and the highest temperature that it rests on

    def show(self, pattern: str = "{:.2f}") -> str:
        """With whichever bounds the data set. No number is invented for what lies off the sweep."""
        if self.outcome in ("never pays", "pays throughout"):
            return self.outcome
        if self.low == math.inf or self.high == -math.inf:
            return f"above {self.swept[1]:g}" if self.low == math.inf else f"below {self.swept[0]:g}"
        if math.isnan(self.value) or (self.low, self.high) == (-math.inf, math.inf):
            return "unresolved"
        if self.is_bounded:
            return super().show(pattern)
        if math.isinf(self.value):
            return f"above {self.low:.2f}" if math.isfinite(self.low) else f"below {self.high:.2f}"
        bound = f"at least {self.low:.2f}" if math.isfinite(self.low) else f"at most {self.high:.2f}"
        return f"{self.value:.2f} ({bound})"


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


def _crossings(temperatures: Sequence[float], curves: Samples) -> Samples:
    """One for each resample. Interpolated in time and not in speed-up, since time is linear in the hit rate."""
    return np.array([first_crossing(temperatures, -1 / speedups, -1.0) for speedups in curves])


def _with_unknown_bends(temperatures: Sequence[float], crossings: Samples) -> Samples:
    """Adds interpolation error: each resample's line between two temperatures is bent at random."""
    inside, swept = np.flatnonzero(np.isfinite(crossings[1:])) + 1, np.array(temperatures)
    above = np.searchsorted(swept, crossings[inside]).clip(1, len(swept) - 1)
    gaps = swept[above] - swept[above - 1]
    along = (crossings[inside] - swept[above - 1]) / gaps
    bends = np.random.default_rng(0).normal(size=len(inside)) * np.minimum(_BEND_PER_UNIT_T * gaps, _MOST_BEND)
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
    samples = _with_unknown_bends(temperatures, _crossings(temperatures, curves))
    found, pays, loses = Estimate.of(samples), "pays" in verdicts or pays_at_first, "loses" in verdicts
    if loses and "pays" in verdicts[verdicts.index("loses") :]:  # it recovers, so there is no one crossover
        pays = loses = False
    temperature = Estimate(found.value, found.low if pays else -np.inf, found.high if loses else np.inf)
    outcome = _outcome(temperature, verdicts, falls)
    return Crossover(
        temperature.value, temperature.low, temperature.high, outcome, samples, (temperatures[0], temperatures[-1])
    )


def crossover_from_zero(sweep: Mapping[float, Comparison], at_zero: Samples, level: float = 1.0) -> Crossover:
    """For a falling curve whose limit at T = 0 is known. If it may never pay, the lower bound is 0."""
    weight = 100 * max(point.pairs for point in sweep.values())  # so that smoothing leaves that limit alone
    # The value at T = 0 anchors the curve, so the points that bound the crossover needn't clear the noise floor.
    points = {0.0: Comparison.of(at_zero, weight)} | {at: replace(point, noise_floor=0) for at, point in sweep.items()}
    found = replace(find_crossover(points, level, falls=True, pays_at_first=True), swept=(min(sweep), max(sweep)))
    if found.outcome == "pays throughout" and all(point.against(level) != "pays" for point in sweep.values()):
        return replace(found, outcome="unresolved", low=-math.inf)
    if found.outcome == "never pays" or not math.isfinite(found.high):
        return found
    samples = np.maximum(found.samples, 0)
    bounded = Estimate.of(samples)
    return replace(found, **asdict(bounded), outcome="crosses" if bounded.high else "never pays", samples=samples)


def projected_crossover(sweep: Mapping[float, Comparison]) -> Crossover:
    """Of a curve that has no timing noise, and so needs no smoothing and no verdicts."""
    samples = _crossings([*sweep], np.stack([point.samples for point in sweep.values()], axis=1))
    found = Estimate.of(samples)
    outcome: Outcome = "crosses" if found.is_bounded else "bounded"
    return Crossover(found.value, found.low, found.high, outcome, samples, (min(sweep), max(sweep)))


def difference(first: Crossover, second: Crossover) -> Estimate:
    """`first` minus `second`. Infinite where one is off the sweep, and unknown where both are off the same end.

    It has no bound that rests on one which a crossover lacks.
    """
    with np.errstate(invalid="ignore"):
        found = Estimate.of(first.samples - second.samples)
    has_low = first.low > -np.inf and second.high < np.inf
    has_high = first.high < np.inf and second.low > -np.inf
    return Estimate(found.value, found.low if has_low else -np.inf, found.high if has_high else np.inf)
