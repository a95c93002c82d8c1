"""What a llama-server slot does for `ngram-map-k` and `ngram-map-k4v`.

A slot keeps its index and its keys from one request to the next. They hold positions, which the next request reads
as its own, so some of its prompt is never indexed. That is copied here, since it changes the drafts.
"""

from typing import Any

import numpy as np

from bench.engines.drafting.index import Ints
from bench.engines.drafting.simulator import Steps
from bench.engines.drafting.transcript import Transcript
from decoder._jit.compile import int64, kernel

_CELLS = 2**18
_MULTIPLIER = 2654435761
_POSITIONS, _USED = 0, 1  # the index's rows: a position for each cell, and a list of the cells that have one
_VALUES = 4
_MOST_COUNTED = 16380

# Positions are where a key starts, as in the server. 0 is none.
_STATE = np.dtype(
    [(name, "i8") for name in ("n", "m", "min_hits", "key_count", "prompt_length", "last_known", "indexed", "used")]
    + [("trims", "?")]
)
_KEY = np.dtype(
    [("position", "i8"), ("counted_to", "i8"), ("hits", "i8")]
    + [(name, "i8", _VALUES) for name in ("value_places", "value_counts", "value_lengths")]
)


@kernel
def _drop_values(key: Any, cut: int) -> None:
    for value in range(_VALUES - 1, -1, -1):
        if key.value_places[value] and key.value_places[value] >= cut:
            for moved in range(value, _VALUES - 1):
                key.value_places[moved] = key.value_places[moved + 1]
                key.value_counts[moved] = key.value_counts[moved + 1]
                key.value_lengths[moved] = key.value_lengths[moved + 1]
            key.value_places[_VALUES - 1] = key.value_counts[_VALUES - 1] = 0


@kernel
def _begin(state: Any, index: Any, keys: Any, prompt_length: int) -> None:
    """Only a prompt shorter than the last request makes the server forget, and only past the earlier prompt."""
    if prompt_length < state.last_known:
        cut = state.prompt_length
        if state.trims and cut > prompt_length:
            cut = max(prompt_length - state.n - state.m, 0)
        cells, state.used = index[_USED, : state.used], 0
        for cell in cells:
            if index[_POSITIONS, cell] < cut:
                index[_USED, state.used] = cell
                state.used += 1
            else:
                index[_POSITIONS, cell] = 0
        state.indexed = max(cut - 1, 0)
        kept = 0
        for number in range(state.key_count):
            key = keys[number]
            _drop_values(key, cut)
            if key.position < cut and (state.min_hits == 0 or key.value_places[0]):
                keys[kept] = key
                kept += 1
        state.key_count = kept
    state.last_known = state.prompt_length = prompt_length


@kernel
def _find(state: Any, index: Any, hashes: Ints, earliest: Ints, place: int) -> int:
    """The position of a copy of the key before `place`. Brings the index up to date."""
    n, last = state.n, place - state.n - state.m - 2
    found = int64(index[_POSITIONS, hashes[place] & (_CELLS - 1)])
    if found >= last or earliest[found + n] != earliest[place]:
        found = 0
    # What is not yet indexed is searched backwards, the prompt before the answer. Keys in between never are.
    in_prompt = state.prompt_length - n - state.m - 1, state.indexed
    in_answer = last, max(state.prompt_length, state.indexed)
    for top, bottom in (in_prompt, in_answer):
        for position in range(top, bottom, -1):
            if not found and earliest[position + n] == earliest[place]:
                found = position
            cell = hashes[position + n] & (_CELLS - 1)
            if not index[_POSITIONS, cell]:
                index[_POSITIONS, cell], index[_USED, state.used] = position, cell
                state.used += 1
    state.indexed = max(state.indexed, last)
    return found


@kernel
def _agreeing(tokens: Ints, first: int, second: int, most: int) -> int:
    count = 0
    while count < min(most, len(tokens) - max(first, second)) and tokens[first + count] == tokens[second + count]:
        count += 1
    return count


@kernel
def _count_values(state: Any, key: Any, tokens: Ints, latest: Ints, position: int, stack: Ints) -> None:
    """Count what followed each copy of the key, oldest first, from the one last counted up to `position`."""
    place, depth = position + state.n, 0
    while place and place - state.n >= key.counted_to:
        stack[depth], place, depth = place, latest[place], depth + 1
    for place in stack[:depth][::-1]:
        for value in range(_VALUES):
            if not key.value_places[value]:
                key.value_places[value], key.value_counts[value], key.value_lengths[value] = place, 0, state.m
            if _agreeing(tokens, place, key.value_places[value], state.m) == state.m:
                key.value_counts[value] = min(key.value_counts[value] + 1, _MOST_COUNTED)
                break
    key.counted_to = position


@kernel
def _leading_value(key: Any) -> int:
    """The value that is twice as common as the others together, or -1."""
    leader, total = 0, 0
    for value in range(_VALUES):
        total += key.value_counts[value]
        if key.value_counts[value] > key.value_counts[leader]:
            leader = value
    return leader if key.value_counts[leader] >= 2 * (total - key.value_counts[leader]) else -1


@kernel
def _add_key(state: Any, keys: Any, position: int) -> int:
    key = keys[state.key_count]
    key.position, key.counted_to, key.hits = position, 0, 0
    for value in range(_VALUES):
        key.value_places[value], key.value_counts[value], key.value_lengths[value] = 0, 0, state.m
    state.key_count += 1
    return int64(state.key_count - 1)


@kernel
def _walk(
    states: Any,
    index: Any,
    keys: Any,
    tokens: Ints,
    hashes: Ints,
    repeats: tuple[Ints, Ints],
    start: int,
    limit: int,
    scratch: Ints,
    by_draft: Ints,
) -> int:
    state, (latest, earliest), key_numbers, stack = states[0], repeats, scratch[0], scratch[1]
    _begin(state, index, keys, start)
    for number in range(state.key_count - 1, -1, -1):  # of keys that now spell the same tokens, the oldest is used
        if keys[number].position + state.n <= len(tokens):
            key_numbers[earliest[keys[number].position + state.n]] = number
    place, accepted = start + 1, 0
    while place < len(tokens):
        room, position, length, agreed = limit - place - 1, 0, 0, 0
        if room > 0 and place - 1 >= 2 * state.n + state.m:
            state.last_known = place - 1
            position = _find(state, index, hashes, earliest, place)
        if position:
            if key_numbers[earliest[place]] < 0:
                key_numbers[earliest[place]] = _add_key(state, keys, position)
            key = keys[key_numbers[earliest[place]]]
            key.hits = min(key.hits + 1, _MOST_COUNTED)
            value = 0 if key.hits >= state.min_hits else -1
            if state.min_hits and value == 0:
                _count_values(state, key, tokens, latest, position, stack)
                value = _leading_value(key)
            if value >= 0:
                length = min(key.value_lengths[value], room)
                agreed = key.value_lengths[value] = _agreeing(tokens, position + state.n, place, length)
        by_draft[length] += 1
        accepted += agreed
        place += agreed + 1
    for number in range(state.key_count):
        if keys[number].position + state.n <= len(tokens):
            key_numbers[earliest[keys[number].position + state.n]] = -1
    return accepted


class Slot:
    def __init__(self, n: int, m: int, min_hits: int = 0, trims: bool = True) -> None:
        """With `min_hits` of 0, values are not counted. `trims` forgets what lies past a shorter prompt's end."""
        self._n, self._m = n, m
        self._state = np.array([(n, m, min_hits, 0, 0, 0, 0, 0, trims)], _STATE)
        self._index, self._keys = np.zeros((2, _CELLS), np.int32), np.zeros(0, _KEY)
        self._scratch = np.zeros((2, 0), np.int64)

    def steps(self, request: Transcript) -> Steps:
        most_keys = self._state["key_count"][0] + len(request.places)
        if len(self._keys) < most_keys:
            self._keys = np.resize(self._keys, 2 * most_keys)
        if self._scratch.shape[1] <= len(request.tokens):
            self._scratch = np.full((2, 2 * len(request.tokens) + 1), -1, np.int64)
        by_draft = np.zeros(self._m + 1, np.int64)
        accepted = _walk(
            self._state,
            self._index,
            self._keys,
            request.tokens,
            request.hashes(self._n, _MULTIPLIER),
            request.repeats(self._n),
            request.start,
            request.limit,
            self._scratch,
            by_draft,
        )
        return Steps(by_draft, accepted)
