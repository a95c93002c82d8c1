"""The two entry points: draw a token, or write out the distribution."""

import math

import numpy as np

from decoder._jit.compile import float64, inline, kernel
from decoder.sampling.fused.blocks import BLOCK, Floats, block_of, find_peaks, weigh_blocks
from decoder.sampling.fused.filters import Rules, Scratch, apply_filters, weigh

NO_VALID_TOKEN = -1


@kernel
def pick(weights: Floats, point: float) -> tuple[int, float]:
    """Which weight covers `point` when they are laid end to end, and how far in. Never one of zero."""
    last = 0
    for index in range(len(weights)):
        if point < weights[index]:
            return index, point
        point -= weights[index]
        last = index if weights[index] > 0 else last
    return last, float64(weights[last])  # rounding left the point just past the end


@kernel
def _first_top(row: Floats, top: float, peaks: Floats) -> int:
    block = 0
    while peaks[block] != top:
        block += 1
    token = block * BLOCK
    while row[token] != top:
        token += 1
    return token


@inline
def _filters_anything(row: Floats, rules: Rules) -> bool:
    return 0 < rules.top_k < len(row) or rules.top_p < 1 or rules.min_p_margin < np.inf


@kernel
def draw(row: Floats, rules: Rules, uniform: float, scratch: Scratch) -> int:
    top = find_peaks(row, scratch.tail, scratch.peaks)
    if not math.isfinite(top):
        return NO_VALID_TOKEN
    if rules.greedy:
        return _first_top(row, top, scratch.peaks)
    if _filters_anything(row, rules):
        count = apply_filters(row, top, rules, scratch)
        total = weigh(scratch.logits, count, top, rules.draw_scale, scratch.weights)
        return int(scratch.ids[pick(scratch.weights[:count], uniform * total)[0]])
    total = weigh_blocks(row, scratch.tail, scratch.peaks, top, rules.draw_scale, scratch.masses)
    block, point = pick(scratch.masses, uniform * total)
    weigh(block_of(row, scratch.tail, block), len(scratch.tail), top, rules.draw_scale, scratch.weights)
    return block * BLOCK + pick(scratch.weights[:BLOCK], point)[0]


@kernel
def distribute(row: Floats, rules: Rules, scratch: Scratch, out: Floats) -> bool:
    """Fill `out`, which is all zeros, and say whether the row has a valid token."""
    top = find_peaks(row, scratch.tail, scratch.peaks)
    if not math.isfinite(top):
        return False
    if rules.greedy:
        out[_first_top(row, top, scratch.peaks)] = 1.0
        return True
    count = apply_filters(row, top, rules, scratch)
    scale = 1.0 / weigh(scratch.logits, count, top, rules.draw_scale, scratch.weights)
    for index in range(count):
        out[scratch.ids[index]] = scratch.weights[index] * scale
    return True
