"""The clock-free curves: hit rate, what a draft of fixed length would gain, and what the text is like."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bench.engines.local.strategies import STRATEGIES
from bench.experiments.speculation.counted.spec import Curves
from bench.lab.records import AnswerBlock, Text
from bench.runs.records import Study
from bench.runs.resampler import Resampler
from bench.runs.run import Run, grouped, once
from bench.stats.bootstrap import Samples

REFERENCE_LENGTH = 8  # the draft length at which sets are compared


class DraftTotals(NamedTuple):
    """Totals for one answer under drafts of a fixed length. Its first token is the prefill's."""

    tokens: float
    steps: float
    drafted: float
    accepted: float


def replay_lookup(runs: Sequence[int], length: int) -> DraftTotals:
    place, steps, drafted, accepted = 1, 0, 0, 0
    while place < len(runs):
        draft = 0 if runs[place] < 0 else min(length, len(runs) - place - 1)
        taken = min(max(runs[place], 0), draft)
        place, steps, drafted, accepted = place + taken + 1, steps + 1, drafted + draft, accepted + taken
    return DraftTotals(len(runs) - 1, steps, drafted, accepted)


def replay_draft(chances: Sequence[float], length: int) -> DraftTotals:
    """Expected totals, where `chances[i]` is that of token i having been an accepted draft."""
    starts = np.zeros(len(chances) + 1)  # the chance that a step starts at each place
    starts[1] = 1
    steps = drafted = accepted = 0.0
    for place in range(1, len(chances)):
        draft, reached = min(length, len(chances) - place - 1), starts[place]
        steps, drafted = steps + reached, drafted + reached * draft
        for index in range(draft):
            starts[place + index + 1] += reached * (1 - chances[place + index])
            reached *= chances[place + index]
            accepted += reached
        starts[place + draft + 1] += reached
    return DraftTotals(len(chances) - 1, steps, drafted, accepted)


def replay(text: Text, strategy: str, length: int) -> DraftTotals:
    way = STRATEGIES[strategy]
    return (replay_draft if way.needs_draft_model else replay_lookup)(getattr(text, way.scored_as), length)


@dataclass(frozen=True)
class TextCell:
    """The answers to one prompt set at one temperature."""

    study: Study[Any]
    prompt_set: str
    temperature: float
    blocks: Sequence[AnswerBlock]
    resampler: Resampler

    def mean(self, name: str, most: float = 1.0) -> Samples:
        """A measure of the text, weighted by length."""
        return self.resampler.ratio(
            self.blocks, lambda b: getattr(b.text, name) * b.text.tokens, lambda b: b.text.tokens, most
        )

    @cached_property
    def hit_rate(self) -> Samples:
        return self.mean("hit_rate")

    def hit_rate_within(self, length: int) -> Samples:
        marks = {block.id: block.text.hit_rate_within(length) for block in self.blocks}
        return self.resampler.ratio(self.blocks, lambda b: marks[b.id][0] * marks[b.id][1], lambda b: marks[b.id][0], 1)

    def _replayed(self, strategy: str, above: str, below: str, most: float | None) -> Samples:
        totals = {block.id: replay(block.text, strategy, REFERENCE_LENGTH)._asdict() for block in self.blocks}
        return self.resampler.ratio(self.blocks, lambda b: totals[b.id][above], lambda b: totals[b.id][below], most)

    def tokens_per_step(self, strategy: str) -> Samples:
        return self._replayed(strategy, "tokens", "steps", None)

    def acceptance(self, strategy: str) -> Samples:
        return self._replayed(strategy, "accepted", "drafted", 1)


def text_cells(study: Study[Any], answers: Sequence[AnswerBlock]) -> list[TextCell]:
    cells = []
    for name in study.sets:
        blocks = [block for block in answers if block.set == name]
        resampler, rungs = Resampler(blocks, f"{study.name} {name}"), grouped(blocks, lambda block: block.temperature)
        cells += [TextCell(study, name, temperature, rungs[temperature], resampler) for temperature in sorted(rungs)]
    return cells


@once
def texts_by_model(run: Run) -> dict[str, list[TextCell]]:
    studies = [study for study in run.measured(Curves) if not study.for_drafts]
    return {study.model: text_cells(study, run.blocks_of(study)) for study in studies}


def texts(run: Run) -> list[TextCell]:
    return [cell for cells in texts_by_model(run).values() for cell in cells]
