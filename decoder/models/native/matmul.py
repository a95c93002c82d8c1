"""Products of float32 inputs with a packed matrix."""

import numpy as np
from numpy.typing import NDArray

from decoder._jit.compile import kernel
from decoder._jit.memory import address_of
from decoder.models.native.panels import PANEL, weight_bytes
from decoder.models.native.tiles import MAX_TILE_TOKENS, PAIRED_TOKENS, tile

import os
_PREFETCH_BYTES = int(os.environ.get("PF", 2048))


@kernel
def multiply(
    weights: int,
    kind: int,
    panels: int,
    panel_columns: int,
    depth: int,
    inputs: NDArray[np.float32],
    out: NDArray[np.float32],
    first_output: int,
) -> None:
    """`out[t, first_output + r] = inputs[t, :depth] · row r`, for an even number of panels at `weights`."""
    tokens = len(inputs)
    column_bytes = PANEL * weight_bytes(kind)
    panel_bytes = panel_columns * column_bytes
    input_bytes, out_bytes = inputs.strides[0], out.strides[0]
    # Even shares, so that no tile of a wide product is small enough to take a pair of panels.
    tiles = (tokens + MAX_TILE_TOKENS - 1) // MAX_TILE_TOKENS
    share, remainder = divmod(tokens, tiles)
    for panel in range(0, panels, 2 if tokens <= PAIRED_TOKENS else 1):
        start = weights + panel * panel_bytes
        source, target = address_of(inputs), address_of(out) + 4 * (first_output + panel * PANEL)
        # One tile reads just ahead of itself. Several reuse this panel, and each fetches a part of the next.
        ahead = start + (_PREFETCH_BYTES if tiles == 1 else panel_bytes)
        ahead_bytes = (column_bytes + tiles - 1) // tiles
        for index in range(tiles):
            count = share + (index < remainder)
            operands = (start, panel_bytes, depth, source, input_bytes, target, out_bytes, ahead, ahead_bytes)
            tile(kind, count, operands)
            source += count * input_bytes
            target += count * out_bytes
            if ahead + depth * ahead_bytes < start + 2 * panel_bytes:
                ahead += depth * ahead_bytes
