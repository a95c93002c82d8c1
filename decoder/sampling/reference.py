"""The `reference` sampler: the rules written plainly in torch, with a sort for top-p."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from decoder._cores import torch_threads
from decoder._device import Device, Stopwatch
from decoder.sampling.base import History, Row, Sampler, TensorRow, TensorSampler, refuse_row
from decoder.sampling.settings import EDGE_TOLERANCE, Sampling, has_penalties, min_p_margin, temperatures
from decoder.sampling.tensors import penalised


def _penalise(logits: Tensor, sampling: Sampling, history: History) -> Tensor:
    tokens = torch.tensor(history.tokens, dtype=torch.int64)
    seen, penalty = logits[tokens], sampling.repetition_penalty
    logits = logits.scatter(0, tokens, torch.where(seen < 0, seen * penalty, seen / penalty))
    generated, counts = torch.unique(tokens[history.prompt_length :], return_counts=True)
    logits[generated] = logits[generated] - sampling.frequency_penalty * counts - sampling.presence_penalty
    return logits


# These take one row or a batch of them, with each row's largest logit as `top`. None reads a value back from a device.


def _softmax(logits: Tensor, top: Tensor, temperature: float) -> Tensor:
    return torch.softmax((logits - top) / temperature, -1)  # shifted first, or a tiny temperature overflows


def _top_k(logits: Tensor, k: int) -> Tensor:
    edge = logits.topk(k).values[..., -1:]
    above, tied = logits > edge, logits == edge
    return logits.where(above | (tied & (tied.cumsum(-1) <= k - above.sum(-1, keepdim=True))), -math.inf)


def _top_p(logits: Tensor, p: float, top: Tensor, temperature: float) -> Tensor:
    ranked, order = logits.sort(descending=True, stable=True)
    running = _softmax(ranked, top, temperature).cumsum(-1, dtype=torch.float64)  # a float32 sum drifts
    ranked[..., 1:].masked_fill_(running[..., :-1] >= (p - EDGE_TOLERANCE) * running[..., -1:], -math.inf)
    return torch.empty_like(logits).scatter_(-1, order, ranked)


def _min_p(logits: Tensor, top: Tensor, sampling: Sampling) -> Tensor:
    return logits.where(logits.double() >= top.double() - min_p_margin(sampling), -math.inf)


def _filtered_probabilities(logits: Tensor, top: Tensor, sampling: Sampling) -> Tensor:
    filtering, drawing = temperatures(sampling)
    if 0 < sampling.top_k < logits.shape[-1]:
        logits = _top_k(logits, sampling.top_k)
    if sampling.min_p > 0 and sampling.min_p_first:
        logits = _min_p(logits, top, sampling)
    if sampling.top_p < 1:
        logits = _top_p(logits, sampling.top_p, top, filtering)
    if sampling.min_p > 0 and not sampling.min_p_first:
        logits = _min_p(logits, top, sampling)
    return _softmax(logits, top, drawing)


class ReferenceSampler(Sampler):
    def _scores(self, row: Row, history: History) -> tuple[Tensor, Tensor]:
        logits = torch.from_numpy(row)
        if has_penalties(self._sampling):
            logits = _penalise(logits, self._sampling, history)
        top = logits.max()  # NaN if any is
        if not math.isfinite(top):
            refuse_row(logits.numpy())
        return logits, top

    def _probabilities(self, row: Row, history: History) -> Tensor:
        logits, top = self._scores(row, history)
        if self._sampling.temperature == 0:
            return torch.zeros_like(logits).index_fill(0, logits.argmax(), 1.0)
        return _filtered_probabilities(logits, top, self._sampling)

    def _distribution(self, row: Row, history: History) -> Row:
        with torch_threads(1):
            return self._probabilities(row, history).numpy()

    def _draw(self, row: Row, step: int, history: History) -> int:
        with torch_threads(1):
            if self._sampling.temperature == 0:
                return int(self._scores(row, history)[0].argmax())
            generator = torch.Generator().manual_seed(self._sampling.seed + step)
            return int(torch.multinomial(self._probabilities(row, history), 1, generator=generator))


class DeviceReferenceSampler(ReferenceSampler, TensorSampler):
    """The same rules on the accelerator that holds the logits, for a whole batch at once."""

    def __init__(self, sampling: Sampling) -> None:
        super().__init__(sampling)
        self._unseeded = replace(sampling, seed=0)

    def _takes_tensors_from(self, device: Device | None) -> bool:
        return device is not None

    def _batch_key(self, step: int) -> Hashable:
        return DeviceReferenceSampler, self._unseeded

    def _draw_tensor(
        self, logits: Tensor, rows: Sequence[TensorRow], device: Device, stopwatch: Stopwatch
    ) -> list[int]:
        scores = penalised(logits, rows, device)
        top = scores.amax(-1, keepdim=True)
        if self._sampling.temperature > 0:
            # What `multinomial` does, but with a seed for each row.
            # CUDA's float32 clocks never fall below 6e-8, which would thin out a long tail.
            clocks = torch.empty_like(scores, dtype=torch.float64 if scores.is_cuda else torch.float32)
            generator = torch.Generator(device.place)
            for clock, row in zip(clocks, rows, strict=True):
                clock.exponential_(generator=generator.manual_seed(row.sampling.seed + row.step))
            scores = _filtered_probabilities(scores, top, self._sampling) / clocks
        return list(stopwatch.fetch(scores.argmax(-1).where(top[:, 0].isfinite(), -1)).tolist())
