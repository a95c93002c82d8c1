"""The two entry points: draw a token, or write out the distribution."""

import math

import numpy as np

from decoder._jit.compile import inline, kernel
from decoder.sampling.fused.arguments import Doubles, Rules, rules_in, scratch_in
from decoder.sampling.fused.blocks import BLOCK, Floats, block_of, find_peaks, pick, weigh, weigh_blocks
from decoder.sampling.fused.filters import apply_filters
from decoder.sampling.fused.rejection import UNDECIDED, suits, throw

NO_VALID_TOKEN = -1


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
def draw(row: Floats, packed_rules: Doubles, uniform: float, arena: Floats) -> int:
    rules, scratch = rules_in(packed_rules), scratch_in(arena, len(row))
    top = find_peaks(row, scratch.tail, scratch.peaks)
    if not math.isfinite(top):
        return NO_VALID_TOKEN
    if rules.greedy:
        return _first_top(row, top, scratch.peaks)
    if suits(row, rules):
        token, uniform = throw(row, top, rules, uniform, scratch)
        if token != UNDECIDED:
            return token
    if _filters_anything(row, rules):
        count = apply_filters(row, top, rules, scratch)
        total = weigh(scratch.logits, count, top, rules.draw_scale, scratch.weights)
        return int(scratch.ids[pick(scratch.weights[:count], uniform * total)[0]])
    total = weigh_blocks(row, scratch.tail, scratch.peaks, top, rules.draw_scale, scratch.masses)
    block, point = pick(scratch.masses, uniform * total)
    weigh(block_of(row, scratch.tail, block), len(scratch.tail), top, rules.draw_scale, scratch.weights)
    return block * BLOCK + pick(scratch.weights[:BLOCK], point)[0]


@kernel
def distribute(row: Floats, packed_rules: Doubles, arena: Floats, out: Floats) -> bool:
    """Fill `out`, which is all zeros, and say whether the row has a valid token."""
    rules, scratch = rules_in(packed_rules), scratch_in(arena, len(row))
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
