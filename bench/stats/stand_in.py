"""Whether a benchmark's prompts stand in fairly for real ones."""

from collections.abc import Iterable, Iterator
from typing import Literal

import numpy as np
import pandas as pd

from bench.stats.bootstrap import Estimate
from bench.stats.estimates import Row, estimate, find, groups, keys_of, rows_of

TOLERANCE = 1.1

Judgement = Literal["fair", "overstates", "understates", "mixed", "unresolved"]


def judge(ratio: Estimate, pairs: int, comparisons: int = 1) -> Judgement:
    """`ratio` is the stand-in's figure over the real one. Any of the `comparisons` could call a set biased, so that
    takes Bonferroni's correction. Being fair is an equivalence test, which all of them must pass.
    """
    joint = ratio.among(comparisons, pairs)
    if ratio.value > TOLERANCE and joint.low > 1:
        return "overstates"
    if ratio.value < 1 / TOLERANCE and joint.high < 1:
        return "understates"
    return "fair" if ratio.low >= 1 / TOLERANCE and ratio.high <= TOLERANCE else "unresolved"


def overall(judgements: Iterable[Judgement]) -> Judgement:
    found = set(judgements)
    if directions := found - {"fair", "unresolved"}:
        return "mixed" if len(directions) > 1 else directions.pop()
    return "fair" if found == {"fair"} else "unresolved"


def biases(estimates: pd.DataFrame, real_set: str, least: float = 0.0) -> Iterator[Row]:
    """A `bias` for each row on another prompt set: its figure over that of the real set's row with the same keys.

    Where the real set has no temperature, since it is a log with its own, it matches any. Figures under `least`
    count as equal. A stand-in's rows are judged together, so give those of one model or server at a time.
    """

    def place(row: Row, **changed: float | None) -> frozenset[tuple[str, object]]:
        return frozenset(
            (keys_of(row) | {"prompt_set": row.quantity, "temperature": row.temperature} | changed).items()
        )

    real = {place(row): row for row in find(estimates, prompt_set=real_set)}
    for name, rows in groups(estimates, "prompt_set").items():
        candidates = [(row, real.get(place(row)) or real.get(place(row, temperature=None))) for row in rows_of(rows)]
        matched = [(ours, theirs) for ours, theirs in candidates if theirs and name != real_set]
        for ours, theirs in matched:
            ratio = Estimate.of(np.maximum(ours.samples, least) / np.maximum(theirs.samples, least))
            count = min(row.answers or row.pairs for row in (ours, theirs))
            about = keys_of(ours) | {"real_set": real_set, "measure": ours.quantity}
            yield estimate("bias", ratio, ours.basis, verdict=judge(ratio, count, len(matched)), pairs=count, **about)
