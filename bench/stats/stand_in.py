"""Whether a benchmark's prompts stand in fairly for real ones."""

from collections.abc import Iterable
from typing import Literal

from bench.stats.bootstrap import Estimate

TOLERANCE = 1.1

Judgement = Literal["fair", "overstates", "understates", "mixed", "unresolved"]


def judge(ratio: Estimate, pairs: int, looks: int = 1) -> Judgement:
    """`ratio` is the stand-in's figure over the real one. Any of `looks` could call a set biased, so each is surer."""
    sure = ratio.among(looks, pairs)
    if ratio.value > TOLERANCE and sure.low > 1:
        return "overstates"
    if ratio.value < 1 / TOLERANCE and sure.high < 1:
        return "understates"
    return "fair" if ratio.low >= 1 / TOLERANCE and ratio.high <= TOLERANCE else "unresolved"


def overall(judgements: Iterable[Judgement]) -> Judgement:
    found = set(judgements)
    if biases := found - {"fair", "unresolved"}:
        return "mixed" if len(biases) > 1 else biases.pop()
    return "fair" if found == {"fair"} else "unresolved"
