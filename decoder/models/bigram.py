"""A model that is a table, small enough to check by hand."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from decoder._checks import as_array
from decoder._cores import usable_cores
from decoder._errors import InputError
from decoder._logits import Rows
from decoder.models.base import Capabilities, Model
from decoder.models.step import BlockingCache, Cache


class BigramModel(Model):
    """Row i of the square `table` holds the logits of the token after i."""

    backend = "bigram"
    _capabilities = Capabilities(no_rivals=None)

    def __init__(self, table: Any) -> None:
        array = as_array("table", table, "a square table of numbers, not ragged: every row of one length")
        if array.ndim != 2 or array.size == 0 or array.shape[0] != array.shape[1]:
            raise InputError(f"table must be square, with a row and a column a token, not of shape {array.shape}")
        self._table = np.array(array, np.float32, order="C")
        self.vocab_size, self.context_length, self.eos, self.threads = len(array), None, (), usable_cores()

    def _new_cache(self) -> Cache:
        return _BigramCache(self._table, self.threads)


class _BigramCache(BlockingCache):
    def __init__(self, table: Rows, threads: int) -> None:
        super().__init__(threads)
        self._table = table

    def step(self, tokens: Sequence[int], position: int, rows: int = 1) -> Rows:
        return self._table[list(tokens[-rows:])]

    def step_rivals(self, tokens: Sequence[int], position: int) -> Rows:
        return self._table[list(tokens)]

    def fork(self) -> Cache:
        return _BigramCache(self._table, self.threads)
