"""The layout of a matrix in memory.

A *panel* is `PANEL` rows stored column by column, so a product reads it once, front to back, and each
output is one running sum. That sum is the same however many tokens or threads share the work.
A *chunk* is two panels: the unit that a worker takes.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from decoder._jit.compile import inline, kernel
from decoder._jit.memory import viewer
from decoder._jit.target import LANES

PANEL = 2 * LANES
CHUNK = 2 * PANEL

# How weights are stored. numba has no 16-bit floats, so those are held as their bits.
BF16, F16, F32 = 0, 1, 2
KINDS = {"BF16": BF16, "F16": F16, "F32": F32}
STORAGE: dict[int, Any] = {BF16: np.uint16, F16: np.uint16, F32: np.uint32}

_halves_at = viewer(np.uint16)
_words_at = viewer(np.uint32)


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


@inline
def weight_bytes(kind: int) -> int:
    return 4 if kind == F32 else 2


@inline
def _slot(kind: int, row: int) -> int:
    """Where a row sits in its panel's column. bf16 pairs row j with row j + LANES in one 32-bit word,
    so a shift and a mask widen a whole column."""
    return (row % LANES) * 2 + row // LANES if kind == BF16 else row


@kernel
def pack(rows: NDArray[Any], places: NDArray[np.int64], kind: int, panels: NDArray[Any]) -> None:
    """Store `rows[i]` as row `places[i]` of `panels`, whose shape is (panels, columns, PANEL)."""
    for index in range(len(rows)):
        panel, slot, row = panels[places[index] // PANEL], _slot(kind, places[index] % PANEL), rows[index]
        for column in range(len(row)):
            panel[column, slot] = row[column]


def unpack(panels: NDArray[Any], kind: int, rows: NDArray[np.int64]) -> NDArray[Any]:
    slots = np.array([_slot(kind, row) for row in range(PANEL)])
    return panels[rows // PANEL, :, slots[rows % PANEL]]


def widen(bits: NDArray[Any], kind: int) -> NDArray[np.float32]:
    if kind == BF16:
        return (bits.astype(np.uint32) << 16).view(np.float32)
    return bits.view(np.float16 if kind == F16 else np.float32).astype(np.float32)


def narrow(values: NDArray[np.float32], kind: int) -> NDArray[Any]:
    if kind == BF16:
        return ((values.view(np.uint32) + 0x8000) >> 16).astype(np.uint16)
    return values.astype(np.float16).view(np.uint16) if kind == F16 else values.view(np.uint32)


@inline
def _half_to_float(bits: int) -> float:
    exponent, fraction = (bits >> 10) & 31, bits & 1023
    if exponent == 31:
        size = np.nan if fraction else np.inf
    else:
        size = (fraction + 1024) * 2.0 ** (exponent - 25) if exponent else fraction * 2.0**-24
    return -size if bits >> 15 else size


@kernel
def read_row(weights: int, kind: int, row: int, out: NDArray[np.float32]) -> None:
    """One row of the packed matrix at the address `weights`, as float32: a token's embedding."""
    columns = len(out)
    panel = weights + row // PANEL * columns * PANEL * weight_bytes(kind)
    halves, words = _halves_at(panel, (columns, PANEL)), _words_at(panel, (columns, PANEL))
    slot = _slot(kind, row % PANEL)
    for column in range(columns):
        if kind == F16:
            out[column] = _half_to_float(np.int64(halves[column, slot]))  # type: ignore[arg-type]
        elif kind == BF16:
            out[column] = np.uint32(halves[column, slot] << 16).view(np.float32)
        else:
            out[column] = np.uint32(words[column, slot]).view(np.float32)
