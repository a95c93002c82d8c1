"""Whether one sampler is slower than another by more than is allowed, in any cell."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean
from typing import Literal

import numpy as np

from bench.experiments.share.analyse import cells_of
from bench.experiments.share.spec import InPlace, ShareBlock
from bench.runs.run import Run, once
from bench.stats.bootstrap import Estimate, student_factor

Outcome = Literal["slower", "within", "unresolved"]


@dataclass(frozen=True)
class Cell:
    model: str
    vocabulary: int
    batch: int
    filter: str
    pairs: int
    microseconds: float
    against_microseconds: float
    time_ratio: Estimate  # above 1, the sampler is slower than the one that it is held against


@dataclass(frozen=True)
class Gate:
    sampler: str
    against: str
    max_slowdown: float | None
    cells: list[Cell]

    def outcome_of(self, cell: Cell) -> Outcome:
        limit = 1 + (self.max_slowdown or 0.0)
        if cell.time_ratio.low > limit:
            return "slower"
        return "within" if cell.time_ratio.high <= limit else "unresolved"

    @property
    def outcome(self) -> Outcome:
        outcomes = {self.outcome_of(cell) for cell in self.cells}
        if "slower" in outcomes:
            return "slower"
        return "within" if outcomes == {"within"} else "unresolved"

    @property
    def exit_status(self) -> int:
        return 0 if self.max_slowdown is None else {"within": 0, "slower": 1, "unresolved": 3}[self.outcome]


def paired_ratio(times: Sequence[float], against: Sequence[float], cells: int) -> Estimate:
    """The geometric mean of the pairs' ratios, with bounds that hold for all of `cells` at once (Bonferroni).

    Student's t on logarithms, since resampling a few pairs can't reach that far into the tail.
    """
    logs = np.log(times) - np.log(against)
    if len(logs) < 2:
        return Estimate(math.exp(logs.mean()), -math.inf, math.inf)
    margin = student_factor(len(logs), cells) * logs.std(ddof=1) / math.sqrt(len(logs))
    with np.errstate(over="ignore"):
        return Estimate(*np.exp(logs.mean() + np.array([0, -margin, margin])).tolist())


def _microseconds(blocks: list[ShareBlock], arm: str) -> list[float]:
    return [1e6 * block.arms[arm].sampler_seconds / block.calls(arm) for block in blocks]


@once
def gate_of(run: Run) -> Gate | None:
    study = next((study for study in run.measured(InPlace) if study.against), None)
    if study is None or study.against is None:
        return None
    timed = []
    for blocks in cells_of(run, study):
        for label in study.filters:
            arms = study.contest(label)
            if both := [block for block in blocks if set(arms) <= set(block.arms)]:
                timed.append((both[0], label, _microseconds(both, arms[0]), _microseconds(both, arms[1])))
    cells = [
        Cell(
            model=first.model,
            vocabulary=first.vocabulary,
            batch=first.batch,
            filter=label,
            pairs=len(own),
            microseconds=geometric_mean(own),
            against_microseconds=geometric_mean(other),
            time_ratio=paired_ratio(own, other, len(timed) * study.stretches),
        )
        for first, label, own, other in timed
    ]
    return Gate(study.samplers[0], study.against, study.max_slowdown, cells)
