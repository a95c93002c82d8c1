"""Where the next answers are counted, and the next pairs timed.

Each choice rests only on what was stored before its round began, so it is the same when a run is resumed.
"""

from collections.abc import Iterator
from itertools import product, takewhile
from typing import Any

import numpy as np
from scipy.optimize import isotonic_regression

from bench.costs import GuessCosts
from bench.experiments.speculation.projection import cost_model
from bench.experiments.speculation.spec import Counted, Timed
from bench.runs.measurements import measurements
from bench.runs.records import Study
from bench.runs.run import Run, grouped
from bench.stats.compare import paired
from bench.stats.crossover import first_crossing

Place = tuple[str, float]  # a prompt set and a temperature
_HOT, _HOT_EVERY = 1.0, 5  # now and then a pair shows what a miss costs
_UNKNOWN = 0.3


def _before(run: Run, study: Study[Any], pair: int) -> Run:
    return Run(run.header, takewhile(lambda block: (block.study, block.pair) != (study.name, pair), run.blocks))


def _guessing(study: Timed) -> list[tuple[str, str]]:
    """The main comparison, for each number of guesses."""
    candidate, baseline = study.comparisons[0]
    alike = [arm for arm in study.arms if arm.traits.is_optimistic and arm.strategy == study.arm(candidate).strategy]
    return [(arm.name, baseline) for arm in alike]


def _expected_crossovers(run: Run, study: Timed, candidate: str, baseline: str) -> dict[str, float]:
    """Roughly, for each prompt set."""
    pairs = paired(measurements(run, [study]), candidate, baseline)
    model = cost_model(run, study, candidate, baseline, pairs)
    if not (model and isinstance(model.costs, GuessCosts)):
        return {}
    error, found = 1.0, {}
    if not (pairs.empty or (pairs := model.of_pairs(pairs)).empty):
        error = (pairs["seconds"] / pairs["baseline_seconds"] / pairs["projected"]).mean()
    for name, answers in grouped(model.answers(run), lambda block: block.set).items():
        cells = dict(sorted(grouped(answers, lambda block: block.temperature).items()))
        counted = [np.array([model.of_text(block.text) for block in cell]).T for cell in cells.values()]
        times = [model.costs.hit, *(np.average(each, weights=tokens) for tokens, each in counted)]
        rising = isotonic_regression(times, weights=[1e9, *map(len, cells.values())]).x
        found[name] = float(np.clip(first_crossing([0, *cells], -error * rising, -1), 0, max(study.temperatures)))
    return found


def places_to_count(run: Run, study: Counted, pair: int) -> list[Place]:
    """A study that narrows another takes the temperature on each side of each crossover."""
    everywhere = list(product(study.sets, study.temperatures))
    if not study.narrows:
        return everywhere
    served = [timed for timed in run.planned(Timed) if timed.model == study.model and not timed.calibrates]
    if not any(timed.is_sparse and _guessing(timed) for timed in served):
        return [(name, temperature) for name, temperature in everywhere if temperature > 0]
    earlier, places = _before(run, study, pair), set[Place]()
    for timed in served:
        for comparison in _guessing(timed):
            for name, crossover in _expected_crossovers(earlier, timed, *comparison).items():
                above = int(np.searchsorted(study.temperatures, crossover).clip(1, len(study.temperatures) - 1))
                places |= {(name, temperature) for temperature in study.temperatures[above - 1 : above + 1]}
    return sorted(places)


def places_to_time(run: Run, study: Timed, pair: int) -> Iterator[Place]:
    """In a sparse study the last set is the real one, and gets half of optimistic forward's pairs."""
    sweep, guessing = study.temperatures, _guessing(study)
    if not study.is_sparse:
        yield from product(study.sets, sweep)
    elif not guessing:
        yield from ((name, sweep[(pair + place) % len(sweep)]) for place, name in enumerate(study.sets))
    else:
        *others, real = study.sets
        expected = _expected_crossovers(_before(run, study, pair), study, *guessing[pair % len(guessing)])
        names = [real, others[pair % len(others)]] if others else [real]
        wanted = [(name, expected.get(name, _UNKNOWN)) for name in names]
        if pair % _HOT_EVERY == 2:
            wanted[1:] = [(real, _HOT)]
        yield from dict.fromkeys((name, min(sweep, key=lambda near: abs(near - aim))) for name, aim in wanted)
