"""Any filters, with no sort. Each has a cheap floor that no survivor is below, so few logits need ranking.

Those above the floor are collected in whatever order the programs run. Masses are whole numbers, so that their sums,
and with them the token, don't depend on that order.
"""

import triton
import triton.language as tl

from decoder.sampling.fused.cuda.common import (
    DRAW_SCALE,
    FILTER_SCALE,
    GROUP,
    INF,
    LAST_ID,
    LOWEST_KEY,
    MIN_P_FIRST,
    MIN_P_MARGIN,
    NO_VALID_TOKEN,
    TOP_K,
    TOP_P,
    block_masses,
    gumbel,
    id_in,
    noise_of,
    setting,
    sort_key,
    value_in,
)

# What `find_floor` leaves for each row.
FLOOR, TOP, TOTAL, BOUNDS = map(tl.constexpr, range(4))

_WAYS = tl.constexpr(16)  # a search tries this many levels at once
_UNIT = tl.constexpr(2.0**38)  # the top token's mass


@triton.jit
def _top_k_floor(highest: tl.tensor, top: tl.tensor, k: tl.tensor) -> tl.tensor:
    """A level that k groups' peaks reach, to within a quarter of the highest such level."""
    floor = top - 60.0
    for refinement in tl.static_range(2):
        levels = floor + tl.arange(0, _WAYS) * (4.0 / _WAYS**refinement)
        reached = tl.sum((highest[None, :] >= levels[:, None]).to(tl.int32), 1)
        floor = tl.max(tl.where(reached >= k, levels, -INF))
    return floor


@triton.jit
def find_floor(
    settings: tl.tensor,
    group_peaks: tl.tensor,
    peaks: tl.tensor,
    masses: tl.tensor,
    bounds: tl.tensor,
    counts: tl.tensor,
    size: tl.tensor,
    blocks: tl.tensor,
    BLOCK: tl.constexpr,
    BLOCKS: tl.constexpr,
) -> None:
    """A row with no valid token gets a floor of NaN, so that nothing is collected."""
    row, groups = tl.program_id(0), tl.arange(0, BLOCKS * (BLOCK // GROUP))
    _, mass, top, is_valid = block_masses(settings, peaks, masses, row, blocks, BLOCKS)
    k, top_p, total = setting(settings, row, TOP_K), setting(settings, row, TOP_P), tl.sum(mass)
    floor, min_p_first = top - setting(settings, row, MIN_P_MARGIN), setting(settings, row, MIN_P_FIRST) != 0
    if k < size:
        count = blocks * (BLOCK // GROUP)
        highest = tl.load(group_peaks + row * count + groups, groups < count, -INF)
        # A later min-p drops tokens that top-p must still count.
        floor = tl.maximum(_top_k_floor(highest, top, k), tl.where(min_p_first | (top_p >= 1), floor, -INF))
    elif (top_p < 1) & (min_p_first == 0):
        # Tokens that each weigh under half of (1 - p) / size of the whole can't together reach into the nucleus.
        lightest = tl.minimum((1 - top_p) * total / size / 2, 1.0)
        floor = tl.maximum(floor, top + tl.log(lightest) / setting(settings, row, FILTER_SCALE))
    tl.store(bounds + row * BOUNDS + FLOOR, tl.where(is_valid, floor, INF - INF))
    tl.store(bounds + row * BOUNDS + TOP, top)
    tl.store(bounds + row * BOUNDS + TOTAL, total)
    tl.store(counts + row, 0)


@triton.jit
def collect(
    logits: tl.tensor,
    peaks: tl.tensor,
    bounds: tl.tensor,
    counts: tl.tensor,
    keys: tl.tensor,
    size: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    block, row = tl.program_id(0), tl.program_id(1)
    floor, start = tl.load(bounds + row * BOUNDS + FLOOR), row.to(tl.int64) * size
    if tl.load(peaks + row * tl.num_programs(0) + block) >= floor:
        ids = block * BLOCK + tl.arange(0, BLOCK)
        values = tl.load(logits + start + ids, ids < size, -INF)
        taken = ((values >= floor) & (values > -INF)).to(tl.int32)
        first = tl.atomic_add(counts + row, tl.sum(taken), sem="relaxed")
        tl.store(keys + start + first + tl.cumsum(taken, 0) - 1, sort_key(values, ids), taken != 0)


@triton.jit
def _weights(keys: tl.tensor, top: tl.tensor, scale: tl.tensor, BY_MASS: tl.constexpr) -> tl.tensor:
    if BY_MASS:
        weights = (tl.exp((value_in(keys) - top) * scale) * _UNIT + 0.5).to(tl.int64)
    else:
        weights = tl.full(keys.shape, 1, tl.int32)
    return tl.where(keys > LOWEST_KEY, weights, 0)


@triton.jit
def _edge(
    keys: tl.tensor,
    count: tl.tensor,
    low: tl.tensor,
    target: tl.tensor,
    top: tl.tensor,
    scale: tl.tensor,
    BY_MASS: tl.constexpr,
    CHUNK: tl.constexpr,
) -> tl.tensor:
    """The key down to which the fewest likeliest tokens weigh `target`, or `low` if those from there up weigh less.

    Tokens from `low` up reach the target, and those from `high` up don't. The search ends with one token between.
    """
    high = sort_key(top, 0) + 1
    from_low, from_high = count + 2, count * 0
    while (from_low - from_high > 1) & (high - low > 1):
        levels = low + (high - low) * tl.arange(0, _WAYS) // _WAYS
        tokens, weight = tl.zeros((_WAYS,), tl.int32), tl.zeros((_WAYS,), tl.int64)
        for first in range(0, count, CHUNK):
            places = first + tl.arange(0, CHUNK)
            chunk = tl.load(keys + places, places < count, LOWEST_KEY)
            is_above = chunk[None, :] >= levels[:, None]
            tokens += tl.sum(is_above.to(tl.int32), 1)
            weight += tl.sum(tl.where(is_above, _weights(chunk, top, scale, BY_MASS)[None, :], 0), 1)
        reaches = (weight >= target) | (levels == low)
        low, from_low = tl.max(tl.where(reaches, levels, low)), tl.min(tl.where(reaches, tokens, count))
        high = tl.min(tl.where(reaches, high, levels))
        from_high = tl.max(tl.where(reaches, from_high, tokens))
    return low


@triton.jit
def select(
    settings: tl.tensor,
    bounds: tl.tensor,
    counts: tl.tensor,
    keys: tl.tensor,
    tokens: tl.tensor,
    size: tl.tensor,
    CHUNK: tl.constexpr,
) -> None:
    """Each filter raises the least key that is kept, and those that are left race."""
    row = tl.program_id(0)
    keys += row.to(tl.int64) * size
    count, top = tl.load(counts + row), tl.load(bounds + row * BOUNDS + TOP)
    k, top_p = setting(settings, row, TOP_K), setting(settings, row, TOP_P)
    scale = setting(settings, row, FILTER_SCALE)
    least = sort_key(tl.where(count > 0, tl.load(bounds + row * BOUNDS + FLOOR), top), LAST_ID)
    if k < count:
        least = _edge(keys, count, least, k.to(tl.int64), top, scale, False, CHUNK)
    if top_p < 1:
        total = (tl.load(bounds + row * BOUNDS + TOTAL) * _UNIT).to(tl.int64)
        if (k < size) | (setting(settings, row, MIN_P_FIRST) != 0):  # top-p sees only what those have left
            total *= 0
            for first in range(0, count, CHUNK):
                places = first + tl.arange(0, CHUNK)
                chunk = tl.load(keys + places, places < count, LOWEST_KEY)
                total += tl.sum(tl.where(chunk >= least, _weights(chunk, top, scale, True), 0))
        target = tl.maximum((top_p.to(tl.float64) * total.to(tl.float64)).to(tl.int64), 1)
        least = _edge(keys, count, least, target, top, scale, True, CHUNK)
    least = tl.maximum(least, sort_key(top - setting(settings, row, MIN_P_MARGIN), LAST_ID))

    noise, scale = noise_of(settings, row), setting(settings, row, DRAW_SCALE)
    best = tl.full((CHUNK,), LOWEST_KEY, tl.int64)
    for first in range(0, count, CHUNK):
        places = first + tl.arange(0, CHUNK)
        chunk = tl.load(keys + places, places < count, LOWEST_KEY)
        # A race of its own, since this is also where a row comes when all its proposals were rejected.
        scores = (value_in(chunk) - top) * scale + gumbel(noise, 255, id_in(chunk))
        best = tl.maximum(best, tl.where(chunk >= least, sort_key(scores, id_in(chunk)), LOWEST_KEY))
    tl.store(tokens + row, tl.where(count > 0, id_in(tl.max(best)), NO_VALID_TOKEN))
