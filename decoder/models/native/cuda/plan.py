"""A pass's plan: one tensor of whole numbers that holds all that varies, so that one graph serves every step.

Caches and logits are named by their addresses. So they are ordinary tensors, which can grow, fork and outlive a step.
"""

import triton
import triton.language as tl

# The header: this pass's number, and whether it has been found to be cancelled.
NUMBER, STOPPED, HEADER = map(tl.constexpr, range(3))
# Then, for each row. A row that only pads the pass has no cache, and one that is not scored has no logits.
# `PLACE` is where in the cache its key and value go. That is its position, but rivals take the places from there on.
TOKEN, POSITION, PLACE, CACHE, LOGITS, FIELDS = map(tl.constexpr, range(6))


@triton.jit
def field(plan: tl.tensor, rows: tl.tensor, FIELD: tl.constexpr) -> tl.tensor:
    """Where the plan holds this field of these rows."""
    return plan + HEADER + rows * FIELDS + FIELD


@triton.jit
def is_stopped(plan: tl.tensor, CANCELLABLE: tl.constexpr) -> tl.tensor:
    return tl.load(plan + STOPPED) != 0 if CANCELLABLE else False


@triton.jit
def notice_cancelling(plan: tl.tensor, cancelled: tl.tensor) -> None:
    """Another stream may write `cancelled` at any moment. One kernel reads it, so that a program's warps all agree."""
    if tl.load(cancelled, volatile=True) == tl.load(plan + NUMBER):
        tl.store(plan + STOPPED, 1)
