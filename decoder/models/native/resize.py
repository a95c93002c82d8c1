"""Cut or widen the output head, so that a step and a sampler can be timed at another vocabulary."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from decoder._jit.memory import aligned_zeros
from decoder.models.native.matrix import Matrix, Places
from decoder.models.native.panels import CHUNK, F32, packed_shape, round_up
from decoder.models.native.weights import Weights

_BATCH_ROWS = 2048
_MIXED_ROWS = 2
# Added rows score this much lower, so that even 200,000 of them hold a negligible share of the mass.
_HANDICAP = 6.0


def added_rows(real_rows: int, rows: int) -> Iterator[tuple[Places, Places]]:
    """Runs of added rows, and for each row the two rare tokens whose mean it is.

    So they score like the head's tail. Copies would tie, and a sort's cost depends on its data.
    """
    random = np.random.default_rng(0)
    for first in range(real_rows, rows, _BATCH_ROWS):
        places = np.arange(first, min(rows, first + _BATCH_ROWS))
        yield places, random.integers(real_rows // 2, real_rows, (_MIXED_ROWS, len(places)))  # high ids are rare


def handicaps(real_rows: int, rows: int) -> NDArray[np.float32]:
    """The bias of a widened head."""
    return np.where(np.arange(rows) < real_rows, 0, -_HANDICAP).astype(np.float32)


def widened_head(head: Matrix, real_rows: int, rows: int) -> Matrix:
    rows = round_up(max(rows, real_rows), CHUNK)
    shape = packed_shape(rows, head.columns, head.kind)
    panels = aligned_zeros(math.prod(shape), head.panels.dtype).reshape(shape)
    panels[:, :, : head.chunks] = head.panels
    wide = replace(head, panels=panels, bias=handicaps(real_rows, rows))
    for places, sources in added_rows(real_rows, rows):
        mixed = np.mean([head.read(ids) for ids in sources], axis=0)
        wide.write(places, np.ascontiguousarray(mixed).view(np.uint32), F32)
    return wide


def with_head(weights: Weights, head: Matrix, rows: int) -> Weights:
    """`weights` under the first `rows` rows of `head`, sharing their memory."""
    phases = weights.phases.copy()
    head.describe(phases[-1])
    phases[-1]["items"] = round_up(rows, CHUNK) // CHUNK
    return replace(weights, phases=phases, head=head)
