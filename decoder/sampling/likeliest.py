"""The few likeliest tokens of a row, in one pass. Optimistic forward can't launch its step until it has them."""

import numpy as np
from numpy.typing import NDArray

from decoder._jit import simd
from decoder._jit.compile import float32, kernel
from decoder._jit.target import LANES
from decoder.sampling.base import Row


@kernel
def _rank(row: Row, ids: NDArray[np.int64]) -> int:
    """Fill `ids` by insertion, and return how many were found. Few vectors hold a logit that reaches the last one."""
    found, floor = 0, float32(-np.inf)
    for start in range(0, len(row), LANES):
        if start + LANES <= len(row) and not simd.lanes_at_least(simd.load(row, start), floor):
            continue
        for token in range(start, min(start + LANES, len(row))):
            if row[token] > floor:
                found = min(found + 1, len(ids))
                place = found - 1
                while place > 0 and row[ids[place - 1]] < row[token]:
                    ids[place] = ids[place - 1]
                    place -= 1
                ids[place] = token
                if found == len(ids):
                    floor = row[ids[found - 1]]
    return found


def likeliest(row: Row, count: int) -> list[int]:
    """Likeliest first, with ties to the lower id. Fewer than `count` if the other logits are all -inf or NaN."""
    ids = np.empty(count, np.int64)
    return list(ids[: _rank(row, ids)].tolist())
