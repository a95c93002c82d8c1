"""The check at load that a fast path on a GPU gives the logits that the plain one does."""

from contextlib import suppress

from torch import Tensor

from decoder.models.base import Model

# Rounding to 16 bits usually moves a row by 1% to 3%, and a wrong position or a wrong kernel by far more.
TOLERANCE = 0.08

_TEXT = "The ferry left the harbour at nine in the morning, and by noon the passengers could no longer see the land."


def probe_tokens(model: Model, count: int) -> list[int]:
    """Ordinary text where the model has a tokenizer, since a network magnifies rounding on nonsense."""
    size, ids = model.vocab_size or 1, []
    with suppress(ValueError):
        ids = model.encode(_TEXT)
    ids += range(3, 3 + count)
    return [token % size for token in ids[: min(count, model.context_length or count)]]


def disagreement(logits: Tensor, expected: Tensor) -> float:
    """The size of the difference as a share of the logits' spread. A constant added to a row changes nothing."""
    logits, expected = (rows.float() - rows.float().mean(-1, keepdim=True) for rows in (logits, expected))
    return float((logits - expected).norm() / expected.norm().clamp(min=1e-30))
