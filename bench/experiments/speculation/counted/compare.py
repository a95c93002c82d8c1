"""Does one prompt set stand in fairly for another?"""

from dataclasses import dataclass
from statistics import median

import numpy as np

from bench.engines.local.strategies import scored_drafters
from bench.experiments.speculation.analyse import Curve, all_curves
from bench.experiments.speculation.counted.analyse import REFERENCE_LENGTH, TextCell, texts_by_model
from bench.experiments.speculation.counted.spec import FEW_PROMPTS, Curves
from bench.runs.run import Run, grouped, once
from bench.stats.bootstrap import Estimate
from bench.stats.crossover import difference
from bench.stats.stand_in import Judgement, judge, overall

_RARE = 0.1  # hit rates under this are all alike to speculation
_VERY_DIFFERENT_LENGTH = 2.0
_LEAST_TOKENS = REFERENCE_LENGTH + 2  # a shorter answer has no room for a whole draft


@dataclass(frozen=True)
class Gap:
    """A stand-in against the real set: a difference of hit rates, or a ratio of tokens per step."""

    strategy: str  # "optimistic", or a drafter
    temperature: float
    estimate: Estimate
    judgement: Judgement
    size: float  # how far the ratio is from 1, as a logarithm
    is_too_short: bool = False  # its answers have no room for a whole draft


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
        return overall(gap.judgement for gap in self.gaps)

    @property
    def by_strategy(self) -> dict[str, str]:
        return {
            name: "too short to tell"
            if all(gap.is_too_short for gap in gaps)
            else overall(gap.judgement for gap in gaps)
            for name, gaps in grouped(self.gaps, lambda gap: gap.strategy).items()
        }


def _gap(strategy: str, ours: TextCell, real: TextCell, looks: int) -> Gap:
    if strategy == "optimistic":
        ratio = Estimate.of(np.maximum(ours.hit_rate, _RARE) / np.maximum(real.hit_rate, _RARE))
        shown = Estimate.of(ours.hit_rate - real.hit_rate)
    else:
        ratio = Estimate.of(ours.tokens_per_step(strategy) / real.tokens_per_step(strategy))
        shown = ratio.within(1 / (REFERENCE_LENGTH + 1), REFERENCE_LENGTH + 1)
        if min(median(block.text.tokens for block in cell.blocks) for cell in (ours, real)) < _LEAST_TOKENS:
            return Gap(strategy, ours.temperature, Estimate(shown.value, -np.inf, np.inf), "unresolved", 0, True)
    judgement = judge(ratio, min(len(ours.blocks), len(real.blocks)), looks)
    return Gap(strategy, ours.temperature, shown, judgement, float(abs(np.log(ratio.value))))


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
        for strategy in ("optimistic", *scored_drafters(bool(cells[0].study.draft_model)))
        for cell in cells
        if cell.prompt_set == stand_in and cell.temperature in theirs
        if strategy != "optimistic" or cell.temperature > 0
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
