"""Project a speed-up for an engine that was timed elsewhere: its costs, with stored curves or a log's own answers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bench.experiments.predictability.analyse import TextCell, replay
from bench.experiments.predictability.spec import MISS_EXCESS, Costs
from bench.experiments.records import Answer
from bench.experiments.replay.analyse import Line, Replayed
from bench.stats.bootstrap import Estimate, Samples
from bench.stats.crossover import first_crossing, speedup_crossing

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


def project_optimistic(cells: Sequence[TextCell], costs: Costs) -> Projection:
    """A miss's cost that wasn't given takes another value of its range in each resample."""
    excess = np.append(MISS_EXCESS.value, np.linspace(MISS_EXCESS.low, MISS_EXCESS.high, len(cells[0].hit_rate) - 1))
    return _projection(cells, "optimistic", [costs.optimistic_speedup(cell.hit_rate, excess) for cell in cells], None)


def _spent(block: Answer, costs: Costs, strategy: str, length: int) -> float:
    # A draft model's token needs a step of its own, and a draw.
    drafting = (costs.draft_step or 0.0) + costs.sampler if strategy == "draft" else 0.0
    totals, per_drafted = replay(block.text, strategy, length), (costs.extra_token or 0.0) + drafting
    return totals.steps * costs.step + totals.drafted * per_drafted + totals.tokens * costs.sampler


def _best_length(blocks: Sequence[Answer], costs: Costs, strategy: str) -> int:
    return min(LENGTHS, key=lambda length: sum(_spent(block, costs, strategy, length) for block in blocks))


def drafting_speedup(cell: TextCell, costs: Costs, strategy: str, length: int | None = None) -> Samples:
    """With no `length`, each half of the answers takes the best for the other half, so none flatters its own."""
    halves = [[block for block in cell.blocks if block.pair % 2 == side] or cell.blocks for side in (1, 0)]
    lengths = [length or _best_length(other, costs, strategy) for other in halves]
    return cell.resampler.ratio(
        cell.blocks,
        lambda block: (block.text.tokens - 1) * costs.plain,
        lambda block: _spent(block, costs, strategy, lengths[block.pair % 2]),
    )


def project_drafting(cells: Sequence[TextCell], costs: Costs, strategy: str) -> Projection:
    samples = [drafting_speedup(cell, costs, strategy) for cell in cells]
    return _projection(cells, strategy, samples, [_best_length(cell.blocks, costs, strategy) for cell in cells])


def project_logged(log: Replayed, costs: Costs) -> Projection:
    """Lookup, from a replay of the user's own answers."""
    labels, settings = log.labels("temperatures"), log.study.settings
    by_rung = None not in labels and len(set(labels)) <= _MOST_TEMPERATURES
    rungs: list[Any] = sorted(set(labels)) if by_rung else [None]
    parts = [log.sound.where(np.array(labels) == rung) if by_rung else log.sound for rung in rungs]
    line = Line((costs.extra_token or 0.0) / costs.step, costs.sampler / costs.step)
    samples = [part.best_speedup(settings, line) for part in parts]
    return Projection(
        prompt_set=log.name,
        strategy="lookup",
        temperatures=rungs,
        speedups=[*map(Estimate.of, samples)],
        answers=[part.requests for part in parts],
        lengths=[part.fastest(settings, line).settings["k"] for part in parts],
        crossover=_crossover(rungs, samples) if by_rung else Estimate(math.nan, -math.inf, math.inf),
        is_logged=True,
    )


def crossover_at_share(cells: Sequence[TextCell], share: float) -> float:
    """Where a miss waits for the wasted step. Every guess hits at T = 0, which anchors the curve."""
    warm = [cell for cell in cells if cell.temperature > 0]
    break_even = Costs(1 - share, share).break_even_hit_rate(excess=0)
    return first_crossing(
        [0, *(cell.temperature for cell in warm)], [1, *(cell.hit_rate[0] for cell in warm)], break_even
    )
