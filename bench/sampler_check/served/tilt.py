"""Do the written tokens lean towards some feature, more than their distributions say they should?

Each distribution is multiplied by exp(lean × feature), and the lean that fits best is found. A right server's is 0.
Only draws among the tokens that surely pass the filters count, so neither the tail nor a filter's edge matters.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp

from bench.sampler_check.rules import Floats
from bench.sampler_check.served.position import Position

CLEAR = 3.4  # standard errors. A right server passes it once in 1,500 times
_FOUND_NINE_IN_TEN = CLEAR + 1.28
_LEAST_INFORMATION = 10.0  # with less, the score is too far from normal
FURTHEST = 8.0


@dataclass(frozen=True)
class Tilt:
    lean: float
    clearness: float  # in standard errors, past what rounding may excuse
    smallest: float  # the lean that would be found nine times in ten
    fit: float = 0.0  # how much likelier that lean makes the tokens, as a logarithm

    @property
    def is_clear(self) -> bool:
        return self.clearness > CLEAR


def tilt(positions: Sequence[Position], feature: Callable[[Position], Floats], excused: float) -> Tilt:
    used = [own for own in positions if own.rank < own.sure and own.sure > 1]
    width = max((own.sure for own in used), default=1)
    scores, features = np.full((len(used), width), -np.inf), np.zeros((len(used), width))
    for row, own in enumerate(used):
        scores[row, : own.sure] = own.logprobs[: own.sure] / own.sampling.temperature
        features[row, : own.sure] = feature(own)[: own.sure] - feature(own)[own.rank]

    def surplus(lean: float) -> tuple[float, float]:
        """Of the feature in the written tokens, over what is expected at this lean, and its variance."""
        leaning = scores + lean * features
        chances = np.exp(leaning - leaning.max(axis=1, keepdims=True))
        chances /= chances.sum(axis=1, keepdims=True)
        means = (chances * features).sum(axis=1)
        return -float(means.sum()), float((chances * features**2).sum() - (means**2).sum())

    found, information = surplus(0)
    if information < _LEAST_INFORMATION:
        return Tilt(0.0, 0.0, math.inf)
    side = math.copysign(1, found)
    beyond, variance = surplus(side * excused)
    is_off_the_scale = side * surplus(side * FURTHEST)[0] >= 0
    lean = side * FURTHEST if is_off_the_scale else brentq(lambda own: surplus(own)[0], 0, side * FURTHEST)
    fit = float((logsumexp(scores, axis=1) - logsumexp(scores + lean * features, axis=1)).sum())
    return Tilt(lean, side * beyond / math.sqrt(variance), excused + _FOUND_NINE_IN_TEN / math.sqrt(information), fit)
