"""One logged request, with the look-ups that every simulator shares."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from bench.engines.drafting.index import Index, Ints
from decoder._jit.compile import kernel

T = TypeVar("T")

_UNLIMITED = 2**40


class Copies(NamedTuple):
    """For each place in the answer, the longest run before it that also came earlier. All 0 where there is none."""

    length: Ints
    latest: Ints
    earliest: Ints


@kernel
def _lengthen(rows: Ints, size: int, start: int, latest: Ints, earliest: Ints) -> bool:
    """Write into the rows of `Copies` wherever a run of `size` came before. Returns whether any did."""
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
        index: Index | None = None,
    ) -> None:
        """With the last request's `index`, only what is new is looked up, and that request is done with."""
        self.tokens: Ints = np.concatenate([np.asarray(prompt, np.int64), np.asarray(answer, np.int64)])
        self.start = len(prompt)
        self.places: Ints = np.arange(self.start, len(self.tokens))
        # Text that was tokenised again can outrun the limit under which it was written.
        self.limit = self.start + max(min(max_tokens or _UNLIMITED, _UNLIMITED), len(answer))
        # For each place in the answer, the longest draft that leaves room for the step's own token.
        self.room: Ints = self.limit - 1 - self.places
        self.end_tokens = end_tokens
        index = index or Index()
        self.shared = index.move_to(self.tokens)  # tokens, with the last request
        self.hashes, self.repeats = index.hashes, index.repeats
        self._matches: dict[int, Copies] = {}
        self._worked_out: dict[object, Any] = {}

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
        """For what several settings of one drafter share."""
        if work not in self._worked_out:
            self._worked_out[work] = work(self)
        found: T = self._worked_out[work]
        return found
