"""The decorators that turn a function into machine code."""

import hashlib
import os
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba import extending
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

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


class _ExpendableCache(FunctionCache):  # type: ignore[misc]
    """The cache only saves time, so a damaged file or a full disk must cost no more than compiling."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            # numba's own method first readies the whole compiler, which imports scipy.linalg.
            # Finished code needs only the runtime's symbols.
            rtsys.initialize(context)
            return self._load_overload(signature, context)
        except Exception:  # unpickling damaged bytes may raise anything
            self._forget()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except OSError as error:
            self._forget()  # numba writes the index first, and it may now name another signature's code
            _warn_once(error.strerror)

    def _forget(self) -> None:
        with suppress(OSError):
            os.unlink(self._cache_file._index_path)


@cache
def _warn_once(reason: str) -> None:
    warnings.warn(
        f"compiled code can't be kept in {_cache_folder()} ({reason}), so every start compiles it again: "
        "make room there, or set NUMBA_CACHE_DIR",
        stacklevel=1,
    )


def kernel(function: Function) -> Function:
    """Compile on first use, without the GIL, and keep the result on disk."""
    compiled = numba.njit(**_OPTIONS)(function)
    folder, previous = _cache_folder(), numba.config.CACHE_DIR
    numba.config.CACHE_DIR = folder  # numba reads it once, while it makes the cache
    try:
        with suppress(RuntimeError):  # no folder can be written, so compile in each process
            on_disk = _ExpendableCache(function)
            if on_disk.cache_path.startswith(folder):  # numba's own second choice could hold stale code
                compiled._cache = on_disk
    finally:
        numba.config.CACHE_DIR = previous
    return cast(Function, compiled)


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
