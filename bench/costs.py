"""What an engine's steps cost, and so what drafts and guesses cost on it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from bench.fields import Amount, Record, Seconds, Size
from bench.stats.bootstrap import Bootstrap, Estimate, Unit

LONGEST_DRAFT = 1024  # llama-server's own bound
# What a miss costs beyond the wasted step, in plain tokens: the middle and the range over engines and machines.
# docs/performance.md has the measurements.
MISS_EXCESS = Estimate(0.12, 0.0, 0.25)


class Width(Record):
    """A step with so many tokens of each request in it, in steps of one. The bounds are a 95% interval."""

    tokens: Size
    times: Seconds
    rounds: Size
    low: Amount | None = None
    high: Amount | None = None

    @classmethod
    def of(cls, tokens: int, times: Estimate, rounds: int) -> "Width":
        return cls(tokens, times.value, rounds, *((times.low, times.high) if times.is_bounded else ()))

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.times, -math.inf if self.low is None else self.low, self.high or math.inf)


def widths_of(rounds: Mapping[Unit, Mapping[int, float]], key: str) -> tuple[Width, ...]:
    """From seconds by width. Each is paired with width 1, so that one that a slow round lacks doesn't look cheap."""
    bootstrap, found = Bootstrap(rounds, key), []
    for width in sorted({width for seconds in rounds.values() for width in seconds}):
        units = [unit for unit, seconds in rounds.items() if width in seconds]
        times = bootstrap.ratio(units, [rounds[unit][width] for unit in units], [rounds[unit][1] for unit in units])
        found.append(Width.of(width, Estimate.of(times), len(units)))
    return tuple(found)


@dataclass(frozen=True)
class GuessCosts:
    """A token of optimistic forward whose guess hits, and one whose guess misses, in plain tokens. Arrays will do."""

    hit: Any
    miss: Any

    @classmethod
    def ideal(cls, sampler_share: Any) -> "GuessCosts":
        """A hit takes the longer of the step and the sampler, and a miss one more step."""
        longer = np.maximum(sampler_share, 1 - sampler_share)
        return cls(longer, longer + 1 - sampler_share)

    def speedup(self, hit_rate: Any) -> Any:
        return 1 / (hit_rate * self.hit + (1 - hit_rate) * self.miss)

    @property
    def break_even_hit_rate(self) -> Any:
        """Above 1 where even a hit loses, and 0 where even a miss pays."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(self.miss <= 1, 0, np.divide(self.miss - 1, np.maximum(self.miss - self.hit, 0)))[()]


class StepCosts(Record, kw_only=True):
    """Of one engine at one load. Wider steps are a measured curve, or a straight line, or not known."""

    step_seconds: Seconds  # with one token of each request
    sampler_seconds: Amount = 0.0  # for each token written; 0 where the step's time includes it
    widths: tuple[Width, ...] = ()  # from 1
    extra_token_seconds: Amount | None = None
    draft_step_seconds: Amount | None = None  # of a draft model
    guess_seconds: Amount = 0.0  # what every guess adds, hit or miss
    miss_seconds: Amount | None = None  # beyond a plain token
    load: Size | None = None  # requests decoded together. None where the user didn't say
    engine: str = ""
    model: str = ""
    source: str = ""  # for display
    build: str | None = None  # the release that was timed, where the engine's releases draft differently
    is_low: bool = False  # wide steps were timed by a stand-in that is known to be cheaper
    is_unsure: bool = False  # their run was cut short

    @property
    def token_seconds(self) -> float:
        return self.step_seconds + self.sampler_seconds

    @property
    def sampler_share(self) -> float:
        return self.sampler_seconds / self.token_seconds

    def by_draft(self, end: Literal["value", "low", "high"] = "value") -> NDArray[np.float64]:
        """A step's seconds for each draft length from 0. Nothing is assumed past the widest that was measured."""
        if self.widths:
            tokens = [width.tokens for width in self.widths]
            times = [getattr(w.estimate, end if w.estimate.is_bounded else "value") for w in self.widths]
            return np.asarray(self.step_seconds * np.interp(np.arange(1, tokens[-1] + 1), tokens, times), np.float64)
        lengths = np.arange(0 if self.extra_token_seconds is None else LONGEST_DRAFT + 1)
        return self.step_seconds + (self.extra_token_seconds or 0.0) * lengths

    def drafting_seconds(self, tokens: Any, steps: Any, drafted: Any, by_a_model: bool = False) -> Any:
        """On the straight line. A draft model's token needs a step of its own, and a draw."""
        each = (self.extra_token_seconds or 0.0) + (
            (self.draft_step_seconds or 0.0) + self.sampler_seconds
        ) * by_a_model
        return steps * self.step_seconds + drafted * each + tokens * self.sampler_seconds

    def miss_penalty(self, excess: Any = MISS_EXCESS.value) -> Any:
        """Unless it was given, a miss waits for the wasted step, and `excess` plain tokens more."""
        waited = max(0.0, self.step_seconds - self.sampler_seconds) + excess * self.token_seconds
        return waited if self.miss_seconds is None else self.miss_seconds

    def guesses(self, excess: Any = MISS_EXCESS.value, count: int = 1) -> GuessCosts:
        """Each guess after the first adds a row to the step, which the sampler hides as far as it is the slower."""
        overlapped = max(self.step_seconds + (count - 1) * (self.extra_token_seconds or 0.0), self.sampler_seconds)
        for_the_rows = overlapped - max(self.step_seconds, self.sampler_seconds)
        miss = self.token_seconds + for_the_rows + self.miss_penalty(excess)
        return GuessCosts(*((seconds + self.guess_seconds) / self.token_seconds for seconds in (overlapped, miss)))
