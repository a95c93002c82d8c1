"""Keep GNU OpenMP, which torch and llama.cpp use, working in a forked child.

Left alone, the child waits for ever on the parent's worker threads, which it doesn't have.
"""

import ctypes
import os
import sys
from functools import cache

from decoder._errors import InputError

_HARD_PAUSE = 2  # omp_pause_hard


class Workers:
    """The OpenMP threads of one shared library."""

    def __init__(self, library_path: str) -> None:
        self._used = self._lost = False
        if sys.platform != "linux" or not hasattr(os, "register_at_fork"):
            return
        library = ctypes.CDLL(library_path)
        if hasattr(library, "__kmpc_fork_call"):  # LLVM's and Intel's runtimes see to forks themselves
            return
        if hasattr(library, "omp_pause_resource_all"):
            # This ends the forking thread's workers. Parent and child each start their own when next needed.
            os.register_at_fork(before=lambda: library.omp_pause_resource_all(_HARD_PAUSE))
        elif hasattr(library, "GOMP_parallel"):
            os.register_at_fork(after_in_child=self._lose)

    def _lose(self) -> None:
        self._lost = self._used

    def require(self, threads: int) -> None:
        if threads > 1 and self._lost:
            raise InputError(
                "this process was forked after a model had run on several threads, which this version of OpenMP "
                "can't survive: start it with multiprocessing's 'spawn' method, or load with threads=1"
            )
        self._used |= threads > 1


workers_of = cache(Workers)
