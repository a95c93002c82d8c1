"""The check that a fast path, such as a GPU's kernels, gives the logits that the plain one does."""

from contextlib import suppress

import torch
from torch import Tensor

from decoder.models.base import Model
from decoder.models.step import Step, keep_row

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


def logits_by_way_of_rivals(model: Model, tokens: list[int]) -> Tensor:
    """The logits after each of `tokens`, of which the last but one is the second of two rivals."""
    cache, rows = model._new_cache(), []
    position = max(0, len(tokens) - 2)
    if position:
        rows.append(model._launch([Step(cache, tokens[:position], 0, position)]).wait()[0].tensor())
    rivals = Step(cache, [tokens[0], tokens[position]], position, 2, rivals=True)
    rows.append(keep_row(model._launch([rivals]), rivals, 1).tensor())
    if tokens[position + 1 :]:
        rows.append(model._launch([Step(cache, tokens[-1:], position + 1)]).wait()[0].tensor())
    return torch.cat(rows)


def disagreement(logits: Tensor, expected: Tensor) -> float:
    """The size of the difference as a share of the logits' spread. A constant added to a row changes nothing."""
    logits, expected = (rows.float() - rows.float().mean(-1, keepdim=True) for rows in (logits, expected))
    return float((logits - expected).norm() / expected.norm().clamp(min=1e-30))
