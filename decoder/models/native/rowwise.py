"""Operations on one token's row of activations."""

import math

import numpy as np
from numpy.typing import NDArray

from decoder._jit import simd
from decoder._jit.compile import float32, kernel
from decoder._jit.target import LANES
from decoder.models.native.panels import PANEL

Row = NDArray[np.float32]


@kernel
def rms_norm(row: Row, gain: Row, epsilon: float, out: Row) -> None:
    """Normalise the first `len(gain)` values. `row` must be zero from there to the next whole vector."""
    squares = simd.splat(0.0)
    for index in range(0, len(gain), LANES):
        values = simd.load(row, index)
        squares = simd.multiply_add(values, values, squares)
    scale = float32(1.0 / math.sqrt(simd.lane_sum(squares) / len(gain) + epsilon))
    for index in range(len(gain)):
        out[index] = row[index] * scale * gain[index]


@kernel
def rotate(head: Row, cosines: Row, sines: Row) -> None:
    """Rotary position embedding in place: value i turns with value i + len(cosines)."""
    half = len(cosines)
    for index in range(half):
        first, second = head[index], head[half + index]
        head[index] = first * cosines[index] - second * sines[index]
        head[half + index] = second * cosines[index] + first * sines[index]


@kernel
def add(total: Row, total_start: int, values: Row, values_start: int, count: int) -> None:
    for index in range(0, count, LANES):
        summed = simd.load(total, total_start + index) + simd.load(values, values_start + index)
        simd.store(total, total_start + index, summed)


@kernel
def gated_silu(chunk: Row, out: Row, out_start: int) -> None:
    """`silu(gate) * up`, for a chunk that holds a panel of gate outputs and then a panel of up outputs."""
    for index in range(0, PANEL, LANES):
        gate = simd.load(chunk, index)
        decay = simd.exp2(simd.larger(gate, -80.0) * -simd.LOG2_E)  # bounded, or it would overflow
        simd.store(out, out_start + index, gate / (decay + 1.0) * simd.load(chunk, PANEL + index))
