"""The rows of logits that are drawn from. Each long one comes with its description."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from decoder.sampling.base import Row


class Logits(NamedTuple):
    values: Row
    recipe: str = ""


def _row(values: ArrayLike, recipe: str = "") -> Logits:
    return Logits(np.array(values, np.float32), recipe)


def logits(*values: float) -> Logits:
    return _row(values)


def from_probabilities(*probabilities: float) -> Logits:
    """Rounded, so that what is printed is the row itself."""
    return _row(np.log(probabilities).round(2))


def _scattered(ranked: ArrayLike) -> ArrayLike:
    """In a fixed, shuffled order. The first goes last, where a loop over whole vectors would miss it."""
    values = np.asarray(ranked)
    return np.append(np.random.default_rng(0).permutation(values[1:]), values[0])


def power_law(size: int, slope: float = 1.3) -> Logits:
    recipe = f"10 − {slope:g} ln(rank), shuffled, with rank 1 last"
    return _row(_scattered(10 - slope * np.log(np.arange(1, size + 1))), recipe)


def plateau(size: int, width: int) -> Logits:
    """The tokens on both sides of rank `width` are likely, so a top-k that is off by one shows in the counts."""
    ranks = np.arange(size)
    recipe = f"{width + 4} logits from 0 down in steps of 0.01, shuffled among others of −9"
    return _row(_scattered(np.where(ranks < width + 4, -0.01 * ranks, -9)), recipe)


def one_above(size: int, gap: float) -> Logits:
    return _row([0, *np.full(size - 1, -gap)], f"0, then {-gap:g} for every other id")


def flat(size: int) -> Logits:
    return _row(np.zeros(size), "all 0")


def tied_at_the_top(size: int) -> Logits:
    ids = [size // 3, size // 3 + 1, size // 2 + 17, size - 1]
    return _row(np.isin(np.arange(size), ids), f"1 at ids {', '.join(map(str, ids))}, and 0 elsewhere")


def mostly_masked(size: int) -> Logits:
    values, ids = np.full(size, -np.inf), [1, size // 2, size - 2]
    values[ids] = -1.0, 0.5, 0.0
    return _row(values, f"-1, 0.5 and 0 at ids {', '.join(map(str, ids))}, and -inf elsewhere")
