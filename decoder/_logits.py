"""Rows of logits, which stay where the step left them until someone asks for them on the host."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:  # a model on a CPU needs no torch
    from torch import Tensor

    from decoder._device import Device

Rows = NDArray[np.float32]


class _Block:
    """All the logits of one step. The sequences of a batch share it, so that one copy serves them all."""

    __slots__ = ("device", "on_host", "values")

    def __init__(self, values: "Rows | Tensor", device: "Device | None") -> None:
        self.values, self.device = values, device
        self.on_host = values if isinstance(values, np.ndarray) else None


class Logits:
    """Rows `start` to `stop` of a step's float32 logits. `device` is None on the host."""

    __slots__ = ("block", "device", "start", "stop")

    def __init__(self, block: _Block, start: int, stop: int) -> None:
        self.block, self.device, self.start, self.stop = block, block.device, start, stop

    @classmethod
    def of(cls, values: "Rows | Tensor", device: "Device | None" = None) -> "Logits":
        return cls(_Block(values, device), 0, values.shape[0])

    def __len__(self) -> int:
        return self.stop - self.start

    @property
    def vocab_size(self) -> int:
        return int(self.block.values.shape[1])

    def part(self, first: int, count: int) -> "Logits":
        return Logits(self.block, self.start + first, self.start + first + count)

    def split(self, counts: Sequence[int]) -> "list[Logits]":
        return [Logits(self.block, *ends) for ends in pairwise(accumulate(counts, initial=self.start))]

    def kept(self) -> "Logits":
        """Valid for ever. A step on the host writes over the logits of the step before last."""
        return self if self.device else Logits.of(self.to_host()[0].copy())

    def to_host(self) -> tuple[Rows, float]:
        """The rows, and the seconds that copying them took. The wait for their step to end is not counted."""
        block, seconds = self.block, 0.0
        if block.on_host is None:
            stopwatch = cast("Device", block.device).stopwatch()
            block.on_host = stopwatch.fetch(cast("Tensor", block.values))
            seconds = stopwatch.seconds
        return block.on_host[self.start : self.stop], seconds

    def tensor(self) -> "Tensor":
        """The rows where they are, with no copy."""
        import torch

        return torch.as_tensor(self.block.values[self.start : self.stop])
