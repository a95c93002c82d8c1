"""One generation's llama.cpp context."""

import ctypes
import weakref
from collections.abc import Callable, Sequence
from functools import cache
from threading import Event
from typing import Any

import numba
import numpy as np

from decoder._errors import InputError
from decoder._llamacpp import library, recent_errors, workers
from decoder._logits import Rows
from decoder.models.step import BlockingCache, StepCancelled

_BATCH = 512
_ABORTED = 2


@cache
def _abort_callback() -> Any:
    """Compiled, because a ctypes callback would take the GIL after every operation."""
    return numba.cfunc("boolean(CPointer(uint8))")(lambda flag: flag[0] != 0)


class _Flag(Event):
    """An event that native code can read."""

    def __init__(self) -> None:
        super().__init__()
        self.byte = ctypes.c_uint8(0)

    def set(self) -> None:
        self.byte.value = 1
        super().set()

    def clear(self) -> None:
        self.byte.value = 0
        super().clear()


class LlamaCppCache(BlockingCache):
    def __init__(self, model: Any, longest: int) -> None:
        super().__init__(model.threads)
        self._llama, self._model, self._longest = library(), model, longest
        self.cancelled = self._flag = _Flag()
        self._context: Any = None
        self._release: Callable[[], object] = lambda: None
        self._capacity = self._length = 0
        self._batch = self._llama.llama_batch_init(_BATCH, 0, 1)
        weakref.finalize(self, self._llama.llama_batch_free, self._batch)
        self._tokens, self._positions, self._wanted, sequences = (
            np.ctypeslib.as_array(getattr(self._batch, name), (_BATCH,))
            for name in ("token", "pos", "logits", "n_seq_id")
        )
        sequences[:] = 1
        for index in range(_BATCH):
            self._batch.seq_id[index][0] = 0

    def _open(self, length: int, source: Any) -> None:
        """A context's size is fixed, so growing and forking both copy its state into a new one."""
        llama, settings = self._llama, self._llama.llama_context_default_params()
        settings.n_ctx, settings.n_batch, settings.n_ubatch = length, _BATCH, _BATCH
        settings.swa_full = True  # keeps the past that a sliding window would need after rolling back
        settings.offload_kqv = settings.op_offload = self._model._facts["device"] != "cpu"
        settings.flash_attn_type = self._model._flash_attention
        context = llama.llama_init_from_model(self._model._weights.handle, settings)
        if not context:
            raise InputError(f"llama.cpp can't make a context of {length} tokens: {'; '.join(recent_errors)}")
        # The weights ride along, since they must outlive the context.
        release = weakref.finalize(self, lambda weights: llama.llama_free(context), self._model._weights)
        callback = ctypes.cast(_abort_callback().address, llama.ggml_abort_callback)
        llama.llama_set_abort_callback(context, callback, ctypes.addressof(self._flag.byte))
        if source and self._length:
            state = (ctypes.c_uint8 * llama.llama_state_seq_get_size(source, 0))()
            size = llama.llama_state_seq_get_data(source, state, len(state), 0)
            if not llama.llama_state_seq_set_data(context, state, size, 0):
                raise RuntimeError(f"llama.cpp could not copy a cache: {'; '.join(recent_errors)}")
        self._release()
        self._context, self._release, self._capacity = context, release, llama.llama_n_ctx(context)

    def reserve(self, length: int) -> None:
        if length > self._capacity:
            self._open(length, self._context)

    def fork(self) -> "LlamaCppCache":
        twin = LlamaCppCache(self._model, self._longest)
        twin._length = self._length
        twin._open(max(1, self._capacity), self._context)
        return twin

    def step(self, tokens: Sequence[int], position: int, rows: int = 1) -> Rows:
        llama, end = self._llama, position + len(tokens)
        workers().require(self.threads)
        if position < self._length and not llama.llama_memory_seq_rm(
            llama.llama_get_memory(self._context), 0, position, -1
        ):
            raise RuntimeError("llama.cpp could not roll back its cache")
        if end > self._capacity:  # after the rollback, since a copy keeps only what the last token's window holds
            self._length = position
            self.reserve(min(max(end, 2 * self._capacity), self._longest))
        llama.llama_set_n_threads(self._context, self.threads, self.threads)
        self._length = end
        logits, filled = np.empty((rows, self._model.vocab_size), np.float32), 0
        for start in range(position, end, _BATCH):
            count = self._batch.n_tokens = min(_BATCH, end - start)
            self._tokens[:count] = tokens[start - position : start - position + count]
            self._positions[:count] = positions = np.arange(start, start + count)
            self._wanted[:count] = wanted = positions >= end - rows
            status = llama.llama_decode(self._context, self._batch)
            if status == _ABORTED:
                raise StepCancelled
            if status:
                raise RuntimeError(f"llama.cpp failed to decode (status {status}): {'; '.join(recent_errors)}")
            if new := int(wanted.sum()):
                # Getting the logits waits for the device. They are copied because the next step overwrites them.
                ready = llama.llama_get_logits(self._context)
                logits[filled : filled + new] = np.ctypeslib.as_array(ready, (new, logits.shape[1]))
                filled += new
        return logits
