"""What the engine aims for, and whether a run shows it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from bench.experiments.peers import spec
from bench.experiments.peers.analyse import Quality, Standing, fastest, qualities, standings
from bench.experiments.peers.spec import BATCH, DECODING, FLOOR, ONE_AT_A_TIME, PREFILL, Q8, WIDTHS, work_at
from bench.runs.run import Run, grouped
from bench.stats.bootstrap import Estimate
from bench.stats.verdict import side_of

_SIXTEEN_BIT, _Q8_0, _Q4_0 = "llama.cpp", "llama.cpp Q8_0", "llama.cpp Q4_0"
_MOST_DIVERGENCE, _MOST_TOP_TOKENS_LOST = 1.1, 1.0  # over llama.cpp's Q8_0, and in points


class _Aim(NamedTuple):
    """The fastest of `families` should take `bound` times as long as ours."""

    work: str
    families: tuple[str, ...]
    what: str
    against: str
    bound: float
    is_most: bool = False


_TOGETHER = f"{spec.BATCH_SIZE} sequences"
_AIMS = [
    _Aim(BATCH, (ONE_AT_A_TIME,), _TOGETHER, "one at a time", 4.0),
    _Aim(BATCH, (_SIXTEEN_BIT,), _TOGETHER, "llama.cpp 16-bit", 1.5),
    _Aim(work_at(BATCH, Q8), (_Q8_0,), f"{_TOGETHER}, {Q8}", _Q8_0, 1.5),
    _Aim(work_at(DECODING, Q8), ("native",), f"1 sequence, {Q8}", "ours as stored", 1.5),
    _Aim(work_at(DECODING, Q8), (_Q8_0,), f"1 sequence, {Q8}", _Q8_0, 1.4),
    _Aim(work_at(DECODING, Q8), (_Q4_0,), f"1 sequence, {Q8}", _Q4_0, 1.0),
    _Aim(work_at(DECODING, Q8), (FLOOR,), f"1 sequence, {Q8}", "reading weights", 0.8),
    _Aim(work_at(WIDTHS, Q8), (spec.step_name(4),), f"4-token step, {Q8}", "a single step", 1.4, is_most=True),
    _Aim(work_at(PREFILL, Q8), (_SIXTEEN_BIT, _Q8_0, _Q4_0), f"prefill, {Q8}", "llama.cpp's best", 1.0),
]


@dataclass(frozen=True)
class Target:
    model: str
    what: str
    against: str
    measured: Estimate
    bound: float
    is_most: bool

    @property
    def verdict(self) -> Literal["met", "missed", "unsure"]:
        """By the whole interval."""
        if (side := side_of(self.measured, self.bound)) == "unresolved":
            return "unsure"
        return "met" if (side == "loses") == self.is_most else "missed"


def _speeds(model: str, measured: list[Standing]) -> Iterator[Target]:
    for aim in _AIMS:
        if rivals := [own for own in measured if own.work == aim.work and own.family in aim.families]:
            best = min(map(fastest, grouped(rivals, lambda own: own.family).values()), key=lambda own: own.seconds)
            yield Target(model, aim.what, aim.against, best.over_ours, aim.bound, aim.is_most)


def _accuracy(theirs: Quality) -> Iterator[Target]:
    yield Target(theirs.model, f"KL, {Q8}", _Q8_0, theirs.ours_over_divergence, _MOST_DIVERGENCE, True)
    yield Target(theirs.model, "top-1 points lost", _Q8_0, theirs.points_over_ours, _MOST_TOP_TOKENS_LOST, True)


def targets(run: Run) -> list[Target]:
    found = [
        own for model, group in grouped(standings(run), lambda s: s.model).items() for own in _speeds(model, group)
    ]
    return found + [own for quality in qualities(run) if quality.engine == _Q8_0 for own in _accuracy(quality)]
