"""What the kernels share: a row's settings, the order of tokens, and the race that draws one.

A draw is a race of exponential clocks (the Gumbel-max trick). It needs no running sum, so no small probability is
rounded away, and its winner doesn't depend on the order in which the tokens are met.
"""

import triton
import triton.language as tl

# A row's settings are float64s in this order, but for the noise, which is 64 raw bits.
NOISE, DRAW_SCALE, FILTER_SCALE, TOP_K, TOP_P, MIN_P_MARGIN, MIN_P_FIRST, FIELDS = map(tl.constexpr, range(8))

GROUP = tl.constexpr(128)  # logits under one peak
NO_VALID_TOKEN, UNDECIDED = tl.constexpr(-1), tl.constexpr(-2)
INF = tl.constexpr(float("inf"))
ID_BITS = tl.constexpr(24)
LAST_ID = tl.constexpr(2**24 - 1)
LOWEST_KEY = tl.constexpr(-(2**55))


@triton.jit
def setting(settings: tl.tensor, row: tl.tensor, FIELD: tl.constexpr) -> tl.tensor:
    return tl.load(settings + row * FIELDS + FIELD).to(tl.float32)


@triton.jit
def noise_of(settings: tl.tensor, row: tl.tensor) -> tl.tensor:
    return tl.load(settings + row * FIELDS + NOISE).to(tl.uint64, bitcast=True)


@triton.jit
def sort_key(values: tl.tensor, ids: tl.tensor) -> tl.tensor:
    """One whole number that is larger for a larger value, and among equal values for a lower id."""
    bits = tl.where(values == 0, 0, values.to(tl.int32, bitcast=True))  # -0 ties with 0
    ordered = tl.where(bits < 0, bits ^ 0x7FFFFFFF, bits)
    return (ordered.to(tl.int64) << ID_BITS) + (-ids + LAST_ID)


@triton.jit
def id_in(keys: tl.tensor) -> tl.tensor:
    return ((keys & LAST_ID) ^ LAST_ID).to(tl.int32)


@triton.jit
def value_in(keys: tl.tensor) -> tl.tensor:
    ordered = (keys >> ID_BITS).to(tl.int32)
    return tl.where(ordered < 0, ordered ^ 0x7FFFFFFF, ordered).to(tl.float32, bitcast=True)


@triton.jit
def gumbel(noise: tl.tensor, race: tl.tensor, ids: tl.tensor) -> tl.tensor:
    """Minus the log of each id's exponential clock, in one of a draw's independent races. The hash is SplitMix64."""
    word = noise + ((ids.to(tl.int64) + 1) * 256 + race).to(tl.uint64) * 0x9E3779B97F4A7C15
    word = (word ^ (word >> 30)) * 0xBF58476D1CE4E5B9
    word = (word ^ (word >> 27)) * 0x94D049BB133111EB
    # An unlikely token wins only on a tiny uniform, so those keep all 64 bits' worth of precision.
    uniform = tl.minimum((word.to(tl.float32) + 0.5) * 2.0**-64, 1 - 2.0**-24)
    return -tl.log(tl.where(uniform < 1e-3, uniform * (1 + uniform / 2), -tl.log(1 - uniform)))


@triton.jit
def top_of(peaks: tl.tensor) -> tl.tensor:
    """The row's largest logit, and whether the row has a valid token."""
    top = tl.max(peaks)
    is_valid = (top > -INF) & (top < INF)
    return tl.where(is_valid, top, 0.0), is_valid


@triton.jit
def summarise(
    logits: tl.tensor,
    settings: tl.tensor,
    group_peaks: tl.tensor,
    peaks: tl.tensor,
    masses: tl.tensor,
    size: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Each block's largest logit, its mass relative to that, and the peak of each group in it. NaN counts as +inf."""
    block, row = tl.program_id(0), tl.program_id(1)
    groups, at = tl.arange(0, BLOCK // GROUP), row * tl.num_programs(0) + block
    ids = block * BLOCK + groups[:, None] * GROUP + tl.arange(0, GROUP)[None, :]
    values = tl.load(logits + row.to(tl.int64) * size + ids, ids < size, -INF)
    values = tl.where(values == values, values, INF)
    highest = tl.max(values, 1)
    peak = tl.max(highest)
    weights = tl.exp((values - tl.where(peak > -INF, peak, 0.0)) * setting(settings, row, FILTER_SCALE))
    tl.store(group_peaks + at * (BLOCK // GROUP) + groups, highest)
    tl.store(peaks + at, peak)
    tl.store(masses + at, tl.sum(tl.sum(weights, 1)))


@triton.jit
def block_masses(
    settings: tl.tensor, peaks: tl.tensor, masses: tl.tensor, row: tl.tensor, blocks: tl.tensor, BLOCKS: tl.constexpr
) -> tl.tensor:
    """Each block's peak and its mass relative to the row's top, that top, and whether the row is valid."""
    each = tl.arange(0, BLOCKS)
    peak = tl.load(peaks + row * blocks + each, each < blocks, -INF)
    top, is_valid = top_of(peak)
    mass = tl.load(masses + row * blocks + each, each < blocks, 0.0)
    return peak, mass * tl.exp((peak - top) * setting(settings, row, FILTER_SCALE)), top, is_valid
