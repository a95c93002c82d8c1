"""What a hit and a miss cost, fitted to timed blocks, and the speed-up that follows from a hit rate."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bench.experiments.speculation.analyse import Curve, all_blocks, baseline_seconds, guessing, having
from bench.experiments.speculation.spec import Timed, TimedBlock
from bench.runs.run import Run, grouped, once
from bench.stats.bootstrap import Estimate, Samples, resampled_counts, widening


@dataclass(frozen=True)
class CostModel:
    """In plain tokens of the baseline."""

    hit: Samples
    miss: Samples
    sampler_share: float  # of a plain token

    def speedup(self, hit_rate: float | Samples) -> Samples:
        return 1 / (hit_rate * self.hit + (1 - hit_rate) * self.miss)

    @property
    def break_even_hit_rate(self) -> Samples:
        """Above 1 where even a hit loses, and 0 where even a miss pays."""
        with np.errstate(divide="ignore"):
            return np.where(self.miss <= 1, 0, (self.miss - 1) / np.maximum(self.miss - self.hit, 0))


def _terms(block: TimedBlock, baseline: str, arms: Sequence[str]) -> Samples:
    """Two equations in the two costs: an arm's time is its hits' and its misses', weighted by each one's share.

    The baseline's own noise would bias least squares. Weights that need no clock avoid that.
    """
    terms = np.zeros((2, 3))
    for name in arms:
        if (arm := block.arms.get(name)) and arm.guesses:
            shares = np.array([arm.hits, arm.guesses - arm.hits]) / arm.guesses
            terms += np.outer(shares, [*shares * baseline_seconds(block, name, baseline), arm.seconds])
    return terms


def calibration_of(run: Run, study: Timed) -> Timed | None:
    return next((other for other in run.planned(Timed) if other.calibrates == study.name), None)


def costs_from(run: Run, study: Timed, blocks: Sequence[TimedBlock]) -> CostModel | None:
    """From `blocks` of a study's main comparison, and those that forced every guess right or wrong."""
    if (calibration := calibration_of(run, study)) is None:
        return None
    candidate, baseline = study.comparisons[0]
    arms = [candidate, *(arm for arm, _ in calibration.comparisons)]
    blocks = having([*run.blocks_of(calibration), *blocks], baseline)
    # The costs drift with the machine, so blocks that ran back to back are resampled together.
    spells = grouped(blocks, lambda block: (block.study, block.set, block.pair)).values()
    terms = np.array([sum(_terms(block, baseline, arms) for block in spell) for spell in spells])
    if len(terms) < 2 or np.linalg.matrix_rank(terms.sum(axis=0)[:, :2]) < 2:
        return None
    totals = np.tensordot(resampled_counts(len(terms), study.name), terms, 1)
    costs = np.maximum(np.linalg.pinv(totals[..., :2]) @ totals[..., 2:], 1e-9)[..., 0]
    hit, miss = (costs[0] * (costs / costs[0]) ** widening(len(terms))).T
    plain = [block.arms[baseline] for block in blocks]
    return CostModel(hit, miss, sum(arm.sampler_seconds for arm in plain) / sum(arm.seconds for arm in plain))


def costs_of(run: Run, study: Timed) -> CostModel | None:
    return costs_from(run, study, all_blocks(run, study))


def clock_free_hit_rate(blocks: Sequence[TimedBlock]) -> float:
    texts = [block.text for block in blocks]
    return float(sum(text.hit_rate * text.tokens for text in texts) / sum(text.tokens for text in texts))


def _predicted(run: Run, curve: Curve) -> list[Estimate] | None:
    """Each rung's speed-up from its text's hit rate. Its own times are left out of the costs, so this is a test."""
    if (curve.candidate, curve.baseline) != curve.study.comparisons[0]:
        return None
    blocks, found = all_blocks(run, curve.study), []
    for rung in curve.rungs:
        own = {block.id for block in rung.blocks}
        if (costs := costs_from(run, curve.study, [block for block in blocks if block.id not in own])) is None:
            return None
        found.append(Estimate.of(costs.speedup(clock_free_hit_rate(rung.blocks))))
    return found


@once
def predictions(run: Run) -> dict[Curve, list[Estimate]]:
    return {curve: _predicted(run, curve) or [] for curve in guessing(run)}
