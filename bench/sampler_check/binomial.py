"""Exact binomial tests on groups of tokens. The groups and their limits are fixed before anything is drawn."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binom

from bench.sampler_check.case import Ids
from bench.sampler_check.rules import Floats, Rules

Members = NDArray[np.bool_]

LISTED = 8  # a row up to this long is tested, and printed, token by token
_HEAD = 3
_CUTS = (0.25, 0.5, 0.75, 0.9, 0.98)  # cumulative probabilities, from the likeliest token down
RULED_OUT = "ids that the rules exclude"


@dataclass(frozen=True)
class Tally:
    tokens: str
    probability: float
    least: int
    most: int
    drawn: int

    @property
    def is_wrong(self) -> bool:
        return not self.least <= self.drawn <= self.most


def _groups(exact: Floats, possible: Members) -> dict[str, Members]:
    ids, order = np.arange(len(exact)), np.argsort(-exact, kind="stable")
    if len(ids) <= LISTED:
        return {f"id {token}": ids == token for token in ids}
    rank, running, kept = np.argsort(order), exact[order].cumsum(), int((exact > 0).sum())
    groups = {RULED_OUT: ~possible} | {f"id {token}": ids == token for token in order[: min(_HEAD, kept)]}
    for count in sorted({1, *(np.searchsorted(running, _CUTS) + 1), kept - 1}):
        if 0 < count < kept:
            groups[f"ranks {count + 1:,} to {kept:,}"] = (rank >= count) & (rank < kept)
    # Groups by position catch ids that are cut to 16 bits, skipped blocks, and random numbers with too few bits.
    for quarter in np.array_split(ids, 4):
        groups[f"ids {quarter[0]:,} to {quarter[-1]:,}"] = (ids >= quarter[0]) & (ids <= quarter[-1])
    return groups | {"odd ids": ids % 2 == 1}


class Limits:
    """How often each group may be drawn: two-sided binomial limits, with a Bonferroni correction over the groups.

    A sampler that follows `rules` falls outside any of them with a probability of at most `alpha`.
    """

    def __init__(self, rules: Rules, alpha: float) -> None:
        low, exact, high = rules.probabilities()
        groups = _groups(exact, high > 0)
        self.names, self.members = list(groups), np.array(list(groups.values()))
        lows, self.probabilities, highs = (np.minimum(self.members @ row, 1.0) for row in (low, exact, high))
        each_tail, draws = alpha / (2 * len(groups)), rules.case.draws
        self.least = np.where(lows > 0, binom.ppf(each_tail, draws, lows), 0).astype(int)
        self.most = np.where(highs > 0, binom.isf(each_tail, draws, highs), 0).astype(int)

    def tallies(self, ids: Ids) -> list[Tally]:
        columns = self.probabilities, self.least, self.most, self.members[:, ids].sum(axis=1)
        return [Tally(*row) for row in zip(self.names, *(column.tolist() for column in columns), strict=True)]


def fits(rules: Rules, ids: Ids, alpha: float) -> bool:
    return not any(tally.is_wrong for tally in Limits(rules, alpha).tallies(ids))
