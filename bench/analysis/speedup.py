"""Speed-up by temperature, for one arm against one baseline on one prompt set."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bench.analysis.bootstrap import Estimate, Resampler, Samples, student_factor
from bench.analysis.crossover import Crossover, Verdict, find_crossover, speedup_crossing
from bench.plan import CONTROL, Study
from bench.results.run import Block, Run


def baseline_seconds(block: Block, candidate: str, baseline: str) -> float:
    """What the baseline would take for the candidate's tokens. The first is the prefill's, and isn't counted."""
    ours, theirs = block["arms"][candidate], block["arms"][baseline]
    return float(theirs["seconds"] * (ours["tokens"] - 1) / (theirs["tokens"] - 1))


def block_speedup(block: Block, candidate: str, baseline: str) -> float:
    return float(baseline_seconds(block, candidate, baseline) / block["arms"][candidate]["seconds"])


def having(blocks: Sequence[Block], *arms: str) -> list[Block]:
    """The blocks in which all of `arms` ran, and took at least one step."""
    return [block for block in blocks if all(block["arms"].get(arm, {}).get("tokens", 0) > 1 for arm in arms)]


def speedup_samples(resampler: Resampler, blocks: Sequence[Block], candidate: str, baseline: str) -> Samples:
    """Total time over total time: a median would hide the misses."""
    return resampler.ratio(
        blocks,
        lambda block: baseline_seconds(block, candidate, baseline),
        lambda block: block["arms"][candidate]["seconds"],
    )


def noise_floor(run: Run, study: Study, pairs: int) -> float:
    """How far from 1 plain against plain would come out, 19 times in 20, over this many pairs of the study."""
    baseline = study.comparisons[0][1]
    blocks = having(run.blocks_of(study), CONTROL, baseline)
    if not blocks:
        return math.inf
    errors = np.log([block_speedup(block, CONTROL, baseline) for block in blocks])
    seconds = np.array([block["arms"][CONTROL]["seconds"] for block in blocks])
    # Weighted as the ratio of totals weighs them, and taken about 0, so that a bias raises the floor too.
    spread = math.sqrt(np.mean((errors * seconds / seconds.mean()) ** 2))
    return student_factor(len(blocks) + 1) * spread / math.sqrt(pairs)


@dataclass(frozen=True)
class Rung:
    temperature: float
    blocks: list[Block]
    samples: Samples
    floor: float

    @cached_property
    def speedup(self) -> Estimate:
        return Estimate.of(self.samples)

    @property
    def verdict(self) -> Verdict:
        if abs(self.speedup.value - 1) <= self.floor:
            return "unresolved"
        return "pays" if self.speedup.low > 1 else "loses" if self.speedup.high < 1 else "unresolved"


@dataclass(frozen=True)
class Curve:
    study: Study
    prompt_set: str
    candidate: str
    baseline: str
    rungs: list[Rung]
    resampler: Resampler

    @property
    def strategy(self) -> str:
        return self.study.arm(self.candidate).strategy

    @property
    def guesses(self) -> bool:
        return self.strategy in ("wait", "cancel")

    @property
    def temperatures(self) -> list[float]:
        return [rung.temperature for rung in self.rungs]

    def at(self, temperature: float) -> Rung | None:
        return next((rung for rung in self.rungs if rung.temperature == temperature), None)

    @cached_property
    def pooled(self) -> Rung:
        """All rungs as one, for a speed-up that temperature hardly moves."""
        blocks = [block for rung in self.rungs for block in rung.blocks]
        floor = self.rungs[0].floor * math.sqrt(len(self.rungs[0].blocks) / len(blocks))
        return Rung(math.nan, blocks, speedup_samples(self.resampler, blocks, self.candidate, self.baseline), floor)

    @cached_property
    def crossover(self) -> Crossover:
        samples, pairs = [rung.samples for rung in self.rungs], [len(rung.blocks) for rung in self.rungs]
        return find_crossover(self.temperatures, samples, pairs, [rung.verdict for rung in self.rungs], self.guesses)

    @property
    def gate(self) -> float | None:
        """The last rung that is a clear win, short of any clear loss."""
        gate = None
        for rung in self.rungs:
            if rung.verdict == "loses":
                break
            gate = rung.temperature if rung.verdict == "pays" else gate
        return gate

    def rate(self, rung: Rung, above: str, below: str) -> Estimate:
        """One of the candidate's counts over another, such as hits over guesses."""
        arm = self.candidate
        return Estimate.of(
            self.resampler.ratio(rung.blocks, lambda b: b["arms"][arm][above], lambda b: b["arms"][arm][below], 1)
        )


def curve_of(run: Run, study: Study, prompt_set: str, candidate: str, baseline: str) -> Curve | None:
    blocks = having(run.blocks_of(study, prompt_set), candidate, baseline)
    if not blocks:
        return None
    resampler, rungs = Resampler(blocks, f"{study.name} {prompt_set}"), []
    for temperature in sorted({block["temperature"] for block in blocks}):
        cell = [block for block in blocks if block["temperature"] == temperature]
        samples = speedup_samples(resampler, cell, candidate, baseline)
        rungs.append(Rung(temperature, cell, samples, noise_floor(run, study, len(cell))))
    return Curve(study, prompt_set, candidate, baseline, rungs, resampler)


def all_curves(run: Run) -> list[Curve]:
    found = (
        curve_of(run, study, prompt_set, *comparison)
        for study in run.measured("timed")
        for comparison in study.comparisons
        for prompt_set in study.sets
    )
    return [curve for curve in found if curve]


def rungs_near_crossover(run: Run, focus: Study, prompt_set: str) -> list[float]:
    """The two rungs around the crossover, from the first stage alone, so that the choice never moves."""
    first_stage = Run(run.header, [study for study in run.studies if study.name == focus.focuses])
    for block in run.own_blocks(first_stage.studies[0]):
        first_stage.add(block)
    curve = curve_of(first_stage, first_stage.studies[0], prompt_set, *focus.comparisons[0])
    if curve is None:
        return list(focus.temperatures[:2])
    crossing = speedup_crossing(curve.temperatures, np.array([rung.speedup.value for rung in curve.rungs]))
    above = max(1, min(int(np.searchsorted(curve.temperatures, crossing)), len(curve.rungs) - 1))
    return curve.temperatures[above - 1 : above + 1]
