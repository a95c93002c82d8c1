"""Each candidate against the baseline: by prompt set, temperature and load."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Literal

import numpy as np
import pandas as pd

from bench.engines.records import Server
from bench.experiments.server.counts import DraftCounts, Drawn
from bench.experiments.server.flaws import Flaw, flaws_of
from bench.experiments.server.paired import (
    Figures,
    Match,
    Measure,
    figures,
    first_token,
    matches,
    per_token,
    sample_factor,
    speedup_samples,
    throughput,
    whole_request,
)
from bench.experiments.server.spec import CONTROL, Race, RaceBlock, RequestKind
from bench.runs.resampler import Resampler
from bench.runs.run import Run, grouped, once
from bench.stats.bootstrap import Estimate, Samples
from bench.stats.compare import Comparison, noise_floor
from bench.stats.crossover import find_crossover
from bench.stats.stand_in import Judgement, judge, overall
from bench.stats.verdict import Verdict, last_win, lasting_loss

_FELT_SECONDS, _FELT_SHARE = 0.1, 0.1  # a first token that is later by less than either goes unnoticed
_MOST_KINDS = 12
_KINDS: dict[str, Callable[[RequestKind], str]] = {
    "category": lambda kind: kind.category or "none",
    "temperature": lambda kind: "not logged" if kind.temperature is None else f"{kind.temperature:g}",
    "schema": lambda kind: "yes" if kind.has_schema else "no",
}

Axis = Literal["temperature", "concurrency"]


def is_repeat(match: Match) -> bool:
    return isinstance(match.source, RaceBlock) and match.source.repeated


@dataclass(frozen=True)
class RaceCell:
    server: Server
    against: Server
    prompt_set: str
    temperature: float | None  # None for each request's own
    concurrency: int
    blocks: list[RaceBlock]
    matches: list[Match]  # none where every pair failed
    controls: list[Match] | None  # the baseline against itself, at this load. None where no control was run
    resampler: Resampler
    counts: DraftCounts

    @property
    def dropped(self) -> int:
        return len(self.blocks) - len(self.matches)

    @property
    def place(self) -> str:
        temperature = "" if self.temperature is None else f"T = {self.temperature:g} and "
        return f"{temperature}concurrency {self.concurrency}"

    @property
    def where(self) -> str:
        return f"on {self.prompt_set} at {self.place}"

    def _gain(self, what: str, measure: Measure, samples: Samples, pairs: int) -> Comparison:
        control = pd.DataFrame(map(measure, self.controls or ()), columns=["baseline_seconds", "seconds"])
        control["id"] = control.index
        floor = 0.0 if self.controls is None else noise_floor(control, pairs)
        return Comparison(Estimate.of(samples), pairs, floor, f"{what} {self.where}")

    def _timed(self, found: Sequence[Match], measure: Measure = per_token) -> Samples:
        return speedup_samples(self.resampler, found, measure) * sample_factor(found)

    def gain_in(self, what: str, measure: Measure, found: Sequence[Match] | None = None) -> Comparison:
        found = found or self.matches
        return self._gain(what, measure, self._timed(found, measure), len(found))

    @cached_property
    def samples(self) -> Samples:
        return self._timed(self.matches) * self.counts.factor(self.resampler, self.matches)

    @cached_property
    def gain(self) -> Comparison:
        return self._gain("by time per token", per_token, self.samples, len(self.matches))

    @cached_property
    def request_gain(self) -> Comparison:
        return self.gain_in("by the whole request's time", whole_request)

    def by_kind(self) -> Iterator[tuple[str, str, int, Estimate]]:
        """By what, which value, how many requests, and their speed-up. What all requests share is left out."""
        for by, label in _KINDS.items():
            sizes = Counter(label(kind) for match in self.matches for kind in match.kinds)
            for value, size in sorted(sizes.most_common(_MOST_KINDS)) if len(sizes) > 1 else ():
                parts = [match.only([label(kind) == value for kind in match.kinds]) for match in self.matches]
                yield by, value, size, Estimate.of(self._timed([own for own in parts if own.ours]))

    @property
    def speedup(self) -> Estimate:
        return self.gain.speedup

    @cached_property
    def others(self) -> list[Comparison]:
        """What else a user feels."""
        found = [self.gain_in("by throughput", throughput), self.request_gain]
        theirs, ours = np.sum([*map(first_token, self.matches)], axis=0)
        if ours - theirs > max(_FELT_SECONDS * sum(len(match.ours) for match in self.matches), _FELT_SHARE * theirs):
            found.append(self.gain_in("by the wait for the first token", first_token))
        return found

    @cached_property
    def flaws(self) -> list[Flaw]:
        return flaws_of(self.server.name, self.against.name, self.blocks, self.matches, self.resampler)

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


def _untimed(server: Server, blocks: Sequence[RaceBlock]) -> list[Drawn]:
    """Each is a draw of its own, but for its place on the ladder."""
    return [
        Drawn("untimed", block.pair * len(block.counted[server.name]) + index, [reply])
        for block in blocks
        for index, reply in enumerate(block.counted.get(server.name, ()))
        if not reply.fault
    ]


def _counts(server: Server, blocks: Sequence[RaceBlock], found: Sequence[Match]) -> DraftCounts:
    """Only a run that drew each load's prompts apart has kinds."""
    least = min((match.source.concurrency for match in found), default=0)
    answers = [*map(Drawn.of, found), *_untimed(server, blocks)]
    return DraftCounts(answers, [match for match in found if match.source.concurrency == least and blocks[0].kinds])


def cells_of(study: Race, blocks: Sequence[RaceBlock]) -> list[RaceCell]:
    """One server alone is set against itself, which gives its own figures."""
    baseline, found = study.baseline.name, []
    controls = grouped(matches(blocks, CONTROL, baseline), lambda match: match.source.concurrency)
    for server, name in product(study.candidates or study.servers, study.sets):
        of_set = [block for block in blocks if block.set == name and server.name in block.arms]
        resampler = Resampler([*matches(of_set, baseline, baseline), *_untimed(server, of_set)], name)
        for temperature in study.temperatures_of(name):
            met = [block for block in of_set if block.temperature == temperature]
            counts = _counts(server, met, matches(met, server.name, baseline))
            for load, own in sorted(grouped(met, lambda block: block.concurrency).items()):
                kept, noise = matches(own, server.name, baseline), controls.get(load, []) if study.has_control else None
                place = name, temperature, load
                found.append(RaceCell(server, study.baseline, *place, own, kept, noise, resampler, counts))
    return found


@once
def tried_cells(run: Run) -> list[RaceCell]:
    return [cell for study in run.measured(Race) for cell in cells_of(study, run.blocks_of(study))]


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
        sweep = {getattr(cell, self.axis): Comparison.of(cell.samples, len(cell.matches)) for cell in self.cells}
        found = find_crossover(sweep, verdicts=[cell.verdict for cell in self.cells])
        return found.temperature if found.outcome == "crosses" else None


def lines(own: Sequence[RaceCell], axis: Axis) -> list[Series]:
    other = "concurrency" if axis == "temperature" else "temperature"
    placed = [cell for cell in own if getattr(cell, axis) is not None]
    groups = grouped(placed, lambda cell: (cell.server.name, cell.prompt_set, getattr(cell, other)))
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
    is_mix = real_set in study.as_logged
    looks = [
        (cell, other)
        for cell in cells(run)
        if cell.prompt_set != real_set
        and (other := real.get((cell.server.name, None if is_mix else cell.temperature, cell.concurrency)))
    ]
    groups = grouped(looks, lambda look: (look[0].server.name, look[0].prompt_set)).values()
    return [SetComparison([_gap(*look, len(group)) for look in group]) for group in groups]
