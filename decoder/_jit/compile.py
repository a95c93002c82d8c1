"""The decorators that turn a function into machine code."""

import hashlib
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba import extending

from decoder._jit.target import LANES

Function = TypeVar("Function", bound=Callable[..., Any])

# No fastmath: it would drop NaN checks and let sums be reordered. No reference counts (`_nrt`): kernels
# never allocate, and each count is an atomic operation.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False}

# Casts, typed as Python sees them. Cast a constant argument too: numba compiles a kernel anew for each literal.
int64 = cast(Callable[[Any], int], np.int64)
float32 = cast(Callable[[Any], float], np.float32)
float64 = cast(Callable[[Any], float], np.float64)


@cache
def _cache_folder() -> str:
    """A folder named after all kernel sources, because numba watches only a function's own file."""
    digest = hashlib.sha256(str(LANES).encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        source = path.read_bytes()
        if b"decoder._jit" in source:
            digest.update(source)
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    root = Path(numba.config.CACHE_DIR or user_cache / "decoder-bench")
    return str(root / digest.hexdigest()[:16])


def kernel(function: Function) -> Function:
    """Compile on first use, without the GIL, and keep the result on disk."""
    folder, previous = _cache_folder(), numba.config.CACHE_DIR
    numba.config.CACHE_DIR = folder  # numba reads it once, while it wraps the function
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # no folder can be written, so compile in each process
        return cast(Function, numba.njit(**_OPTIONS)(function))
    finally:
        numba.config.CACHE_DIR = previous


def inline(function: Function) -> Function:
    """A kernel's helper that must not cost a call."""
    return cast(Function, numba.njit(forceinline=True, **_OPTIONS)(function))


def view(function: Function) -> Function:
    """A helper that returns an array at a raw address.

    numba allows that only with reference counts on, but such an array has none to count.
    """
    return cast(Function, numba.njit(forceinline=True, **_OPTIONS | {"_nrt": True})(function))


def intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """numba's `intrinsic`, typed: `definition` returns a signature and a function that emits LLVM IR."""
    return cast(Callable[..., Any], extending.intrinsic(definition))
