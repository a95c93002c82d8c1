"""A tile of 16-bit or 32-bit weights, multiplied in float32."""

from itertools import product
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from decoder._jit import simd
from decoder._jit.simd import FLOATS, I32, INTS
from decoder._jit.target import LANES, REGISTERS
from decoder.models.native.panels import BF16, F16, F32, PANEL
from decoder.models.native.tile_parts import HALVES, Operands, ints, load, offset, prefetch, store, widen_halves


def _hidden(builder: Any, integer: Any) -> Any:
    return builder.asm(ir.FunctionType(integer.type, [integer.type]), "", "=r,0", [integer], side_effect=False)


def _hidden_constant(builder: Any, value: int) -> Any:
    """LLVM turns a mask that it can see into a blend, with which some builds ran at half speed on Zen 3."""
    hidden = _hidden(builder, I32(value))
    return builder.bitcast(simd.emit_splat(builder, builder.bitcast(hidden, simd.F32)), INTS)


def _load_column(builder: Any, address: Any, kind: int, high_halves: Any) -> list[Any]:
    """A panel's column as two vectors of float32."""
    if kind == BF16:
        pairs = load(builder, address, INTS)
        widened = builder.shl(pairs, ints(16)), builder.and_(pairs, high_halves)
        return [builder.bitcast(half, FLOATS) for half in widened]
    if kind == F16:
        starts = [offset(builder, address, half, 2 * LANES) for half in range(2)]
        return [widen_halves(builder, load(builder, start, HALVES)) for start in starts]
    return [load(builder, offset(builder, address, half, 4 * LANES), FLOATS) for half in range(2)]


def emit_float_tile(builder: Any, kind: int, tokens: int, panels: int, at: Operands) -> None:
    high_halves = _hidden_constant(builder, -0x10000)
    column_bytes = PANEL * (4 if kind == F32 else 2)
    zero = ir.Constant(FLOATS, None)
    sums = [[cgutils.alloca_once_value(builder, zero) for _ in range(2 * panels)] for _ in range(tokens)]
    # If the sums leave no registers for two panels' weights at once, the panels take turns and each loads the inputs.
    # The second does so from a hidden address, or LLVM would keep the inputs in registers, and the sums on the stack.
    take_turns = 2 * panels * (tokens + 1) + 2 > REGISTERS
    inputs = [_hidden(builder, at.inputs) if panel and take_turns else at.inputs for panel in range(panels)]
    with cgutils.for_range(builder, at.steps) as loop:
        for parity, panel in product(range(2), range(panels)):
            start, ahead = (
                offset(builder, first, 2 * panel + parity, at.plane_bytes) for first in (at.weights, at.ahead)
            )
            column = _load_column(builder, offset(builder, start, loop.index, column_bytes), kind, high_halves)
            for line in range(0, column_bytes, 64):
                prefetch(builder, offset(builder, offset(builder, ahead, loop.index, at.ahead_bytes), line, 1))
            for token, cells in enumerate(sums):
                source = offset(builder, offset(builder, inputs[panel], token, at.input_bytes), loop.index, 8)
                value = simd.emit_splat(builder, load(builder, offset(builder, source, parity, 4), simd.F32))
                for cell, vector in zip(cells[2 * panel : 2 * panel + 2], column, strict=True):
                    builder.store(simd.emit_multiply_add(builder, vector, value, builder.load(cell)), cell)
    for token, cells in enumerate(sums):
        for index, cell in enumerate(cells):
            target = offset(builder, offset(builder, at.out, token, at.out_bytes), index, 4 * LANES)
            store(builder, target, builder.load(cell))
