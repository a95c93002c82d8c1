"""llama.cpp decoding several sequences in one step, as its server does, through its own C interface."""

import ctypes
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

import decoder
from bench.errors import InputError
from decoder import _harness


class LlamaBatch:
    """`size` sequences that have each read `prompt`, each into a cache of its own."""

    def __init__(self, model: decoder.Model, prompt: Sequence[int], size: int, new_tokens: int) -> None:
        self._llama = llama = _harness.llama_cpp_library()
        weights, settings = _harness.llama_cpp_context_arguments(model)
        self._size, self._depth, self._vocab_size = size, len(prompt), model.vocab_size or 0
        settings.n_seq_max, settings.n_ctx = size, size * (len(prompt) + new_tokens)
        settings.n_threads = settings.n_threads_batch = model.threads
        self._context = context = llama.llama_init_from_model(weights, settings)
        if not context:
            raise InputError(f"llama.cpp can't make a context for {size} sequences")
        self._batch = llama.llama_batch_init(max(len(prompt), size), 0, 1)
        weakref.finalize(self, lambda model: llama.llama_free(context), model)  # the model must outlive its context
        weakref.finalize(self, llama.llama_batch_free, self._batch)
        self._decode([(token, position, 0) for position, token in enumerate(prompt)], rows=1)
        state = (ctypes.c_uint8 * llama.llama_state_seq_get_size(context, 0))()
        length = llama.llama_state_seq_get_data(context, state, len(state), 0)
        if not all(llama.llama_state_seq_set_data(context, state, length, sequence) for sequence in range(1, size)):
            raise RuntimeError("llama.cpp could not copy a cache")
        self._position = self._depth

    def _decode(self, entries: Sequence[tuple[int, int, int]], rows: int) -> Any:
        """`entries` are a token, its position and its sequence. The last `rows` of them get logits."""
        batch = self._batch
        batch.n_tokens = len(entries)
        for index, entry in enumerate(entries):
            batch.token[index], batch.pos[index], batch.seq_id[index][0] = entry
            batch.n_seq_id[index], batch.logits[index] = 1, index >= len(entries) - rows
        if status := self._llama.llama_decode(self._context, batch):
            raise RuntimeError(f"llama.cpp failed to decode a batch (status {status})")
        return np.ctypeslib.as_array(self._llama.llama_get_logits(self._context), (rows, self._vocab_size))

    def rewind(self) -> None:
        self._llama.llama_memory_seq_rm(self._llama.llama_get_memory(self._context), -1, self._depth, -1)
        self._position = self._depth

    def advance(self, tokens: Sequence[int], steps: int) -> list[int]:
        """Greedy decoding from one token for each sequence. Returns the last tokens chosen."""
        for _ in range(steps):
            entries = [(token, self._position, sequence) for sequence, token in enumerate(tokens)]
            tokens = self._decode(entries, self._size).argmax(1).tolist()
            self._position += 1
        return list(tokens)
