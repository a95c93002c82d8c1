"""The innermost loop of every product, written as LLVM IR so that its sums stay in registers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from decoder._jit import simd
from decoder._jit.compile import intrinsic
from decoder._jit.simd import FLOATS, I32, I64, INTS
from decoder._jit.target import CONVERTS_HALF, LANES
from decoder.models.native.panels import BF16, F16, F32, PANEL

# Twelve sums, two vectors of weights and one input fill sixteen registers.
MAX_TILE_TOKENS = 6
# Up to this many tokens a tile takes both panels of a chunk, which keeps four streams going.
# AVX-512 has twice the registers, so there every tile does.
PAIRED_TOKENS = MAX_TILE_TOKENS if LANES == 16 else 2

_HALVES = ir.VectorType(ir.IntType(16), LANES)


def _ints(value: int) -> Any:
    return INTS([value] * LANES)


def _hidden_constant(builder: Any, value: int) -> Any:
    """LLVM turns a mask that it can see into a blend, with which some builds ran at half speed on Zen 3."""
    hidden = builder.asm(ir.FunctionType(I32, [I32]), "", "=r,0", [I32(value)], side_effect=False)
    return builder.bitcast(simd.emit_splat(builder, builder.bitcast(hidden, simd.F32)), INTS)


def _load(builder: Any, address: Any, kind: Any) -> Any:
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=2, typ=kind)


def _widen_halves(builder: Any, halves: Any) -> Any:
    if CONVERTS_HALF:
        return builder.fpext(builder.bitcast(halves, ir.VectorType(ir.HalfType(), LANES)), FLOATS)
    # Move the exponent and fraction into place, and let a multiplication correct the exponent's bias.
    bits = builder.zext(halves, INTS)
    size = builder.shl(builder.and_(bits, _ints(0x7FFF)), _ints(13))
    scaled = builder.bitcast(builder.fmul(builder.bitcast(size, FLOATS), FLOATS([2.0**112] * LANES)), INTS)
    not_finite = builder.icmp_unsigned(">=", size, _ints(0x7C00 << 13))
    size = builder.select(not_finite, builder.or_(size, _ints(0x7F800000)), scaled)
    sign = builder.shl(builder.and_(bits, _ints(0x8000)), _ints(16))
    return builder.bitcast(builder.or_(size, sign), FLOATS)


def _load_column(builder: Any, address: Any, kind: int, high_halves: Any) -> list[Any]:
    """A panel's column as two vectors of float32."""
    if kind == BF16:
        pairs = _load(builder, address, INTS)
        widened = builder.shl(pairs, _ints(16)), builder.and_(pairs, high_halves)
        return [builder.bitcast(half, FLOATS) for half in widened]
    if kind == F16:
        starts = address, builder.add(address, I64(2 * LANES))
        return [_widen_halves(builder, _load(builder, start, _HALVES)) for start in starts]
    return [_load(builder, start, FLOATS) for start in (address, builder.add(address, I64(4 * LANES)))]


def _prefetch(builder: Any, address: Any) -> None:
    pointer = builder.inttoptr(address, ir.IntType(8).as_pointer())
    simd.emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(3), I32(1))


def _emit_tile(builder: Any, kind: int, tokens: int, arguments: Any) -> None:
    weights, plane_bytes, pairs, inputs, input_bytes, out, out_bytes, ahead, ahead_bytes = arguments
    panels = 2 if tokens <= PAIRED_TOKENS else 1
    high_halves = _hidden_constant(builder, -0x10000)
    column_bytes = PANEL * (4 if kind == F32 else 2)

    def offset(base: Any, count: Any, stride: Any) -> Any:
        return builder.add(base, builder.mul(count, stride))

    zero = ir.Constant(FLOATS, None)
    sums = [[cgutils.alloca_once_value(builder, zero) for _ in range(2 * panels)] for _ in range(tokens)]
    with cgutils.for_range(builder, pairs) as loop:
        for parity in range(2):
            column = []
            for plane in range(parity, 2 * panels, 2):
                start = offset(weights, I64(plane), plane_bytes)
                column += _load_column(builder, offset(start, loop.index, I64(column_bytes)), kind, high_halves)
                upcoming = offset(offset(ahead, I64(plane), plane_bytes), loop.index, ahead_bytes)
                for line in range(0, column_bytes, 64):
                    _prefetch(builder, builder.add(upcoming, I64(line)))
            for token, cells in enumerate(sums):
                source = offset(offset(inputs, I64(token), input_bytes), loop.index, I64(8))
                value = simd.emit_splat(builder, _load(builder, builder.add(source, I64(4 * parity)), simd.F32))
                for cell, vector in zip(cells, column, strict=True):
                    builder.store(simd.emit_multiply_add(builder, vector, value, builder.load(cell)), cell)
    for token, cells in enumerate(sums):
        for index, cell in enumerate(cells):
            target = builder.add(offset(out, I64(token), out_bytes), I64(4 * LANES * index))
            builder.store(builder.load(cell), builder.inttoptr(target, FLOATS.as_pointer()), align=4)


def _tile_function(module: Any, kind: int, tokens: int, arity: int) -> Any:
    """Never inlined: with all the loops in one function, LLVM may keep their sums on the stack, at half the speed."""
    name = module.get_unique_name(f"tile.kind{kind}.tokens{tokens}")
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [I64] * arity), name)
    function.linkage = "internal"
    function.attributes.add("noinline")
    builder = ir.IRBuilder(function.append_basic_block())
    _emit_tile(builder, kind, tokens, function.args)
    builder.ret_void()
    return function


@intrinsic
def tile(_: Any, kind: Any, tokens: Any, operands: Any) -> Any:
    """Multiply `tokens` inputs by one panel, or by two for up to `PAIRED_TOKENS` tokens.

    `operands` are addresses and strides in bytes: weights and the stride between planes, the number of
    pairs of columns, inputs and their stride, outputs and their stride, then where to prefetch and its stride.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        arguments = cgutils.unpack_tuple(builder, values[2])
        done = builder.append_basic_block("done")
        switch = builder.switch(builder.or_(values[0], builder.shl(values[1], I64(2))), done)
        for count in range(1, MAX_TILE_TOKENS + 1):
            for stored in (BF16, F16, F32):
                case = builder.append_basic_block(f"kind{stored}.tokens{count}")
                switch.add_case(I64(stored | count << 2), case)
                builder.position_at_end(case)
                builder.call(_tile_function(builder.module, stored, count, len(arguments)), arguments)
                builder.branch(done)
        builder.position_at_end(done)

    return types.void(types.int64, types.int64, types.UniTuple(types.int64, 9)), generate
