"""Tokens in a ring, with a chain from each place to the last one that had the same few tokens before it.

Adding a token, and finding a context's latest places, cost the same however many there are.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from decoder._jit.compile import inline, kernel

Ints = NDArray[np.int64]

CONTEXT = 32  # the tokens before a place that are compared
# Each chain's key: so many tokens, less the newest few. The last finds a place again after one token has changed.
KEYS = ((12, 0), (5, 0), (3, 0), (2, 0), (1, 0), (4, 1))
_MIXER = 0x2545F4914F6CDD1D


class Text(NamedTuple):
    tokens: NDArray[np.int32]
    latest: Ints  # by chain and hash: a place, or 0
    earlier: NDArray[np.int32]  # by chain and place: how far back the next one is, or 0
    state: Ints  # the next place, and the most that are kept


def new_text(most: int) -> Text:
    size = 1 << (most + 2 * CONTEXT).bit_length()
    tokens, chains = np.zeros(size, np.int32), (len(KEYS), size)
    tokens[:CONTEXT] = -1
    return Text(tokens, np.zeros(chains, np.int64), np.zeros(chains, np.int32), np.array([CONTEXT, most], np.int64))


@inline
def slot(text: Text, context: Ints, end: int, chain: int) -> int:
    length, skipped = KEYS[chain]
    mixed = 0
    for place in range(end - length, end - skipped):
        mixed = (mixed + context[place] + 1) * _MIXER
    return (mixed >> 32) & (len(text.tokens) - 1)


@kernel
def append(text: Text, tokens: Ints, start: int, end: int, is_indexed: bool) -> None:
    """`tokens[start:end]`, which have `CONTEXT` tokens before them."""
    mask = len(text.tokens) - 1
    for index in range(start, end):
        place = text.state[0]
        text.tokens[place & mask] = tokens[index]
        for chain in range(len(KEYS) * is_indexed):
            bucket = slot(text, tokens, index, chain)
            back = place - text.latest[chain, bucket]
            text.earlier[chain, place & mask] = back if back <= mask else 0
            text.latest[chain, bucket] = place
        text.state[0] = place + 1
