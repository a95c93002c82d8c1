"""Atomics on int64 arrays, and ways to wait, for kernels that run without the GIL."""

import ctypes
from typing import Any

from llvmlite import ir
from numba import types

from decoder._jit.compile import intrinsic
from decoder._jit.simd import I32, emit_call
from decoder._jit.target import IS_X86


def _cell(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(context.make_array(signature.args[0])(context, builder, values[0]).data, [values[1]])


@intrinsic
def atomic_load(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(_cell(context, builder, signature, values), "seq_cst", 8)

    return types.int64(array, types.int64), generate


def _read_and_modify(operation: str) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.atomic_rmw(operation, _cell(context, builder, signature, values), values[2], "seq_cst")

    return intrinsic(lambda _, array, index, value: (types.int64(array, types.int64, types.int64), generate))


# Both return the value that was there before.
atomic_add = _read_and_modify("add")
atomic_swap = _read_and_modify("xchg")


@intrinsic
def atomic_replace(_: Any, array: Any, index: Any, expected: Any, value: Any) -> Any:
    """Write `value` if the cell holds `expected`, and say whether it did."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        cell = _cell(context, builder, signature, values)
        return builder.extract_value(builder.cmpxchg(cell, values[2], values[3], "seq_cst", "seq_cst"), 1)

    return types.boolean(array, types.int64, types.int64, types.int64), generate


@intrinsic
def pause(_: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        if IS_X86:
            emit_call(builder, "llvm.x86.sse2.pause", ir.VoidType())

    return types.void(), generate


@intrinsic
def yield_core(_: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        emit_call(builder, "sched_yield", I32)

    return types.void(), generate


# CPython's raw locks need no GIL, may be released by any thread, and are linked by name, so code that
# calls them can be cached.
@intrinsic
def acquire(_: Any, lock: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        emit_call(builder, "PyThread_acquire_lock", I32, values[0], I32(1))

    return types.void(types.int64), generate


@intrinsic
def release(_: Any, lock: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        emit_call(builder, "PyThread_release_lock", ir.VoidType(), values[0])

    return types.void(types.int64), generate


def new_held_lock() -> int:
    """The address of a lock on which `acquire` blocks until someone calls `release`."""
    lock: int = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))()
    take = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
    take(("PyThread_acquire_lock", ctypes.pythonapi))(lock, 1)
    return lock
