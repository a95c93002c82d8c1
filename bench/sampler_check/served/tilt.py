"""A score test of whether sampled tokens favour some feature more than their distributions say they should.

Each token's distribution is exponentially tilted: multiplied by exp(theta × feature), and normalised. A correct server
has theta = 0. The test is conditional on the token being one that safely passes the filters, so neither the unlisted
tail nor rounding at a filter's edge affects it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp, softmax

from bench.sampler_check.rules import Floats
from bench.sampler_check.served.position import Position

_CRITICAL_Z = 3.4  # a correct server exceeds it once in 1,500 tests
_Z_FOR_POWER = _CRITICAL_Z + 1.28  # an effect of this many standard errors is found nine times in ten
_LEAST_INFORMATION = 10.0  # with less Fisher information, the score is too far from normal
LARGEST_THETA = 8.0


@dataclass(frozen=True)
class Tilt:
    theta: float  # the maximum-likelihood estimate
    z: float  # the score statistic, against the nearest theta that rounding could explain
    detectable: float  # the smallest theta that would be found nine times in ten
    log_likelihood_ratio: float = 0.0  # of the estimate, against theta = 0

    @property
    def is_significant(self) -> bool:
        return self.z > _CRITICAL_Z


def fit_tilt(positions: Sequence[Position], feature: Callable[[Position], Floats], tolerance: float) -> Tilt:
    """`feature` gives a value for each listed token. Rounding may explain a theta of up to `tolerance`."""
    used = [position for position in positions if position.safely_kept > max(position.rank, 1)]
    width = max((position.safely_kept for position in used), default=1)
    logits, features = np.full((len(used), width), -np.inf), np.zeros((len(used), width))
    for row, position in enumerate(used):
        kept, values = position.safely_kept, feature(position)
        logits[row, :kept] = position.logprobs[:kept] / position.sampling.temperature
        features[row, :kept] = values[:kept] - values[position.rank]  # so the sampled token's feature is 0

    def score(theta: float) -> tuple[float, float]:
        """The log-likelihood's derivative at `theta`, and the Fisher information."""
        probabilities = softmax(logits + theta * features, axis=1)
        means = (probabilities * features).sum(axis=1)
        return -float(means.sum()), float((probabilities * features**2).sum() - (means**2).sum())

    slope, information = score(0)
    if information < _LEAST_INFORMATION:
        return Tilt(0.0, 0.0, math.inf)
    side = math.copysign(1, slope)
    excess, variance = score(side * tolerance)
    limit = side * LARGEST_THETA
    theta = limit if side * score(limit)[0] >= 0 else brentq(lambda trial: score(trial)[0], 0, limit)
    ratio = float((logsumexp(logits, axis=1) - logsumexp(logits + theta * features, axis=1)).sum())
    return Tilt(theta, side * excess / math.sqrt(variance), tolerance + _Z_FOR_POWER / math.sqrt(information), ratio)
