"""The likeliest next token, and its probability.

Each earlier place with a like context votes for the token that it holds. A token's probability is a logistic function
of a few facts about its votes, each with a table of weights that is learnt from every token that comes.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from decoder._jit.compile import inline, int64, kernel
from decoder.strategies.suffix.text import CONTEXT, KEYS, Ints, Text, slot

Floats = NDArray[np.float64]

_A_CHAIN = 12  # places that are taken from each. More gain less than their cache misses cost
_MOST_PLACES = len(KEYS) * _A_CHAIN
_MOST_RIVALS = 4  # tokens that are scored
_FACTS, _TABLE = 10, 4096
_LEARNING, _LEAST_LEARNING = 0.4, 0.02
# Before anything is learnt: the log odds at no share of the votes, and what each thing adds.
_BASE, _FOR_SHARE, _FOR_LENGTH, _FOR_VOTES = -4.0, 1.3, 0.45, 0.25
_LENGTH_BANDS = np.searchsorted([1, 2, 3, 4, 6, 9, 14, 24], np.arange(CONTEXT + 1), "right")
_COUNT_BANDS = np.searchsorted([1, 2, 3, 5, 9], np.arange(2 * _MOST_PLACES + 1), "right")
# A place's vote: by its source, its match's length, and the tokens that are alike further back.
_VOTE = np.fromfunction(
    lambda source, length, more: (2 - source) * (length + 0.1 * more + 0.8) ** 2.5, (2, CONTEXT + 1, CONTEXT + 1)
)
# The columns of a token's tally. The request's own text comes first in each pair, and then the memory.
_LENGTH, _VOTES, _COUNT, _ALIKE, _IN_ANSWER, _COLUMNS = 0, 2, 4, 6, 7, 8


class Learnt(NamedTuple):
    weights: Floats
    uses: Floats  # the sum of each weight's squared errors


class Scratch(NamedTuple):
    places: Ints
    tokens: Ints
    tallies: Floats
    facts: Ints
    probabilities: Floats


def new_learnt() -> Learnt:
    return Learnt(np.zeros(_FACTS * _TABLE), np.zeros(_FACTS * _TABLE))


def new_scratch() -> Scratch:
    places, tokens = np.zeros(_MOST_PLACES, np.int64), np.zeros(2 * _MOST_PLACES, np.int64)
    facts = np.zeros((_MOST_RIVALS, _FACTS), np.int64)
    return Scratch(places, tokens, np.zeros((len(tokens), _COLUMNS)), facts, np.zeros(_MOST_RIVALS))


@inline
def _index_of(values: Ints, count: int, value: int) -> int:
    for index in range(count):
        if values[index] == value:
            return index
    return count


@kernel
def _find_places(text: Text, context: Ints, end: int, places: Ints) -> int:
    mask, oldest, count = len(text.tokens) - 1, max(text.state[0] - text.state[1], CONTEXT), 0
    for chain in range(len(KEYS)):
        place = text.latest[chain, slot(text, context, end, chain)]
        for _ in range(_A_CHAIN):
            if place < oldest:
                break
            if _index_of(places, count, place) == count:
                places[count] = place
                count += 1
            back = text.earlier[chain, place & mask]
            place = place - back if back else 0
    return count


@kernel
def _vote(text: Text, source: int, answer_start: int, context: Ints, end: int, scratch: Scratch, count: int) -> int:
    """Adds to `count` tallies, and returns how many there are now."""
    mask = len(text.tokens) - 1
    for index in range(_find_places(text, context, end, scratch.places)):
        place, length, alike = scratch.places[index], 0, 0
        for back in range(1, CONTEXT + 1):
            if text.tokens[(place - back) & mask] == context[end - back] and context[end - back] >= 0:
                alike += 1
                length += length == back - 1
        if length == 0 and alike < 3:  # only its hash was the same
            continue
        token = text.tokens[place & mask]
        row = _index_of(scratch.tokens, count, token)
        tally = scratch.tallies[row]
        if row == count:
            scratch.tokens[row], tally[:] = token, 0
            count += 1
        if length > tally[_LENGTH + source] and source == 0:
            tally[_IN_ANSWER] = place >= answer_start
        tally[_LENGTH + source], tally[_ALIKE] = max(tally[_LENGTH + source], length), max(tally[_ALIKE], alike)
        tally[_COUNT + source] += 1
        tally[_VOTES + source] += _VOTE[source, length, alike - length]
    return count


@inline
def _band(share: float) -> int:
    return int(share * 7.99)


@kernel
def _put_first(scratch: Scratch, count: int, rank: int) -> None:
    """The token with the most votes, of those from `rank` on."""
    tallies, best = scratch.tallies, rank
    for row in range(rank, count):
        if tallies[row, _VOTES] + tallies[row, _VOTES + 1] > tallies[best, _VOTES] + tallies[best, _VOTES + 1]:
            best = row
    scratch.tokens[rank], scratch.tokens[best] = scratch.tokens[best], scratch.tokens[rank]
    for column in range(_COLUMNS):
        tallies[rank, column], tallies[best, column] = tallies[best, column], tallies[rank, column]


@kernel
def _probability(scratch: Scratch, count: int, rank: int, last: int, hits: int, learnt: Learnt) -> float:
    tally, facts, token = scratch.tallies[rank], scratch.facts[rank], scratch.tokens[rank]
    here = there = 1e-9
    rival = 0
    for row in range(count):
        other = scratch.tallies[row]
        here, there = here + other[_VOTES], there + other[_VOTES + 1]
        rival = rival if row == rank else max(rival, _LENGTH_BANDS[int(max(other[_LENGTH], other[_LENGTH + 1]))])
    near, far = _LENGTH_BANDS[int(tally[_LENGTH])], _LENGTH_BANDS[int(tally[_LENGTH + 1])]
    length, share = max(near, far), (tally[_VOTES] + tally[_VOTES + 1]) / (here + there)
    votes = _COUNT_BANDS[int(tally[_COUNT] + tally[_COUNT + 1])]
    facts[0] = min(rank, 1)
    facts[1] = 16 * near + far
    facts[2] = 16 * length + rival
    facts[3] = 16 * _band(tally[_VOTES] / here) + _COUNT_BANDS[int(tally[_COUNT])] + 128 * (here > 1e-9)
    facts[4] = 16 * _band(tally[_VOTES + 1] / there) + _COUNT_BANDS[int(tally[_COUNT + 1])] + 128 * (there > 1e-9)
    facts[5] = 16 * _LENGTH_BANDS[int(tally[_ALIKE])] + length
    facts[6] = 2 * (hits & 15) + min(rank, 1)
    facts[7] = 2 * near + int(tally[_IN_ANSWER])
    facts[8] = 2 * token + (near > far)
    facts[9] = 2 * last + (near > far)
    odds = _BASE + _FOR_SHARE * share + _FOR_LENGTH * length + _FOR_VOTES * votes
    for fact in range(_FACTS):
        facts[fact] = fact * _TABLE + facts[fact] % _TABLE
        odds += learnt.weights[facts[fact]]
    return 1 / (1 + math.exp(-odds))


@kernel
def guess(
    request: Text, memory: Text, answer_start: int, context: Ints, end: int, hits: int, learnt: Learnt, scratch: Scratch
) -> tuple[int, int]:
    """How many tokens were scored into `scratch`, and which is the likeliest. `hits` has a bit for each last guess."""
    count = _vote(request, int64(0), answer_start, context, end, scratch, int64(0))
    count = _vote(memory, int64(1), answer_start, context, end, scratch, count)
    scored, best = min(count, _MOST_RIVALS), 0
    for rank in range(scored):
        _put_first(scratch, count, rank)
        scratch.probabilities[rank] = _probability(scratch, count, rank, context[end - 1], hits, learnt)
        best = rank if scratch.probabilities[rank] > scratch.probabilities[best] else best
    return scored, best


@kernel
def learn(scratch: Scratch, scored: int, token: int, learnt: Learnt) -> None:
    """From the last guess, now that `token` has come. A weight that is often used moves less, but never stops."""
    for rank in range(scored):
        error = (scratch.tokens[rank] == token) - scratch.probabilities[rank]
        for fact in scratch.facts[rank]:
            learnt.uses[fact] += error * error
            learnt.weights[fact] += error * max(_LEARNING / math.sqrt(1 + learnt.uses[fact]), _LEAST_LEARNING)
