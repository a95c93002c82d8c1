"""The innermost loop of every product, written as LLVM IR so that its sums stay in registers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from decoder._jit.compile import inline, intrinsic
from decoder._jit.simd import I64
from decoder._jit.target import REGISTERS
from decoder.models.native.float_tile import emit_float_tile
from decoder.models.native.integer_tile import emit_integer_tile
from decoder.models.native.panels import BF16, F16, F32, Q8
from decoder.models.native.tile_parts import Operands

# Twelve sums, two vectors of weights and one input fill sixteen registers.
MAX_TILE_TOKENS = 6


@inline
def is_paired(kind: int, tokens: int) -> bool:
    """Whether a tile takes both panels of a chunk, which keeps four streams going and more sums in flight.

    With 32 registers every tile does. With 16, a quantised tile needs more of them for its weights.
    """
    return REGISTERS == 32 or tokens <= (2 if kind == Q8 else 3)


def tile_function(module: Any, kind: int, tokens: int) -> Any:
    """Never inlined: with all the loops in one function, LLVM may keep their sums on the stack, at half the speed."""
    name = module.get_unique_name(f"tile.kind{kind}.tokens{tokens}")
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [I64] * len(Operands._fields)), name)
    function.linkage = "internal"
    function.attributes.add("noinline")
    builder = ir.IRBuilder(function.append_basic_block())
    panels = 2 if is_paired.py_func(kind, tokens) else 1  # type: ignore[attr-defined]
    operands = Operands(*function.args)
    if kind == Q8:
        emit_integer_tile(builder, tokens, panels, operands)
    else:
        emit_float_tile(builder, kind, tokens, panels, operands)
    builder.ret_void()
    return function


@intrinsic
def tile(_: Any, kind: Any, tokens: Any, operands: Any) -> Any:
    """Multiply `tokens` inputs by one panel, or by two if `is_paired`. See `Operands`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        arguments = cgutils.unpack_tuple(builder, values[2])
        done = builder.append_basic_block("done")
        switch = builder.switch(builder.or_(values[0], builder.shl(values[1], I64(2))), done)
        for count in range(1, MAX_TILE_TOKENS + 1):
            for stored in (BF16, F16, F32, Q8):
                case = builder.append_basic_block(f"kind{stored}.tokens{count}")
                switch.add_case(I64(stored | count << 2), case)
                builder.position_at_end(case)
                builder.call(tile_function(builder.module, stored, count), arguments)
                builder.branch(done)
        builder.position_at_end(done)

    return types.void(types.int64, types.int64, types.UniTuple(types.int64, 9)), generate
