"""The arithmetic of a pass, cut into items that any thread can run in any order within their phase."""

import math
from typing import Any, TypeAlias

from decoder._jit import simd
from decoder._jit.compile import float32, float64, inline, int64, kernel, view
from decoder._jit.memory import floats_at, ints_at
from decoder._jit.target import LANES
from decoder.models.native import attention, quantised, rowwise
from decoder.models.native.attention import PART_EXTRA, SPAN
from decoder.models.native.matmul import Packed, multiply
from decoder.models.native.panels import CHUNK, PANEL, Q8, read_row
from decoder.models.native.records import ATTEND, CONTRACT, EXPAND, HEAD, PROJECT_OUT, PROJECT_QKV, jobs_at, pieces_at

# Records, as `records.py` lays them out.
Job: TypeAlias = Any
Phase: TypeAlias = Any
Piece: TypeAlias = Any


@view
def _pieces(job: Job) -> Any:
    return pieces_at(job.pieces, job.piece_count)


@view
def _residual(job: Job) -> Any:
    return floats_at(job.residual, (job.tokens, job.residual_stride))


@view
def _expanded(job: Job) -> Any:
    return floats_at(job.expanded, (job.tokens, job.expanded_stride))


@view
def _inputs(job: Job, phase: Phase, thread: int) -> Any:
    """What the phase's matrix is multiplied by, in float32."""
    if phase.operation == CONTRACT:
        return _expanded(job)
    tokens = job.rows if phase.operation == HEAD else job.tokens
    return floats_at(job.inputs + thread * job.scratch_bytes, (tokens, job.input_stride))


@view
def _levels(job: Job, thread: int, tokens: int) -> Any:
    """The inputs as integers, for a quantised matrix."""
    return floats_at(job.levels + thread * job.scratch_bytes, (tokens, job.level_stride))


@view
def _outputs(job: Job, thread: int, rows: int, width: int) -> Any:
    return floats_at(job.outputs + thread * job.scratch_bytes, (rows, width))


@view
def _angles(job: Job, token: int, which: int) -> Any:
    """A token's cosines (0) or sines (1)."""
    return floats_at(job.angles + 4 * (2 * token + which) * job.frequency_count, job.frequency_count)


@view
def _cached(job: Job, cache: int, layer: int, span: int, kv_head: int, which: int) -> Any:
    """A span's keys (0) or values (1). Spans are outermost, so the cache grows at its end."""
    size = SPAN * job.head_width
    return floats_at(cache + 4 * size * (2 * ((span * job.layers + layer) * job.kv_heads + kv_head) + which), size)


@view
def _set_aside(job: Job, rivals: int, row: int, layer: int, kv_head: int, which: int) -> Any:
    """A rival's key (0) or value (1)."""
    size = job.head_width
    return floats_at(rivals + 4 * size * (2 * ((row * job.layers + layer) * job.kv_heads + kv_head) + which), size)


@view
def _queries(job: Job, piece: Piece, kv_head: int) -> Any:
    """A row for each of the piece's tokens and, within that, each head that shares `kv_head`."""
    rows = piece.tokens * (job.heads // job.kv_heads)
    first = piece.first * job.heads + kv_head * rows
    return floats_at(job.queries + 4 * first * job.head_width, (rows, job.head_width))


@view
def _parts(job: Job, first: int, rows: int) -> Any:
    """Attention's parts lie by piece, then by span, then as the queries do."""
    width = job.head_width + PART_EXTRA
    return floats_at(job.parts + 4 * first * width, (rows, width))


@inline
def _position(piece: Piece, token: int) -> int:
    return int64(piece.position if piece.rivals else piece.position + token)


@inline
def _spans_in_view(piece: Piece, phase: Phase) -> tuple[int, int]:
    first = max(0, piece.position + 1 - phase.window) // SPAN
    return first, _position(piece, piece.tokens - 1) // SPAN + 1 - first


@inline
def item_count(job: Job, phase: Phase) -> int:
    if phase.operation == ATTEND:
        spans = 0
        for index in range(job.piece_count):
            spans += _spans_in_view(_pieces(job)[index], phase)[1]
        return int64(spans * job.kv_heads)
    return 0 if phase.operation == HEAD and job.rows == 0 else int64(phase.items)


@kernel
def embed(job: Job) -> None:
    """What a pass needs before its first phase: the embeddings and the rotary angles."""
    frequencies = floats_at(job.frequencies, job.frequency_count)
    for piece in _pieces(job):
        for token in range(piece.first, piece.first + piece.tokens):
            # Only a widened head yields ids past the embedding, and any row will do for timing.
            row = ints_at(job.token_ids, job.tokens)[token] % job.embedding_rows
            embedding = _residual(job)[token, : job.hidden]
            if job.embedding_kind == Q8:
                quantised.read_row(job.embedding, job.embedding_chunks, row, embedding)
            else:
                read_row(job.embedding, job.embedding_kind, job.embedding_chunks, row, embedding)
            cosines, sines = _angles(job, token, 0), _angles(job, token, 1)
            position = float32(_position(piece, token - piece.first))
            for index in range(job.frequency_count):
                angle = float64(position * frequencies[index])  # rounded as transformers does
                cosines[index], sines[index] = math.cos(angle) * job.rotary_scale, math.sin(angle) * job.rotary_scale


@inline
def _normalise(job: Job, phase: Phase, inputs: Any) -> None:
    """The head takes only the tokens that get logits."""
    gain, filled = floats_at(phase.gain, job.hidden), 0
    for piece in _pieces(job):
        end = piece.first + piece.tokens
        for token in range(end - piece.rows if phase.operation == HEAD else piece.first, end):
            rowwise.rms_norm(_residual(job)[token], gain, job.epsilon, inputs[filled])
            filled += 1


@inline
def _merge_heads(job: Job, phase: Phase, inputs: Any) -> None:
    group, first_part = job.heads // job.kv_heads, 0
    for piece in _pieces(job):
        spans, stride = _spans_in_view(piece, phase)[1], job.heads * piece.tokens
        parts = _parts(job, first_part, spans * stride)
        first_part += spans * stride
        for token in range(piece.tokens):
            for head in range(job.heads):  # in rising order: each head overwrites the padding of the last
                first = (head // group * piece.tokens + token) * group + head % group
                attention.merge(parts, first, spans, stride, inputs[piece.first + token], head * job.head_size)


@kernel
def prepare(job: Job, phase: Phase, thread: int) -> None:
    """Fill this thread's inputs. Each thread repeats this small job, which saves a barrier."""
    inputs = _inputs(job, phase, thread)
    if phase.gain:
        _normalise(job, phase, inputs)
    elif phase.operation == PROJECT_OUT:
        _merge_heads(job, phase, inputs)
    if phase.kind == Q8:
        for token in range(len(inputs)):
            quantised.quantise_inputs(inputs[token, : phase.columns], _levels(job, thread, len(inputs))[token])


@kernel
def _project(job: Job, phase: Phase, thread: int, first_row: int, out: Any) -> None:
    """Fill `out` from as many of the matrix's rows as it has columns."""
    tokens, rows = out.shape
    inputs = _levels(job, thread, tokens) if phase.kind == Q8 else _inputs(job, phase, thread)
    matrix = Packed(phase.weights, phase.kind, phase.chunks, phase.steps)
    multiply(matrix, first_row // CHUNK, rows // CHUNK, phase.steps, inputs, out, int64(0))
    if phase.bias:
        for token in range(len(inputs)):
            rowwise.add(out[token], int64(0), floats_at(phase.bias, first_row + rows), first_row, rows)


@inline
def _place_head(job: Job, phase: Phase, piece: Piece, token: int, head: int, row: Any) -> None:
    """Take one token's query, key or value as far as its place in the queries or the cache."""
    if head < job.heads + job.kv_heads:
        gain = phase.query_gain if head < job.heads else phase.key_gain
        if gain:
            rowwise.rms_norm(row, floats_at(gain, job.head_size), job.epsilon, row)
        rowwise.rotate(row, _angles(job, piece.first + token, 0), _angles(job, piece.first + token, 1))
    if head < job.heads:
        group, scale = job.heads // job.kv_heads, simd.LOG2_E / math.sqrt(job.head_size)
        query = _queries(job, piece, head // group)[token * group + head % group]
        for index in range(0, job.head_width, LANES):
            simd.store(query, index, simd.load(row, index) * scale)
        return
    which, kv_head = divmod(head - job.heads, job.kv_heads)
    span, offset = divmod(_position(piece, token), SPAN)
    if piece.rivals:
        aside = _set_aside(job, piece.rivals, token, phase.layer, kv_head, which)
        for index in range(0, job.head_width, LANES):
            simd.store(aside, index, simd.load(row, index))
    elif which == 0:
        attention.store_key(_cached(job, piece.cache, phase.layer, span, kv_head, 0), offset, row)
    else:
        attention.store_value(_cached(job, piece.cache, phase.layer, span, kv_head, 1), offset, row)


@inline
def _place_rival(job: Job, cache: int, position: int, rivals: int, row: int, layer: int, kv_head: int) -> None:
    span, offset = divmod(position, SPAN)
    key, value = _set_aside(job, rivals, row, layer, kv_head, 0), _set_aside(job, rivals, row, layer, kv_head, 1)
    attention.store_key(_cached(job, cache, layer, span, kv_head, 0), offset, key)
    attention.store_value(_cached(job, cache, layer, span, kv_head, 1), offset, value)


@kernel
def keep_rival(job_address: int, cache: int, position: int, rivals: int, row: int) -> None:
    job = jobs_at(job_address, 1)[0]
    for layer in range(job.layers):
        for kv_head in range(job.kv_heads):
            _place_rival(job, cache, position, rivals, row, layer, kv_head)


@kernel
def _project_head(job: Job, phase: Phase, head: int, thread: int) -> None:
    width = job.head_width
    out = _outputs(job, thread, job.tokens, width)
    _project(job, phase, thread, head * width, out)
    for piece in _pieces(job):
        for token in range(piece.tokens):
            _place_head(job, phase, piece, token, head, out[piece.first + token])


@inline
def _attend_span(job: Job, phase: Phase, piece: Piece, span: int, kv_head: int, parts: Any, thread: int) -> None:
    queries, group = _queries(job, piece, kv_head), job.heads // job.kv_heads
    keys = _cached(job, piece.cache, phase.layer, span, kv_head, 0)
    values = _cached(job, piece.cache, phase.layer, span, kv_head, 1)
    offset, scores = piece.position - span * SPAN, _outputs(job, thread, len(queries), SPAN)
    if not piece.rivals or offset >= SPAN:
        rows_a_position = len(queries) if piece.rivals else group
        attention.attend_span(queries, rows_a_position, offset, phase.window, keys, values, scores, parts)
        return
    # Each rival takes the position in turn, so that its sums are those of a step on it alone, bit for bit.
    # The first goes last and stays there: it is the likeliest to be kept.
    for row in range(piece.tokens - 1, -1, -1):
        _place_rival(job, piece.cache, piece.position, piece.rivals, row, phase.layer, kv_head)
        first, end = row * group, (row + 1) * group
        attention.attend_span(queries[first:end], group, offset, phase.window, keys, values, scores, parts[first:end])


@kernel
def _attend(job: Job, phase: Phase, item: int, thread: int) -> None:
    """An item is one key-value head of one span of one piece."""
    (skipped, kv_head), first_part = divmod(item, job.kv_heads), 0
    for piece in _pieces(job):
        first_span, spans = _spans_in_view(piece, phase)
        if skipped < spans:
            rows = piece.tokens * (job.heads // job.kv_heads)
            parts = _parts(job, first_part + (skipped * job.kv_heads + kv_head) * rows, rows)
            _attend_span(job, phase, piece, first_span + skipped, kv_head, parts, thread)
            return
        skipped -= spans
        first_part += spans * job.heads * piece.tokens


@kernel
def _project_logits(job: Job, phase: Phase, item: int, thread: int) -> None:
    out, taken = _outputs(job, thread, job.rows, CHUNK), 0
    _project(job, phase, thread, item * CHUNK, out)
    for piece in _pieces(job):
        logits = floats_at(piece.logits, (piece.rows, job.logit_stride))
        for row in range(piece.rows):
            for index in range(0, CHUNK, LANES):
                simd.store(logits[row], item * CHUNK + index, simd.load(out[taken + row], index))
        taken += piece.rows


@kernel
def run_item(job: Job, phase: Phase, item: int, thread: int) -> None:
    rows, start = int64(CHUNK), int64(0)
    if phase.operation == PROJECT_QKV:
        _project_head(job, phase, item, thread)
    elif phase.operation == ATTEND:
        _attend(job, phase, item, thread)
    elif phase.operation == HEAD:
        _project_logits(job, phase, item, thread)
    else:
        out = _outputs(job, thread, job.tokens, CHUNK)
        _project(job, phase, thread, item * CHUNK, out)
        for token in range(job.tokens):
            if phase.operation == EXPAND:
                rowwise.gated_silu(out[token], _expanded(job)[token], item * PANEL)
            else:
                rowwise.add(_residual(job)[token], item * CHUNK, out[token], start, rows)
