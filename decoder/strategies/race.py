"""Draw by a race of exponential clocks, one for each token, that the seed and the position alone set.

The target's draw is exact, and owes nothing to the draft. The draft runs the same race, so it mostly agrees.
Rejection sampling accepts a little more, but its tokens depend on where drafts end, which follows the clock.
"""

import math

import numpy as np

from decoder._jit.compile import inline, kernel
from decoder.sampling.base import Row

# SplitMix64's
_STEP, _FIRST, _SECOND = map(np.uint64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))


@inline
def _uniform(key: int, token: int) -> float:
    bits = np.uint64(key) + np.uint64(token) * _STEP
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND
    return (np.int64(bits >> np.uint64(12)) + 0.5) / 2.0**52  # type: ignore[return-value,unused-ignore]


@kernel
def _fastest(distribution: Row, key: int) -> int:
    best, best_pace = 0, 0.0
    for token in range(len(distribution)):
        uniform = _uniform(key, token)
        # A clock is no less than its uniform, which spares nearly every logarithm.
        if distribution[token] > best_pace * uniform:
            pace = distribution[token] / -math.log1p(-uniform)
            if pace > best_pace:
                best, best_pace = token, pace
    return best


def winner(distribution: Row, seed: int, position: int) -> int:
    return _fastest(distribution, int(np.random.SeedSequence([seed, 2, position]).generate_state(1, np.uint64)[0]) >> 1)
