"""Does one prompt set stand in fairly for another?"""

from dataclasses import dataclass
from statistics import median
from typing import Literal

import numpy as np

from bench.experiments.speculation.analyse import Curve, all_curves
from bench.experiments.speculation.counted.analyse import REFERENCE_LENGTH, TextCell, texts_by_model
from bench.experiments.speculation.counted.spec import Curves
from bench.runs.run import Run, grouped, once
from bench.stats.bootstrap import LEVEL, Estimate
from bench.stats.crossover import difference

HIT_RATE_TOLERANCE = 0.05
TOKENS_PER_STEP_TOLERANCE = 1.2
FEW_PROMPTS = 8
_VERY_DIFFERENT_LENGTH = 2.0
_LEAST_TOKENS = REFERENCE_LENGTH + 2  # a shorter answer has no room for a whole draft

Judgement = Literal["fair", "overstates", "understates", "mixed", "unresolved", "too short to tell"]


@dataclass(frozen=True)
class Gap:
    """A stand-in against the real set: a difference of hit rates, or a ratio of tokens per step."""

    strategy: str  # "optimistic", "lookup" or "draft"
    temperature: float
    estimate: Estimate
    judgement: Judgement

    @property
    def size(self) -> float:
        """In multiples of its tolerance."""
        if self.strategy == "optimistic":
            return abs(self.estimate.value) / HIT_RATE_TOLERANCE
        return float(abs(np.log(self.estimate.value)) / np.log(TOKENS_PER_STEP_TOLERANCE))


@dataclass(frozen=True)
class TimedGap:
    stand_in: Curve
    real: Curve
    crossover_difference: Estimate
    disagreements: list[float]  # temperatures at which one pays and the other loses


@dataclass(frozen=True)
class Comparison:
    model: str
    stand_in: str
    real: str
    gaps: list[Gap]
    timed: list[TimedGap]
    confounds: list[str]

    @property
    def judgement(self) -> Judgement:
        overall = _overall(self.gaps)
        return "unresolved" if overall == "too short to tell" else overall

    @property
    def by_strategy(self) -> dict[str, Judgement]:
        return {name: _overall(gaps) for name, gaps in grouped(self.gaps, lambda gap: gap.strategy).items()}


def _gap(strategy: str, ours: TextCell, real: TextCell, looks: int) -> Gap:
    if strategy == "optimistic":
        samples, equal, least, most = ours.hit_rate - real.hit_rate, 0, -HIT_RATE_TOLERANCE, HIT_RATE_TOLERANCE
    else:
        samples = ours.tokens_per_step(strategy) / real.tokens_per_step(strategy)
        equal, least, most = 1, 1 / TOKENS_PER_STEP_TOLERANCE, TOKENS_PER_STEP_TOLERANCE
    # Any one of many looks could call a set biased, so each must be that much surer.
    estimate, sure = Estimate.of(samples), Estimate.of(samples, 1 - (1 - LEVEL) / looks)
    judgement: Judgement = "unresolved"
    if strategy != "optimistic":
        estimate = estimate.within(1 / (REFERENCE_LENGTH + 1), REFERENCE_LENGTH + 1)
        if min(median(block.text.tokens for block in cell.blocks) for cell in (ours, real)) < _LEAST_TOKENS:
            return Gap(strategy, ours.temperature, Estimate(estimate.value, -np.inf, np.inf), "too short to tell")
    if estimate.value > most and sure.low > equal:
        judgement = "overstates"
    elif estimate.value < least and sure.high < equal:
        judgement = "understates"
    elif least <= estimate.low and estimate.high <= most:
        judgement = "fair"
    return Gap(strategy, ours.temperature, estimate, judgement)


def _overall(gaps: list[Gap]) -> Judgement:
    found = {gap.judgement for gap in gaps}
    if {"overstates", "understates"} <= found:
        return "mixed"
    for judgement in ("overstates", "understates"):
        if judgement in found:
            return judgement
    return found.pop() if len(found) == 1 else "unresolved"


def _confounds(run: Run, stand_in: str, real: str, cells: list[TextCell]) -> list[str]:
    ours, theirs, found = run.sets[stand_in], run.sets[real], []
    if ours.chat != theirs.chat:
        chat, raw = (stand_in, real) if ours.chat else (real, stand_in)
        found.append(
            f"{chat} goes through the chat template and {raw} is raw text, so some of the gap may be the template's. "
            "--chat and --raw set the mode of a file."
        )
    lengths = ours.median_tokens, theirs.median_tokens
    if max(lengths) > _VERY_DIFFERENT_LENGTH * min(lengths):
        found.append(
            f"The median prompt has {lengths[0]:g} tokens in {stand_in} and {lengths[1]:g} in {real}, "
            "so some of the gap may be the length's."
        )
    for name in (stand_in, real):
        pairs = min((len(cell.blocks) for cell in cells if cell.prompt_set == name), default=0)
        if run.sets[name].prompts < FEW_PROMPTS and run.sets[name].origin != "synthetic":
            found.append(
                f"{name} has too few prompts ({run.sets[name].prompts}) to speak for more than those: add some."
            )
        elif pairs < FEW_PROMPTS:
            found.append(f"Too few prompts of {name} were run ({pairs}) to say much: give it more --minutes.")
    return found


def _timed_gaps(curves: list[Curve], stand_in: str, real: str) -> list[TimedGap]:
    theirs = {
        (c.study.name, c.candidate, c.baseline): c for c in curves if c.prompt_set == real and not c.swaps_sampler
    }
    gaps = []
    for ours in curves:
        other = theirs.get((ours.study.name, ours.candidate, ours.baseline))
        if ours.prompt_set == stand_in and other:
            verdicts = {rung.temperature: rung.verdict for rung in other.rungs}
            opposed = [
                r.temperature for r in ours.rungs if {r.verdict, verdicts.get(r.temperature)} == {"pays", "loses"}
            ]
            gaps.append(TimedGap(ours, other, difference(ours.crossover, other.crossover), opposed))
    return gaps


def _compare(run: Run, cells: list[TextCell], stand_in: str, real: str) -> Comparison:
    theirs = {cell.temperature: cell for cell in cells if cell.prompt_set == real}
    looks = [
        (strategy, cell, theirs[cell.temperature])
        for strategy in ("optimistic", "lookup", "draft")
        for cell in cells
        if cell.prompt_set == stand_in and cell.temperature in theirs
        if (strategy != "draft" or cell.study.draft_model) and (strategy != "optimistic" or cell.temperature > 0)
    ]
    gaps = [_gap(*look, len(looks)) for look in looks]
    model = cells[0].study.model
    timed = _timed_gaps([curve for curve in all_curves(run) if curve.study.model == model], stand_in, real)
    return Comparison(model, stand_in, real, gaps, timed, _confounds(run, stand_in, real, cells))


def was_asked_to_compare(run: Run) -> bool:
    return any(study.compares for study in run.measured(Curves))


def _for_one_model(run: Run, cells: list[TextCell]) -> list[Comparison]:
    names = list(dict.fromkeys(cell.prompt_set for cell in cells))
    if was_asked_to_compare(run):
        *stand_ins, real = cells[0].study.sets
    elif realistic := [name for name in names if run.is_realistic(name)]:
        real = "prose" if "prose" in realistic else realistic[-1]
        stand_ins = [name for name in names if name not in realistic]
    else:
        return []
    return [_compare(run, cells, name, real) for name in stand_ins]


@once
def comparisons(run: Run) -> list[Comparison]:
    """On each model, each set against the last one. In a general run, each synthetic set against `prose`."""
    return [found for cells in texts_by_model(run).values() for found in _for_one_model(run, cells)]


def disagreements(run: Run) -> dict[str, list[Comparison]]:
    """The stand-ins that get different verdicts on different models, for some strategy."""

    def differ(own: list[Comparison]) -> bool:
        verdicts = grouped((item for found in own for item in found.by_strategy.items()), lambda item: item[0])
        return any(len(set(items)) > 1 for items in verdicts.values())

    return {name: own for name, own in grouped(comparisons(run), lambda found: found.stand_in).items() if differ(own)}
