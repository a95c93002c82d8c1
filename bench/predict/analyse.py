"""Projected speed-ups and crossovers."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from typing import Any

import numpy as np
import pandas as pd

from bench.costs import MISS_EXCESS, StepCosts
from bench.engines.local.strategies import STRATEGIES, scored_drafters
from bench.experiments.replay.analyse import Replayed, logs
from bench.experiments.speculation.counts import Answers, by_set_and_temperature
from bench.experiments.speculation.spec import Counted, Timed
from bench.lab.records import Text
from bench.runs.measurements import measurements
from bench.runs.records import Study
from bench.runs.run import Run, grouped, once
from bench.stats.bootstrap import Estimate
from bench.stats.compare import Comparison, compare
from bench.stats.crossover import projected_crossover
from bench.stats.estimates import Row, estimate, keys_of, table_of
from bench.stats.halves import cross_chosen, fastest

LENGTHS = range(1, 17)
# A draft's gain varies severalfold between answers, so a few of them say little, whatever their interval.
_LEAST_ANSWERS, _WIDEST_MARGIN = 10, 0.15
_MOST_TEMPERATURES = 12  # a log with more is taken as one


def strategies(costs: StepCosts) -> list[str]:
    """Those whose costs were given."""
    drafters = [] if costs.extra_token_seconds is None else scored_drafters(costs.draft_step_seconds is not None)
    return ["optimistic", *drafters]


def answers_for(run: Run, strategy: str, guesses: int = 1) -> list[Answers]:
    """From the first study whose answers can be projected for `strategy`."""

    def is_usable(text: Text, temperature: float) -> bool:
        if strategy == "optimistic":
            return temperature > 0 and math.isfinite(text.hit_rate_of(guesses))
        return bool(getattr(text, STRATEGIES[strategy].scored_as))

    # Those that were counted for drafts have the most prompts, and whole answers. The self-check forces its guesses.
    counted = sorted(run.measured(Counted), key=lambda study: study.for_drafts == (strategy == "optimistic"))
    studies: list[Study[Any]] = [*counted, *(s for s in run.measured(Timed) if s.purpose in ("curve", "advice"))]
    for study in studies:
        rows = measurements(run, [study]).drop_duplicates("id")
        if not (rows := rows[[*map(is_usable, rows["text"], rows["temperature"])]]).empty:
            drafter = {"draft_model": study.draft_model} if strategy == "draft" else {}
            return list(by_set_and_temperature(study, rows, strategy=strategy, **drafter))
    return []


def _speedup(found: Comparison, answers: int, about: dict[str, Any]) -> Row:
    """With a warning where the answers are too few for a figure."""
    is_precise = found.speedup.high - found.speedup.low <= 2 * _WIDEST_MARGIN * found.speedup.value
    has_enough = about["strategy"] == "optimistic" or answers >= _LEAST_ANSWERS
    warning = None if is_precise and has_enough else "few_answers"
    return estimate("speedup", found, "projected", pairs=0, answers=answers, warning=warning, **about)


def _optimistic(answers: Answers, costs: StepCosts, guesses: int) -> Row:
    """A miss's cost that wasn't given takes another value of its range in each resample."""
    hit_rate, count = answers.hit_rate(guesses), len(answers.rows)
    excess = np.append(MISS_EXCESS.value, np.linspace(MISS_EXCESS.low, MISS_EXCESS.high, len(hit_rate) - 1))
    speedup = Comparison.of(costs.guesses(excess, guesses).speedup(hit_rate), count)
    return _speedup(speedup, count, answers.about | {"guesses": guesses})


def _drafting(answers: Answers, costs: StepCosts, strategy: str) -> Iterator[Row]:
    """Each half of the answers takes the draft length that is fastest on the other half."""
    rows, by_a_model = answers.rows, STRATEGIES[strategy].needs_draft_model
    totals = (answers.replayed(strategy, length) for length in LENGTHS)
    seconds = [costs.drafting_seconds(total.tokens, total.steps, total.drafted, by_a_model) for total in totals]
    is_odd, plain = rows["pair"].to_numpy() % 2 == 1, (rows["text_tokens"] - 1) * costs.token_seconds
    pairs = rows.assign(seconds=cross_chosen(seconds, is_odd, ~is_odd), baseline_seconds=plain)
    yield _speedup(compare(pairs, answers.bootstrap), len(rows), answers.about)
    yield estimate("draft_length", LENGTHS[fastest(seconds, np.ones(len(rows), bool))], "projected", **answers.about)


def _logged(log: Replayed, costs: StepCosts, strategy: str) -> Iterator[Row]:
    """From a replay of the user's own answers."""
    labels, settings = log.labels("temperatures"), log.study.settings
    by_temperature = None not in labels and len(set(labels)) <= _MOST_TEMPERATURES
    for temperature in sorted(set(labels)) if by_temperature else [None]:
        part = log.sound.where(np.array(labels) == temperature) if by_temperature else log.sound
        about = {"prompt_set": log.name, "strategy": strategy, "temperature": temperature, "is_logged": True}
        yield _speedup(Comparison.of(part.best_speedup(settings, costs), part.requests), part.requests, about)
        yield estimate("draft_length", part.fastest(settings, costs).settings["k"], "projected", **about)


def _speedups(run: Run, costs: StepCosts, guesses: Sequence[int]) -> Iterator[Row]:
    for count in guesses:
        yield from (_optimistic(answers, costs, count) for answers in answers_for(run, "optimistic", count))
    for strategy in strategies(costs)[1:]:
        replays = [log for log in logs(run) if log.study.for_predict]
        logged = {log.name: log for log in replays if log.study.settings[0].rule.endswith(f"/{strategy}")}
        for name, cells in grouped(answers_for(run, strategy), lambda answers: answers.about["prompt_set"]).items():
            if name in logged:
                yield from _logged(logged[name], costs, strategy)
            else:
                yield from (row for answers in cells for row in _drafting(answers, costs, strategy))


def projected(run: Run, costs: StepCosts, guesses: Sequence[int]) -> pd.DataFrame:
    rows = list(_speedups(run, costs, guesses))
    speedups = [row for row in rows if row.quantity == "speedup" and row.temperature is not None]
    for sweep in grouped(speedups, lambda row: (row.strategy, row.guesses, row.prompt_set)).values():
        crossover = projected_crossover({row.temperature: row.found for row in sweep})
        warning, about = next((row.warning for row in sweep if row.warning), None), keys_of(sweep[0])
        rows.append(estimate("crossover", crossover, "projected", warning=warning, **about | {"temperature": None}))
    for count in guesses:
        rate = float(costs.guesses(count=count).break_even_hit_rate)
        rows.append(estimate("break_even_hit_rate", rate, "projected", strategy="optimistic", guesses=count))
    miss_ms = Estimate(*(1e3 * costs.miss_penalty(excess) for excess in astuple(MISS_EXCESS)))
    rows += [estimate("miss_ms", miss_ms, "projected"), estimate("sampler_share", costs.sampler_share, "projected")]
    return table_of(rows)


@once
def estimates(run: Run) -> pd.DataFrame:
    asked = [projected(run, study.costs, study.guesses) for study in run.measured(Counted) if study.costs]
    return asked[0] if asked else table_of([])
