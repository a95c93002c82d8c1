"""Whether one sampler is slower than another by more than is allowed, in any cell."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from bench.experiments.share.analyse import cells_of
from bench.experiments.share.spec import InPlace, ShareBlock
from bench.runs.run import Run, once
from bench.stats.bootstrap import Estimate, geometric_mean
from bench.stats.verdict import Verdict, side_of

GateOutcome = Literal["slower", "within", "unresolved"]
_BY_SIDE: dict[Verdict, GateOutcome] = {"pays": "slower", "loses": "within", "unresolved": "unresolved"}


@dataclass(frozen=True)
class GateCell:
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
    cells: list[GateCell]

    def outcome_of(self, cell: GateCell) -> GateOutcome:
        return _BY_SIDE[side_of(cell.time_ratio, 1 + (self.max_slowdown or 0.0))]

    @property
    def outcome(self) -> GateOutcome:
        outcomes = {self.outcome_of(cell) for cell in self.cells}
        if "slower" in outcomes:
            return "slower"
        return "within" if outcomes == {"within"} else "unresolved"

    @property
    def exit_status(self) -> int:
        return 0 if self.max_slowdown is None else {"within": 0, "slower": 1, "unresolved": 3}[self.outcome]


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
        GateCell(
            model=first.model,
            vocabulary=first.vocabulary,
            batch=first.batch,
            filter=label,
            pairs=len(own),
            microseconds=geometric_mean(own).value,
            against_microseconds=geometric_mean(other).value,
            time_ratio=geometric_mean(np.divide(own, other)).among(len(timed) * study.stretches, len(own)),
        )
        for first, label, own, other in timed
    ]
    return Gate(study.samplers[0], study.against, study.max_slowdown, cells)
