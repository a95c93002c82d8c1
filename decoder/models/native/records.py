"""What Python tells the workers: a job, and the phases that make up a pass through the model."""

import numpy as np

from decoder._jit.memory import viewer

# A layer is the first five, in this order. The output head follows the last layer.
PROJECT_QKV, ATTEND, PROJECT_OUT, EXPAND, CONTRACT, HEAD = range(6)


def _int_fields(names: str) -> list[tuple[str, type]]:
    return [(name, np.int64) for name in names.split()]


PHASE = np.dtype(
    _int_fields("operation layer window")
    # The matrix: as `matmul.Packed` has it, and how many pieces of work it makes.
    + _int_fields("weights kind chunks steps columns items")
    # Addresses of float32 vectors, 0 where the model has none. `gain` belongs to the norm before the matrix.
    + _int_fields("bias gain query_gain key_gain")
)

# One sequence's part of a pass: `tokens` of the pass's tokens from `first` on, which stand at `position` and after.
# The last `rows` of them get logits. `cache` and `logits` are addresses. If `rivals` is not 0, the tokens all stand at
# `position`, and it is the address where their keys and values wait for one of them to be kept.
PIECE = np.dtype(_int_fields("first tokens position rows cache logits rivals"))

# `tokens` and `rows` are totals over the pieces.
PASS_FIELDS = _int_fields("piece_count tokens rows shares")

JOB = np.dtype(
    [
        # The model. `head_width` is `head_size` padded to whole chunks.
        *_int_fields("phases phase_count layers hidden heads kv_heads head_size head_width"),
        *_int_fields("embedding embedding_kind embedding_chunks embedding_rows frequencies frequency_count"),
        ("epsilon", np.float64),
        ("rotary_scale", np.float64),
        # Addresses of the buffers that all threads share, with their rows' lengths in floats.
        *_int_fields("token_ids angles residual residual_stride queries parts expanded expanded_stride counters"),
        *_int_fields("pieces logit_stride"),
        # Each thread's own buffers, `scratch_bytes` apart.
        *_int_fields("inputs input_stride levels level_stride outputs scratch_bytes"),
        *PASS_FIELDS,
    ]
)

phases_at = viewer(PHASE)
pieces_at = viewer(PIECE)
jobs_at = viewer(JOB)
