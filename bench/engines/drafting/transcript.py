"""One logged request, and where its runs of tokens came before. Every rule shares these look-ups.

A *place* is an index into prompt and answer together. The step at a place knows the tokens before it.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from decoder._jit.compile import int64, kernel

Ints = NDArray[np.int64]
T = TypeVar("T")

_SPREAD = 0x9E3779B97F4A7C15 - 2**64  # any large odd number would do
_UNLIMITED = 2**40


class Repeats(NamedTuple):
    """For each place, other places that the same tokens came before."""

    latest: Ints  # the nearest earlier one, or 0
    earliest: Ints  # the first one, which may be the place itself


class Copies(NamedTuple):
    """For each place in the answer, the longest run before it that also came earlier. All 0 where there is none."""

    length: Ints
    latest: Ints
    earliest: Ints


@kernel
def _roll(tokens: Ints, size: int, multiplier: int, hashes: Ints) -> None:
    value, oldest_weight = int64(0), int64(1)
    for index in range(size):
        value = value * multiplier + tokens[index]
        oldest_weight *= multiplier
    hashes[size] = value
    for index in range(size, len(tokens)):
        value = value * multiplier + (tokens[index] - tokens[index - size] * oldest_weight)
        hashes[index + 1] = value


@kernel
def _link(hashes: Ints, size: int, table: Any, latest: Ints, earliest: Ints) -> None:
    """Runs with the same 64-bit hash are taken to be the same run."""
    mask = len(table) - 1
    for cell in range(len(table)):
        table[cell] = 0
    for place in range(size, len(hashes)):
        cell = (hashes[place] * _SPREAD >> 32) & mask
        while table[cell] and hashes[table[cell]] != hashes[place]:
            cell = (cell + 1) & mask
        before = table[cell]
        latest[place] = before
        earliest[place] = earliest[before] if before else place
        table[cell] = place


@kernel
def _lengthen(rows: Ints, size: int, start: int, latest: Ints, earliest: Ints) -> bool:
    """Write into a `Match`'s rows wherever a run of `size` came before. Returns whether any did."""
    found = False
    for index in range(rows.shape[1]):
        if latest[start + index]:
            rows[0, index], rows[1, index], rows[2, index] = size, latest[start + index], earliest[start + index]
            found = True
    return found


class Transcript:
    def __init__(
        self,
        prompt: Sequence[int] | Ints,
        answer: Sequence[int] | Ints,
        max_tokens: int | None = None,
        end_tokens: Collection[int] = (),
    ) -> None:
        self.tokens: Ints = np.concatenate([np.asarray(prompt, np.int64), np.asarray(answer, np.int64)])
        self.start = len(prompt)
        self.places: Ints = np.arange(self.start, len(self.tokens))
        # Text that was tokenised again can outrun the limit under which it was written.
        self.limit = self.start + max(min(max_tokens or _UNLIMITED, _UNLIMITED), len(answer))
        # For each place in the answer, the longest draft that leaves room for the step's own token.
        self.room: Ints = self.limit - 1 - self.places
        self.end_tokens = end_tokens
        self._repeats: dict[int, Repeats] = {}
        self._matches: dict[int, Copies] = {}
        self._worked_out: dict[object, Any] = {}
        self._table = np.empty(4 << len(self.tokens).bit_length(), np.int32)

    def hashes(self, size: int, multiplier: int) -> Ints:
        """For each place, the `size` tokens before it as digits in base `multiplier`, modulo 2^64."""
        hashes = np.zeros(len(self.tokens) + 1, np.int64)
        if size <= len(self.tokens):
            _roll(self.tokens, size, multiplier, hashes)
        return hashes

    def repeats(self, size: int) -> Repeats:
        if size not in self._repeats:
            self._repeats[size] = found = Repeats(*np.zeros((2, len(self.tokens) + 1), np.int64))
            _link(self.hashes(size, _SPREAD), size, self._table, found.latest, found.earliest)
        return self._repeats[size]

    def match(self, longest: int) -> Copies:
        if longest not in self._matches:
            known = max((size for size in self._matches if size < longest), default=0)
            rows = np.array(self._matches[known]) if known else np.zeros((3, len(self.places)), np.int64)
            for size in range(known + 1, longest + 1):
                if not _lengthen(rows, size, self.start, *self.repeats(size)):
                    break
            self._matches[longest] = Copies(*rows)
        return self._matches[longest]

    def once(self, work: Callable[["Transcript"], T]) -> T:
        """For what several settings of one rule share."""
        if work not in self._worked_out:
            self._worked_out[work] = work(self)
        found: T = self._worked_out[work]
        return found
