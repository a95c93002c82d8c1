"""Where the next answers are counted, and the next pairs timed.

Each choice rests only on what was stored before its round began, so it is the same when a run is resumed.
"""

from collections.abc import Iterator
from itertools import product, takewhile
from typing import Any

import numpy as np
from scipy.optimize import isotonic_regression

from bench.costs import GuessCosts
from bench.experiments.speculation.counted.spec import Curves
from bench.experiments.speculation.pairs import baseline_seconds, having
from bench.experiments.speculation.projection import projector_for
from bench.experiments.speculation.spec import Timed
from bench.runs.records import Study
from bench.runs.run import Run, grouped
from bench.stats.crossover import first_crossing

Place = tuple[str, float]  # a prompt set and a temperature
_HOT, _HOT_EVERY = 1.0, 5  # now and then a pair shows what a miss costs
_UNKNOWN = 0.3


def _before(run: Run, study: Study[Any], pair: int) -> Run:
    return Run(run.header, takewhile(lambda block: (block.study, block.pair) != (study.name, pair), run.blocks))


def _expected_crossovers(run: Run, study: Timed) -> dict[str, float]:
    """Roughly, for each set of the study's main comparison."""
    candidate, baseline = study.comparisons[0]
    projector = projector_for(run, study, candidate, baseline)
    if not (projector and isinstance(projector.costs, GuessCosts)):
        return {}
    pairs = [(b, share) for b in having(run.blocks_of(study), candidate, baseline) if (share := projector.of_pair(b))]
    errors = [b.arms[candidate].seconds / baseline_seconds(b, candidate, baseline) / share for b, share in pairs]
    level, found = float(np.mean(errors or [1.0])), {}
    for name, answers in grouped(projector.answers(run), lambda block: block.set).items():
        cells = dict(sorted(grouped(answers, lambda block: block.temperature).items()))
        counted = [np.array([projector.of_text(block.text) for block in own]).T for own in cells.values()]
        times = [projector.costs.hit, *(np.average(shares, weights=tokens) for tokens, shares in counted)]
        rising = isotonic_regression(times, weights=[1e9, *map(len, cells.values())]).x
        found[name] = float(np.clip(first_crossing([0, *cells], -level * rising, -1), 0, max(study.temperatures)))
    return found


def places_to_count(run: Run, study: Curves, pair: int) -> list[Place]:
    """A study that narrows another takes the temperature on each side of each crossover."""
    if not study.narrows:
        return list(product(study.sets, study.temperatures))
    earlier, ladder = _before(run, study, pair), np.array(study.temperatures)
    guessing = [
        own
        for own in run.planned(Timed)
        if own.model == study.model and own.arm(own.comparisons[0][0]).traits.is_optimistic
    ]
    if not any(own.is_sparse for own in guessing):
        return [place for place in product(study.sets, study.temperatures) if place[1] > 0]
    places = set[Place]()
    for name, crossover in (item for own in guessing for item in _expected_crossovers(earlier, own).items()):
        above = int(np.searchsorted(ladder, crossover).clip(1, len(ladder) - 1))
        places |= {(name, float(own)) for own in ladder[above - 1 : above + 1]}
    return sorted(places)


def places_to_time(run: Run, study: Timed, pair: int) -> Iterator[Place]:
    """In a sparse study the last set is the real one, and gets half of optimistic forward's pairs."""
    ladder = study.temperatures
    if not study.is_sparse:
        yield from product(study.sets, ladder)
    elif not study.arm(study.comparisons[0][0]).traits.is_optimistic:
        yield from ((name, ladder[(pair + place) % len(ladder)]) for place, name in enumerate(study.sets))
    else:
        *others, real = study.sets
        expected = _expected_crossovers(_before(run, study, pair), study)
        wanted = [(name, expected.get(name, _UNKNOWN)) for name in (real, *(others and [others[pair % len(others)]]))]
        wanted[1:] = [(real, _HOT)] if pair % _HOT_EVERY == 2 else wanted[1:]
        yield from dict.fromkeys((name, min(ladder, key=lambda own: abs(own - aim))) for name, aim in wanted)
