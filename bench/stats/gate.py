"""Whether something is slower by more than is allowed, for a CI job."""

from collections.abc import Iterable
from typing import Literal

from bench.stats.bootstrap import Estimate

Outcome = Literal["slower", "within", "unresolved"]
EXIT_STATUS: dict[str, int] = {"within": 0, "slower": 1, "unresolved": 3}


def outcome_of(time_ratio: Estimate, max_slowdown: float) -> Outcome:
    """`time_ratio` is the new time over the old. Its interval must hold jointly with the others that are judged."""
    limit = 1 + max_slowdown
    return "slower" if time_ratio.low > limit else "within" if time_ratio.high < limit else "unresolved"


def overall(outcomes: Iterable[str]) -> Outcome:
    found = set(outcomes)
    return "slower" if "slower" in found else "within" if found == {"within"} else "unresolved"
