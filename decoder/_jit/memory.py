"""Arrays at raw addresses: workers outlive any Python call, so they are handed addresses, not objects."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types

from decoder._jit.compile import inline, int64, intrinsic, view

CACHE_LINE = 64


def aligned_zeros(count: int, dtype: Any) -> Any:
    """Zeros that start on a cache line. The system backs them with memory only once they are written."""
    size = count * np.dtype(dtype).itemsize
    raw = np.zeros(size + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + size].view(dtype)


@intrinsic
def _pointer(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(types.voidptr))

    return types.voidptr(types.int64), generate


def viewer(dtype: Any) -> Callable[[int, Any], Any]:
    """A kernel helper that views `(address, shape)` as an array of `dtype`."""
    dtype = np.dtype(dtype)

    def array_at(address: int, shape: Any) -> Any:
        return numba.carray(_pointer(address), shape, dtype)

    return view(array_at)


floats_at = viewer(np.float32)
ints_at = viewer(np.int64)


@inline
def address_of(array: Any) -> int:
    return int64(array.ctypes.data)
