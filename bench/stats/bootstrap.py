"""Intervals by the percentile bootstrap.

A statistic is carried as `Samples`: its estimate first, then its value in each resample. Arithmetic on
samples gives the samples of the result, so a difference or a fitted crossover gets its interval the same way.
"""

import math
import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from itertools import groupby

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

RESAMPLES = 2000
LEVEL = 0.95

Samples = NDArray[np.float64]
Unit = tuple[str, int]


@dataclass(frozen=True)
class Estimate:
    """The bounds are infinite where the data set none."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, samples: Samples, level: float = LEVEL) -> "Estimate":
        resampled, tail = samples[1:], (1 - level) / 2
        # A resample with no answer counts against both bounds.
        low = np.quantile(np.where(np.isnan(resampled), -np.inf, resampled), tail, method="lower")
        high = np.quantile(np.where(np.isnan(resampled), np.inf, resampled), 1 - tail, method="higher")
        return cls(float(samples[0]), float(low), float(high))

    @property
    def is_bounded(self) -> bool:
        return math.isfinite(self.low) and math.isfinite(self.high)

    def includes(self, value: float) -> bool:
        return self.low <= value <= self.high

    def among(self, comparisons: int, pairs: int) -> "Estimate":
        """A ratio's bounds under Bonferroni's correction, by stretching them, since resamples can't reach that far."""
        if not self.is_bounded or comparisons == 1:
            return self
        stretch = student_factor(pairs, comparisons) / student_factor(pairs)
        with np.errstate(over="ignore"):
            return Estimate(
                self.value, *(self.value * (np.array([self.low, self.high]) / self.value) ** stretch).tolist()
            )

    def over(self, other: "Estimate") -> "Estimate":
        """Its ratio to an independent one, by the method of variance estimates recovery (MOVER) on logarithms."""
        if not all(0 < value < math.inf for value in (self.value, other.value)):
            return Estimate(math.nan, -math.inf, math.inf)
        ratio = self.value / other.value
        if not all(0 < bound < math.inf for bound in (self.low, self.high, other.low, other.high)):
            return Estimate(ratio, -math.inf, math.inf)
        below = math.hypot(math.log(self.value / self.low), math.log(other.high / other.value))
        above = math.hypot(math.log(self.high / self.value), math.log(other.value / other.low))
        return Estimate(ratio, ratio * math.exp(-below), ratio * math.exp(above))

    def within(self, least: float, most: float) -> "Estimate":
        """With bounds that can occur."""
        return Estimate(self.value, max(self.low, least), min(self.high, most)) if self.is_bounded else self

    def show(self, pattern: str) -> str:
        if math.isnan(self.value):
            return "–"
        if not self.is_bounded:
            return f"{pattern.format(self.value)} (no interval)"
        if self.low < self.high and pattern.format(self.low) == pattern.format(self.high):
            pattern = re.sub(r"\.(\d)", lambda digits: f".{int(digits[1]) + 1}", pattern)  # or it would look exact
        bare = pattern.removesuffix("×")
        return f"{pattern.format(self.value)} ({bare.format(self.low)} to {bare.format(self.high)})"


@cache
def student_factor(count: int, comparisons: int = 1) -> float:
    """The two-sided 95% point of Student's t for a mean of `count` values, with Bonferroni's correction."""
    return float(special.stdtrit(count - 1, 1 - (1 - LEVEL) / (2 * comparisons))) if count > 1 else math.inf


def widening(count: int) -> float:
    """A bootstrap of few pairs is too narrow: by the ratio of t to z, and by the bias of its variance."""
    return student_factor(count) / 1.959964 * math.sqrt(count / (count - 1)) if count > 1 else math.nan


def unit_errors(key: str) -> Samples:
    """Of something that was measured apart, with an interval of ±1."""
    return np.append(0, np.random.default_rng(zlib.crc32(key.encode())).normal(0, 1 / 1.959964, RESAMPLES))


class Bootstrap:
    """One set of resamples of some units, such as prompts. Statistics from the same one stay paired.

    A unit is a stratum and a number. Strata are drawn apart, so that each keeps its count.
    """

    def __init__(self, units: Iterable[Unit], key: str) -> None:
        random, seen = np.random.default_rng(zlib.crc32(key.encode())), sorted(set(units))
        sizes = [len(list(stratum)) for _, stratum in groupby(seen, key=lambda unit: unit[0])]
        counts = [random.multinomial(size, [1 / size] * size, RESAMPLES) for size in sizes]
        self._column = {unit: column for column, unit in enumerate(seen)}
        self._counts = np.vstack([np.ones(len(seen)), np.hstack([np.empty((RESAMPLES, 0)), *counts])])

    def totals(self, units: Iterable[Unit], values: ArrayLike) -> Samples:
        by_unit = np.bincount([self._column[unit] for unit in units], np.asarray(values, float), len(self._column))
        return np.asarray((self._counts * by_unit).sum(axis=1), np.float64)

    def mean(self, units: Iterable[Unit], values: ArrayLike, weights: ArrayLike) -> Samples:
        """Unlike `ratio`, it has a value in a resample that draws none of these units."""
        mean, total = np.average(np.asarray(values), weights=np.asarray(weights)), np.sum(np.asarray(weights))
        deviations = self.totals(units, np.multiply(np.subtract(values, mean), weights)) / total
        return np.append(mean, mean + deviations[1:] * widening(len(set(units))))

    def ratio(self, units: Iterable[Unit], above: ArrayLike, below: ArrayLike, most: float | None = None) -> Samples:
        """The total of `above` over the total of `below`. Give `most` for a rate, which may be 0 and is bounded."""
        factor = widening(len(set(units)))
        with np.errstate(divide="ignore", invalid="ignore"):
            samples = self.totals(units, above) / self.totals(units, below)
            if most is None:
                samples[1:] = samples[0] * (samples[1:] / samples[0]) ** factor
            else:
                samples[1:] = np.clip(samples[0] + (samples[1:] - samples[0]) * factor, 0, most)
        if math.isnan(factor):
            samples[1:] = np.nan
        return samples


def geometric_mean(ratios: ArrayLike) -> Estimate:
    """By Student's t on logarithms, which unlike resampling holds far into the tail."""
    logs = np.log(np.asarray(ratios, float))
    if len(logs) < 2:
        return Estimate(math.exp(logs.mean()), -math.inf, math.inf)
    margin = student_factor(len(logs)) * logs.std(ddof=1) / math.sqrt(len(logs))
    return Estimate(*np.exp(logs.mean() + np.array([0, -margin, margin])).tolist())
