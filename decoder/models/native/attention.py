"""Attention over a cache that is cut into spans of `SPAN` positions.

Each span is attended to alone and the parts are merged in order. So long contexts spread over threads,
and a token's result doesn't depend on which other tokens share its step. A span's keys and values are
packed matrices: keys have a row a position, and values a row a dimension.
"""

import numpy as np
from numpy.typing import NDArray

from decoder._jit import simd
from decoder._jit.compile import float32, inline, int64, kernel
from decoder._jit.memory import address_of
from decoder._jit.target import LANES
from decoder.models.native.matmul import Packed, multiply
from decoder.models.native.panels import CHUNK, F32, PANEL, place

SPAN = 128
# A part is a head's weighted values, then its largest score and its sum of weights, padded to a cache line.
PART_EXTRA = 16

Floats = NDArray[np.float32]


@kernel
def store_key(keys: Floats, offset: int, key: Floats) -> None:
    for parity in range(2):
        start = place(offset, parity, SPAN // CHUNK, len(key) // 2) + offset % PANEL
        for pair in range(len(key) // 2):
            keys[np.uint64(start + pair * PANEL)] = key[np.uint64(2 * pair + parity)]


@kernel
def store_value(values: Floats, offset: int, value: Floats) -> None:
    for dimension in range(0, len(value), LANES):
        start = place(dimension, offset, len(value) // CHUNK, SPAN // 2) + dimension % PANEL
        simd.store(values, start, simd.load(value, dimension))


@kernel
def weigh(scores: Floats, begin: int, end: int, length: int) -> tuple[float, float]:
    """Replace base-2 scores by `2 ** (score - largest)` within [begin, end), and by 0 elsewhere."""
    for index in range(min(begin, length)):
        scores[index] = -np.inf
    for index in range(max(end, 0), length):
        scores[index] = -np.inf
    peaks = simd.splat(-3e38)  # finite, so that a span with nothing in view gives zeros and not NaN
    for index in range(0, length, LANES):
        peaks = simd.larger(peaks, simd.load(scores, index))
    largest = simd.lane_max(peaks)
    total = simd.splat(0.0)
    for index in range(0, length, LANES):
        weights = simd.exp2(simd.load(scores, index) - largest)
        simd.store(scores, index, weights)
        total = total + weights
    return largest, simd.lane_sum(total)


@inline
def _packed(floats: Floats, rows: int, columns: int) -> Packed:
    return Packed(address_of(floats), int64(F32), rows // CHUNK, columns // 2)


@kernel
def attend_span(
    queries: Floats, group: int, offset: int, window: int, keys: Floats, values: Floats, scores: Floats, parts: Floats
) -> None:
    """Fill `parts` for `queries`, which hold `group` rows a token, the first token `offset` into the span."""
    width = queries.shape[1]
    seen = min(SPAN, offset + len(queries) // group)
    length = (seen + CHUNK - 1) // CHUNK * CHUNK
    zero = int64(0)
    multiply(_packed(keys, SPAN, width), zero, length // CHUNK, width // 2, queries, scores, zero)
    for row in range(len(queries)):
        end = offset + row // group + 1
        parts[row, width], parts[row, width + 1] = weigh(scores[row], end - window, end, length)
    weights = scores[: len(queries)]
    multiply(_packed(values, width, SPAN), zero, width // CHUNK, (seen + 1) // 2, weights, parts, zero)


@kernel
def merge(parts: Floats, first: int, count: int, stride: int, out: Floats, out_start: int) -> None:
    """One head's output, from the parts in rows `first`, `first + stride` and so on."""
    width = parts.shape[1] - PART_EXTRA
    largest = float32(-np.inf)
    for span in range(count):
        largest = max(largest, parts[first + span * stride, width])
    for index in range(0, width, LANES):
        simd.store(out, out_start + index, simd.splat(0.0))
    total = simd.splat(0.0)
    for span in range(count):
        part = parts[first + span * stride]
        scale = simd.exp2(simd.splat(part[width] - largest))
        total = simd.multiply_add(scale, part[width + 1], total)
        for index in range(0, width, LANES):
            summed = simd.multiply_add(scale, simd.load(part, index), simd.load(out, out_start + index))
            simd.store(out, out_start + index, summed)
    scale = 1.0 / total
    for index in range(0, width, LANES):
        simd.store(out, out_start + index, simd.load(out, out_start + index) * scale)
