"""llama.cpp's `ngram-mod`: a chain of look-ups in one hash table, which outlives requests.

The table's size and hash are the server's, because its collisions change the drafts.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from bench.costs import LONGEST_DRAFT
from bench.engines.drafting.index import Ints
from bench.engines.drafting.simulator import DrafterSimulator, Drafting, Steps
from bench.engines.drafting.transcript import Transcript
from bench.engines.llama_cpp.flags import LLAMA, OLD_LLAMA, llama_flags
from decoder._jit.compile import int64, kernel

_CELLS = 4 * 2**20
_MULTIPLIER = 6364136223846793005
_EMPTY = -1
_LAG = 32  # the answer is stored in batches, once the last start is further behind than this

_STATE = np.dtype(
    [
        ("match", "i8"),
        ("min", "i8"),
        ("max", "i8"),
        ("poor_share", "f8"),
        ("patience", "i8"),
        ("rejects_end", "?"),
        ("used", "i8"),
        ("poor_drafts", "i8"),
        ("must_wipe", "?"),
        ("stored", "i8"),  # the last request's places before it were stored last, with no wipe since
        ("holds_only_those", "?"),
    ]
)


@kernel
def _wipe(state: Any, table: Any, used_cells: Any) -> None:
    for cell in used_cells[: state.used]:
        table[cell] = _EMPTY
    state.used = 0


@kernel
def _store(state: Any, table: Any, used_cells: Any, tokens: Ints, hashes: Ints, first: int, stop: int) -> None:
    for place in range(first, stop):
        cell = hashes[place] & (_CELLS - 1)
        if table[cell] == _EMPTY:
            used_cells[state.used] = cell
            state.used += 1
        table[cell] = tokens[place]


@kernel
def _chain(state: Any, table: Any, tokens: Ints, place: int, key: int, oldest_weight: int, draft: Ints) -> int:
    """Fills `draft`, and returns its length."""
    for length in range(state.max):
        token = table[key & (_CELLS - 1)]
        if token == _EMPTY:
            return length if length >= state.min else 0
        draft[length] = token
        oldest = tokens[place + length - state.match] if length < state.match else draft[length - state.match]
        key = key * _MULTIPLIER + token - oldest * oldest_weight
    return int64(state.max)


@kernel
def _walk(
    states: Any,
    table: Any,
    used_cells: Any,
    tokens: Ints,
    hashes: Ints,
    start: int,
    shared: int,
    limit: int,
    draft: Ints,
    by_draft: Ints,
) -> int:
    state = states[0]
    size, oldest_weight = state.match, int64(1)
    for _ in range(size):
        oldest_weight *= _MULTIPLIER
    # The server stores the whole prompt. Where it goes on from what was stored last, its start would change nothing.
    goes_on = 0 < state.stored <= min(shared, start)
    holds_only_this_request = goes_on and state.holds_only_those
    if state.must_wipe and not holds_only_this_request:
        _wipe(state, table, used_cells)
        goes_on, holds_only_this_request = False, True
    state.must_wipe = False
    stored = max(start, size)  # every place before it has been stored
    _store(state, table, used_cells, tokens, hashes, state.stored if goes_on else size, stored)
    is_whole = start >= size
    if start >= size and state.used > _CELLS // 4:
        _wipe(state, table, used_cells)
        is_whole = False
    holds_only_this_request = holds_only_this_request and is_whole and start > _LAG
    place, accepted = start + 1, 0
    while place < len(tokens):
        known, room, found = place - 1, limit - place - 1, 0
        if room > 0 and known >= size:
            if state.must_wipe:
                # After a wipe the server stores the whole request again. If the table held nothing else, catching
                # up gives the same table, and keeps a long request's time linear.
                if not holds_only_this_request:
                    _wipe(state, table, used_cells)
                    stored, is_whole = size, True
                holds_only_this_request = known > _LAG
            if (0 if state.must_wipe else stored - size) + _LAG < known:
                _store(state, table, used_cells, tokens, hashes, stored, known)
                stored = known
            state.must_wipe = False
            found = _chain(state, table, tokens, place, hashes[place], oldest_weight, draft)
        length, agreed = min(found, room), 0
        while agreed < min(length, len(tokens) - place) and draft[agreed] == tokens[place + agreed]:
            agreed += 1
        if found:
            drafts_past_end = place + agreed == len(tokens) and length > agreed
            credited = agreed - 1 if state.rejects_end and drafts_past_end else agreed
            state.poor_drafts = state.poor_drafts + 1 if credited < state.poor_share * found else 0
            if state.poor_drafts == state.patience:
                state.poor_drafts, state.must_wipe = 0, True
        by_draft[length] += 1
        accepted += agreed
        place += agreed + 1
    state.stored, state.holds_only_those = stored if is_whole else 0, holds_only_this_request
    return accepted


class _Table:
    def __init__(self, state: Any) -> None:
        self._state, self._draft = state, np.empty(state["max"][0], np.int64)
        self._table, self._used_cells = np.full(_CELLS, _EMPTY, np.int32), np.zeros(_CELLS, np.int32)

    def steps(self, request: Transcript) -> Steps:
        hashes = request.hashes(int(self._state["match"][0]), _MULTIPLIER)
        places, by_draft = (request.start, request.shared, request.limit), np.zeros(len(self._draft) + 1, np.int64)
        accepted = _walk(
            self._state, self._table, self._used_cells, request.tokens, hashes, *places, self._draft, by_draft
        )
        return Steps(by_draft, accepted)


@dataclass(frozen=True)
class NgramMod(DrafterSimulator):
    name = "llama.cpp/ngram-mod"
    releases = (LLAMA,)
    remembers = True
    # The table is wiped after `_patience` drafts running with less than `_poor_share` of each accepted.
    _patience: ClassVar[int] = 5
    _poor_share: ClassVar[float] = 0.25
    _rejects_end: ClassVar[bool] = True  # an end token in the middle of a draft doesn't count as accepted

    match: int = 24
    min: int = 48
    max: int = 64

    def __post_init__(self) -> None:
        self._require("match", 1, LONGEST_DRAFT)
        self._require("min", 0, LONGEST_DRAFT)
        self._require("max", 1, LONGEST_DRAFT)

    @property
    def flags(self) -> str:
        return llama_flags("ngram-mod", {"n-match": self.match, "n-min": self.min, "n-max": self.max})

    def start(self) -> Drafting:
        wiping = self._poor_share, self._patience, self._rejects_end
        return _Table(np.array([(self.match, self.min, self.max, *wiping, 0, 0, False, 0, False)], _STATE)).steps


@dataclass(frozen=True)
class OldNgramMod(NgramMod):
    """Quicker to wipe its table."""

    name = "llama.cpp/ngram-mod-old"
    releases = (OLD_LLAMA,)
    _patience = 3
    _poor_share = 0.5
    _rejects_end = False
