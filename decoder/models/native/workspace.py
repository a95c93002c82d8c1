"""The buffers that a pass works in, and the job record that points at them."""

from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

import numpy as np

from decoder._jit.memory import aligned_zeros
from decoder.models.native import records
from decoder.models.native.architecture import Architecture
from decoder.models.native.attention import PART_EXTRA, SPAN
from decoder.models.native.panels import CHUNK, round_up
from decoder.models.native.passes import MAX_PASS_TOKENS, Piece, passes
from decoder.models.native.quantised import LEVELS_AT
from decoder.models.native.scheduler import LINE
from decoder.models.native.weights import Weights
from decoder.models.step import MAX_RIVALS

# Attention leaves a part for each token and span. At long contexts, passes shrink to stay within this.
_TOKEN_SPANS = 4096


def _stride(floats: int) -> int:
    """Whole chunks and one more cache line: rows a power of two apart would evict each other."""
    return round_up(floats, CHUNK) + 16


class Workspace:
    """One a model. The pool's lock keeps it to one pass at a time."""

    def __init__(
        self, shape: Architecture, weights: Weights, threads: int, context_length: int, vocab_size: int
    ) -> None:
        self.threads, self.context_length, self.vocab_size = threads, context_length, vocab_size
        self.logit_stride = round_up(vocab_size, CHUNK)
        self._weights = weights  # kept alive for as long as the job holds their addresses
        width, tokens = round_up(shape.head_size, CHUNK), MAX_PASS_TOKENS
        most_spans = context_length // SPAN + 2
        self._token_spans = max(_TOKEN_SPANS, most_spans)
        most_parts = max(_TOKEN_SPANS, MAX_RIVALS * most_spans) * shape.heads
        self.token_floats = len(shape.windows) * shape.kv_heads * 2 * width  # its keys and values
        self.span_floats = SPAN * self.token_floats
        self._token_ids = np.zeros(tokens, np.int64)
        self._pieces = np.zeros(tokens, records.PIECE).view(np.int64).reshape(tokens, -1)
        residual_stride, expanded_stride = _stride(shape.hidden), _stride(shape.intermediate)
        input_stride = _stride(max(shape.hidden, shape.heads * width))
        level_stride = _stride(max(input_stride, expanded_stride) // 2 + LEVELS_AT // 4)  # two to a float
        input_floats = tokens * (input_stride + level_stride)
        scratch_floats = input_floats + tokens * max(width, shape.heads // shape.kv_heads * SPAN)
        self._buffers: dict[str, Any] = {
            "phases": weights.phases,
            "embedding": weights.embedding.panels,
            "frequencies": shape.frequencies,
            "token_ids": self._token_ids,
            "pieces": self._pieces,
            "angles": aligned_zeros(tokens * 2 * len(shape.frequencies), np.float32),
            "residual": aligned_zeros(tokens * residual_stride, np.float32),
            "queries": aligned_zeros(tokens * shape.heads * width, np.float32),
            "parts": aligned_zeros(most_parts * (width + PART_EXTRA), np.float32),
            "expanded": aligned_zeros(tokens * expanded_stride, np.float32),
            "counters": aligned_zeros(len(weights.phases) * (threads + 1) * LINE, np.int64),
            "inputs": aligned_zeros(threads * scratch_floats, np.float32),
        }
        fields = {name: buffer.ctypes.data for name, buffer in self._buffers.items()} | {
            "phase_count": len(weights.phases),
            "layers": len(shape.windows),
            "hidden": shape.hidden,
            "heads": shape.heads,
            "kv_heads": shape.kv_heads,
            "head_size": shape.head_size,
            "head_width": width,
            "embedding_kind": weights.embedding.kind,
            "embedding_chunks": weights.embedding.chunks,
            "embedding_rows": shape.vocab_size,
            "frequency_count": len(shape.frequencies),
            "epsilon": shape.epsilon,
            "rotary_scale": shape.rotary_scale,
            "logit_stride": self.logit_stride,
            "residual_stride": residual_stride,
            "expanded_stride": expanded_stride,
            "input_stride": input_stride,
            "levels": self._buffers["inputs"][tokens * input_stride :].ctypes.data,
            "level_stride": level_stride,
            "outputs": self._buffers["inputs"][input_floats:].ctypes.data,
            "scratch_bytes": 4 * scratch_floats,
        }
        self._job = np.zeros(1, records.JOB)
        for name, value in fields.items():
            self._job[name] = value
        self.job_address = self._job.ctypes.data
        # The job's last fields as one array, since setting them by name would cost a microsecond each.
        self._this_pass = self._job.view(np.int64)[-len(records.PASS_FIELDS) :]
        self._narrow_job, self._narrow_piece = np.zeros(1, records.JOB), np.zeros(1, records.PIECE)

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a native model can't be pickled or sent to another process, since it holds raw addresses: "
            "call decoder.load in each process, such as in a Pool's initializer"
        )

    def passes(self, sequences: list[Piece]) -> Iterable[list[Piece]]:
        if len(sequences) == 1 == len(sequences[0].tokens):  # always fits, and is most steps
            return [sequences]
        return passes(sequences, self._token_spans, 4 * self.logit_stride)

    def describe_pass(self, pieces: Sequence[Piece], shares: int) -> None:
        tokens = rows = 0
        for index, piece in enumerate(pieces):
            count = len(piece.tokens)
            self._token_ids[tokens : tokens + count] = piece.tokens
            self._pieces[index] = tokens, count, *piece[1:]
            tokens, rows = tokens + count, rows + piece.rows
        self._this_pass[:] = len(pieces), tokens, rows, shares

    def describe_one_rival(self, piece: Piece, row: int) -> int:
        """The address of a job like the one in flight, whose only piece is `piece`, but for this row alone."""
        logits, rivals = piece.logits + 4 * row * self.logit_stride, piece.rivals + 4 * row * self.token_floats
        self._narrow_piece[0] = 0, 1, piece.position, 1, piece.cache, logits, rivals
        job = self._narrow_job
        job[:] = self._job
        job["pieces"], job["tokens"], job["rows"] = self._narrow_piece.ctypes.data, 1, 1
        job["residual"] += 4 * row * job["residual_stride"]
        return int(job.ctypes.data)
