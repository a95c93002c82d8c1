"""Queue the kernels that draw from a batch of rows. They are queued while the step still runs, so need no graph."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
import triton
from numpy.typing import NDArray
from torch import Tensor

from decoder._device import Device, Stopwatch
from decoder._errors import InputError
from decoder._triton import launch
from decoder.sampling.base import TensorRow
from decoder.sampling.fused.cuda import common, rejection, selection
from decoder.sampling.fused.noise import noise_word
from decoder.sampling.settings import EDGE_TOLERANCE, Sampling, min_p_margin, temperatures
from decoder.sampling.tensors import penalised

Method = Literal["unfiltered", "rejection", "selection"]

BLOCK = 1024  # logits for one program
CHUNK = 512  # collected logits that are ranked at a time
ATTEMPTS = 16
_LEAST_REJECTION_TOP_P = 0.5  # at which all the attempts miss once in 65,000 draws
_ALIGNMENT = 16  # bytes. Triton compiles again for an address that is no multiple

_can_fall_back: set[tuple[int, Device]] = set()  # by vocabulary


def _temperatures(sampling: Sampling) -> tuple[float, float]:
    """Only top-p weighs tokens at the filters' temperature. Without it, the draw can share the blocks' masses."""
    filtering, drawing = temperatures(sampling)
    return filtering if sampling.top_p < 1 else drawing, drawing


def method_for(sampling: Sampling) -> Method:
    if sampling.temperature == 0:
        return "unfiltered"
    filtering, drawing = _temperatures(sampling)
    if sampling.top_k or sampling.min_p or filtering != drawing or sampling.top_p < _LEAST_REJECTION_TOP_P:
        return "selection"
    return "rejection" if sampling.top_p < 1 else "unfiltered"


def packed_settings(rows: Sequence[TensorRow]) -> NDArray[np.float64]:
    """In the order of `common.FIELDS`. A draw scale of 0 is greedy."""
    fields = []
    for sampling, _, _ in rows:
        filtering, drawing = _temperatures(sampling)
        scales = 1 / drawing if sampling.temperature else 0, 1 / filtering
        top_p = sampling.top_p - EDGE_TOLERANCE if sampling.top_p < 1 else 1
        min_p = min_p_margin(sampling), sampling.min_p_first and sampling.min_p > 0
        fields.append((0, *scales, sampling.top_k or np.inf, top_p, *min_p))
    packed = np.array(fields, np.float64)
    packed.view(np.uint64)[:, common.NOISE.value] = [noise_word(row.sampling.seed, row.step) for row in rows]
    return packed


def queue_draws(logits: Tensor, settings: Tensor, method: Method) -> Tensor:
    """An id for each row of the contiguous `logits`, or NO_VALID_TOKEN, or UNDECIDED."""
    rows, size = logits.shape
    blocks = triton.cdiv(size, BLOCK)
    padded = max(2, triton.next_power_of_2(blocks))

    def scratch(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return logits.new_empty((rows, *shape), dtype=dtype)

    group_peaks, peaks, masses = scratch(blocks, BLOCK // common.GROUP.value), scratch(blocks), scratch(blocks)
    tokens = scratch(dtype=torch.int32)
    launch(common.summarise, (blocks, rows), logits, settings, group_peaks, peaks, masses, size, BLOCK)
    if method == "unfiltered":
        launch(rejection.propose, (1, rows), logits, settings, peaks, masses, tokens, size, blocks, BLOCK, padded)
    elif method == "rejection":
        proposals, likelier = scratch(ATTEMPTS, dtype=torch.int32), scratch(blocks, ATTEMPTS)
        launch(
            rejection.propose, (ATTEMPTS, rows), logits, settings, peaks, masses, proposals, size, blocks, BLOCK, padded
        )
        launch(
            rejection.weigh_likelier,
            (blocks, rows),
            logits,
            settings,
            peaks,
            proposals,
            likelier,
            size,
            BLOCK,
            ATTEMPTS,
        )
        launch(
            rejection.accept, (rows,), settings, peaks, masses, proposals, likelier, tokens, blocks, padded, ATTEMPTS
        )
    else:
        bounds, counts = scratch(selection.BOUNDS.value), scratch(dtype=torch.int32)
        keys = scratch(size, dtype=torch.int64)
        launch(
            selection.find_floor,
            (rows,),
            settings,
            group_peaks,
            peaks,
            masses,
            bounds,
            counts,
            size,
            blocks,
            BLOCK,
            padded,
            num_warps=8,
        )
        launch(selection.collect, (blocks, rows), logits, peaks, bounds, counts, keys, size, BLOCK)
        launch(selection.select, (rows,), settings, bounds, counts, keys, tokens, size, CHUNK, num_warps=8)
    return tokens


def draw_rows(logits: Tensor, rows: Sequence[TensorRow], device: Device, stopwatch: Stopwatch) -> list[int]:
    """All of `rows` must have one method."""
    if logits.shape[1] > common.LAST_ID.value:
        raise InputError(f"sampler 'fused' takes at most {common.LAST_ID.value:,} logits on a GPU: use 'fused-host'")
    logits, settings = penalised(logits, rows, device).contiguous(), device.send(packed_settings(rows))
    if logits.data_ptr() % _ALIGNMENT:
        logits = logits.clone()
    method = method_for(rows[0].sampling)
    if method == "rejection" and (logits.shape[1], device) not in _can_fall_back:
        _can_fall_back.add((logits.shape[1], device))
        queue_draws(logits[:1], settings, "selection")  # compiles it now, in a warm-up, and not when first needed
    tokens = stopwatch.fetch(queue_draws(logits, settings, method))
    if undecided := np.flatnonzero(tokens == common.UNDECIDED.value).tolist():
        tokens[undecided] = stopwatch.fetch(queue_draws(logits[undecided], settings[undecided], "selection"))
    return list(tokens.tolist())
