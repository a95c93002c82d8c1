"""The Python side of `fused`: noise, and buffers that are reused from call to call."""

import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from decoder.sampling.base import History, Row, Sampler, refuse_row
from decoder.sampling.fused.arguments import arena_for, packed_rules
from decoder.sampling.fused.draw import NO_VALID_TOKEN, distribute, draw
from decoder.sampling.settings import Sampling

_WORD = 2**64 - 1
_GOLDEN = 0x9E3779B97F4A7C15


def _mix(word: int) -> int:
    """SplitMix64's output function. It stands in for a generator, which takes longer to seed than we to draw."""
    word = (word + _GOLDEN) & _WORD
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 & _WORD
    word = (word ^ word >> 27) * 0x94D049BB133111EB & _WORD
    return word ^ word >> 31


class _Buffers(threading.local):
    """One set a thread, since the kernels run without the GIL."""

    size = 0
    arena: Row
    staged: Row

    def fitted(self, size: int) -> "_Buffers":
        if self.size != size:
            self.arena, self.staged, self.size = arena_for(size), np.zeros(size, np.float32), size
        return self


class FusedSampler(Sampler):
    def __init__(self, sampling: Sampling) -> None:
        super().__init__(sampling)
        self._rules = packed_rules(sampling)
        self._stream = _mix(sampling.seed)
        self._buffers = _Buffers()

    def _as_row(self, logits: NDArray[Any]) -> Row:
        if logits.dtype == np.float32 and logits.flags.carray:
            return logits
        staged = self._buffers.fitted(len(logits)).staged
        with np.errstate(over="ignore"):  # refused later, by name
            np.copyto(staged, logits, casting="unsafe")
        return staged

    def _draw(self, row: Row, step: int, history: History) -> int:
        return self._draw_at(row, (_mix(self._stream + step * _GOLDEN) >> 11) * 2.0**-53, history)

    def _draw_at(self, row: Row, uniform: float, history: History) -> int:
        row = self._penalised(row, history)
        token = draw(row, self._rules, uniform, self._buffers.fitted(len(row)).arena)
        if token == NO_VALID_TOKEN:
            refuse_row(row)
        return token

    def _distribution(self, row: Row, history: History) -> Row:
        row, out = self._penalised(row, history), np.zeros(len(row), np.float32)
        if not distribute(row, self._rules, self._buffers.fitted(len(row)).arena, out):
            refuse_row(row)
        return out
