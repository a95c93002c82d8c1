"""Find a filter's edge without sorting: a radix selection, at most four passes over ever fewer logits."""

import math

import numpy as np
from numpy.typing import NDArray

from decoder._jit.compile import float32, float64, inline, int64, kernel

BUCKETS = 256

Floats = NDArray[np.float32]
Ints = NDArray[np.int32]


@inline
def _rank_key(logit: float) -> int:
    """A whole number that orders as the float does. Adding 0 makes -0 tie with +0."""
    bits = int64(np.float32(logit + float32(0.0)).view(np.int32))
    return bits ^ ((bits >> 63) & 0x7FFFFFFF)


@kernel
def find_edge(
    logits: Floats, weights: Floats, target: float, open_: Ints, buckets: NDArray[np.float64]
) -> tuple[float, int]:
    """Going down from the top logit, where the weights first sum to `target`.

    Returns that logit, and how many of those that equal it are needed. `open_` and `buckets` are scratch.
    """
    count, low, high = len(logits), 1 << 32, -(1 << 32)
    for index in range(count):
        open_[index] = index
        key = _rank_key(logits[index])
        low, high = min(low, key), max(high, key)
    above = 0.0
    while low < high:
        shift = 0
        while (high - low) >> shift >= BUCKETS:
            shift += 1
        chosen = (high - low) >> shift
        for bucket in range(chosen + 1):
            buckets[bucket] = 0.0
        for place in range(count):
            at = np.uint32(open_[place])
            buckets[np.uint64((_rank_key(logits[at]) - low) >> shift)] += weights[at]
        # Empty buckets are passed, because `above` stays short of the target. The first and last never are empty.
        while chosen > 0 and above + buckets[chosen] < target:
            above += buckets[chosen]
            chosen -= 1
        base, kept, low, high = low, 0, high, low
        for place in range(count):
            key = _rank_key(logits[np.uint32(open_[place])])
            if (key - base) >> shift == chosen:
                open_[kept] = open_[place]
                kept += 1
                low, high = min(low, key), max(high, key)
        count = kept
    needed = (target - above) / max(float64(weights[open_[0]]), 1e-300)
    return logits[open_[0]], math.ceil(min(max(needed, 1.0), count))


@kernel
def keep(ids: Ints, logits: Floats, edge: float, ties: int) -> int:
    """Move to the front those above `edge` and the first `ties` that equal it, and return how many."""
    count = np.uint64(0)
    for index in range(len(logits)):
        logit = logits[index]
        tied = (logit == edge) & (ties > 0)
        ids[count], logits[count] = ids[index], logit
        count += np.uint64((logit > edge) | tied)
        ties -= tied
    return int64(count)
