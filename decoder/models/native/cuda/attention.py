"""Attention for any mix of sequences. A row sees its cache before its position, and itself.

A cache is [span, layer, key heads then value heads, position in the span, head size], so it grows at its end.
The spans of a row's past are dealt to several programs, whose results `merge` joins in a fixed order.
"""

import triton
import triton.language as tl

from decoder.models.native.cuda.plan import CACHE, PLACE, POSITION, field, is_stopped, notice_cancelling

SPAN, SPLITS = tl.constexpr(64), tl.constexpr(16)


@triton.jit
def _span_at(
    cache: tl.tensor,
    like: tl.tensor,
    span: tl.tensor,
    layers: tl.tensor,
    layer: tl.tensor,
    lane: tl.tensor,
    KV_HEADS: tl.constexpr,
    SIZE: tl.constexpr,
) -> tl.tensor:
    """One head's keys or values in one span. `cache` is an address, of numbers `like` these."""
    start = tl.multiple_of(cache.to(tl.pointer_type(like.dtype.element_ty)), 16)
    return start + ((span.to(tl.int64) * layers + layer) * 2 * KV_HEADS + lane) * (SPAN * SIZE)


@triton.jit(do_not_specialize=["layers", "layer"])
def rotate(
    plan: tl.tensor,
    cancelled: tl.tensor,
    qkv: tl.tensor,
    queries: tl.tensor,
    query_gain: tl.tensor,
    key_gain: tl.tensor,
    frequencies: tl.tensor,
    rotary_scale: tl.tensor,
    epsilon: tl.tensor,
    layers: tl.tensor,
    layer: tl.tensor,
    PAIRS: tl.constexpr,
    CANCELLABLE: tl.constexpr,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    PADDED: tl.constexpr,
) -> None:
    """One head of one row: normalise it if the family does, turn a query or a key, and file a key or a value."""
    row, head, d = tl.program_id(0), tl.program_id(1), tl.arange(0, PADDED)
    if CANCELLABLE and row + head == 0:
        notice_cancelling(plan, cancelled)
    cache, position = tl.load(field(plan, row, CACHE)), tl.load(field(plan, row, POSITION))
    source, inside, turns = qkv + (row * (HEADS + 2 * KV_HEADS) + head) * SIZE, d < SIZE, d < 2 * PAIRS
    partner = tl.where(d < PAIRS, d + PAIRS, d - PAIRS)
    values, partners = tl.load(source + d, inside, 0.0), tl.load(source + partner, turns, 0.0)
    if head < HEADS + KV_HEADS:
        if query_gain is not None:
            gain = query_gain if head < HEADS else key_gain
            scale = tl.rsqrt(tl.sum(values * values) / SIZE + epsilon)
            values *= scale * tl.load(gain + d, inside, 0.0)
            partners *= scale * tl.load(gain + partner, turns, 0.0)
        angle = position.to(tl.float32) * tl.load(frequencies + d % PAIRS)
        turned = values * tl.cos(angle) + tl.where(d < PAIRS, -partners, partners) * tl.sin(angle)
        values = tl.where(turns, turned * rotary_scale, values)
    if head < HEADS:
        tl.store(queries + (row * HEADS + head) * SIZE + d, values, inside)
    elif cache != 0:
        place = tl.load(field(plan, row, PLACE))
        span = _span_at(cache, queries, place // SPAN, layers, layer, head - HEADS, KV_HEADS, SIZE)
        tl.store(span + place % SPAN * SIZE + d, values, inside)


@triton.jit(do_not_specialize=["layers", "layer", "window"])
def attend(
    plan: tl.tensor,
    queries: tl.tensor,
    partial_means: tl.tensor,
    log_masses: tl.tensor,
    layers: tl.tensor,
    layer: tl.tensor,
    window: tl.tensor,
    GROUP: tl.constexpr,
    CANCELLABLE: tl.constexpr,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    PADDED: tl.constexpr,
) -> None:
    """One split of a row's past, for all the heads that share a key. `GROUP` is their number, padded."""
    row, kv_head, split, d = tl.program_id(0), tl.program_id(1), tl.program_id(2), tl.arange(0, PADDED)
    cache, position = tl.load(field(plan, row, CACHE)), tl.load(field(plan, row, POSITION)).to(tl.int32)
    earliest = tl.maximum(position - window + 1, 0)
    begin = (earliest // SPAN + split) * SPAN
    if tl.maximum(begin, earliest) >= position:
        return
    if is_stopped(plan, CANCELLABLE):
        return
    is_real = tl.arange(0, GROUP) < HEADS // KV_HEADS
    heads = row * HEADS + kv_head * (HEADS // KV_HEADS) + tl.arange(0, GROUP)
    inside = is_real[:, None] & (d < SIZE)[None, :]
    query = tl.load(queries + heads[:, None] * SIZE + d[None, :], inside, 0.0)
    peak, mass = tl.full((GROUP,), -float("inf"), tl.float32), tl.zeros((GROUP,), tl.float32)
    total, within = tl.zeros((GROUP, PADDED), tl.float32), tl.arange(0, SPAN)
    for start in range(begin, position, SPAN * SPLITS):
        is_seen = (start + within >= earliest) & (start + within < position)
        span = _span_at(cache, queries, tl.cast(start, tl.int32) // SPAN, layers, layer, kv_head, KV_HEADS, SIZE)
        where, wanted = span + within[:, None] * SIZE + d[None, :], is_seen[:, None] & (d < SIZE)[None, :]
        keys, values = tl.load(where, wanted, 0.0), tl.load(where + KV_HEADS * SPAN * SIZE, wanted, 0.0)
        scores = tl.dot(query, tl.trans(keys), input_precision="ieee") * SIZE**-0.5
        scores = tl.where(is_seen[None, :], scores, -float("inf"))
        higher = tl.maximum(peak, tl.max(scores, 1))
        shares, fade = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
        total = tl.dot(shares.to(values.dtype), values, total * fade[:, None], input_precision="ieee")
        mass, peak = mass * fade + tl.sum(shares, 1), higher
    parts = heads * SPLITS + split
    tl.store(partial_means + parts[:, None] * SIZE + d[None, :], total / mass[:, None], inside)
    tl.store(log_masses + parts, peak + tl.log(mass), is_real)


@triton.jit(do_not_specialize=["layers", "layer", "window"])
def merge(
    plan: tl.tensor,
    queries: tl.tensor,
    partial_means: tl.tensor,
    log_masses: tl.tensor,
    out: tl.tensor,
    layers: tl.tensor,
    layer: tl.tensor,
    window: tl.tensor,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    PADDED: tl.constexpr,
) -> None:
    """Joins one head's splits with the row's own key and value."""
    row, head, d, splits = tl.program_id(0), tl.program_id(1), tl.arange(0, PADDED), tl.arange(0, SPLITS)
    cache, position = tl.load(field(plan, row, CACHE)), tl.load(field(plan, row, POSITION)).to(tl.int32)
    if cache == 0:
        return
    at, inside, place = row * HEADS + head, d < SIZE, tl.load(field(plan, row, PLACE)).to(tl.int32)
    span = _span_at(cache, queries, place // SPAN, layers, layer, head // (HEADS // KV_HEADS), KV_HEADS, SIZE)
    key_at = span + place % SPAN * SIZE + d
    key = tl.load(key_at, inside, 0.0).to(tl.float32)
    value = tl.load(key_at + KV_HEADS * SPAN * SIZE, inside, 0.0).to(tl.float32)
    self_score = tl.sum(tl.load(queries + at * SIZE + d, inside, 0.0).to(tl.float32) * key) * SIZE**-0.5
    earliest = tl.maximum(position - window + 1, 0)
    is_used, parts = tl.maximum((earliest // SPAN + splits) * SPAN, earliest) < position, at * SPLITS + splits
    levels = tl.load(log_masses + parts, is_used, -float("inf"))
    means = tl.load(partial_means + parts[:, None] * SIZE + d[None, :], is_used[:, None] & inside[None, :], 0.0)
    peak = tl.maximum(self_score, tl.max(levels))
    shares, self_share = tl.exp(levels - peak), tl.exp(self_score - peak)
    total = tl.sum(shares[:, None] * means, 0) + self_share * value
    tl.store(out + at * SIZE + d, total / (tl.sum(shares) + self_share), inside)


@triton.jit(do_not_specialize=["place", "position"])
def keep(cache: tl.tensor, place: tl.tensor, position: tl.tensor, SIZE: tl.constexpr, PADDED: tl.constexpr) -> None:
    """Moves one head's key or value, in one layer, from a rival's place to the position that the rivals shared."""
    lane, lanes, d = tl.program_id(0).to(tl.int64), tl.num_programs(0).to(tl.int64), tl.arange(0, PADDED)
    source = cache + ((place // SPAN * lanes + lane) * SPAN + place % SPAN) * SIZE
    target = cache + ((position // SPAN * lanes + lane) * SPAN + position % SPAN) * SIZE
    tl.store(target + d, tl.load(source + d, d < SIZE), d < SIZE)
