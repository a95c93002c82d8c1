"""A model that is a function: how users plug in any engine."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from decoder._checks import logits_row, refuse, token_ids, whole_number
from decoder._cores import usable_cores
from decoder._errors import InputError
from decoder._logits import Rows
from decoder.models.base import Capabilities, Model, end_tokens
from decoder.models.step import BlockingCache, Cache, Step


class FunctionModel(Model):
    """`logits_fn(tokens)` returns the logits of the token after the list `tokens`.

    `Optimistic` calls it from a second thread, once for each guess, but a generation never has two calls under way.
    """

    backend = "function"
    _capabilities = Capabilities(no_rivals=None)

    def __init__(
        self, logits_fn: Callable[[list[int]], Any], *, context_length: int | None = None, eos: Any = ()
    ) -> None:
        if not callable(logits_fn):
            refuse("logits_fn", logits_fn, "a function from a list of ids to one row of logits")
        self._logits_fn = logits_fn
        self.context_length = None if context_length is None else whole_number("context_length", context_length, 2)
        self.vocab_size, self.eos, self.threads = None, end_tokens(eos, None), usable_cores()

    def _new_cache(self) -> Cache:
        return _FunctionCache(self, [])

    def _row(self, tokens: list[int]) -> Rows:
        # Copied, because the function may write its next row over this one while this one is being sampled.
        with np.errstate(over="ignore"):
            row = np.array(logits_row(self._logits_fn(list(tokens)), "the result of logits_fn"), np.float32)
        if self.vocab_size is None:
            token_ids("prompt", tokens, len(row))
            self.vocab_size = len(row)
        if len(row) != self.vocab_size:
            raise InputError(f"logits_fn returned {len(row)} logits after {self.vocab_size}: rows must have one length")
        return row


class _FunctionCache(BlockingCache):
    def __init__(self, model: FunctionModel, tokens: list[int]) -> None:
        super().__init__(model.threads)
        self._model, self._tokens = model, tokens

    def step(self, tokens: Sequence[int], position: int, rows: int = 1) -> Rows:
        self._tokens[position:] = tokens
        ends = range(len(self._tokens) - rows + 1, len(self._tokens) + 1)
        return np.stack([self._model._row(self._tokens[:end]) for end in ends])

    def step_rivals(self, tokens: Sequence[int], position: int) -> Rows:
        return np.concatenate([self.step([token], position) for token in tokens])

    def keep(self, step: Step, row: int) -> None:
        self._tokens[step.position :] = [step.tokens[row]]

    def fork(self) -> Cache:
        return _FunctionCache(self._model, list(self._tokens))
