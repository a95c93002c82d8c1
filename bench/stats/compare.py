"""The one comparison behind every speed-up: a candidate against a baseline, on work that both did.

A speed-up is the baseline's total time over the candidate's, since a median would hide the slow cases. Its interval is
a paired bootstrap. The noise floor comes from a control, in which the baseline is timed against itself.
"""

import math
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd

from bench.stats.bootstrap import Bootstrap, Estimate, Samples, geometric_mean, student_factor
from bench.stats.verdict import Verdict, side_of

Reason = Literal["clear", "no_interval", "interval_includes_1", "within_noise"]


@dataclass(frozen=True, eq=False)
class Comparison:
    speedup: Estimate
    pairs: int  # or whatever else was resampled, such as prompts
    noise_floor: float = 0.0
    where: str = ""  # what follows the figure in a sentence
    samples: Samples = field(default_factory=lambda: np.empty(0), repr=False)

    @classmethod
    def of(cls, samples: Samples, pairs: int, noise_floor: float = 0.0, where: str = "") -> "Comparison":
        return cls(Estimate.of(samples), pairs, noise_floor, where, samples)

    def against(self, level: float, comparisons: int = 1) -> Verdict:
        """Whether it is clearly above `level`, or clearly below, with Bonferroni's correction for `comparisons`."""
        if abs(self.speedup.value - level) <= self.noise_floor:
            return "unresolved"
        return side_of(self.speedup.among(comparisons, self.pairs), level)

    @property
    def verdict(self) -> Verdict:
        return self.against(1)

    @property
    def reason(self) -> Reason:
        if self.verdict != "unresolved":
            return "clear"
        if not self.speedup.is_bounded:
            return "no_interval"
        return "interval_includes_1" if self.speedup.includes(1) else "within_noise"

    def __str__(self) -> str:
        return f"{self.speedup.show('{:.2f}×')} {self.where}".strip()


def paired(measurements: pd.DataFrame, candidate: str, baseline: str) -> pd.DataFrame:
    """The candidate's rows, each joined to the baseline's row of the same block, and of the same `request` if any.

    The baseline's columns end in `_of_baseline`. The two may have done different amounts of `work`, such as answers of
    different lengths, so `baseline_seconds` is what the baseline would take for the candidate's.
    """
    keys = ["id", "request"] if "request" in measurements else ["id"]
    places = list(zip(*(measurements[key].tolist() for key in keys), strict=True))
    arms, has_worked = measurements["arm"].to_numpy(), measurements["work"].to_numpy() > 0
    of_baseline = {places[row]: row for row in np.flatnonzero((arms == baseline) & has_worked)}
    rows = [row for row in np.flatnonzero((arms == candidate) & has_worked) if places[row] in of_baseline]
    ours = measurements.take(rows).reset_index(drop=True)
    theirs = measurements.take([of_baseline[places[row]] for row in rows]).reset_index(drop=True)
    scaled = (theirs["seconds"] * ours["work"] / theirs["work"]).rename("baseline_seconds")
    theirs.columns = pd.Index([f"{name}_of_baseline" for name in theirs.columns])
    return pd.concat([ours, theirs, scaled], axis=1)


def _by_block(pairs: pd.DataFrame) -> tuple[Samples, Samples]:
    """Each block's total seconds: the baseline's, and the candidate's."""
    blocks = pd.factorize(pairs["id"])[0]
    baseline, candidate = (np.bincount(blocks, pairs[name].to_numpy(float)) for name in ("baseline_seconds", "seconds"))
    return np.asarray(baseline, float), np.asarray(candidate, float)


def noise_floor(control: pd.DataFrame, pairs: int) -> float:
    """How far from 1 a baseline would come out against itself, 19 times in 20, over this many pairs."""
    if control.empty:
        return math.inf
    baseline, seconds = _by_block(control)
    # Weighted as the ratio of totals weighs them, and taken about 0, so that a bias raises the floor too.
    errors = np.log(baseline / seconds) * seconds / seconds.mean()
    return student_factor(len(seconds) + 1) * math.sqrt(np.mean(errors**2) / pairs)


def compare(
    pairs: pd.DataFrame,
    bootstrap: Bootstrap | None,
    control: pd.DataFrame | None = None,
    correction: Samples | float = 1.0,
    where: str = "",
) -> Comparison:
    """Over any selection of `paired` rows. It reads their `id`, `unit`, `seconds` and `baseline_seconds`.

    Comparisons that share a `bootstrap` stay paired. Without one, the speed-up is the geometric mean of the blocks'
    own, with Student's interval, which holds further into the tail. `control` pairs the baseline with itself.
    `correction` is a factor from counts, with its own resamples.
    """
    count = pairs["id"].nunique()
    floor = 0.0 if control is None else noise_floor(control, count)
    if bootstrap is None:
        return Comparison(geometric_mean(np.divide(*_by_block(pairs))), count, floor, where)
    samples = bootstrap.ratio(pairs["unit"], pairs["baseline_seconds"], pairs["seconds"])
    return Comparison.of(samples * correction, count, floor, where)
