"""The rules of sampling, in float64. They share no code with any sampler, since they judge ours too.

Each is a method, so that a wrong rule can be stated by overriding one.
"""

import numpy as np
from numpy.typing import NDArray

from bench.sampler_check.case import Case, Ids

Floats = NDArray[np.float64]

# Tolerances for float32 rounding: the relative error of a probability, and how far a filter's edge may move.
ROUNDING, EDGE = 1e-3, 2e-3


class Rules:
    def __init__(self, case: Case) -> None:
        self.case, self.sampling = case, case.sampling

    def counts(self, ids: tuple[int, ...]) -> Ids:
        return np.bincount(np.array(ids, np.int64), minlength=len(self.case.logits))

    def repetition(self, scores: Floats) -> Floats:
        penalty = np.where(self.counts(self.case.history) > 0, self.sampling.repetition_penalty, 1.0)
        return np.where(scores > 0, scores / penalty, scores * penalty)

    def presence_and_frequency(self, scores: Floats) -> Floats:
        counts = self.counts(self.case.history[self.case.prompt_length :])
        presence, frequency = self.sampling.presence_penalty, self.sampling.frequency_penalty
        return scores - np.where(counts > 0, presence + frequency * counts, 0.0)

    def scores(self) -> Floats:
        return self.presence_and_frequency(self.repetition(self.case.logits.astype(np.float64)))

    def ranking(self, scores: Floats) -> Ids:
        """Ids from the likeliest down. A tie goes to the lower id."""
        return np.argsort(-scores, kind="stable")

    def weights(self, ranked: Floats, temperature: float) -> Floats:
        return np.asarray(np.exp((ranked - ranked[0]) / temperature))

    # Each filter takes the weights that are left, largest first, and returns those that it keeps.

    def top_k(self, weights: Floats) -> Floats:
        return weights[: self.sampling.top_k or None]

    def top_p(self, weights: Floats, p: float) -> Floats:
        return weights[: int((weights.cumsum() / weights.sum() < p).sum()) + 1]

    def min_p(self, weights: Floats, p: float) -> Floats:
        return weights[: np.count_nonzero(weights >= min(p, 1) * weights[0])]

    def filtered(self, weights: Floats, top_p: float, min_p: float) -> Floats:
        if self.sampling.min_p_first:
            return self.top_p(self.top_k(self.min_p(weights, min_p)), top_p)
        return self.min_p(self.top_p(self.top_k(weights), top_p), min_p)

    def kept(self, ranked: Floats, leeway: float) -> int:
        """How many tokens pass the filters, with their edges moved outwards by `leeway`."""
        sampling = self.sampling
        weights = self.weights(ranked, 1.0 if sampling.temperature_last else sampling.temperature)
        top_p = sampling.top_p + leeway if sampling.top_p < 1 else np.inf
        return max(1, len(self.filtered(weights, top_p, sampling.min_p * (1 - leeway))))

    def probabilities(self) -> tuple[Floats, Floats, Floats]:
        """For each id: the least that rounding could make its probability, the exact one, and the most."""
        scores = self.scores()
        order = self.ranking(scores)
        if self.sampling.temperature == 0:
            certain = (np.arange(len(scores)) == order[0]).astype(np.float64)
            return certain, certain, certain
        weights, rank = self.weights(scores[order], self.sampling.temperature), np.argsort(order)
        narrow, exact, wide = (
            np.where(rank < self.kept(scores[order], leeway), weights[rank], 0.0) for leeway in (-EDGE, 0.0, EDGE)
        )
        return narrow / wide.sum() * (1 - ROUNDING), exact / exact.sum(), wide / narrow.sum() * (1 + ROUNDING)
