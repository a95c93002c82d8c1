"""From a row to the tokens that pass the filters.

Each filter has a cheap floor that no survivor is below. Only logits above it are collected and ranked.
"""

import math

import numpy as np

from decoder._jit.compile import float64, kernel
from decoder.sampling.fused.arguments import Rules, Scratch
from decoder.sampling.fused.blocks import Floats, gather, weigh, weigh_blocks
from decoder.sampling.fused.select import find_edge, keep
from decoder.sampling.settings import EDGE_TOLERANCE


@kernel
def _kth_largest(logits: Floats, k: int, scratch: Scratch) -> tuple[float, int]:
    for index in range(len(logits)):
        scratch.weights[index] = 1.0
    return find_edge(logits, scratch.weights, float(k), scratch.open_, scratch.buckets)


@kernel
def _top_k(row: Floats, k: int, floor: float, scratch: Scratch) -> int:
    if k <= len(scratch.peaks):
        lowest = _kth_largest(scratch.peaks, k, scratch)[0]  # k blocks each hold a logit this high
        floor, tied = max(floor, lowest), 0
        for block in range(len(scratch.peaks)):  # ties go to the lower id, so k blocks of them are enough
            if scratch.peaks[block] == lowest:
                tied += 1
                scratch.peaks[block] = lowest if tied <= k else -np.inf
    count = gather(row, scratch.tail, scratch.peaks, floor, scratch.ids, scratch.logits)
    if count <= k:
        return count
    edge, ties = _kth_largest(scratch.logits[:count], k, scratch)
    return keep(scratch.ids, scratch.logits[:count], edge, ties)


@kernel
def _gather_nucleus(row: Floats, top: float, rules: Rules, total: float, scratch: Scratch) -> int:
    """Collect and weigh enough of the top tokens to reach top-p, or all that pass min-p."""
    spare = (1 - rules.top_p + EDGE_TOLERANCE) * total
    target, lowest = (rules.top_p - EDGE_TOLERANCE) * total, top - rules.min_p_margin
    count = 0
    # Tokens that each weigh under spare / V can't outweigh `spare` together, so the third floor holds on
    # paper. Peaked rows need only the first. The last is for a floor that rounding has lifted.
    for weight in (spare / 16, spare / 1024, spare / len(row) / 2, 0.0):
        floor = max(top + math.log2(min(weight, 1.0)) / rules.filter_scale, lowest) if weight else lowest
        count = gather(row, scratch.tail, scratch.peaks, floor, scratch.ids, scratch.logits)
        if weigh(scratch.logits, count, top, rules.filter_scale, scratch.weights) >= target or floor == lowest:
            break
    return count


@kernel
def apply_filters(row: Floats, top: float, rules: Rules, scratch: Scratch) -> int:
    """Put the survivors, in id order, at the front of `scratch.ids` and `scratch.logits`; return how many."""
    lowest = top - rules.min_p_margin
    uses_top_k = 0 < rules.top_k < len(row)
    if rules.top_p == 1:
        if uses_top_k:
            return _top_k(row, rules.top_k, lowest, scratch)
        return gather(row, scratch.tail, scratch.peaks, lowest, scratch.ids, scratch.logits)
    if uses_top_k:
        count = _top_k(row, rules.top_k, lowest if rules.min_p_first else -np.inf, scratch)
        total = weigh(scratch.logits, count, top, rules.filter_scale, scratch.weights)
    elif rules.min_p_first:
        count = gather(row, scratch.tail, scratch.peaks, lowest, scratch.ids, scratch.logits)
        total = weigh(scratch.logits, count, top, rules.filter_scale, scratch.weights)
    else:
        total = weigh_blocks(row, scratch.tail, scratch.peaks, top, rules.filter_scale, scratch.masses)
        count = _gather_nucleus(row, top, rules, total, scratch)
    target = (rules.top_p - EDGE_TOLERANCE) * total
    edge, ties = find_edge(scratch.logits[:count], scratch.weights, target, scratch.open_, scratch.buckets)
    if edge < lowest:
        return keep(scratch.ids, scratch.logits[:count], lowest, count)
    return keep(scratch.ids, scratch.logits[:count], float64(edge), ties)
