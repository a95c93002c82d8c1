"""The arithmetic of a pass, cut into items that any thread can run in any order within their phase."""

import math
from typing import Any, TypeAlias

from decoder._jit import simd
from decoder._jit.compile import float32, float64, inline, int64, kernel, view
from decoder._jit.memory import floats_at, ints_at
from decoder._jit.target import LANES
from decoder.models.native import attention, rowwise
from decoder.models.native.attention import PART_EXTRA, SPAN
from decoder.models.native.matmul import Packed, multiply
from decoder.models.native.panels import CHUNK, PANEL, read_row
from decoder.models.native.records import ATTEND, CONTRACT, EXPAND, HEAD, PROJECT_OUT, PROJECT_QKV

# Records, as `records.py` lays them out.
Job: TypeAlias = Any
Phase: TypeAlias = Any


@view
def _residual(job: Job) -> Any:
    return floats_at(job.residual, (job.tokens, job.residual_stride))


@view
def _inputs(job: Job, thread: int, tokens: int) -> Any:
    return floats_at(job.inputs + thread * job.scratch_bytes, (tokens, job.input_stride))


@view
def _outputs(job: Job, thread: int, rows: int, width: int) -> Any:
    return floats_at(job.outputs + thread * job.scratch_bytes, (rows, width))


@view
def _angles(job: Job, token: int, which: int) -> Any:
    """A token's cosines (0) or sines (1)."""
    return floats_at(job.angles + 4 * (2 * token + which) * job.frequency_count, job.frequency_count)


@view
def _cached(job: Job, layer: int, span: int, kv_head: int, which: int) -> Any:
    """A span's keys (0) or values (1). Spans are outermost, so the cache grows at its end."""
    size = SPAN * job.head_width
    return floats_at(job.cache + 4 * size * (2 * ((span * job.layers + layer) * job.kv_heads + kv_head) + which), size)


@inline
def _spans_in_view(job: Job, phase: Phase) -> tuple[int, int]:
    first = max(0, job.position + 1 - phase.window) // SPAN
    return first, (job.position + job.tokens - 1) // SPAN + 1 - first


@inline
def item_count(job: Job, phase: Phase) -> int:
    if phase.operation == ATTEND:
        return int64(_spans_in_view(job, phase)[1] * job.kv_heads)
    return 0 if phase.operation == HEAD and job.rows == 0 else int64(phase.items)


@kernel
def embed(job: Job) -> None:
    """What a pass needs before its first phase: the embeddings and the rotary angles."""
    frequencies = floats_at(job.frequencies, job.frequency_count)
    for token in range(job.tokens):
        # Only a widened head yields ids past the embedding, and any row will do for timing.
        row = ints_at(job.token_ids, job.tokens)[token] % job.embedding_rows
        read_row(job.embedding, job.embedding_kind, job.embedding_chunks, row, _residual(job)[token, : job.hidden])
        cosines, sines = _angles(job, token, 0), _angles(job, token, 1)
        for index in range(job.frequency_count):
            angle = float64(float32(job.position + token) * frequencies[index])  # rounded as transformers does
            cosines[index], sines[index] = math.cos(angle) * job.rotary_scale, math.sin(angle) * job.rotary_scale


@kernel
def prepare(job: Job, phase: Phase, thread: int) -> None:
    """Fill this thread's inputs. Each thread repeats this small job, which saves a barrier."""
    inputs = _inputs(job, thread, job.tokens)
    if phase.gain:
        skipped = job.tokens - job.rows if phase.operation == HEAD else 0
        for token in range(skipped, job.tokens):
            gain = floats_at(phase.gain, job.hidden)
            rowwise.rms_norm(_residual(job)[token], gain, job.epsilon, inputs[token - skipped])
    elif phase.operation == PROJECT_OUT:
        spans, group = _spans_in_view(job, phase)[1], job.heads // job.kv_heads
        stride = job.heads * job.tokens
        parts = floats_at(job.parts, (spans * stride, job.head_width + PART_EXTRA))
        for token in range(job.tokens):
            for head in range(job.heads):  # in rising order: each head overwrites the padding of the last
                first = (head // group * job.tokens + token) * group + head % group
                attention.merge(parts, first, spans, stride, inputs[token], head * job.head_size)


@kernel
def _project(phase: Phase, first_row: int, rows: int, inputs: Any, out: Any, first_output: int) -> None:
    matrix = Packed(phase.weights, phase.kind, phase.chunks, phase.pairs)
    multiply(matrix, first_row // CHUNK, rows // CHUNK, phase.pairs, inputs, out, first_output)
    if phase.bias:
        for token in range(len(inputs)):
            rowwise.add(out[token], first_output, floats_at(phase.bias, first_row + rows), first_row, rows)


@kernel
def _project_head(job: Job, phase: Phase, head: int, thread: int) -> None:
    """One query, key or value head, taken as far as its place in the queries or the cache."""
    width, group = job.head_width, job.heads // job.kv_heads
    out = _outputs(job, thread, job.tokens, width)
    _project(phase, head * width, width, _inputs(job, thread, job.tokens), out, int64(0))
    queries = floats_at(job.queries, (job.heads * job.tokens, width))
    query_scale = simd.LOG2_E / math.sqrt(job.head_size)
    for token in range(job.tokens):
        row = out[token]
        span, offset = divmod(job.position + token, SPAN)
        if head >= job.heads + job.kv_heads:
            attention.store_value(_cached(job, phase.layer, span, head - job.heads - job.kv_heads, 1), offset, row)
            continue
        gain = phase.query_gain if head < job.heads else phase.key_gain
        if gain:
            rowwise.rms_norm(row, floats_at(gain, job.head_size), job.epsilon, row)
        rowwise.rotate(row, _angles(job, token, 0), _angles(job, token, 1))
        if head >= job.heads:
            attention.store_key(_cached(job, phase.layer, span, head - job.heads, 0), offset, row)
        else:
            query = queries[(head // group * job.tokens + token) * group + head % group]
            for index in range(0, width, LANES):
                simd.store(query, index, simd.load(row, index) * query_scale)


@kernel
def _attend(job: Job, phase: Phase, item: int, thread: int) -> None:
    span, kv_head = _spans_in_view(job, phase)[0] + item // job.kv_heads, item % job.kv_heads
    width, group = job.head_width, job.heads // job.kv_heads
    rows = job.tokens * group
    attention.attend_span(
        floats_at(job.queries + 4 * kv_head * rows * width, (rows, width)),
        group,
        job.position - span * SPAN,
        phase.window,
        _cached(job, phase.layer, span, kv_head, 0),
        _cached(job, phase.layer, span, kv_head, 1),
        _outputs(job, thread, rows, SPAN),
        floats_at(job.parts + 4 * item * rows * (width + PART_EXTRA), (rows, width + PART_EXTRA)),
    )


@kernel
def run_item(job: Job, phase: Phase, item: int, thread: int) -> None:
    rows, start = int64(CHUNK), int64(0)
    if phase.operation == PROJECT_QKV:
        _project_head(job, phase, item, thread)
    elif phase.operation == ATTEND:
        _attend(job, phase, item, thread)
    elif phase.operation == HEAD:
        logits = floats_at(job.logits, (job.rows, job.logit_stride))
        _project(phase, item * CHUNK, rows, _inputs(job, thread, job.rows), logits, item * CHUNK)
    else:
        expanded = floats_at(job.expanded, (job.tokens, job.expanded_stride))
        inputs = expanded if phase.operation == CONTRACT else _inputs(job, thread, job.tokens)
        out = _outputs(job, thread, job.tokens, CHUNK)
        _project(phase, item * CHUNK, rows, inputs, out, start)
        for token in range(job.tokens):
            if phase.operation == EXPAND:
                rowwise.gated_silu(out[token], expanded[token], item * PANEL)
            else:
                rowwise.add(_residual(job)[token], item * CHUNK, out[token], start, rows)
