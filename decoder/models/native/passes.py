"""Cut a step into passes that fit the workspace."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from decoder.models.native.attention import SPAN

# A pass's inputs should stay in the cache while the weights stream past them.
MAX_PASS_TOKENS = 96


class Piece(NamedTuple):
    """Neighbouring or rival tokens of one sequence, as `records.PIECE` has them. The last three are addresses."""

    tokens: Sequence[int]
    position: int
    rows: int
    cache: int
    logits: int
    rivals: int = 0


def _spans(piece: Piece) -> int:
    return -(-(piece.position + len(piece.tokens)) // SPAN)


def _cut(whole: Piece, token_spans: int, row_bytes: int) -> Iterator[Piece]:
    """Even pieces, each small enough for a pass."""
    count, logits = len(whole.tokens), whole.logits
    pieces = -(-count // min(MAX_PASS_TOKENS, token_spans // _spans(whole)))
    for index in range(pieces):
        begin, end = count * index // pieces, count * (index + 1) // pieces
        rows = max(0, end - max(begin, count - whole.rows))
        yield Piece(whole.tokens[begin:end], whole.position + begin, rows, whole.cache, logits)
        logits += rows * row_bytes


def passes(sequences: Sequence[Piece], token_spans: int, row_bytes: int) -> Iterator[list[Piece]]:
    """Attention leaves a part for each token and span, and a pass should have at most `token_spans` of them.

    Rivals are never cut, since they run beside the sampler as one pass. The workspace has room for that.
    """
    filling: list[Piece] = []
    tokens = parts = 0
    for whole in sequences:
        for piece in [whole] if whole.rivals else _cut(whole, token_spans, row_bytes):
            count = len(piece.tokens)
            if filling and (tokens + count > MAX_PASS_TOKENS or parts + count * _spans(piece) > token_spans):
                yield filling
                filling, tokens, parts = [], 0, 0
            filling.append(piece)
            tokens, parts = tokens + count, parts + count * _spans(piece)
    yield filling
