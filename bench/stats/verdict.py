"""When a speed-up counts, and when something should be switched on."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

from bench.stats.bootstrap import LEVEL, Estimate, show_estimate, student_factor

WORTH_HAVING = 1.03  # a smaller speed-up doesn't repay switching something on
_BY_CHANCE = (1 - LEVEL) / 2  # how often an interval misses on one given side

Verdict = Literal["pays", "loses", "unresolved"]


def noise_floor(baseline_seconds: Sequence[float], control_seconds: Sequence[float], pairs: int) -> float:
    """How far from 1 a baseline would come out against itself, 19 times in 20, over this many pairs."""
    if not control_seconds:
        return math.inf
    seconds = np.array(control_seconds)
    # Weighted as the ratio of totals weighs them, and taken about 0, so that a bias raises the floor too.
    errors = np.log(np.array(baseline_seconds) / seconds) * seconds / seconds.mean()
    return student_factor(len(seconds) + 1) * math.sqrt(np.mean(errors**2) / pairs)


def side_of(estimate: Estimate, level: float) -> Verdict:
    """It "pays" if the whole interval lies above `level`, and "loses" if below."""
    return "pays" if estimate.low > level else "loses" if estimate.high < level else "unresolved"


def last_win(verdicts: Mapping[float, Verdict]) -> float | None:
    """Along an axis such as temperature or load: the last place that pays, short of any that loses."""
    first_loss = min((place for place, own in verdicts.items() if own == "loses"), default=math.inf)
    return max((place for place, own in verdicts.items() if own == "pays" and place < first_loss), default=None)


def lasting_loss(verdicts: Mapping[float, Verdict]) -> float | None:
    """The first place that loses, past every one that pays."""
    last = max((place for place, own in verdicts.items() if own == "pays"), default=-math.inf)
    return min((place for place, own in verdicts.items() if own == "loses" and place > last), default=None)


@dataclass(frozen=True)
class Gain:
    speedup: Estimate
    pairs: int
    floor: float = 0.0
    where: str = ""  # what follows the figure in a sentence

    def against(self, level: float, looks: int = 1) -> Verdict:
        """Whether it is clearly above `level`, or clearly below, when it is one of `looks` that are judged."""
        if abs(self.speedup.value - level) <= self.floor:
            return "unresolved"
        return side_of(self.speedup.among(looks, self.pairs), level)

    @property
    def verdict(self) -> Verdict:
        return self.against(1)

    def __str__(self) -> str:
        return f"{show_estimate(self.speedup, '{:.2f}×')} {self.where}".strip()


def is_clearly_commoner(ours: Sequence[bool], theirs: Sequence[bool], looks: int = 1) -> bool:
    """Whether something happened more often to us than chance explains, by Fisher's exact test."""
    found = sum(ours) + sum(theirs)
    ways = sum(math.comb(len(ours), n) * math.comb(len(theirs), found - n) for n in range(sum(ours), found + 1))
    return ways / math.comb(len(ours) + len(theirs), found) < _BY_CHANCE / looks


def _is_beyond_chance(wins: Sequence[Gain], cells: int, candidates: int) -> bool:
    """Given enough cells, anything beats its twin in one. So wins must be many, or one of them very clear."""
    if any(win.against(1, cells * candidates) == "pays" for win in wins):
        return True
    return len(wins) > 1 and bool(special.bdtrc(len(wins) - 1, cells, _BY_CHANCE) < _BY_CHANCE / candidates)


@dataclass(frozen=True)
class Advice:
    verdict: Literal["on", "off", "unresolved"]
    reasons: list[str]  # the deciding one first


def decide(
    gains: Sequence[Gain],
    others: Sequence[Gain] = (),
    harms: Sequence[str] = (),
    doubts: Sequence[str] = (),
    flattery: Sequence[str] = (),
    candidates: int = 1,
) -> Advice:
    """The rule for every piece of advice: "on" needs everything to be in order.

    `gains` are one candidate's cells, and `candidates` counts those that the run could have advised.
    `others` are further things that a user feels, which can only count against it.
    `harms` rule it out, `doubts` allow no verdict either way, and `flattery` allows only "off".
    """
    every = sorted([*gains, *others], key=lambda gain: gain.speedup.value)
    losses = [gain for gain in every if gain.speedup.high < 1]
    wins = [gain for gain in every if gain in gains and gain.verdict == "pays" and gain.speedup.value >= WORTH_HAVING]
    won = [f"It pays in {len(wins)} of {len(gains)} conditions, at best {wins[-1]}."] if wins else []
    if len(gains) == 1 and wins:
        won = [f"It gives {wins[0]}."]
    if harms:
        return Advice("off", [*harms])
    if doubts or not gains:
        return Advice("unresolved", [*doubts, *flattery] or ["Nothing was measured."])
    # The other measures are of the same requests, so it is the conditions that give chance its tries.
    if clear := [gain for gain in losses if gain.against(1, len(gains)) == "loses"]:
        return Advice("off", [f"It is slower: {clear[0]}.", *(() if flattery else won)])
    best = max(gains, key=lambda gain: gain.speedup.high)
    if best.speedup.high < WORTH_HAVING:
        return Advice("off", [f"It gains under {WORTH_HAVING - 1:.0%}: at best {best}."])
    if flattery:
        return Advice("unresolved", [*flattery])
    if losses:
        return Advice("unresolved", [f"It may be slower: {losses[0]}.", *won])
    if not wins:
        return Advice("unresolved", [f"No gain of {WORTH_HAVING - 1:.0%} is clear, but there is room for one: {best}."])
    if not _is_beyond_chance(wins, len(gains), candidates):
        looks = len(gains) * candidates
        return Advice("unresolved", [f"Among {looks} comparisons, a gain of {wins[-1]} could be chance."])
    return Advice("on", won)
