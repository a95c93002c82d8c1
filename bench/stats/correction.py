"""How far a projection is off, from a few timed pairs that were projected in the same way.

    speed-up = projected on all the prompts × (timed ÷ projected, on the prompts that were also timed)

A pair's log of timed over projected is a level, plus trends, plus its group's own offset, plus the drift of its stretch
of time, plus noise. How large the last three are is not known, so the answer is averaged over a grid of their sizes.

This is a Bayesian linear mixed model with Gaussian priors, and each point of the grid is weighted by its marginal
likelihood. The result is partial pooling: groups share their pairs as far as they agree, and no further.
"""

import zlib
from collections.abc import Hashable, Sequence
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from bench.stats import bootstrap
from bench.stats.bootstrap import Samples

_NOISES = np.geomspace(0.002, 0.8, 28)  # a pair's standard deviation
_DRIFTS = (1e-3, 0.5, 1.0)  # a stretch's, as a share of the noise
_DISAGREEMENTS = {1: 0.8, 4: 0.15, 16: 0.05}  # multiples of the groups' expected spread, with their priors


class Correction:
    """The factor by which timed seconds exceed projected ones. Pairs are given in the order of their timing."""

    def __init__(
        self,
        timed: ArrayLike,
        projected: ArrayLike,
        features: ArrayLike,
        trends: Sequence[float],
        groups: Sequence[Hashable],
        spread: float,
        key: str,
    ) -> None:
        """`features` has a row for each pair. `trends` and `spread` are the errors to expect: for each unit of a
        feature, and between groups. All are standard deviations of a logarithm.
        """
        random = np.random.default_rng(zlib.crc32(key.encode()))
        self._groups = list(dict.fromkeys(groups))
        errors, count = np.log(np.divide(timed, projected)), len(groups)
        weights = np.asarray(projected) / np.asarray(projected).mean()  # as a ratio of totals weighs them
        stretches = np.arange(count) * round(count**0.5) // count
        offsets = [[member == group for group in self._groups] for member in groups]
        design = np.column_stack([np.ones(count), features, offsets, np.eye(stretches[-1] + 1)[stretches]])

        sizes = np.array(list(product(_NOISES, _DRIFTS, _DISAGREEMENTS)))
        noise, drift, disagreement = (column[:, None] for column in sizes.T)
        prior_deviations = np.hstack(
            [
                np.tile([10.0, *trends], (len(sizes), 1)),
                np.tile(spread * disagreement, len(self._groups)),
                np.tile(noise * drift, stretches[-1] + 1),
            ]
        )
        precisions = (design.T * weights) @ design / noise[..., None] ** 2
        precisions += np.eye(design.shape[1]) / prior_deviations[:, None] ** 2
        moments = (design.T * weights) @ errors / noise**2
        means = np.linalg.solve(precisions, moments[..., None])[..., 0]
        residual = weights @ errors**2 / noise[:, 0] ** 2 - (means * moments).sum(axis=1)
        log_normaliser = (
            np.linalg.slogdet(precisions)[1] / 2 + np.log(prior_deviations).sum(axis=1) + count * np.log(noise[:, 0])
        )
        log_posterior = (
            np.log([_DISAGREEMENTS[multiple] for multiple in sizes[:, 2].astype(int)]) - residual / 2 - log_normaliser
        )
        posterior = np.exp(log_posterior - log_posterior.max())
        posterior /= posterior.sum()

        drawn = random.choice(len(sizes), bootstrap.RESAMPLES, p=posterior)
        roots = np.linalg.cholesky(np.linalg.inv(precisions))[drawn]
        scatter = np.einsum("rij,rj->ri", roots, random.normal(size=roots.shape[:2]))
        self._terms = np.vstack([posterior @ means, means[drawn] + scatter])[:, : 1 + len(trends) + len(self._groups)]
        # A mean of logarithms falls short of a ratio of totals.
        self._terms[:, 0] += np.log(np.average(np.exp(errors - design @ (posterior @ means)), weights=weights))
        if count < 2:
            self._terms[1:] = np.nan
        self._untimed = np.append(0, spread * sizes[drawn, 2] * random.normal(size=len(drawn)))
        self.groups_disagree = bool(posterior[sizes[:, 2] == 1].sum() < 0.05)

    def at(self, features: Sequence[float], group: Hashable) -> Samples:
        first = 1 + len(features)
        offset = self._terms[:, first + self._groups.index(group)] if group in self._groups else self._untimed
        return np.asarray(np.exp(self._terms[:, :first] @ [1, *features] + offset), np.float64)
