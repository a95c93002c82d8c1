"""The native model on a GPU."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import torch
from torch import Tensor

from decoder._device import Device
from decoder._logits import Logits
from decoder.models.agreement import TOLERANCE, disagreement, logits_by_way_of_rivals, probe_tokens
from decoder.models.base import Capabilities, Model
from decoder.models.checkpoint import Checkpoint
from decoder.models.config import cause
from decoder.models.native.architecture import Architecture, UnsupportedError
from decoder.models.native.cuda.attention import SPAN
from decoder.models.native.cuda.check import plain_logits
from decoder.models.native.cuda.network import queue_keep
from decoder.models.native.cuda.runner import Runner
from decoder.models.native.cuda.tiles import NARROW_ROWS
from decoder.models.native.cuda.weights import Linear, Weights, load_weights, widened_head
from decoder.models.native.layout import read_layout
from decoder.models.native.tensors import list_tensors, stored_dtypes
from decoder.models.step import MAX_RIVALS, Cache, Overlap, Pending, Queued, Step, check_bounds

_RIVAL_PLACES = MAX_RIVALS - 1  # past a cache's last position


class CudaCache(Cache):
    def __init__(self, model: "CudaModel") -> None:
        super().__init__(model.threads)
        self.model = model
        self.length = self.capacity = self.address = 0
        self._spans: Tensor | None = None

    def reserve(self, length: int) -> None:
        if length <= self.capacity:
            return
        model, shape, like = self.model, self.model._shape, self.model._weights.embedding
        count = -(-(length + _RIVAL_PLACES) // SPAN.value)
        sizes = count, len(shape.windows), 2 * shape.kv_heads, SPAN.value, shape.head_size
        size_bytes = torch.Size(sizes).numel() * like.element_size()
        with model._device.room_for(f"a cache of {length:,} tokens", size_bytes, "use fewer or shorter sequences"):
            spans = like.new_empty(sizes)
        if self._spans is not None:
            used = -(-self.length // SPAN.value)
            spans[:used] = self._spans[:used]
        self._spans, self.address, self.capacity = spans, spans.data_ptr(), count * SPAN.value - _RIVAL_PLACES

    def keep(self, step: Step, row: int) -> None:
        if row:  # the first rival's place is the position itself
            with self.model._device.current():
                queue_keep(cast(Tensor, self._spans), step.position + row, step.position)

    def fork(self) -> Cache:
        twin = CudaCache(self.model)
        twin._spans, twin.length = self._spans, self.length
        twin.reserve(max(1, self.capacity))  # copies
        return twin


class CudaModel(Model):
    backend = "native"
    vocab_size: int
    context_length: int
    _device: Device
    _capabilities = Capabilities(batches=True, cancels=True, queues_steps=True, no_rivals=None)

    def __init__(self, shape: Architecture, weights: Weights, device: Device, threads: int) -> None:
        self._shape, self._weights, self._device, self.threads = shape, weights, device, threads
        self._runner = Runner(shape, weights, device)
        self._graphs = self._runner.capture(weights.head)

    def _new_cache(self) -> Cache:
        return CudaCache(self)

    def _launch(self, steps: Sequence[Step], overlap: Overlap | None = None) -> Pending:
        count, row_bytes = sum(step.rows for step in steps), 4 * self.vocab_size
        try:
            values = torch.empty((count, self.vocab_size), dtype=torch.float32, device=self._device.place)
        except torch.OutOfMemoryError as error:
            raise self._device.no_room(f"{count:,} rows of logits", count * row_bytes, "use fewer sequences") from error
        fields: list[int] = []
        next_logits = values.data_ptr()
        for step in steps:
            cache, end = cast(CudaCache, step.cache), step.end
            check_bounds(step, cache.length, self.context_length)
            if end > cache.capacity:
                cache.reserve(min(max(end, 2 * cache.capacity), self.context_length))
            cache.length = end
            for place, token in enumerate(step.tokens, step.position):
                position = step.position if step.rivals else place
                is_scored = place >= step.position + len(step.tokens) - step.rows
                # Only a widened head yields ids past the embedding, and any row will do for timing.
                fields += (
                    token % self._shape.vocab_size,
                    position,
                    place,
                    cache.address,
                    next_logits if is_scored else 0,
                )
                next_logits += row_bytes * is_scored
        stopwatch, number = self._runner.launch(self._graphs, fields, overlap == "cancel")
        logits = Logits.of(values, self._device).split([step.rows for step in steps])
        return Queued(logits, stopwatch, partial(self._runner.cancel, number) if overlap == "cancel" else None)

    def __deepcopy__(self, memo: object) -> "CudaModel":
        """Weights never change and any number of generations can share them, so a copy does too."""
        return copy.copy(self)

    def _with_head_sizes(self, sizes: Sequence[int]) -> list[Model]:
        size_bytes = max(sizes) * self._weights.head.weight[0].nbytes
        with self._device.room_for(f"an output head of {max(sizes):,} tokens", size_bytes, "choose a smaller model"):
            wide = widened_head(self._weights.head, max(sizes))
        assert wide.bias is not None
        models: list[Model] = []
        for size in sizes:
            model = copy.copy(self)
            model.vocab_size = size
            model._weights = replace(self._weights, head=Linear(wide.weight[:size], wide.bias[:size]))
            model._graphs = self._runner.capture(model._weights.head)
            models.append(model)
        return models


def _check_against_torch(model: CudaModel) -> None:
    """A wide step, two rivals and then a single token, which between them run every kernel."""
    tokens = probe_tokens(model, NARROW_ROWS + 3)
    ours = logits_by_way_of_rivals(model, tokens)
    gap = disagreement(ours, plain_logits(model._shape, model._weights, tokens))
    if not gap <= TOLERANCE:
        raise UnsupportedError(f"on {model._device.label} its logits differ from plain torch's by {gap:.1%}")


def load_on_gpu(
    checkpoint: Checkpoint,
    shape: Architecture,
    device: Device,
    threads: int,
    dtype: str | None,
    context_length: int | None,
) -> Model:
    tensors = list_tensors(checkpoint.folder)
    if len(stored := stored_dtypes(tensors, dtype)) > 1:
        raise UnsupportedError(f"on a GPU it needs matrices of one dtype, and they are {' and '.join(stored)}")
    layout = read_layout(shape, tensors)
    size_bytes = sum(tensor.size_bytes for tensor in tensors.values())
    with device.room_for(f"model {checkpoint.name!r}", size_bytes, "choose a smaller model"):
        weights = load_weights(layout, device.place)
        try:
            model = CudaModel(shape, weights, device, threads)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # Triton's compiler, the C compiler that it calls and the driver each have their own
            raise UnsupportedError(f"its kernels can't be built for {device.label} ({cause(error)[:300]})") from error
        facts = {"dtype": stored[0], "device": device.name, "weight_bytes": size_bytes}
        checkpoint.describe(model, context_length, **facts)
        _check_against_torch(model)
    return model
