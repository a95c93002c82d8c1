"""What an interval shows."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal

from bench.stats.bootstrap import LEVEL, Estimate

WORTH_HAVING = 1.03  # a smaller speed-up doesn't repay switching something on
BY_CHANCE = (1 - LEVEL) / 2  # how often an interval misses on one given side

Verdict = Literal["pays", "loses", "unresolved"]


def side_of(estimate: Estimate, level: float) -> Verdict:
    """It "pays" if the whole interval lies above `level`, and "loses" if below."""
    return "pays" if estimate.low > level else "loses" if estimate.high < level else "unresolved"


def last_win(verdicts: Mapping[float, Verdict]) -> float | None:
    """Along an axis such as temperature or load: the last place that pays, short of any that loses."""
    first_loss = min((place for place, verdict in verdicts.items() if verdict == "loses"), default=math.inf)
    return max((place for place, verdict in verdicts.items() if verdict == "pays" and place < first_loss), default=None)


def lasting_loss(verdicts: Mapping[float, Verdict]) -> float | None:
    """The first place that loses, past every one that pays."""
    last = max((place for place, verdict in verdicts.items() if verdict == "pays"), default=-math.inf)
    return min((place for place, verdict in verdicts.items() if verdict == "loses" and place > last), default=None)


def is_clearly_commoner(ours: Sequence[bool], theirs: Sequence[bool], comparisons: int = 1) -> bool:
    """Whether something happened more often to us than chance explains, by Fisher's exact test."""
    found = sum(ours) + sum(theirs)
    tables = sum(math.comb(len(ours), n) * math.comb(len(theirs), found - n) for n in range(sum(ours), found + 1))
    return tables / math.comb(len(ours) + len(theirs), found) < BY_CHANCE / comparisons
