"""Which rungs to time. Each choice rests on finished stages alone, so it is the same when a run is resumed."""

from collections.abc import Sequence

import numpy as np

from bench.experiments.speculation.cost_model import costs_from
from bench.experiments.speculation.counted.spec import Curves
from bench.experiments.speculation.spec import Timed, TimedBlock
from bench.lab.records import AnswerBlock
from bench.runs.run import Run, grouped
from bench.stats.bootstrap import Samples

# Of the sampler's time. A few noisy blocks can show a hit that saves nothing, which would put every rung at the bottom.
_LEAST_HIDDEN = 1 / 3
# A rung at the crossover itself can show neither a win nor a loss, and so sets no bound.
_MARGIN = 0.035


def _expected_gains(run: Run, study: Timed, prompt_set: str, timed: Sequence[TimedBlock]) -> Samples:
    """At each of the study's temperatures, from the clock-free curves and whatever has been timed."""
    if (costs := costs_from(run, study, timed)) is None:
        return np.zeros(len(study.temperatures))
    curves = [own for own in run.planned(Curves) if (own.model, own.sampling) == (study.model, study.sampling)]
    answers: list[AnswerBlock] = [*timed, *(block for own in curves for block in run.blocks_of(own))]
    known = {0.0: 1.0}
    for temperature, own in grouped((a for a in answers if a.set == prompt_set), lambda a: a.temperature).items():
        tokens, rates = zip(*(answer.text.hit_rate_within(study.max_new_tokens) for answer in own), strict=True)
        known[temperature] = float(np.average(rates, weights=tokens))
    hits = np.minimum.accumulate(np.interp(study.temperatures, sorted(known), [known[own] for own in sorted(known)]))
    hit = min(costs.hit[0], 1 - _LEAST_HIDDEN * costs.sampler_share)
    return np.asarray(1 / (hits * hit + (1 - hits) * costs.miss[0]) - 1)


def rungs_to_time(run: Run, study: Timed, prompt_set: str) -> list[float]:
    """A first look takes the two ends.

    A focus takes the nearest rung on each side that should show a clear win, and a clear loss.
    """
    ladder = np.array(study.temperatures)
    if study.focuses:
        first = next(own for own in run.planned(Timed) if own.name == study.focuses)
        gains = _expected_gains(run, first, prompt_set, run.blocks_of(first))
        cool = max(ladder[gains >= min(_MARGIN, gains[0] * 2 / 3)], default=ladder[0])
        hot = min(ladder[(gains <= -_MARGIN) & (ladder > cool)], default=ladder[-1])
        return sorted({float(cool), float(hot)})
    return list(study.ends or study.temperatures)


def sets_to_time(run: Run, study: Timed, round_: int) -> Sequence[str]:
    """The ends are dear and lie far from any crossover, so a synthetic set has them timed only once."""
    if study.ends and round_ and not study.focuses:
        return [name for name in study.sets if run.is_realistic(name)] or study.sets
    return study.sets
