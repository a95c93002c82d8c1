"""The native model on a CPU."""

import copy
from collections.abc import Sequence

from decoder.models.base import Capabilities, Model
from decoder.models.checkpoint import Checkpoint
from decoder.models.native.architecture import Architecture
from decoder.models.native.cache import NativeCache, launch
from decoder.models.native.layout import read_layout
from decoder.models.native.resize import widened_head, with_head
from decoder.models.native.tensors import list_tensors, stored_dtypes
from decoder.models.native.weights import Weights, pack_weights
from decoder.models.native.workspace import Workspace
from decoder.models.step import Cache, Overlap, Pending, Step


class NativeModel(Model):
    backend = "native"
    vocab_size: int
    context_length: int
    _capabilities = Capabilities(batches=True, cancels=True, no_rivals=None)

    def __init__(self, shape: Architecture, threads: int) -> None:
        self._shape, self.threads = shape, threads

    def _use(self, weights: Weights) -> None:
        self._weights = weights
        self._workspace = Workspace(self._shape, weights, self.threads, self.context_length, self.vocab_size)

    def _new_cache(self) -> Cache:
        return NativeCache(self._workspace, self.threads)

    def _launch(self, steps: Sequence[Step], overlap: Overlap | None = None) -> Pending:
        return launch(self._workspace, steps, overlap)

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
    stored = stored_dtypes(tensors, dtype)
    packed = pack_weights(shape, read_layout(shape, tensors), quantises=weights is not None)
    model = NativeModel(shape, threads)
    precision = weights or "+".join(stored)
    checkpoint.describe(model, context_length, dtype=precision, device="cpu", weight_bytes=packed.stored_bytes)
    model._use(packed)
    model._launch([Step(model._new_cache(), [0], 0)])  # compile now, so that no generation's clock pays for it
    return model
