"""Products with a packed matrix. Inputs are float32 or, for Q8, as `quantise_inputs` leaves them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from decoder._jit.compile import kernel
from decoder._jit.memory import address_of
from decoder.models.native.panels import PANEL, step_bytes
from decoder.models.native.tiles import MAX_TILE_TOKENS, is_paired, tile

# A tile of one panel reads two streams and not four, so it moves faster along each.
_PREFETCH_BYTES, _ONE_PANEL_PREFETCH_BYTES = 512, 2048

Floats = NDArray[np.float32]


class Packed(NamedTuple):
    """A packed matrix at a raw address, of `chunks` chunks and `steps` steps."""

    address: int
    kind: int
    chunks: int
    steps: int


@kernel
def multiply(
    matrix: Packed, first_chunk: int, chunks: int, steps: int, inputs: Floats, out: Floats, first_output: int
) -> None:
    """Multiply each row of `inputs` by `chunks` chunks, over their first `steps` steps.

    The results go to the same row of `out`, from `first_output` on.
    """
    tokens = len(inputs)
    stride = step_bytes(matrix.kind)
    run_bytes = matrix.steps * stride  # what a panel has in each of its two planes
    plane_bytes = matrix.chunks * run_bytes
    input_bytes, out_bytes = inputs.strides[0], out.strides[0]
    tiles = (tokens + MAX_TILE_TOKENS - 1) // MAX_TILE_TOKENS
    share, remainder = divmod(tokens, tiles)  # even shares
    paired = is_paired(matrix.kind, share + (remainder > 0))
    for panel in range(0, 2 * chunks, 2 if paired else 1):
        start = matrix.address + (first_chunk + panel // 2) * run_bytes + panel % 2 * 2 * plane_bytes
        source, target = address_of(inputs), address_of(out) + 4 * (first_output + panel * PANEL)
        if tiles == 1:
            ahead, ahead_bytes = start + (_PREFETCH_BYTES if paired else _ONE_PANEL_PREFETCH_BYTES), stride
        else:  # each tile that reuses this panel fetches a part of the next
            ahead = start + (run_bytes if paired else run_bytes - 2 * plane_bytes if panel % 2 else 2 * plane_bytes)
            ahead_bytes = (stride + tiles - 1) // tiles
        for index in range(tiles):
            count = share + (index < remainder)
            part = ahead + index * run_bytes // tiles
            if panel % 2 == 0 or not is_paired(matrix.kind, count):  # of 7 tokens, only the last 3 are paired
                operands = start, plane_bytes, steps, source, input_bytes, target, out_bytes, part, ahead_bytes
                tile(matrix.kind, count, operands)
            source += count * input_bytes
            target += count * out_bytes
