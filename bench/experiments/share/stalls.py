"""Tell a stall of the machine from a sampler's own.

A block has so few calls that one pause of 20 ms, when another process takes the core, doubles a sampler's time in it.
The guard against other load can't see anything so brief. But taking the block again repeats the same work on the same
logits, so a sampler's own stall comes back, and the machine's doesn't.
"""

from collections.abc import Callable, Mapping, Sequence
from statistics import median_low
from typing import TypeVar

from decoder import _harness

_TIMES_THE_USUAL, _LEAST_SECONDS = 3, 0.002
_MOST_RETAKES = 2

T = TypeVar("T")


class TokenByToken:
    """A batch that keeps each token's time in the step, and in the sampler."""

    def __init__(self, batch: _harness.Batch) -> None:
        self.batch = batch
        self.step_seconds: list[float] = []
        self.sampler_seconds: list[float] = []
        self._totals = self._totals_now()

    def _totals_now(self) -> tuple[float, float]:
        states = self.batch.states
        return states[0].stats.step_seconds, sum(state.stats.sampler_seconds for state in states)

    @property
    def stop_reason(self) -> str | None:
        return self.batch.stop_reason

    def advance(self, count: int) -> range:
        for _ in range(count):
            if self.stop_reason is None:
                self.batch.advance(1)
                (step, sampler), self._totals = self._totals, self._totals_now()
                self.step_seconds.append(self._totals[0] - step)
                self.sampler_seconds.append(self._totals[1] - sampler)
        return range(count)


def _has_a_stall(seconds: Sequence[float]) -> bool:
    usual = median_low(seconds)
    return max(seconds) > max(_TIMES_THE_USUAL * usual, usual + _LEAST_SECONDS)


def _stalled(arms: Mapping[str, TokenByToken]) -> set[tuple[str, str]]:
    parts = {(name, "step"): arm.step_seconds for name, arm in arms.items()}
    parts |= {(name, "sampler"): arm.sampler_seconds for name, arm in arms.items()}
    return {part for part, seconds in parts.items() if _has_a_stall(seconds)}


def without_stalls(take: Callable[[], tuple[T, Mapping[str, TokenByToken]]]) -> tuple[T, int]:
    """The first take in which nothing stalls that didn't also in the take before, and how many were dropped."""
    before: set[tuple[str, str]] = set()
    for retakes in range(_MOST_RETAKES + 1):  # noqa: B007
        result, arms = take()
        if (stalled := _stalled(arms)) <= before:
            break
        before = stalled
    return result, retakes
