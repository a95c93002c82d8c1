"""Project a speed-up for an engine that was timed elsewhere: its costs, with stored curves or a log's own answers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bench.costs import MISS_EXCESS, StepCosts
from bench.engines.local.strategies import STRATEGIES
from bench.experiments.replay.analyse import Replayed
from bench.experiments.speculation.counted.analyse import TextCell, replay
from bench.stats.bootstrap import Estimate, Samples
from bench.stats.crossover import speedup_crossing
from bench.stats.halves import cross_chosen, fastest

LENGTHS = range(1, 17)
# A draft's gain varies severalfold between answers, so a few of them say little, whatever their interval.
LEAST_ANSWERS, WIDEST_MARGIN = 10, 0.15
_MOST_TEMPERATURES = 12  # a log with more is taken as one


@dataclass(frozen=True)
class Projection:
    prompt_set: str
    strategy: str
    temperatures: Sequence[float | None]  # None for a whole log, whatever its temperatures
    speedups: list[Estimate]
    answers: list[int]
    lengths: list[int] | None  # the best draft length at each rung
    crossover: Estimate  # infinite where it is off the ladder
    is_logged: bool = False

    @property
    def supported(self) -> list[bool]:
        """At each rung, whether the answers are enough for a figure."""
        return [
            (self.lengths is None or answers >= LEAST_ANSWERS) and s.high - s.low <= 2 * WIDEST_MARGIN * s.value
            for s, answers in zip(self.speedups, self.answers, strict=True)
        ]


def _crossover(temperatures: Sequence[float], samples: list[Samples]) -> Estimate:
    return Estimate.of(np.array([speedup_crossing(temperatures, curve) for curve in np.stack(samples, axis=1)]))


def _projection(
    cells: Sequence[TextCell], strategy: str, samples: list[Samples], lengths: list[int] | None
) -> Projection:
    temperatures, answers = [cell.temperature for cell in cells], [len(cell.blocks) for cell in cells]
    speedups, crossover = [*map(Estimate.of, samples)], _crossover(temperatures, samples)
    return Projection(cells[0].prompt_set, strategy, temperatures, speedups, answers, lengths, crossover)


def project_optimistic(cells: Sequence[TextCell], costs: StepCosts) -> Projection:
    """A miss's cost that wasn't given takes another value of its range in each resample."""
    excess = np.append(MISS_EXCESS.value, np.linspace(MISS_EXCESS.low, MISS_EXCESS.high, len(cells[0].hit_rate) - 1))
    return _projection(cells, "optimistic", [costs.guesses(excess).speedup(cell.hit_rate) for cell in cells], None)


def _by_length(cell: TextCell, costs: StepCosts, strategy: str) -> list[list[float]]:
    """Each answer's seconds at each draft length."""
    by_a_model = STRATEGIES[strategy].needs_draft_model
    totals = ([replay(block.text, strategy, length) for block in cell.blocks] for length in LENGTHS)
    return [[costs.drafting_seconds(t.tokens, t.steps, t.drafted, by_a_model) for t in own] for own in totals]


def drafting_speedup(cell: TextCell, costs: StepCosts, strategy: str) -> Samples:
    is_odd = np.array([block.pair % 2 == 1 for block in cell.blocks])
    spent = dict(
        zip(map(id, cell.blocks), cross_chosen(_by_length(cell, costs, strategy), is_odd, ~is_odd), strict=True)
    )
    return cell.resampler.ratio(
        cell.blocks, lambda b: (b.text.tokens - 1) * costs.token_seconds, lambda b: spent[id(b)]
    )


def project_drafting(cells: Sequence[TextCell], costs: StepCosts, strategy: str) -> Projection:
    samples = [drafting_speedup(cell, costs, strategy) for cell in cells]
    lengths = [LENGTHS[fastest(_by_length(cell, costs, strategy), np.ones(len(cell.blocks), bool))] for cell in cells]
    return _projection(cells, strategy, samples, lengths)


def project_logged(log: Replayed, costs: StepCosts, strategy: str) -> Projection:
    """From a replay of the user's own answers."""
    labels, settings = log.labels("temperatures"), log.study.settings
    by_rung = None not in labels and len(set(labels)) <= _MOST_TEMPERATURES
    rungs: list[Any] = sorted(set(labels)) if by_rung else [None]
    parts = [log.sound.where(np.array(labels) == rung) if by_rung else log.sound for rung in rungs]
    samples = [part.best_speedup(settings, costs) for part in parts]
    return Projection(
        prompt_set=log.name,
        strategy=strategy,
        temperatures=rungs,
        speedups=[*map(Estimate.of, samples)],
        answers=[part.requests for part in parts],
        lengths=[part.fastest(settings, costs).settings["k"] for part in parts],
        crossover=_crossover(rungs, samples) if by_rung else Estimate(math.nan, -math.inf, math.inf),
        is_logged=True,
    )
