"""transformers' step under CUDA graphs, which take Python's time out of it.

A graph needs fixed addresses. So for each length there is one slot with its graphs, and a sequence's keys and values
are copied into the slot when its turn comes.
"""

import threading
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.cache_utils import StaticLayer

from decoder._device import Device, Work
from decoder._logits import Logits
from decoder.models.rival_masks import keep_rival
from decoder.models.step import Cache, Pending, Queued, Step

# A step is padded to the next of these, and the widest holds the longest adaptive draft. A prompt runs with no graph.
WIDTHS = (1, 2, 4, 8, 17)
SHORTEST_SLOT = 512

# From ids, a cache, their positions, how many rows are scored and whether they are rivals, to those rows' logits.
Forward = Callable[[Tensor, Any, Tensor, int, bool], Tensor]


def _padded_width(tokens: int) -> int | None:
    return next((width for width in WIDTHS if width >= tokens), None)


class _Storage:
    """Every layer's keys and then values in one tensor, so that one copy moves them all."""

    def __init__(self, examples: Sequence[Tensor], length: int, device: Device) -> None:
        shapes = [torch.Size([1, example.shape[1], length, example.shape[3]]) for example in examples]
        sizes = [shape.numel() for shape in shapes]
        size_bytes = sum(sizes) * examples[0].element_size()
        with device.room_for(f"a cache of {length:,} tokens", size_bytes, "use a shorter prompt or answer"):
            self.whole = examples[0].new_zeros(sum(sizes))
        self.length = length
        self.parts = [part.view(shape) for part, shape in zip(torch.split(self.whole, sizes), shapes, strict=True)]


class _Slot:
    def __init__(self, pool: "SlotPool", length: int) -> None:
        device, self._forward, self._last_position = pool.device, pool.forward, pool.context_length - 1
        self.storage = _Storage(pool.examples, length, device)
        self.owner: Callable[[], StaticCache | None] = lambda: None
        self._lengths = torch.zeros(len(pool.examples) // 2, dtype=torch.int64, device=device.place)
        # Whole layers even under a sliding window, so that they roll back. The mask still applies the window.
        layers: list[Any] = [StaticLayer(length) for _ in self._lengths]
        for index, layer in enumerate(layers):
            layer.lazy_initialization(*pool.examples[2 * index : 2 * index + 2])
            layer.keys, layer.values = self.storage.parts[2 * index : 2 * index + 2]
            layer.cumulative_length = self._lengths[index]
        self._cache = transformers.Cache(layers=layers)
        self.staging = device.staging(1 + WIDTHS[-1], dtype=torch.int64)  # the position, and then the tokens
        self._plan = torch.zeros(len(self.staging), dtype=torch.int64, device=device.place)
        self.logits = torch.zeros(WIDTHS[-1], pool.vocab_size, dtype=torch.float32, device=device.place)
        self.graphs: dict[tuple[int, bool], Work] = {}  # by width, and whether the rows are rivals
        self.capture(device, WIDTHS, rivals=False)

    def capture(self, device: Device, widths: Sequence[int], rivals: bool) -> None:
        """Capturing runs the step that is staged."""
        graphs = device.capture([partial(self._staged_step, width, rivals) for width in widths])
        self.graphs |= {(width, rivals): graph for width, graph in zip(widths, graphs, strict=True)}

    def step(self, plan: Tensor, rows: int, rivals: bool = False) -> Tensor:
        position, tokens = plan[0], plan[1:]
        self._lengths.copy_(position)  # which is all that rolling back takes
        positions = position + torch.arange(len(tokens), device=plan.device)
        return self._forward(tokens[None], self._cache, positions.clamp(max=self._last_position)[None], rows, rivals)

    def _staged_step(self, width: int, rivals: bool) -> None:
        self._plan.copy_(self.staging, non_blocking=True)
        self.logits[:width].copy_(self.step(self._plan[: 1 + width], width, rivals))


class SlotPool:
    """One for a network. `examples` are each layer's keys and values, for their shapes."""

    def __init__(
        self, forward: Forward, examples: list[Tensor], vocab_size: int, context_length: int | None, device: Device
    ) -> None:
        self.forward, self.examples, self.device = forward, examples, device
        self.vocab_size, self.context_length = vocab_size, context_length or 2**62
        self.lock = threading.RLock()
        self._slots: dict[int, _Slot] = {}
        self._last = device.stopwatch()
        self._last.stop()

    def slot_for(self, length: int) -> _Slot:
        """Attention reads a whole slot, so it is the shortest that has room for `length` tokens and any padding."""
        size = max(SHORTEST_SLOT, 1 << (length + WIDTHS[-1] - 1).bit_length())
        if size not in self._slots:
            with self.device.room_for(f"a step over {size:,} tokens", None, "use a shorter prompt or answer"):
                self._slots[size] = _Slot(self, size)
        return self._slots[size]

    def capture_rivals(self, slot: _Slot, count: int) -> None:
        """Only once they are wanted, since few users want them. It leaves the slot's sequence as it was."""
        widths = [width for width in WIDTHS[1:] if width <= (_padded_width(count) or 0)]  # an end token takes no row
        with self.lock, torch.inference_mode():
            if missing := [width for width in widths if (width, True) not in slot.graphs]:
                self._last.join()
                slot.staging[0] = slot.storage.length - WIDTHS[-1]  # places that only ever hold padding
                with self.device.room_for(f"a step on {count} guesses", None, "use fewer guesses"):
                    slot.capture(self.device, missing, rivals=True)
                self.device.synchronize()

    def launch(self, cache: "StaticCache", step: Step) -> Pending:
        _, tokens, position, rows, rivals = step
        with self.lock, torch.inference_mode():
            cache.reserve(step.end)
            slot = cache.move_in()
            if rivals:
                self.capture_rivals(slot, len(tokens))
            self._last.join()  # the last step may not have read the staging buffer yet
            self._last = stopwatch = self.device.stopwatch()
            try:
                if width := _padded_width(len(tokens)):
                    slot.staging.numpy()[: 1 + len(tokens)] = [position, *tokens]
                    slot.graphs[width, rivals]()
                    logits = slot.logits[len(tokens) - rows : len(tokens)].clone()
                else:
                    with self.device.room_for(f"a prompt of {len(tokens):,} tokens", None, "use a shorter one"):
                        logits = slot.step(torch.tensor([position, *tokens], device=self.device.place), rows).float()
            finally:
                stopwatch.stop()
        return Queued([Logits.of(logits, self.device)], stopwatch)


class StaticCache(Cache):
    """While it owns its slot, the slot has its keys and values, and its own storage is out of date."""

    def __init__(self, pool: SlotPool, threads: int) -> None:
        super().__init__(threads)
        self._pool = pool
        self._slot: _Slot | None = None
        self._storage: _Storage | None = None

    def _current(self) -> _Storage | None:
        return self._slot.storage if self._slot and self._slot.owner() is self else self._storage

    def _take_place_in(self, slot: _Slot, source: _Storage | None) -> None:
        storage = _Storage(self._pool.examples, slot.storage.length, self._pool.device)
        if source:
            for part, held in zip(storage.parts, source.parts, strict=True):
                part[:, :, : source.length] = held
        if self._slot and self._slot.owner() is self:
            self._slot.owner = lambda: None
        self._slot, self._storage = slot, storage

    def reserve(self, length: int) -> None:
        if self._slot is None or length + WIDTHS[-1] > self._slot.storage.length:
            with self._pool.lock, torch.inference_mode():
                self._take_place_in(self._pool.slot_for(length), self._current())

    def reserve_rivals(self, count: int) -> None:
        with self._pool.lock, torch.inference_mode():
            self._pool.capture_rivals(self.move_in(), count)

    def keep(self, step: Step, row: int) -> None:
        with self._pool.lock:
            storage = self._current()
            assert storage is not None
            keep_rival(storage.parts, step.position, row)

    def fork(self) -> Cache:
        twin = StaticCache(self._pool, self.threads)
        if self._slot:
            with self._pool.lock, torch.inference_mode():
                twin._take_place_in(self._slot, self._current())
        return twin

    def move_in(self) -> _Slot:
        slot = self._slot
        assert slot is not None
        assert self._storage is not None
        if (owner := slot.owner()) is not self:
            if owner and owner._storage:
                owner._storage.whole.copy_(slot.storage.whole)
            slot.owner = lambda: None  # in case the copy below is cut short
            slot.storage.whole.copy_(self._storage.whole)
            slot.owner = weakref.ref(self)
        return slot
