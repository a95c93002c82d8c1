"""Passes over the whole row. One finds each block's peak, and the rest skip blocks that can't matter."""

import math
from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from decoder._jit import simd
from decoder._jit.compile import float32, float64, inline, kernel, view
from decoder._jit.memory import address_of, floats_at
from decoder._jit.target import LANES

BLOCK = 128
LOWEST = float(np.finfo(np.float32).min)

Floats = NDArray[np.float32]


@view
def block_of(row: Floats, tail: Floats, block: int) -> Any:
    """`tail` stands in for a last block that is short."""
    start = block * BLOCK
    return floats_at(address_of(row) + 4 * start if start + BLOCK <= len(row) else address_of(tail), BLOCK)


@kernel
def find_peaks(row: Floats, tail: Floats, peaks: Floats) -> float:
    """Fill `tail` and `peaks`, and return the top logit: not finite if the row has no valid token."""
    whole = len(row) - len(row) % BLOCK
    for index in range(BLOCK):
        tail[index] = row[whole + index] if whole + index < len(row) else -np.inf
    top, poison = float32(-np.inf), simd.splat(0.0)
    for block in range(len(peaks)):
        logits = block_of(row, tail, block)
        even, odd = simd.load(logits, 0), simd.load(logits, LANES)
        total = even + odd
        for index in range(2 * LANES, BLOCK, 2 * LANES):
            first, second = simd.load(logits, index), simd.load(logits, index + LANES)
            even, odd, total = simd.larger(even, first), simd.larger(odd, second), total + (first + second)
        peaks[block] = simd.lane_max(simd.larger(even, odd))
        top, poison = peaks[block] if peaks[block] > top else top, poison + total
    # A maximum can lose a NaN but a sum can't. Huge logits beside -inf make one too, so look to be sure.
    if math.isnan(simd.lane_sum(poison)):
        for logit in row:
            if math.isnan(logit):
                return float32(np.nan)
    return top


@inline
def weight_of(logits: simd.Vector, top: float, scale: float) -> simd.Vector:
    """Probabilities relative to the top token's. `scale` is log2(e) / temperature."""
    return simd.exp2((logits - top) * scale)


@kernel
def weigh(logits: Floats, count: int, top: float, scale: float, weights: Floats) -> float:
    """Fill the first `count` weights and return their total. Both arrays are padded to whole vectors."""
    for index in range(count, (count + LANES - 1) // LANES * LANES):
        logits[index] = -np.inf
    total = 0.0
    for index in range(0, count, LANES):
        values = weight_of(simd.load(logits, index), top, scale)
        simd.store(weights, index, values)
        total += simd.lane_sum(values)
    return total


@kernel
def pick(weights: Floats, point: float) -> tuple[int, float]:
    """Which weight covers `point` when they are laid end to end, and how far in. Never one of zero."""
    last = 0
    for index in range(len(weights)):
        if point < weights[index]:
            return index, point
        point -= weights[index]
        last = index if weights[index] > 0 else last
    return last, float64(weights[last])  # rounding left the point just past the end


@inline
def weight_from(logits: Floats, floor: float, top: float, scale: float) -> float:
    """The weight of a block's logits that are at least `floor`."""
    mass = simd.splat(0.0)
    for index in range(0, BLOCK, LANES):
        values = simd.load(logits, index)
        mass = mass + simd.where_at_least(values, floor, weight_of(values, top, scale))
    return float32(simd.lane_sum(mass))


@kernel
def weigh_blocks(row: Floats, tail: Floats, peaks: Floats, top: float, scale: float, masses: Floats) -> float:
    """Fill `masses` with each block's weight, and return their total."""
    total = 0.0
    for block in range(len(peaks)):
        masses[block] = 0.0
        if (peaks[block] - top) * scale >= simd.EXP2_FLOOR:
            masses[block] = weight_from(block_of(row, tail, block), float32(-np.inf), top, scale)
        total += masses[block]
    return total


@kernel
def gather(row: Floats, tail: Floats, peaks: Floats, floor: float, ids: NDArray[np.int32], out: Floats) -> int:
    """Collect, in id order, the finite logits that are at least `floor`, and return how many."""
    edge = float32(max(floor, LOWEST))
    if edge < floor:
        edge = np.nextafter(edge, float32(np.inf))
    count = 0
    for block in range(len(peaks)):
        if peaks[block] >= edge:
            logits = block_of(row, tail, block)
            for half in range(0, BLOCK, 64):  # a word of hits at a time: a branch a vector would mispredict
                hits = 0
                for index in range(0, 64, LANES):
                    hits |= simd.lanes_at_least(simd.load(logits, half + index), edge) << index
                while hits:
                    index = half + trailing_zeros(hits)
                    ids[np.uint64(count)], out[np.uint64(count)] = block * BLOCK + index, logits[np.uint64(index)]
                    count += 1
                    hits &= hits - 1
    return count
