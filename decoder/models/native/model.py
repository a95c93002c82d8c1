"""The native model and its cache."""

import copy
from collections.abc import Callable, Sequence

import numpy as np

from decoder._jit.memory import aligned_zeros
from decoder.models.base import Cache, Model, Rows
from decoder.models.checkpoint import Checkpoint
from decoder.models.native.architecture import Architecture, UnsupportedError, read_architecture
from decoder.models.native.attention import SPAN
from decoder.models.native.panels import BF16, CHUNK, F16, F32, round_up
from decoder.models.native.pool import POOL
from decoder.models.native.resize import widened_head, with_head
from decoder.models.native.tensors import list_tensors
from decoder.models.native.weights import Weights, pack_weights
from decoder.models.native.workspace import Workspace

_DTYPES = {BF16: "bfloat16", F16: "float16", F32: "float32"}


class NativeModel(Model):
    backend = "native"
    vocab_size: int
    context_length: int
    _cancels = True

    def __init__(self, shape: Architecture, threads: int) -> None:
        self._shape, self.threads = shape, threads

    def _use(self, weights: Weights) -> None:
        self._weights, self._max_threads = weights, self.threads
        self._workspace = Workspace(self._shape, weights, self.threads, self.context_length)

    def _new_cache(self) -> Cache:
        return _NativeCache(self)

    def _with_head_sizes(self, sizes: Sequence[int]) -> list[Model]:
        head = widened_head(self._weights.head, self.vocab_size, max(sizes))
        models: list[Model] = []
        for size in sizes:
            model = copy.copy(self)
            model.vocab_size = size
            model._use(with_head(self._weights, head, size))
            models.append(model)
        return models


def load_native(checkpoint: Checkpoint, threads: int, dtype: str | None, context_length: int | None) -> Model:
    shape = read_architecture(checkpoint.config, context_length)
    tensors = list_tensors(checkpoint.folder)
    stored = sorted({_DTYPES[tensor.kind] for tensor in tensors.values() if len(tensor.shape) == 2})
    if dtype is not None and [dtype] != stored:
        raise UnsupportedError(f"it keeps weights as stored ({', '.join(stored)}), and dtype is {dtype!r}")
    weights = pack_weights(shape, tensors)
    model = NativeModel(shape, threads)
    checkpoint.describe(model, context_length, dtype="+".join(stored), device="cpu", weight_bytes=weights.stored_bytes)
    model._use(weights)
    model._new_cache().step([0], 0)  # compile now, so that no generation's clock pays for it
    return model


class _NativeCache(Cache):
    def __init__(self, model: NativeModel) -> None:
        super().__init__(model.threads)
        self._model, self._workspace = model, model._workspace
        self._length = self._capacity = self._spans_address = 0
        self._spans = np.zeros(0, np.float32)
        self._logit_stride = round_up(model.vocab_size, CHUNK)
        # Two buffers take turns, so that a step never writes the row that is being sampled.
        self._logits = [self._new_logits(1), self._new_logits(1)]

    def _new_logits(self, rows: int) -> tuple[Rows, int]:
        buffer = aligned_zeros(rows * self._logit_stride, np.float32).reshape(rows, -1)
        buffer.fill(0)  # fault its pages in now, and not during a step
        return buffer[:, : self._model.vocab_size], buffer.ctypes.data

    def _used_floats(self) -> int:
        return -(-self._length // SPAN) * self._workspace.span_floats

    def reserve(self, length: int) -> None:
        if length > self._capacity:
            count = -(-length // SPAN)
            spans, used = aligned_zeros(count * self._workspace.span_floats, np.float32), self._used_floats()
            spans[:used] = self._spans[:used]
            self._spans, self._spans_address, self._capacity = spans, spans.ctypes.data, count * SPAN

    def fork(self) -> Cache:
        twin = _NativeCache(self._model)
        twin._spans, twin._length = self._spans, self._length
        twin.reserve(max(1, self._capacity))  # copies
        return twin

    def _make_room(self, end: int, position: int, rows: int) -> tuple[Rows, int]:
        """Kernels check no bounds, so everything that they rely on is checked here."""
        if not (0 <= position <= self._length and end <= self._model.context_length and 1 <= rows <= end - position):
            raise ValueError(f"no step from {position} to {end} with {rows} rows, in a cache of {self._length}")
        if not 1 <= self.threads <= self._model._max_threads:
            raise ValueError(
                f"threads must be from 1 to the {self._model._max_threads} loaded with, not {self.threads}"
            )
        if end > self._capacity:
            self.reserve(min(max(end, 2 * self._capacity), self._model.context_length))
        self._length = position
        self._logits.reverse()
        if len(self._logits[0][0]) < rows:
            self._logits[0] = self._new_logits(max(rows, 16))
        logits, address = self._logits[0]
        return logits[:rows], address

    def _start(self, tokens: Sequence[int], position: int, rows: int, logits: int, shares: int) -> None:
        workspace = self._workspace
        POOL.cancel()  # a second Ctrl-C may have cut the last clean-up short
        workspace.token_ids[: len(tokens)] = tokens
        workspace.this_pass[:] = len(tokens), position, rows, self._spans_address, logits, self._logit_stride, shares
        POOL.start(workspace.job_address, self.threads - 1, self)

    def step(self, tokens: Sequence[int], position: int, rows: int = 1) -> Rows:
        count = len(tokens)
        logits, address = self._make_room(position + count, position, rows)
        passes = -(-count // self._workspace.pass_tokens(position + count))
        for index in range(passes):
            begin, end = count * index // passes, count * (index + 1) // passes
            wanted = max(0, end - max(begin, count - rows))
            with POOL.lock:
                try:
                    self._start(tokens[begin:end], position + begin, wanted, address, self.threads)
                    POOL.finish(works=True)
                finally:
                    POOL.cancel()
            address += 4 * wanted * self._logit_stride
        self._length = position + count
        return logits

    def step_beside(
        self, sample: Callable[[], int], guess: int, position: int, cancel: bool
    ) -> tuple[int, Rows | None]:
        logits, address = self._make_room(position + 1, position, 1)
        with POOL.lock:
            try:
                # Share 0 is the caller's. If it never works, the workers' numbers wrap around to cover it.
                self._start([guess], position, 1, address, self.threads if cancel else self.threads - 1)
                token = sample()
                if token == guess or not cancel:
                    POOL.finish(works=cancel)
            finally:
                POOL.cancel()
        if token != guess:
            return token, None
        self._length = position + 1
        return token, logits
