"""Fill in the plan and replay a graph. Every graph is captured at load, so no step is slower for coming first."""

import threading
from collections.abc import Mapping, Sequence
from functools import partial

import torch

from decoder._device import Device, Stopwatch, Work
from decoder.models.native.architecture import Architecture
from decoder.models.native.cuda import plan
from decoder.models.native.cuda.network import MAX_ROWS, Network
from decoder.models.native.cuda.weights import Linear, Weights
from decoder.models.step import MAX_RIVALS

# A pass is padded to the next of these. Only guesses are ever cancelled, and the check costs a little.
WIDTHS = (1, 2, 4, 8, 16, 32, 64, 128, 192, MAX_ROWS)
_CANCELLABLE_WIDTHS = tuple(width for width in WIDTHS if width <= MAX_RIVALS)
_HEADER, _FIELDS = plan.HEADER.value, plan.FIELDS.value

Graphs = Mapping[tuple[int, bool], Work]  # by width, and whether it can be cancelled


class Runner:
    """One for a network, under any of its heads. Passes take turns, since they share its buffers."""

    def __init__(self, shape: Architecture, weights: Weights, device: Device) -> None:
        self._device, self._network = device, Network(shape, weights, device)
        self._staging = device.staging(len(self._network.plan), dtype=torch.int64)
        self._staged = self._staging.numpy()
        self._lock, self._number = threading.Lock(), 0
        self._last = device.stopwatch()
        self._last.stop()
        self.cancel(-1)  # loads that kernel now

    def _queue(self, width: int, head: Linear, cancellable: bool) -> None:
        size = _HEADER + width * _FIELDS
        self._network.plan[:size].copy_(self._staging[:size], non_blocking=True)
        self._network.queue_pass(width, head, cancellable)

    def capture(self, head: Linear) -> Graphs:
        kinds = [(width, False) for width in WIDTHS] + [(width, True) for width in _CANCELLABLE_WIDTHS]
        with self._lock, torch.inference_mode():
            self._last.join()
            self._staged[:] = 0  # rows that only pad, which touch no cache
            graphs = self._device.capture([partial(self._queue, width, head, stops) for width, stops in kinds])
        return dict(zip(kinds, graphs, strict=True))

    def launch(self, graphs: Graphs, fields: Sequence[int], cancellable: bool) -> tuple[Stopwatch, int]:
        """`fields` are the plan's, row after row. Returns the step's clock, and the number of its last pass."""
        stopwatch = None
        with self._lock:
            for first in range(0, len(fields), MAX_ROWS * _FIELDS):
                these = fields[first : first + MAX_ROWS * _FIELDS]
                width = next(width for width in WIDTHS if width * _FIELDS >= len(these))
                self._last.join()  # the last pass may not have read the staging buffer yet
                self._number += 1
                padding = [0] * (width * _FIELDS - len(these))
                self._staged[: _HEADER + width * _FIELDS] = [self._number, 0, *these, *padding]
                self._last = stopwatch = stopwatch or self._device.stopwatch()
                try:
                    graphs[width, cancellable and width in _CANCELLABLE_WIDTHS]()
                finally:
                    stopwatch.stop()
            return self._last, self._number

    def cancel(self, number: int) -> None:
        """The pass's remaining products return at once."""
        with self._device.ahead_of_the_queue(), torch.inference_mode():
            self._network.cancelled.fill_(number)
