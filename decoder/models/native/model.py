"""The native model."""

import copy
from collections.abc import Sequence

from decoder.models.base import Cache, Model, Rows
from decoder.models.batching import BatchingModel, Step
from decoder.models.checkpoint import Checkpoint
from decoder.models.native.architecture import Architecture, UnsupportedError
from decoder.models.native.cache import NativeCache, step_together
from decoder.models.native.panels import BF16, F16, F32
from decoder.models.native.resize import widened_head, with_head
from decoder.models.native.tensors import list_tensors
from decoder.models.native.weights import Weights, pack_weights
from decoder.models.native.workspace import Workspace

_DTYPES = {BF16: "bfloat16", F16: "float16", F32: "float32"}


class NativeModel(BatchingModel):
    backend = "native"
    vocab_size: int
    context_length: int
    _cancels = True

    def __init__(self, shape: Architecture, threads: int) -> None:
        self._shape, self.threads = shape, threads

    def _use(self, weights: Weights) -> None:
        self._weights = weights
        self._workspace = Workspace(self._shape, weights, self.threads, self.context_length, self.vocab_size)

    def _new_cache(self) -> Cache:
        return NativeCache(self._workspace, self.threads)

    def _step_together(self, steps: Sequence[Step]) -> list[Rows]:
        return step_together(self._workspace, steps)

    def __deepcopy__(self, memo: object) -> "NativeModel":
        """Weights never change and any number of generations can share them, so a copy does too."""
        return copy.copy(self)

    def _with_head_sizes(self, sizes: Sequence[int]) -> list[Model]:
        head = widened_head(self._weights.head, self.vocab_size, max(sizes))
        models: list[Model] = []
        for size in sizes:
            model = copy.copy(self)
            model.vocab_size = size
            model._use(with_head(self._weights, head, size))
            models.append(model)
        return models


def load_native(
    checkpoint: Checkpoint,
    shape: Architecture,
    threads: int,
    dtype: str | None,
    context_length: int | None,
    weights: str | None,
) -> Model:
    """`weights` is "q8_0", or None to keep them as stored."""
    tensors = list_tensors(checkpoint.folder)
    stored = sorted({_DTYPES[tensor.kind] for tensor in tensors.values() if len(tensor.shape) == 2})
    if dtype is not None and [dtype] != stored:
        raise UnsupportedError(f"it keeps weights as stored ({', '.join(stored)}), and dtype is {dtype!r}")
    packed = pack_weights(shape, tensors, quantises=weights is not None)
    model = NativeModel(shape, threads)
    precision = weights or "+".join(stored)
    checkpoint.describe(model, context_length, dtype=precision, device="cpu", weight_bytes=packed.stored_bytes)
    model._use(packed)
    model._new_cache().step([0], 0)  # compile now, so that no generation's clock pays for it
    return model
