"""The rules and the scratch space. Each crosses from Python as one array, since numba is slow to unpack a tuple."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from decoder._jit import simd
from decoder._jit.compile import float32, inline, int64, view
from decoder._jit.memory import address_of, aligned_zeros, floats_at, viewer
from decoder.sampling.fused.blocks import BLOCK, Floats
from decoder.sampling.fused.select import BUCKETS
from decoder.sampling.settings import Sampling, min_p_margin, temperatures

Doubles = NDArray[np.float64]

_int32s_at, _doubles_at = viewer(np.int32), viewer(np.float64)


class Rules(NamedTuple):
    greedy: bool
    filter_scale: float  # log2(e) / temperature
    draw_scale: float
    top_k: int
    top_p: float
    min_p_margin: float
    min_p_first: bool


def packed_rules(sampling: Sampling) -> Doubles:
    scales = (simd.LOG2_E / temperature for temperature in temperatures(sampling))
    top_k = min(sampling.top_k, 2**32)  # beyond any vocabulary, and exact as a float
    min_p = min_p_margin(sampling), sampling.min_p_first and sampling.min_p > 0
    return np.array([sampling.temperature == 0, *scales, top_k, sampling.top_p, *min_p])


@inline
def rules_in(packed: Doubles) -> Rules:
    return Rules(
        packed[0] != 0, float32(packed[1]), float32(packed[2]), int64(packed[3]), packed[4], packed[5], packed[6] != 0
    )


class Scratch(NamedTuple):
    buckets: Doubles
    tail: Floats
    peaks: Floats  # one a block, as are `masses`. Both have room for a whole last vector
    masses: Floats
    ids: NDArray[np.int32]
    logits: Floats
    weights: Floats
    open_: NDArray[np.int32]


def arena_for(vocab_size: int) -> Floats:
    blocks = -(-vocab_size // BLOCK)
    arena: Floats = aligned_zeros(2 * BUCKETS + BLOCK * (1 + 2 * (blocks // BLOCK + 1) + 4 * blocks), np.float32)
    return arena


@view
def scratch_in(arena: Floats, vocab_size: int) -> Scratch:
    blocks = -(-vocab_size // BLOCK)
    short_bytes, long_bytes = 4 * BLOCK * (blocks // BLOCK + 1), 4 * BLOCK * blocks
    tail = address_of(arena) + 8 * BUCKETS
    peaks = tail + 4 * BLOCK
    ids = peaks + 2 * short_bytes
    return Scratch(
        _doubles_at(address_of(arena), BUCKETS),
        floats_at(tail, BLOCK),
        floats_at(peaks, blocks),
        floats_at(peaks + short_bytes, blocks),
        _int32s_at(ids, BLOCK * blocks),
        floats_at(ids + long_bytes, BLOCK * blocks),
        floats_at(ids + 2 * long_bytes, BLOCK * blocks),
        _int32s_at(ids + 3 * long_bytes, BLOCK * blocks),
    )
