"""Greedy, temperature and top-p, at a cost that doesn't depend on how flat the row is.

Top-p takes several draws from the unfiltered row, and keeps the first that lies in the nucleus, which is exact.
"""

import triton
import triton.language as tl

from decoder.sampling.fused.cuda.common import (
    DRAW_SCALE,
    FILTER_SCALE,
    INF,
    NO_VALID_TOKEN,
    TOP_P,
    UNDECIDED,
    block_masses,
    gumbel,
    id_in,
    noise_of,
    setting,
    sort_key,
)


@triton.jit
def propose(
    logits: tl.tensor,
    settings: tl.tensor,
    peaks: tl.tensor,
    masses: tl.tensor,
    proposals: tl.tensor,
    size: tl.tensor,
    blocks: tl.tensor,
    BLOCK: tl.constexpr,
    BLOCKS: tl.constexpr,
) -> None:
    """One unfiltered draw for each program: a race between the blocks, and then one within the winner."""
    attempt, row, each = tl.program_id(0), tl.program_id(1), tl.arange(0, BLOCKS)
    peak, mass, top, is_valid = block_masses(settings, peaks, masses, row, blocks, BLOCKS)
    noise, scale = noise_of(settings, row), setting(settings, row, DRAW_SCALE)
    is_greedy = scale == 0
    scores = tl.where(is_greedy, peak, tl.log(mass) + gumbel(noise, 2 * attempt, each))
    ids = id_in(tl.max(sort_key(scores, each))) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(logits + row.to(tl.int64) * size + ids, ids < size, -INF)
    scores = tl.where(is_greedy, values, (values - top) * scale + gumbel(noise, 2 * attempt + 1, ids))
    token = id_in(tl.max(sort_key(scores, ids)))
    tl.store(proposals + row * tl.num_programs(0) + attempt, tl.where(is_valid, token, NO_VALID_TOKEN))


@triton.jit
def weigh_likelier(
    logits: tl.tensor,
    settings: tl.tensor,
    peaks: tl.tensor,
    proposals: tl.tensor,
    likelier: tl.tensor,
    size: tl.tensor,
    BLOCK: tl.constexpr,
    ATTEMPTS: tl.constexpr,
) -> None:
    """For each proposal, the mass of this block's tokens that rank above it, relative to the block's peak."""
    block, row, attempts = tl.program_id(0), tl.program_id(1), tl.arange(0, ATTEMPTS)
    start, at = logits + row.to(tl.int64) * size, row * tl.num_programs(0) + block
    proposed = tl.load(proposals + row * ATTEMPTS + attempts)
    theirs, peak = tl.load(start + proposed, proposed >= 0, INF), tl.load(peaks + at)
    mass = tl.zeros((ATTEMPTS,), tl.float32)
    if peak >= tl.min(theirs):  # most blocks hold nothing that likely, and are not read
        ids = block * BLOCK + tl.arange(0, BLOCK)
        values = tl.load(start + ids, ids < size, -INF)
        wins_the_tie = (values[None, :] == theirs[:, None]) & (ids[None, :] < proposed[:, None])
        weights = tl.exp((values - peak) * setting(settings, row, FILTER_SCALE))
        mass = tl.sum(tl.where((values[None, :] > theirs[:, None]) | wins_the_tie, weights[None, :], 0.0), 1)
    tl.store(likelier + at * ATTEMPTS + attempts, mass)


@triton.jit
def accept(
    settings: tl.tensor,
    peaks: tl.tensor,
    masses: tl.tensor,
    proposals: tl.tensor,
    likelier: tl.tensor,
    tokens: tl.tensor,
    blocks: tl.tensor,
    BLOCKS: tl.constexpr,
    ATTEMPTS: tl.constexpr,
) -> None:
    """The first proposal for which the likelier tokens fall short of top-p."""
    row, each, attempts = tl.program_id(0), tl.arange(0, BLOCKS), tl.arange(0, ATTEMPTS)
    peak, mass, top, is_valid = block_masses(settings, peaks, masses, row, blocks, BLOCKS)
    where = likelier + (row * blocks + each[:, None]) * ATTEMPTS + attempts[None, :]
    rescaled = tl.exp((peak - top) * setting(settings, row, FILTER_SCALE))
    above = tl.sum(tl.load(where, each[:, None] < blocks, 0.0) * rescaled[:, None], 0)
    first = tl.min(tl.where(above < setting(settings, row, TOP_P) * tl.sum(mass), attempts, ATTEMPTS))
    token = tl.load(proposals + row * ATTEMPTS + first, first < ATTEMPTS, UNDECIDED)
    tl.store(tokens + row, tl.where(is_valid, token, NO_VALID_TOKEN))
