"""Q8_0: weights in blocks of 32 bytes with one float16 scale, and the integer inputs that they are multiplied by.

A *strip* is one block of `LANES` rows: for each pair of columns every row's two bytes, and then every row's scale.
A chunk's rows make four runs of strips, one in each plane.

Inputs are 16-bit, with one scale a token. Without VNNI they take as many instructions as 8-bit ones would, and
their rounding is small beside the weights' own even when one input dwarfs the rest.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from decoder._errors import InputError
from decoder._jit.compile import float32, int64, kernel
from decoder._jit.memory import address_of, viewer
from decoder._jit.target import LANES
from decoder.models.native.panels import BLOCK, CHUNK, STRIP_BYTES, half_to_float

SCALES_AT = BLOCK * LANES  # in a strip
LEVELS_AT = 64  # in a token's quantised inputs, which start with their scale

_LARGEST_WEIGHT, _LARGEST_INPUT = 127, 32767
_ROUNDER = 1.5 * 2**23  # adding it rounds to a whole number, and leaves that number in the low bits

_bytes_at, _halves_at, _shorts_at = viewer(np.int8), viewer(np.uint16), viewer(np.int16)

Floats = NDArray[np.float32]
Strips = NDArray[np.int8]  # plane, chunk, block, byte in the strip


@kernel
def _largest_size(values: Floats) -> float:
    """NaN if any is. Bits are compared, which the compiler can vectorise."""
    bits = np.int32(0)
    for index in range(len(values)):
        bits = max(bits, np.int32(np.float32(values[index]).view(np.int32) & 0x7FFFFFFF))
    return float32(np.int32(bits).view(np.float32))


@kernel
def _pack_levels(rows: Floats, places: NDArray[np.int64], strips: Strips, scales: Floats) -> None:
    for index in range(len(rows)):
        at = places[index]
        for block in range(scales.shape[1]):
            values = rows[index, block * BLOCK : (block + 1) * BLOCK]
            scale = scales[index, block] = _largest_size(values) / float32(_LARGEST_WEIGHT)
            inverse = float32(1) / scale if scale > 1e-30 else float32(0)
            strip = strips[at // LANES % 4, at // CHUNK, block, 2 * (at % LANES) :]
            for column in range(len(values)):
                level = values[column] * inverse
                strip[np.uint64(column // 2 * 2 * LANES + column % 2)] = int64(level + np.copysign(0.5, level))


def _scales(strips: Strips) -> NDArray[np.float16]:
    return strips[..., SCALES_AT:].view(np.float16)


def _strips(panels: NDArray[Any]) -> Strips:
    return panels.reshape(4, *panels.shape[2:])


def pack(rows: Floats, places: NDArray[np.int64], panels: NDArray[Any]) -> None:
    """Store `rows[i]` as row `places[i]` of `panels`, with the values that llama.cpp's Q8_0 would hold."""
    strips = _strips(panels)
    scales = np.empty((len(rows), strips.shape[2]), np.float32)
    _pack_levels(rows, places, strips, scales)
    if not (scales <= np.finfo(np.float16).max).all():
        raise InputError("a weight is not finite, or is too large for q8_0's 16-bit scales: load it without `weights`")
    _scales(strips)[places // LANES % 4, places // CHUNK, :, places % LANES] = scales


def unpack(panels: NDArray[Any], rows: NDArray[np.int64]) -> Floats:
    strips, planes, chunks, lanes = _strips(panels), rows // LANES % 4, rows // CHUNK, rows % LANES
    pairs = strips[..., :SCALES_AT].reshape(*strips.shape[:3], BLOCK // 2, LANES, 2)
    levels = pairs[planes, chunks, :, :, lanes].reshape(len(rows), -1, BLOCK)
    scales = _scales(strips)[planes, chunks, :, lanes].astype(np.float32)
    return np.reshape(levels * scales[..., None], (len(rows), -1))


@kernel
def read_row(weights: int, chunks: int, row: int, out: Floats) -> None:
    """One row of the quantised matrix at the address `weights`, as float32: a token's embedding."""
    blocks, lane = (len(out) + BLOCK - 1) // BLOCK, row % LANES
    for block in range(blocks):
        strip = weights + ((row // LANES % 4 * chunks + row // CHUNK) * blocks + block) * STRIP_BYTES
        scale = float32(half_to_float(int64(_halves_at(strip + SCALES_AT, LANES)[lane])))
        levels = _bytes_at(strip, (BLOCK // 2, LANES, 2))
        for column in range(min(BLOCK, len(out) - block * BLOCK)):
            out[block * BLOCK + column] = scale * levels[column // 2, lane, column % 2]


@kernel
def quantise_inputs(values: Floats, out: Floats) -> None:
    """Past the last value `out` is left as it was, since the weights there are zero."""
    largest = _largest_size(values)
    out[0] = largest / float32(_LARGEST_INPUT)
    inverse = float32(_LARGEST_INPUT) / largest if largest > 1e-30 else float32(0)
    levels = _shorts_at(address_of(out) + LEVELS_AT, len(values))
    for index in range(len(values)):
        levels[index] = np.float32(values[index] * inverse + float32(_ROUNDER)).view(np.int32)
