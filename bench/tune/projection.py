"""Set a drafter's projection against its timing, and correct the other projections where it missed."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from bench.stats.bootstrap import Estimate
from bench.stats.compare import Comparison
from bench.tune.spec import Candidate, Projected


class Miss(NamedTuple):
    projected: Projected
    timed: Estimate


def _log_margin(estimate: Estimate) -> float:
    return math.log(estimate.high / estimate.low) / 2 if estimate.is_bounded else math.inf


def misses(candidate: Candidate, timed: Mapping[int, Comparison]) -> list[Miss]:
    """At each load where the timing and the projection differ by more than chance."""
    both = [
        Miss(projected, timed[projected.load].speedup) for projected in candidate.projected if projected.load in timed
    ]
    return [miss for miss in both if not miss.timed.over(miss.projected.estimate).includes(1)]


def corrected(projected: Projected, every_miss: Iterable[Miss]) -> Estimate | None:
    """None where no timing missed at this load.

    Replay's counts are exact, so the error lies in what a draft costs. A setting therefore takes the timed one's error
    in proportion to how much it drafts. An unexpected gain is never passed on in more than its own size.
    """
    at_load = [miss for miss in every_miss if miss.projected.load == projected.load]
    if not at_load:
        return None
    miss = min(at_load, key=lambda miss: abs((miss.projected.drafted or 0) - (projected.drafted or 0)))
    error, weight = miss.timed.value / miss.projected.value, 1.0
    if projected.drafted is not None and miss.projected.drafted:
        weight = min(projected.drafted / miss.projected.drafted, 1 if error > 1 else math.inf)
    value = projected.value * error**weight
    margin = math.hypot(_log_margin(projected.estimate), weight * _log_margin(miss.timed))
    return Estimate(value, value / math.exp(margin), value * math.exp(margin))
