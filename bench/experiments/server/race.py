"""Each candidate against the baseline: by prompt set, temperature and load."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Literal

import numpy as np

from bench.engines.records import Server
from bench.experiments.server.flaws import Flaw, flaws_of
from bench.experiments.server.paired import (
    Figures,
    Match,
    Measure,
    figures,
    first_token,
    matches,
    per_token,
    speedup_samples,
    throughput,
    whole_request,
)
from bench.experiments.server.spec import CONTROL, Race, RaceBlock
from bench.runs.resampler import Resampler
from bench.runs.run import Run, grouped, once
from bench.stats.bootstrap import Estimate, Samples
from bench.stats.crossover import find_crossover
from bench.stats.stand_in import Judgement, judge, overall
from bench.stats.verdict import Gain, Verdict, last_win, lasting_loss, noise_floor

_FELT_SECONDS, _FELT_SHARE = 0.1, 0.1  # a first token that is later by less than either goes unnoticed

Axis = Literal["temperature", "concurrency"]


def is_repeat(match: Match) -> bool:
    return isinstance(match.source, RaceBlock) and match.source.repeated


@dataclass(frozen=True)
class RaceCell:
    server: Server
    prompt_set: str
    temperature: float
    concurrency: int
    blocks: list[RaceBlock]
    matches: list[Match]  # none where every pair failed
    controls: list[Match]  # the baseline against itself, at this load
    resampler: Resampler

    @property
    def dropped(self) -> int:
        return len(self.blocks) - len(self.matches)

    @property
    def where(self) -> str:
        return f"on {self.prompt_set} at T = {self.temperature:g} and concurrency {self.concurrency}"

    def gain_in(self, what: str, measure: Measure, found: Sequence[Match] | None = None) -> Gain:
        found, noise = found or self.matches, [*map(measure, self.controls)]
        floor = noise_floor([own[0] for own in noise], [own[1] for own in noise], len(found))
        speedup = Estimate.of(speedup_samples(self.resampler, found, measure))
        return Gain(speedup, len(found), floor, f"{what} {self.where}")

    @cached_property
    def samples(self) -> Samples:
        return speedup_samples(self.resampler, self.matches)

    @cached_property
    def gain(self) -> Gain:
        return self.gain_in("by time per token", per_token)

    @property
    def speedup(self) -> Estimate:
        return self.gain.speedup

    @cached_property
    def others(self) -> list[Gain]:
        """What else a user feels."""
        found = [self.gain_in("by throughput", throughput), self.gain_in("by the whole request's time", whole_request)]
        theirs, ours = np.sum([*map(first_token, self.matches)], axis=0)
        if ours - theirs > max(_FELT_SECONDS * sum(len(match.ours) for match in self.matches), _FELT_SHARE * theirs):
            found.append(self.gain_in("by the wait for the first token", first_token))
        return found

    @cached_property
    def flaws(self) -> list[Flaw]:
        return flaws_of(self.server.name, self.blocks, self.matches, self.resampler)

    @cached_property
    def verdict(self) -> Verdict:
        """A clear loss in anything outweighs time per token, and answers of another kind show nothing."""
        if not self.matches or self.flaws:
            return "unresolved"
        return "loses" if any(gain.verdict == "loses" for gain in self.others) else self.gain.verdict

    @property
    def outcome(self) -> str:
        has_failed = not self.matches or any(flaw.kind == "fails" and flaw.is_clear for flaw in self.flaws)
        return "failed" if has_failed else self.verdict

    @cached_property
    def ours(self) -> Figures:
        return figures(self.resampler, self.matches, 0)

    @cached_property
    def baseline(self) -> Figures:
        return figures(self.resampler, self.matches, 1)

    @property
    def throughput_speedup(self) -> Estimate:
        return Estimate.of(self.ours.tokens_per_second / self.baseline.tokens_per_second)

    @property
    def repeats(self) -> int:
        return sum(map(is_repeat, self.matches))

    @property
    def is_flattered(self) -> bool:
        return bool(self.server.may_remember and self.repeats)


def _cells(run: Run, study: Race) -> list[RaceCell]:
    """One server alone is set against itself, which gives its own figures."""
    blocks, baseline, found = run.blocks_of(study), study.baseline.name, []
    by_cell = grouped(blocks, lambda block: (block.set, block.temperature, block.concurrency))
    resamplers = {name: Resampler(own, name) for name, own in grouped(blocks, lambda block: block.set).items()}
    controls = grouped(matches(blocks, CONTROL, baseline) if study.candidates else (), lambda m: m.source.concurrency)
    places = product(study.sets, study.temperatures, study.concurrency)
    for server, (name, temperature, load) in product(study.candidates or study.servers, places):
        if own := by_cell.get((name, temperature, load)):
            kept = matches(own, server.name, baseline)
            found.append(RaceCell(server, name, temperature, load, own, kept, controls.get(load, []), resamplers[name]))
    return found


@once
def tried_cells(run: Run) -> list[RaceCell]:
    return [cell for study in run.measured(Race) for cell in _cells(run, study)]


def cells(run: Run) -> list[RaceCell]:
    """Those with something to time."""
    return [cell for cell in tried_cells(run) if cell.matches]


@dataclass(frozen=True)
class Series:
    """Cells that differ only along one axis, and where the gain ends on it."""

    axis: Axis
    cells: Sequence[RaceCell]

    def places(self, verdict: Verdict | None = None) -> list[float]:
        return [getattr(cell, self.axis) for cell in self.cells if verdict in (None, cell.verdict)]

    @property
    def _verdicts(self) -> dict[float, Verdict]:
        return {getattr(cell, self.axis): cell.verdict for cell in self.cells}

    @property
    def pays_up_to(self) -> float | None:
        return last_win(self._verdicts)

    @property
    def loses_from(self) -> float | None:
        return lasting_loss(self._verdicts)

    @cached_property
    def crossing(self) -> Estimate | None:
        if self.pays_up_to is None or self.loses_from is None:
            return None
        samples, pairs = [cell.samples for cell in self.cells], [len(cell.matches) for cell in self.cells]
        found = find_crossover(self.places(), samples, pairs, [cell.verdict for cell in self.cells], falls=False)
        return found.temperature if found.outcome == "crosses" else None


def lines(own: Sequence[RaceCell], axis: Axis) -> list[Series]:
    other = "concurrency" if axis == "temperature" else "temperature"
    groups = grouped(own, lambda cell: (cell.server.name, cell.prompt_set, getattr(cell, other)))
    return [Series(axis, group) for group in groups.values()]


@dataclass(frozen=True)
class SetGap:
    ours: RaceCell
    real: RaceCell
    ratio: Estimate  # of their speed-ups
    judgement: Judgement


@dataclass(frozen=True)
class SetComparison:
    """Does one set stand in fairly for the last?"""

    gaps: list[SetGap]

    @property
    def judgement(self) -> Judgement:
        return overall(gap.judgement for gap in self.gaps)


def _gap(ours: RaceCell, real: RaceCell, looks: int) -> SetGap:
    ratio = Estimate.of(ours.samples / real.samples)
    return SetGap(ours, real, ratio, judge(ratio, min(len(ours.matches), len(real.matches)), looks))


def comparisons(run: Run, study: Race) -> list[SetComparison]:
    """Against the last set that isn't synthetic."""
    real_set = next((name for name in reversed(study.sets) if run.is_realistic(name)), study.sets[-1])
    real = {(c.server.name, c.temperature, c.concurrency): c for c in cells(run) if c.prompt_set == real_set}
    looks = [
        (cell, other)
        for cell in cells(run)
        if cell.prompt_set != real_set and (other := real.get((cell.server.name, cell.temperature, cell.concurrency)))
    ]
    groups = grouped(looks, lambda look: (look[0].server.name, look[0].prompt_set)).values()
    return [SetComparison([_gap(*look, len(group)) for look in group]) for group in groups]
