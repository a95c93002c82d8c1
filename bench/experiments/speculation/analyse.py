"""Speed-up by temperature, for one arm against one baseline on one prompt set."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile

import numpy as np

from bench.engines.local.strategies import Arm
from bench.experiments.speculation.estimate import Estimator
from bench.experiments.speculation.pairs import all_blocks, having, speedup_samples, study_floor
from bench.experiments.speculation.projection import projector_for
from bench.experiments.speculation.spec import Timed, TimedBlock
from bench.lab.records import AnswerBlock, often_loops
from bench.runs.resampler import Resampler
from bench.runs.run import Run, grouped, once
from bench.stats.advice import Advice, decide
from bench.stats.bootstrap import Estimate, Samples
from bench.stats.compare import Comparison
from bench.stats.crossover import Crossover, find_crossover
from bench.stats.verdict import WORTH_HAVING, Verdict, last_win, side_of

_LEAST_ANSWERS, _LEAST_CHECKING_PAIRS = 2, 5


@dataclass(frozen=True, eq=False)
class Rung:
    temperature: float
    samples: Samples
    count: int  # the prompts or pairs that the estimate rests on
    floor: float
    blocks: list[TimedBlock]
    answers: Sequence[AnswerBlock] = ()  # counted. With none, the estimate is the clock's alone
    contradicts: bool = False  # its pairs rule the projection out, so the estimate is theirs

    @cached_property
    def speedup(self) -> Estimate:
        return Estimate.of(self.samples)

    @cached_property
    def gain(self) -> Comparison:
        return Comparison(
            self.speedup, self.count, self.floor, "" if math.isnan(self.temperature) else f"at T = {self.temperature:g}"
        )

    @property
    def verdict(self) -> Verdict:
        return self.gain.verdict

    @property
    def loops(self) -> bool:
        return often_loops(self.answers or self.blocks)


@dataclass(frozen=True, eq=False)
class Curve:
    study: Timed
    prompt_set: str
    candidate: str
    baseline: str
    rungs: list[Rung]
    checks: list[Rung]  # from the timed pairs alone, wherever there are any
    resampler: Resampler  # of its timed pairs
    candidates: int  # the run's curves that advice could rest on
    estimator: Estimator | None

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

    @property
    def blocks(self) -> list[TimedBlock]:
        return [block for rung in self.checks for block in rung.blocks]

    def _cool_rungs_pay(self, rungs: Sequence[Rung], level: float) -> bool:
        """Taken as one, where each alone has too few pairs to show it."""
        if not (blocks := [block for rung in rungs for block in rung.blocks]):
            return False
        speedup = Estimate.of(speedup_samples(self.resampler, blocks, self.candidate, self.baseline))
        floor = rungs[0].floor * math.sqrt(rungs[0].count / len(blocks))
        return Comparison(speedup, len(blocks), floor).against(level) == "pays"

    @property
    def ladder(self) -> list[Rung]:
        """The rungs that a crossover rests on.

        One with no interval is left out. One between two rungs with over twice its count would only add noise.
        """
        rungs = [rung for rung in self.rungs if rung.count > 1] or self.rungs
        counts = [rung.count for rung in rungs]
        beside = [min(max(counts[:at], default=0), max(counts[at + 1 :], default=0)) for at in range(len(rungs))]
        return [rung for rung, most in zip(rungs, beside, strict=True) if 2 * rung.count >= most]

    def _from_zero(self, greedy: Samples, level: float) -> Crossover:
        """The curve is known down to T = 0, so a crossover that might not exist has 0 as its lower bound."""
        rungs = self.ladder
        curve = [greedy / level, *(rung.samples / level for rung in rungs)]
        counts = [100 * max(rung.count for rung in rungs), *(rung.count for rung in rungs)]
        sides = [side_of(Estimate.of(samples), 1) for samples in curve]
        found = find_crossover(
            {
                t: Comparison.of(c, n)
                for t, c, n in zip([0, *(rung.temperature for rung in rungs)], curve, counts, strict=True)
            },
            1,
            True,
            True,
            sides,
        )
        if found.outcome == "never pays" or not math.isfinite(found.temperature.high):
            return found
        samples = np.maximum(found.samples, 0)
        return Crossover("crosses", Estimate.of(samples), samples)

    def _falls_to(self, level: float) -> Crossover:
        rungs, falls = self.ladder, self.arm.traits.is_optimistic
        greedy = self.estimator.when_every_guess_hits(self.prompt_set) if self.estimator else None
        if greedy is not None and sum(bool(rung.answers) for rung in rungs) > 1:
            return self._from_zero(greedy, level)
        cool = list(takewhile(lambda rung: rung.gain.against(level) != "loses", rungs))
        found = find_crossover(
            {rung.temperature: Comparison.of(rung.samples, rung.count, rung.floor) for rung in rungs},
            level,
            falls,
            pays_at_first=falls and self._cool_rungs_pay(cool, level),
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
        """On switching it on up to `pays_up_to`. Any speculation wins on a loop, so those rungs are no evidence."""
        gains = [rung.gain for rung in self._cool if self.swaps_sampler or not (rung.loops and rung.verdict == "pays")]
        loops = ["It pays only where many answers loop. Try a repetition penalty."] * (not gains)
        return decide(gains, doubts=loops, candidates=self.candidates)

    @property
    def pays_up_to(self) -> float | None:
        return (
            last_win({rung.temperature: rung.verdict for rung in self.rungs}) if self.advice.verdict == "on" else None
        )

    def verdict_at(self, rung: Rung) -> Verdict:
        """For a sentence that a user acts on, so allowing for the other cells that could have been picked."""
        if rung.verdict != "pays":
            return rung.gain.against(1, self.candidates)
        is_advised = self.pays_up_to is not None and rung.temperature <= self.pays_up_to
        return "pays" if is_advised else rung.gain.against(1, self.candidates * len(self.rungs))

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
        if study.arm(baseline).threads != "reserved" and not study.vocabulary
    ]
    return sum(cells) or len(cells) or 1


def _estimator(run: Run, study: Timed, candidate: str, baseline: str) -> Estimator | None:
    if not (projector := projector_for(run, study, candidate, baseline)):
        return None
    blocks = [block for block in having(all_blocks(run, study), candidate, baseline) if projector.of_pair(block)]
    return Estimator(run, projector, baseline, blocks) if blocks else None


def _contradicts(timed: Samples, estimate: Samples, pairs: int, looks: int) -> bool:
    return (
        pairs >= _LEAST_CHECKING_PAIRS
        and Comparison(Estimate.of(timed / estimate), pairs).against(1, 5 * looks) != "unresolved"
    )


def _curve(
    run: Run, study: Timed, name: str, candidate: str, baseline: str, estimator: Estimator | None
) -> Curve | None:
    blocks = having([block for block in all_blocks(run, study) if block.set == name], candidate, baseline)
    answers = [block for block in estimator.answers if block.set == name] if estimator else []
    resampler, checks = Resampler(blocks, f"{study.name} {name}"), {}
    for temperature, own in sorted(grouped(blocks, lambda block: block.temperature).items()):
        samples = speedup_samples(resampler, own, candidate, baseline)
        checks[temperature] = Rung(temperature, samples, len(own), study_floor(run, study, len(own)), own)
    rungs = {} if study.is_sparse and answers else dict(checks)  # a stray pair or two is no part of the curve
    for temperature, counted in grouped(answers, lambda block: block.temperature).items():
        # Any speculation wins on a loop. Synthetic sets keep theirs, since that is how they mislead.
        if without_loops := run.is_realistic(name) and often_loops(counted):
            counted = [block for block in counted if not block.text.loops]
        if estimator and (count := estimator.draws_in(counted)) >= _LEAST_ANSWERS:
            samples, check = estimator.speedup(counted), checks.get(temperature)
            floor = study_floor(run, study, estimator.pairs)
            rungs[temperature] = Rung(temperature, samples, count, floor, check.blocks if check else [], counted)
            looks = len(study.sets) * len(checks)
            if check and not without_loops and _contradicts(check.samples, samples, check.count, looks):
                rungs[temperature] = replace(check, contradicts=True)
    if not (ladder := [rung for _, rung in sorted((rungs or checks).items())]):
        return None
    return Curve(study, name, candidate, baseline, ladder, [*checks.values()], resampler, _candidates(run), estimator)


@once
def all_curves(run: Run) -> list[Curve]:
    curves: list[Curve | None] = []
    for study in run.measured(Timed):
        for pair in study.comparisons:
            estimator = _estimator(run, study, *pair)
            curves += [_curve(run, study, name, *pair, estimator) for name in study.sets]
    return [curve for curve in curves if curve]


def guessing(run: Run) -> list[Curve]:
    """Optimistic forward's curves, and those of a faster sampler that stand beside them."""
    return [
        c
        for c in all_curves(run)
        if c.study.purpose == "curve" and any(arm.traits.is_optimistic for arm in c.study.arms)
    ]


def drafting(run: Run) -> list[Curve]:
    return [
        curve
        for curve in all_curves(run)
        if curve.arm.traits.drafts and curve.study.purpose != "batch" and curve.study.batch == 1
    ]


@once
def panels(run: Run) -> list[list[Curve]]:
    """For each model and head, the curves of its first study's main comparison: one for each prompt set."""
    groups = grouped(guessing(run), lambda curve: (curve.study.model, curve.study.vocabulary)).values()
    return [
        [c for c in own if c.study is own[0].study and c.arm == own[0].arm and c.against == own[0].against]
        for own in groups
    ]
