"""The least that a step can take: the time to read its weights' bytes once."""

from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import numba
import numpy as np

from bench.experiments.peers.rounds import clocked

_PASSES, _TRIES = 2, 2


@numba.njit(nogil=True)  # type: ignore[untyped-decorator]
def _read(words: Any, passes: int) -> int:
    """Four streams at once, which a core reads faster than one."""
    size, total = len(words) // 4, 0
    a, b, c, d = words[:size], words[size : 2 * size], words[2 * size : 3 * size], words[3 * size :]
    for turn in range(passes):
        for index in range(size):
            total += (a[index] ^ turn) + b[index] + c[index] + d[index]
    return total


class ReadFloor:
    def __init__(self, weight_bytes: int, threads: int) -> None:
        self._shares = np.array_split(np.ones(weight_bytes // 8, np.int64), threads)
        _read(self._shares[0][:4], 1)

    def __call__(self) -> tuple[float, int]:
        """The best of a few tries: new threads sometimes share a core at first, and a floor is a best case."""
        with ThreadPoolExecutor(len(self._shares)) as pool:

            def read_all() -> None:
                others = [pool.submit(_read, share, _PASSES) for share in self._shares[1:]]
                _read(self._shares[0], _PASSES)
                wait(others)

            return min(clocked(read_all, _PASSES) for _ in range(_TRIES))
