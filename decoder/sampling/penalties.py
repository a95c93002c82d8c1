"""Repetition, presence and frequency penalties, at a cost that follows the history's length."""

import threading
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from decoder._jit.compile import kernel
from decoder.sampling.settings import Sampling

Row = NDArray[np.float32]


@kernel
def _penalise(
    row: Row, tokens: NDArray[np.int64], prompt_length: int, amounts: Row, counts: NDArray[np.int32], out: Row
) -> None:
    """`counts` is all zeros before and after."""
    repetition, presence, frequency = amounts[0], amounts[1], amounts[2]
    for index in range(len(row)):
        out[index] = row[index]
    for token in tokens:
        out[token] = row[token] * repetition if row[token] < 0 else row[token] / repetition
    for token in tokens[prompt_length:]:
        counts[token] += 1
    for token in tokens[prompt_length:]:
        if counts[token]:
            out[token] = out[token] - frequency * np.float32(counts[token]) - presence
            counts[token] = 0


class Penalties(threading.local):
    def __init__(self, sampling: Sampling) -> None:
        amounts = sampling.repetition_penalty, sampling.presence_penalty, sampling.frequency_penalty
        self._amounts = np.array(amounts, np.float32)
        self._counts, self._out = np.zeros(0, np.int32), np.zeros(0, np.float32)

    def apply(self, row: Row, tokens: Sequence[int], prompt_length: int) -> Row:
        """The penalised row, valid until this thread's next call. Every id must be within the row."""
        if len(self._out) != len(row):
            self._counts, self._out = np.zeros(len(row), np.int32), np.zeros(len(row), np.float32)
        _penalise(row, np.array(tokens, np.int64), prompt_length, self._amounts, self._counts, self._out)
        return self._out
