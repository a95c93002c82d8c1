"""The estimate of one arm against one baseline: projected on every counted answer, and corrected by the timed pairs."""

import math
from collections.abc import Hashable, Sequence

import numpy as np

from bench.costs import GuessCosts
from bench.experiments.speculation.pairs import baseline_seconds
from bench.experiments.speculation.projection import Projector
from bench.experiments.speculation.spec import TimedBlock
from bench.lab.records import AnswerBlock
from bench.runs.run import Run
from bench.stats.bootstrap import Bootstrap, Samples, Unit
from bench.stats.correction import Correction

# The errors that the intervals allow for before any pair is seen: a quarter of what is projected to be gained or lost,
# and a tenth for each degree of temperature.
_OF_THE_PROJECTION, _FOR_EACH_DEGREE = 0.25, 0.1
# And between groups of pairs. What a guess costs hardly depends on the text, but how a drafter adapts does.
_BETWEEN_SETS, _BETWEEN_CELLS = 0.005, 0.015


class Estimator:
    def __init__(self, run: Run, projector: Projector, baseline: str, blocks: Sequence[TimedBlock]) -> None:
        """`blocks` are in the order of their timing, and each has a projection."""
        self._run, self.projector, candidate = run, projector, projector.candidate
        self._guesses = isinstance(projector.costs, GuessCosts)
        self.pairs, self.answers = len(blocks), projector.answers(run)
        shares = np.array([projector.of_pair(block) for block in blocks], float)
        self.timed = np.array([block.arms[candidate].seconds for block in blocks])
        self.projected = shares * [baseline_seconds(block, candidate, baseline) for block in blocks]
        self.correction = Correction(
            self.timed,
            self.projected,
            np.column_stack([np.log(shares), [block.temperature for block in blocks]]),
            (math.hypot(_OF_THE_PROJECTION, projector.doubt), _FOR_EACH_DEGREE),
            [self._group(block.set, block.temperature) for block in blocks],
            _BETWEEN_SETS if self._guesses else _BETWEEN_CELLS,
            f"{projector.study.name} {candidate} {baseline}",
        )
        self._draws = {
            name: Bootstrap(units, name)
            for name in projector.study.sets
            if (units := [self._unit(block) for block in self.answers if block.set == name])
        }

    def _group(self, prompt_set: str, temperature: float) -> Hashable:
        return prompt_set if self._guesses else (prompt_set, temperature)

    def _unit(self, block: AnswerBlock) -> Unit:
        """All the answers to one prompt are one draw. A set of one prompt has only its seeds to go by."""
        prompts = self._run.sets[block.set].prompts
        return "", block.pair % prompts if prompts > 1 else block.pair

    def draws_in(self, answers: Sequence[AnswerBlock]) -> int:
        return len({*map(self._unit, answers)})

    def speedup(self, answers: Sequence[AnswerBlock]) -> Samples:
        """`answers` are those of one cell, or some of them."""
        first = answers[0]
        tokens, shares = np.array([self.projector.of_text(block.text) for block in answers]).T
        projected = self._draws[first.set].mean([*map(self._unit, answers)], shares, tokens)
        projected = projected[0] * np.exp(projected / projected[0] - 1)  # so that no resample falls below 0
        features = float(np.average(np.log(shares), weights=tokens * shares)), first.temperature
        correction = self.correction.at(features, self._group(first.set, first.temperature))
        return np.asarray(1 / (projected * correction), np.float64)

    def when_every_guess_hits(self, prompt_set: str) -> Samples | None:
        """Which is what the speed-up tends to as the temperature falls to 0."""
        if not isinstance(costs := self.projector.costs, GuessCosts):
            return None
        return np.asarray(1 / (costs.hit * self.correction.at((np.log(costs.hit), 0.0), prompt_set)), np.float64)
