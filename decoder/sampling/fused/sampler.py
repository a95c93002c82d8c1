"""The Python side of `fused`: noise, and buffers that are reused from call to call."""

import threading
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from decoder.sampling.base import History, Row, Sampler, TensorRow, TensorSampler, refuse_row
from decoder.sampling.fused.arguments import arena_for, packed_rules
from decoder.sampling.fused.draw import NO_VALID_TOKEN, distribute, draw
from decoder.sampling.fused.noise import noise_word
from decoder.sampling.settings import Sampling

if TYPE_CHECKING:
    from torch import Tensor

    from decoder._device import Device, Stopwatch


class _Buffers(threading.local):
    """One set a thread, since the kernels run without the GIL."""

    size = 0
    arena: Row
    staged: Row

    def fitted(self, size: int) -> "_Buffers":
        if self.size != size:
            self.arena, self.staged, self.size = arena_for(size), np.zeros(size, np.float32), size
        return self


class HostFusedSampler(Sampler):
    def __init__(self, sampling: Sampling) -> None:
        super().__init__(sampling)
        self._rules = packed_rules(sampling)
        self._buffers = _Buffers()

    def _as_row(self, logits: NDArray[Any]) -> Row:
        if logits.dtype == np.float32 and logits.flags.carray:
            return logits
        staged = self._buffers.fitted(len(logits)).staged
        with np.errstate(over="ignore"):  # refused later, by name
            np.copyto(staged, logits, casting="unsafe")
        return staged

    def _draw(self, row: Row, step: int, history: History) -> int:
        return self._draw_at(row, (noise_word(self._sampling.seed, step) >> 11) * 2.0**-53, history)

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


class FusedSampler(HostFusedSampler, TensorSampler):
    """Draws on the GPU that holds the logits, if Triton runs there, and otherwise on the host."""

    def _takes_tensors_from(self, device: "Device | None") -> bool:
        return device is not None and device.why_no_triton is None

    @cached_property
    def _method(self) -> str:
        from decoder.sampling.fused.cuda.draw import method_for

        return method_for(self._sampling)

    def _batch_key(self, step: int) -> Hashable:
        return FusedSampler, self._method

    def _draw_tensor(
        self, logits: "Tensor", rows: Sequence[TensorRow], device: "Device", stopwatch: "Stopwatch"
    ) -> list[int]:
        from decoder.sampling.fused.cuda.draw import draw_rows

        return draw_rows(logits, rows, device, stopwatch)
