"""A user's sampler that takes torch tensors, and the penalties for any sampler that does."""

import functools
import reprlib
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from decoder.sampling.base import History, Row, TensorRow, TensorSampler
from decoder.sampling.custom import CustomSampler, Factory, SamplerError, TakesTensors
from decoder.sampling.settings import Sampling, has_penalties

if TYPE_CHECKING:
    from torch import Tensor

    from decoder._device import Device, Stopwatch


def on_device(make: Factory) -> Factory:
    """Marks a sampler as one that takes tensors, on whatever device the model is.

    `make(sampling)` returns a function `(logits, step)` from float32 [rows, vocabulary] to int64 [rows].
    The logits are its own to change, and any penalties have been applied to them.
    """

    @functools.wraps(make)
    def marked(sampling: Sampling) -> Callable[..., Any]:
        sample = make(sampling)
        return TakesTensors(sample) if callable(sample) else sample

    return marked


def _penalty_table(rows: Sequence[TensorRow], vocab_size: int) -> tuple[Any, Any]:
    """Each penalised logit's place in the flat batch, and its repetition, frequency and presence penalties."""
    places, amounts = [], []
    for index, (sampling, _, history) in enumerate(rows):
        if has_penalties(sampling):
            tokens, seen_as = np.unique(np.array(history.tokens, np.int64), return_inverse=True)
            counts = np.bincount(seen_as[history.prompt_length :], minlength=len(tokens)).astype(np.float32)
            repetition = np.full_like(counts, sampling.repetition_penalty)
            places.append(index * vocab_size + tokens)
            amounts.append(
                [repetition, sampling.frequency_penalty * counts, sampling.presence_penalty * np.sign(counts)]
            )
    return np.concatenate(places), np.concatenate(amounts, axis=1)


def penalised(logits: "Tensor", rows: Sequence[TensorRow], device: "Device") -> "Tensor":
    """The host counts the tokens while the step still runs, so that the device touches only those that were seen."""
    if not any(has_penalties(row.sampling) for row in rows):
        return logits
    places, (repetition, frequency, presence) = map(device.send, _penalty_table(rows, logits.shape[1]))
    seen = logits.take(places)
    return logits.put(places, (seen * repetition).where(seen < 0, seen / repetition) - frequency - presence)


class CustomTensorSampler(CustomSampler, TensorSampler):
    _is_stateless = False

    def _takes_tensors_from(self, device: "Device | None") -> bool:
        return True

    def _batch_key(self, step: int) -> Hashable:
        """The first sequence's sampler draws for all that have its settings, its seed included, and its step."""
        return self._make, self._sampling, step

    def _lent(self, logits: "Tensor") -> "Tensor":
        return logits.clone()

    def _draw_tensor(
        self, logits: "Tensor", rows: Sequence[TensorRow], device: "Device", stopwatch: "Stopwatch"
    ) -> list[int]:
        import torch

        step, (count, size) = rows[0].step, logits.shape
        ids = self._called(step, penalised(logits, rows, device), step)
        fault = f"sampler {self._name!r}, at step {step}, returned"
        if not isinstance(ids, torch.Tensor):
            raise SamplerError(f"{fault} {reprlib.repr(ids)}: it must return a tensor with an id for each row")
        if ids.numel() != count or ids.dtype not in (torch.int32, torch.int64):
            shape = f"{ids.dtype} of shape {list(ids.shape)}"
            raise SamplerError(f"{fault} {shape}: it must return int64 of shape [{count}], an id for each row")
        return [self._valid_id(token, step, size) for token in stopwatch.fetch(ids.reshape(-1)).tolist()]

    def _draw(self, row: Row, step: int, history: History) -> int:
        import torch

        from decoder._device import open_device

        host = open_device("cpu")
        wanted = [TensorRow(self._sampling, step, history)]
        return self._draw_tensor(torch.tensor(row)[None], wanted, host, host.stopwatch())[0]
