"""An exact draw that weighs few of the row's blocks.

A block weighs at most its size times its peak. Light blocks keep that ceiling in place of their weight, and
a point that lands in the slack is thrown again. Top-p needs no edge either: a token is drawn from the whole
row, and kept if those that outrank it weigh less than p.
"""

import math

import numpy as np

from decoder._jit import simd
from decoder._jit.compile import float32, float64, inline, kernel
from decoder._jit.target import LANES
from decoder.sampling.fused.arguments import Rules, Scratch
from decoder.sampling.fused.blocks import BLOCK, Floats, block_of, pick, weigh, weight_from, weight_of
from decoder.sampling.settings import EDGE_TOLERANCE

UNDECIDED = -2

_THROWS = 8  # bounds the time on any row
_CEILING = BLOCK * (1 + 1e-5)  # with room for rounding
# Blocks are weighed in tiers, by the log2 of their peak's weight.
_FIRST_LEVEL, _LEVEL_STEP, _LAST_LEVEL = -8.0, 3.0, -20.0


@inline
def suits(row: Floats, rules: Rules) -> bool:
    """Top-k and min-p have cheap floors of their own, and a small top-p would reject most throws."""
    if 0 < rules.top_k < len(row) or rules.min_p_margin < np.inf:
        return False
    return rules.top_p == 1 or (rules.top_p >= 0.5 and rules.filter_scale == rules.draw_scale)


@inline
def mixed_bits(start: np.uint64, steps: int) -> np.uint64:
    """SplitMix64, so many steps on, short of the last shift that mixes its low bits."""
    word = start + np.uint64(steps) * np.uint64(0x9E3779B97F4A7C15)
    word = (word ^ word >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    return (word ^ word >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)


@inline
def next_uniform(uniform: float) -> float:
    """A fresh uniform number from the last one's bits."""
    word = mixed_bits(np.uint64(uniform * 2.0**53), 1)
    return float64((word ^ word >> np.uint64(31)) >> np.uint64(11)) * 2.0**-53


@kernel
def _weigh_tier(row: Floats, top: float, scale: float, level: float, scratch: Scratch) -> tuple[float, float, float]:
    """Weigh the next tier below `level`. Returns the new level, the weight now known, and the rest's ceiling."""
    lower = min(level - _LEVEL_STEP, _FIRST_LEVEL) if level > _LAST_LEVEL else simd.EXP2_FLOOR
    known = ceiling = 0.0
    for block in range(len(scratch.peaks)):
        height = (scratch.peaks[block] - top) * scale
        if height < lower:
            ceiling += scratch.masses[block]
            continue
        if height < level:
            scratch.masses[block] = weight_from(block_of(row, scratch.tail, block), float32(-np.inf), top, scale)
        known += scratch.masses[block]
    return lower, known, ceiling


@kernel
def _weight_ahead_of(token: int, row: Floats, top: float, scale: float, scratch: Scratch) -> float:
    """Of the tokens that outrank it: higher logits, and equal ones with a lower id."""
    logit, home = row[token], token // BLOCK
    higher, ahead = np.nextafter(logit, float32(np.inf)), 0.0
    for block in range(len(scratch.peaks)):
        floor = logit if block < home else higher
        if scratch.peaks[block] >= floor:
            ahead += weight_from(block_of(row, scratch.tail, block), floor, top, scale)
    ties = 0
    for earlier in range(home * BLOCK, token):
        ties += row[earlier] == logit
    return ahead + ties * float64(simd.lane_max(weight_of(simd.splat(logit), top, scale)))


@kernel
def throw(row: Floats, top: float, rules: Rules, uniform: float, scratch: Scratch) -> tuple[int, float]:
    """A token, or `UNDECIDED` and a uniform number that no throw has used."""
    scale, share = rules.draw_scale, rules.top_p - EDGE_TOLERANCE
    for index in range(0, len(scratch.peaks), LANES):
        simd.store(scratch.masses, index, weight_of(simd.load(scratch.peaks, index), top, scale) * _CEILING)
    level, known, ceiling = math.inf, 0.0, math.inf
    while ceiling > known:
        level, known, ceiling = _weigh_tier(row, top, scale, level, scratch)
    for _ in range(_THROWS):
        block, point = pick(scratch.masses, uniform * (known + ceiling))
        uniform = next_uniform(uniform)
        if point >= weigh(block_of(row, scratch.tail, block), len(scratch.tail), top, scale, scratch.weights):
            continue
        token = block * BLOCK + pick(scratch.weights[:BLOCK], point)[0]
        if rules.top_p == 1:
            return token, uniform
        ahead = _weight_ahead_of(token, row, top, scale, scratch)
        while share * known <= ahead < share * (known + ceiling):
            level, known, ceiling = _weigh_tier(row, top, scale, level, scratch)
        if ahead < share * known:
            return token, uniform
    return UNDECIDED, uniform
