"""Where each run of tokens came before. It is kept from one request to the next, since turns share their start.

A *place* is an index into prompt and answer together. The step at a place knows the tokens before it.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from decoder._jit.compile import int64, kernel

Ints = NDArray[np.int64]

SPREAD = 0x9E3779B97F4A7C15 - 2**64  # any large odd number would do
_LEAST_ROOM = 1024  # places


class Repeats(NamedTuple):
    """For each place, other places that the same tokens came before."""

    latest: Ints  # the nearest earlier one, or 0
    earliest: Ints  # the first one, which may be the place itself


@kernel
def _roll(tokens: Ints, size: int, multiplier: int, first: int, hashes: Ints) -> None:
    """Fills `hashes` from the place `first` on."""
    value, oldest_weight = int64(0), int64(1)
    for index in range(first - size, first):
        value = value * multiplier + tokens[index]
        oldest_weight *= multiplier
    hashes[first] = value
    for index in range(first, len(tokens)):
        value = value * multiplier + (tokens[index] - tokens[index - size] * oldest_weight)
        hashes[index + 1] = value


@kernel
def _link(hashes: Ints, first: int, table: Any, cells: Any, latest: Ints, earliest: Ints) -> None:
    """Runs with the same 64-bit hash are taken to be the same run."""
    mask = len(table) - 1
    for place in range(first, len(hashes)):
        cell = (hashes[place] * SPREAD >> 32) & mask
        while table[cell] and hashes[table[cell]] != hashes[place]:
            cell = (cell + 1) & mask
        before = table[cell]
        latest[place] = before
        earliest[place] = earliest[before] if before else place
        table[cell], cells[place] = place, cell


@kernel
def _unlink(first: int, stop: int, table: Any, cells: Any, latest: Ints) -> None:
    """Newest first, which leaves the table as it was before them."""
    for place in range(stop - 1, first - 1, -1):
        table[cells[place]] = latest[place]


@dataclass
class _Hashes:
    values: Ints
    valid: int = 0  # places before it hold for the present tokens


class _Links:
    def __init__(self, room: int) -> None:
        self.repeats = Repeats(*np.zeros((2, room), np.int64))
        self.table, self.cells = np.zeros(2 * room, np.int32), np.zeros(room, np.int32)
        self.linked = self.valid = 0  # places before these are in the table, and hold for the present tokens


class Index:
    """What it returns holds until `move_to` is next called."""

    def __init__(self) -> None:
        self.tokens: Ints = np.zeros(0, np.int64)
        self._room = 0
        self._hashes: dict[tuple[int, int], _Hashes] = {}
        self._links: dict[int, _Links] = {}

    def move_to(self, tokens: Ints) -> int:
        """Returns how many tokens it shares with the last request."""
        shared, self.tokens = shared_start(self.tokens, tokens), tokens
        if len(tokens) >= self._room:
            self._room, self._hashes, self._links = max(_LEAST_ROOM, 1 << len(tokens).bit_length()), {}, {}
        kept: list[_Hashes | _Links] = [*self._hashes.values(), *self._links.values()]
        for cached in kept:
            cached.valid = min(cached.valid, shared + 1)
        return shared

    def hashes(self, size: int, multiplier: int) -> Ints:
        """For each place, the `size` tokens before it as digits in base `multiplier`, modulo 2^64."""
        if (cached := self._hashes.get((size, multiplier))) is None:
            cached = self._hashes[size, multiplier] = _Hashes(np.zeros(self._room, np.int64))
        if (first := max(cached.valid, size)) <= len(self.tokens):
            _roll(self.tokens, size, multiplier, first, cached.values)
        cached.valid = len(self.tokens) + 1
        return cached.values[: cached.valid]

    def repeats(self, size: int) -> Repeats:
        if (links := self._links.get(size)) is None:
            links = self._links[size] = _Links(self._room)
        first, stop, (latest, earliest) = max(links.valid, size), len(self.tokens) + 1, links.repeats
        if not links.linked == links.valid == stop:
            _unlink(first, links.linked, links.table, links.cells, latest)
            _link(self.hashes(size, SPREAD), first, links.table, links.cells, latest, earliest)
            links.linked = links.valid = stop
        return Repeats(latest[:stop], earliest[:stop])


def shared_start(first: Ints, second: Ints) -> int:
    length = min(len(first), len(second))
    differs = first[:length] != second[:length]
    return int(differs.argmax()) if differs.any() else length
