"""Speed-up by temperature, for one arm against one baseline on one prompt set."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile

from bench.engines.local.strategies import Arm
from bench.experiments.speculation.spec import CONTROL, Timed, TimedBlock
from bench.runs.resampler import Resampler
from bench.runs.run import Run, grouped, once
from bench.stats.bootstrap import Estimate, Samples
from bench.stats.crossover import Crossover, find_crossover
from bench.stats.verdict import WORTH_HAVING, Advice, Gain, Verdict, decide, noise_floor


def baseline_seconds(block: TimedBlock, candidate: str, baseline: str) -> float:
    """What the baseline would take for the candidate's tokens. The first is the prefill's, and isn't counted."""
    ours, theirs = block.arms[candidate], block.arms[baseline]
    return theirs.seconds * (ours.tokens - 1) / (theirs.tokens - 1)


def block_speedup(block: TimedBlock, candidate: str, baseline: str) -> float:
    return baseline_seconds(block, candidate, baseline) / block.arms[candidate].seconds


def having(blocks: Sequence[TimedBlock], *arms: str) -> list[TimedBlock]:
    """The blocks in which all of `arms` ran, and took at least one step."""
    return [block for block in blocks if all(arm in block.arms and block.arms[arm].tokens > 1 for arm in arms)]


def all_blocks(run: Run, study: Timed) -> list[TimedBlock]:
    """With those that were added near its crossover."""
    parts = [study, *(other for other in run.planned(Timed) if other.focuses == study.name)]
    return [block for part in parts for block in run.blocks_of(part)]


def speedup_samples(resampler: Resampler, blocks: Sequence[TimedBlock], candidate: str, baseline: str) -> Samples:
    """Total time over total time: a median would hide the misses."""
    return resampler.ratio(
        blocks,
        lambda block: baseline_seconds(block, candidate, baseline),
        lambda block: block.arms[candidate].seconds,
    )


def study_floor(run: Run, study: Timed, pairs: int) -> float:
    """How far from 1 plain against plain would come out, 19 times in 20, over this many pairs of the study."""
    baseline = study.comparisons[0][1]
    blocks = having(all_blocks(run, study), CONTROL, baseline)
    baselines = [baseline_seconds(block, CONTROL, baseline) for block in blocks]
    return noise_floor(baselines, [block.arms[CONTROL].seconds for block in blocks], pairs)


@dataclass(frozen=True, eq=False)
class Rung:
    temperature: float
    blocks: list[TimedBlock]
    samples: Samples
    floor: float

    @cached_property
    def speedup(self) -> Estimate:
        return Estimate.of(self.samples)

    @cached_property
    def gain(self) -> Gain:
        pairs = len({(block.study, block.pair) for block in self.blocks})
        return Gain(
            self.speedup, pairs, self.floor, "" if math.isnan(self.temperature) else f"at T = {self.temperature:g}"
        )

    @property
    def verdict(self) -> Verdict:
        return self.gain.verdict


@dataclass(frozen=True, eq=False)
class Curve:
    study: Timed
    prompt_set: str
    candidate: str
    baseline: str
    rungs: list[Rung]
    resampler: Resampler
    candidates: int  # the run's curves that advice could rest on

    @property
    def arm(self) -> Arm:
        return self.study.arm(self.candidate)

    @property
    def against(self) -> Arm:
        return self.study.arm(self.baseline)

    @property
    def swaps_sampler(self) -> bool:
        return self.arm.sampler != self.against.sampler

    @property
    def temperatures(self) -> list[float]:
        return [rung.temperature for rung in self.rungs]

    def at(self, temperature: float) -> Rung | None:
        return next((rung for rung in self.rungs if rung.temperature == temperature), None)

    def _as_one(self, rungs: Sequence[Rung]) -> Rung:
        blocks = [block for rung in rungs for block in rung.blocks]
        floor = rungs[0].floor * math.sqrt(len(rungs[0].blocks) / len(blocks))
        return Rung(math.nan, blocks, speedup_samples(self.resampler, blocks, self.candidate, self.baseline), floor)

    @cached_property
    def pooled(self) -> Rung:
        """All rungs as one, for a speed-up that temperature hardly moves."""
        return self._as_one(self.rungs)

    @property
    def ladder(self) -> list[Rung]:
        """The rungs that a crossover rests on.

        One of a single pair has no interval. One between two rungs with over twice its pairs would only add noise.
        """
        rungs = [rung for rung in self.rungs if len(rung.blocks) > 1] or self.rungs
        pairs = [len(rung.blocks) for rung in rungs]
        beside = [min(max(pairs[:at], default=0), max(pairs[at + 1 :], default=0)) for at in range(len(rungs))]
        return [rung for rung, most in zip(rungs, beside, strict=True) if 2 * len(rung.blocks) >= most]

    def _falls_to(self, level: float) -> Crossover:
        rungs, falls = self.ladder, self.arm.way.guesses
        cool = list(takewhile(lambda rung: rung.gain.against(level) != "loses", rungs))
        found = find_crossover(
            [rung.temperature for rung in rungs],
            [rung.samples / level for rung in rungs],
            [len(rung.blocks) for rung in rungs],
            [rung.gain.against(level) for rung in rungs],
            falls,
            pays_together=falls and bool(cool) and self._as_one(cool).gain.against(level) == "pays",
        )
        # Neither can be said of a curve whose end was timed, but has no interval.
        ends = {"never pays": rungs[0] is self.rungs[0], "pays throughout": rungs[-1] is self.rungs[-1]}
        return found if ends.get(found.outcome, True) else replace(found, outcome="bounded")

    @cached_property
    def crossover(self) -> Crossover:
        return self._falls_to(1)

    @cached_property
    def fades(self) -> Crossover:
        """Where the gain is no longer worth having. Drafts rarely lose outright."""
        return self._falls_to(WORTH_HAVING)

    @property
    def _cool(self) -> list[Rung]:
        """Those short of the first clear loss, or else that loss."""
        return list(takewhile(lambda rung: rung.verdict != "loses", self.rungs)) or self.rungs[:1]

    @cached_property
    def advice(self) -> Advice:
        """On switching it on up to its gate."""
        return decide([rung.gain for rung in self._cool], candidates=self.candidates)

    @property
    def gate(self) -> float | None:
        """The last rung that is a clear win, short of any clear loss."""
        wins = [rung.temperature for rung in self._cool if rung.verdict == "pays"]
        return wins[-1] if self.advice.verdict == "on" else None

    def verdict_at(self, rung: Rung) -> Verdict:
        """For a sentence that a user acts on, so allowing for the other cells that could have been picked."""
        if rung.verdict == "pays":
            return (
                "pays" if self.gate is not None and rung.temperature <= self.gate else rung.gain.against(1, self.looks)
            )
        return rung.gain.against(1, self.candidates)

    @property
    def looks(self) -> int:
        return self.candidates * len(self.rungs)

    def rate(self, rung: Rung, above: str, below: str) -> Estimate:
        """One of the candidate's counts over another, such as hits over guesses."""

        def count(name: str) -> Callable[[TimedBlock], float]:
            return lambda block: getattr(block.arms[self.candidate], name)

        return Estimate.of(self.resampler.ratio(rung.blocks, count(above), count(below), 1))


def _candidates(run: Run) -> int:
    """Advice rests on the best plain baseline, on a model's own head, and where there are any, on realistic prompts."""
    cells = [
        run.is_realistic(name)
        for study in run.measured(Timed)
        for _, baseline in study.comparisons
        for name in study.sets
        if study.arm(baseline).threads == "best" and not study.vocabulary
    ]
    return sum(cells) or len(cells) or 1


def curve_of(run: Run, study: Timed, prompt_set: str, candidate: str, baseline: str) -> Curve | None:
    blocks = having([block for block in all_blocks(run, study) if block.set == prompt_set], candidate, baseline)
    if not blocks:
        return None
    resampler, rungs = Resampler(blocks, f"{study.name} {prompt_set}"), []
    for temperature, cell in sorted(grouped(blocks, lambda block: block.temperature).items()):
        samples = speedup_samples(resampler, cell, candidate, baseline)
        rungs.append(Rung(temperature, cell, samples, study_floor(run, study, len(cell))))
    return Curve(study, prompt_set, candidate, baseline, rungs, resampler, _candidates(run))


@once
def all_curves(run: Run) -> list[Curve]:
    cells = [(study, name, *pair) for study in run.measured(Timed) for pair in study.comparisons for name in study.sets]
    return [curve for cell in cells if (curve := curve_of(run, *cell))]


def guessing(run: Run) -> list[Curve]:
    """Optimistic forward's curves, and those of a faster sampler that stand beside them."""
    return [c for c in all_curves(run) if c.study.purpose == "curve" and any(arm.way.guesses for arm in c.study.arms)]


def drafting(run: Run) -> list[Curve]:
    return [
        curve
        for curve in all_curves(run)
        if curve.arm.way.drafts and curve.study.purpose != "batch" and curve.study.batch == 1
    ]


@once
def panels(run: Run) -> list[list[Curve]]:
    """For each model and head, the curves of its first study's main comparison: one for each prompt set."""
    groups = grouped(guessing(run), lambda curve: (curve.study.model, curve.study.vocabulary)).values()
    return [
        [c for c in own if c.study is own[0].study and c.arm == own[0].arm and c.against == own[0].against]
        for own in groups
    ]
