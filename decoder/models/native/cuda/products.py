"""The matrix products, each with the norm before it and the activation or the residual after it.

Each output is one running sum, in one order whatever the other rows are, so logits are the same at any width.
A norm is split in two: the kernel before it applies the gain and adds up the squares, and the product then divides.
"""

import triton
import triton.language as tl

from decoder.models.native.cuda.plan import LOGITS, TOKEN, field, is_stopped

_SQUARES_UNIT = tl.constexpr(2.0**24)  # squares are summed as whole numbers, which add alike in any order


@triton.jit
def _tile(TILE_ROWS: tl.constexpr, TILE_COLUMNS: tl.constexpr) -> tl.tensor:
    rows = tl.program_id(0) * TILE_ROWS + tl.arange(0, TILE_ROWS)
    return rows, tl.program_id(1) * TILE_COLUMNS + tl.arange(0, TILE_COLUMNS)


@triton.jit
def _multiply(
    inputs: tl.tensor,
    weights: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    depth: tl.tensor,
    TILE_DEPTH: tl.constexpr,
    PAIRED: tl.constexpr,
) -> tl.tensor:
    """Tile (m, n) of inputs × weights.T. If `PAIRED`, also that of a second matrix, which follows the first."""
    k = tl.arange(0, TILE_DEPTH)
    inputs += m[:, None] * depth + k[None, :]
    weights += n[None, :].to(tl.int64) * depth + k[:, None]
    first = tl.zeros((m.shape[0], n.shape[0]), tl.float32)
    second = tl.zeros((m.shape[0], n.shape[0]), tl.float32)
    for start in range(0, depth, TILE_DEPTH):
        inside = k < depth - start
        left = tl.load(inputs + start, (m < rows)[:, None] & inside[None, :], 0.0)
        exists = inside[:, None] & (n < columns)[None, :]
        first = tl.dot(left, tl.load(weights + start, exists, 0.0), first, input_precision="ieee")
        if PAIRED:
            right = tl.load(weights + columns * depth + start, exists, 0.0)
            second = tl.dot(left, right, second, input_precision="ieee")
    return first, second


@triton.jit
def _norm_scale(squares: tl.tensor, m: tl.tensor, rows: tl.tensor, size: tl.tensor, epsilon: tl.tensor) -> tl.tensor:
    mean = tl.load(squares + m, m < rows, 1).to(tl.float32) / _SQUARES_UNIT / size
    return tl.rsqrt(mean + epsilon)[:, None]


@triton.jit
def _biased(values: tl.tensor, bias: tl.tensor, n: tl.tensor, end: tl.tensor) -> tl.tensor:
    if bias is not None:
        values += tl.load(bias + n, n < end, 0.0)[None, :]
    return values


@triton.jit
def _begin_norm(
    values: tl.tensor,
    residual: tl.tensor,
    gain: tl.tensor,
    gained: tl.tensor,
    squares: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
) -> None:
    """Store the residual stream, in float32, and what the next norm needs of it."""
    at, inside = m[:, None] * columns + n[None, :], (m < rows)[:, None] & (n < columns)[None, :]
    tl.store(residual + at, values, inside)
    tl.store(gained + at, values * tl.load(gain + n, n < columns, 0.0)[None, :], inside)
    whole = (values * values * _SQUARES_UNIT + 0.5).to(tl.int64)
    tl.atomic_add(squares + m, tl.sum(tl.where(inside, whole, 0), 1), m < rows, sem="relaxed")


@triton.jit(do_not_specialize=["rows"])
def embed(
    plan: tl.tensor,
    table: tl.tensor,
    residual: tl.tensor,
    gain: tl.tensor,
    gained: tl.tensor,
    squares: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    TILE_ROWS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
) -> None:
    m, n = _tile(TILE_ROWS, TILE_COLUMNS)
    tokens = tl.load(field(plan, m, TOKEN), m < rows, 0)
    values = tl.load(table + tokens[:, None] * columns + n[None, :], (n < columns)[None, :], 0.0)
    _begin_norm(values.to(tl.float32), residual, gain, gained, squares, m, n, rows, columns)


@triton.jit(do_not_specialize=["rows"])
def project(
    plan: tl.tensor,
    inputs: tl.tensor,
    weights: tl.tensor,
    bias: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    depth: tl.tensor,
    squares: tl.tensor,
    epsilon: tl.tensor,
    out: tl.tensor,
    GATED: tl.constexpr,
    CANCELLABLE: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
    TILE_DEPTH: tl.constexpr,
) -> None:
    """out = linear(norm(x)). If `GATED`, there are two linears, and out = silu(gate) × up."""
    if is_stopped(plan, CANCELLABLE):
        return
    m, n = _tile(TILE_ROWS, TILE_COLUMNS)
    scale = _norm_scale(squares, m, rows, depth, epsilon)
    values, up = _multiply(inputs, weights, m, n, rows, columns, depth, TILE_DEPTH, GATED)
    values = _biased(values * scale, bias, n, columns)
    if GATED:
        values = values * tl.sigmoid(values) * _biased(up * scale, bias, columns + n, 2 * columns)
    tl.store(out + m[:, None] * columns + n[None, :], values, (m < rows)[:, None] & (n < columns)[None, :])


@triton.jit(do_not_specialize=["rows"])
def add_to_residual(
    plan: tl.tensor,
    inputs: tl.tensor,
    weights: tl.tensor,
    bias: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    depth: tl.tensor,
    residual: tl.tensor,
    gain: tl.tensor,
    gained: tl.tensor,
    squares: tl.tensor,
    CANCELLABLE: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
    TILE_DEPTH: tl.constexpr,
) -> None:
    if is_stopped(plan, CANCELLABLE):
        return
    m, n = _tile(TILE_ROWS, TILE_COLUMNS)
    before = tl.load(residual + m[:, None] * columns + n[None, :], (m < rows)[:, None] & (n < columns)[None, :], 0.0)
    values, _ = _multiply(inputs, weights, m, n, rows, columns, depth, TILE_DEPTH, False)
    _begin_norm(_biased(values, bias, n, columns) + before, residual, gain, gained, squares, m, n, rows, columns)


@triton.jit(do_not_specialize=["rows"])
def score(
    plan: tl.tensor,
    inputs: tl.tensor,
    weights: tl.tensor,
    bias: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    depth: tl.tensor,
    squares: tl.tensor,
    epsilon: tl.tensor,
    CANCELLABLE: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
    TILE_DEPTH: tl.constexpr,
) -> None:
    """The output head, for the rows that want logits."""
    if is_stopped(plan, CANCELLABLE):
        return
    m, n = _tile(TILE_ROWS, TILE_COLUMNS)
    addresses = tl.load(field(plan, m, LOGITS), m < rows, 0)
    if tl.max(addresses) == 0:  # most of a prompt
        return
    scale = _norm_scale(squares, m, rows, depth, epsilon)
    values, _ = _multiply(inputs, weights, m, n, rows, columns, depth, TILE_DEPTH, False)
    out = addresses.to(tl.pointer_type(tl.float32))[:, None] + n[None, :]
    tl.store(out, _biased(values * scale, bias, n, columns), (addresses != 0)[:, None] & (n < columns)[None, :])
