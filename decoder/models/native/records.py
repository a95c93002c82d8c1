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
    + _int_fields("weights kind chunks pairs items")
    # Addresses of float32 vectors, 0 where the model has none. `gain` belongs to the norm before the matrix.
    + _int_fields("bias gain query_gain key_gain")
)

# A pass takes `tokens` tokens from `position` on, and writes logits for the last `rows` of them.
PASS_FIELDS = _int_fields("tokens position rows cache logits logit_stride shares")

JOB = np.dtype(
    [
        # The model. `head_width` is `head_size` padded to whole chunks.
        *_int_fields("phases phase_count layers hidden heads kv_heads head_size head_width"),
        *_int_fields("embedding embedding_kind embedding_chunks embedding_rows frequencies frequency_count"),
        ("epsilon", np.float64),
        ("rotary_scale", np.float64),
        # Addresses of the buffers that all threads share, with their rows' lengths in floats.
        *_int_fields("token_ids angles residual residual_stride queries parts expanded expanded_stride counters"),
        # Each thread's own buffers, `scratch_bytes` apart.
        *_int_fields("inputs input_stride outputs scratch_bytes"),
        *PASS_FIELDS,
    ]
)

phases_at = viewer(PHASE)
jobs_at = viewer(JOB)
