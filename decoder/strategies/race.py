"""Draw by a race of exponential clocks, one for each token, that the seed and the position alone set.

The target's draw is exact, and owes nothing to the draft. The draft runs the same race, so it mostly agrees.
Rejection sampling accepts a little more, but its tokens depend on where drafts end, which follows the clock.
"""

import math

import numpy as np

from decoder._jit.compile import inline, kernel
from decoder.sampling.base import Row
from decoder.sampling.fused.rejection import mixed_bits


@inline
def _uniform(key: int, token: int) -> float:
    return (int(np.int64(mixed_bits(np.uint64(key), token) >> np.uint64(12))) + 0.5) / 2.0**52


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
