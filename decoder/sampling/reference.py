"""The `reference` sampler: the rules written plainly in torch, with a sort for top-p."""

import math

import torch
from torch import Tensor

from decoder._cores import torch_threads
from decoder.sampling.base import History, Row, Sampler, refuse_row
from decoder.sampling.settings import EDGE_TOLERANCE, Sampling, has_penalties, min_p_margin, temperatures


def _penalise(logits: Tensor, sampling: Sampling, history: History) -> Tensor:
    tokens = torch.tensor(history.tokens, dtype=torch.int64)
    seen, penalty = logits[tokens], sampling.repetition_penalty
    logits = logits.scatter(0, tokens, torch.where(seen < 0, seen * penalty, seen / penalty))
    generated, counts = torch.unique(tokens[history.prompt_length :], return_counts=True)
    logits[generated] = logits[generated] - sampling.frequency_penalty * counts - sampling.presence_penalty
    return logits


def _softmax(logits: Tensor, top: float, temperature: float) -> Tensor:
    return torch.softmax((logits - top) / temperature, 0)  # shifted first, or a tiny temperature overflows


def _top_k(logits: Tensor, k: int) -> Tensor:
    edge = logits.topk(k).values[-1]
    kept = logits > edge
    kept[(logits == edge).nonzero()[: k - int(kept.sum()), 0]] = True
    return logits.where(kept, -math.inf)


def _top_p(logits: Tensor, p: float, top: float, temperature: float) -> Tensor:
    ranked, order = logits.sort(descending=True, stable=True)
    running = _softmax(ranked, top, temperature).cumsum(0, dtype=torch.float64)  # a float32 sum drifts
    kept = int(torch.searchsorted(running, (p - EDGE_TOLERANCE) * running[-1])) + 1
    return logits.index_fill(0, order[kept:], -math.inf)


def _min_p(logits: Tensor, top: float, sampling: Sampling) -> Tensor:
    return logits.where(logits.double() >= top - min_p_margin(sampling), -math.inf)


class ReferenceSampler(Sampler):
    def _scores(self, row: Row, history: History) -> tuple[Tensor, float]:
        logits = torch.from_numpy(row)
        if has_penalties(self._sampling):
            logits = _penalise(logits, self._sampling, history)
        top = float(logits.max())  # NaN if any is
        if not math.isfinite(top):
            refuse_row(logits.numpy())
        return logits, top

    def _probabilities(self, row: Row, history: History) -> Tensor:
        sampling = self._sampling
        logits, top = self._scores(row, history)
        if sampling.temperature == 0:
            return torch.zeros_like(logits).index_fill(0, logits.argmax(), 1.0)
        filtering, drawing = temperatures(sampling)
        if 0 < sampling.top_k < len(logits):
            logits = _top_k(logits, sampling.top_k)
        if sampling.min_p > 0 and sampling.min_p_first:
            logits = _min_p(logits, top, sampling)
        if sampling.top_p < 1:
            logits = _top_p(logits, sampling.top_p, top, filtering)
        if sampling.min_p > 0 and not sampling.min_p_first:
            logits = _min_p(logits, top, sampling)
        return _softmax(logits, top, drawing)

    def _distribution(self, row: Row, history: History) -> Row:
        with torch_threads(1):
            return self._probabilities(row, history).numpy()

    def _draw(self, row: Row, step: int, history: History) -> int:
        with torch_threads(1):
            if self._sampling.temperature == 0:
                return int(self._scores(row, history)[0].argmax())
            generator = torch.Generator().manual_seed(self._sampling.seed + step)
            return int(torch.multinomial(self._probabilities(row, history), 1, generator=generator))
