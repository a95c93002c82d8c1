"""From timed pairs and counted answers to each strategy's speed-up by temperature, its crossover, and advice."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile
from typing import Any

import numpy as np
import pandas as pd

from bench.experiments.speculation.details import details
from bench.experiments.speculation.projection import CorrectedProjection, cost_model
from bench.experiments.speculation.spec import CONTROL, Timed
from bench.lab.records import AnswerBlock, by_category, often_loops
from bench.render import words
from bench.runs.measurements import measurements
from bench.runs.run import Run, grouped
from bench.stats.advice import decide
from bench.stats.bootstrap import Bootstrap, Estimate, geometric_mean
from bench.stats.compare import Comparison, compare, noise_floor, paired
from bench.stats.crossover import Crossover, crossover_from_zero, find_crossover
from bench.stats.estimates import Basis, Row, estimate, groups
from bench.stats.verdict import WORTH_HAVING, last_win

_LEAST_PROMPTS = 2  # for an interval on counted answers
_LEAST_CONTRADICTING_PAIRS = 5
_CONTRADICTION_MARGIN = 5  # a sound projection is overruled five times more rarely than an interval misses


def keys(run: Run, study: Timed, candidate: str, baseline: str) -> dict[str, Any]:
    """What a comparison of two arms is about."""
    arm = study.arm(candidate)
    longest = max(other.max_new_tokens for other in run.studies)
    return {
        "model": study.model,
        "vocabulary": study.vocabulary or run.conditions.models[study.model].vocab_size,
        "resized": bool(study.vocabulary),
        "strategy": "optimistic" if arm.traits.is_optimistic else arm.strategy,
        "guesses": arm.guesses if arm.traits.is_optimistic else None,
        "on_miss": arm.strategy if arm.traits.is_optimistic else None,
        "draft_model": study.draft_model if arm.traits.needs_draft_model else None,
        "sampler": arm.sampler,
        "baseline_sampler": study.arm(baseline).sampler,
        "filters": words.filters(study.sampling),
        "max_new_tokens": longest if study.purpose == "advice" else study.max_new_tokens,
        "concurrency": study.batch,
        "candidate": candidate,
        "baseline": baseline,
        "check": None if study.purpose in ("curve", "batch", "advice") else study.purpose,
    }


def _comparisons_made(run: Run, study: Timed, baseline: str) -> int:
    """How many things the run could advise, for Bonferroni's correction.

    Advice rests on the best plain baseline, a model's real vocabulary and, where there are any, realistic prompts.
    Against the "reserved" baseline, which leaves a core idle, each number of guesses is one more choice.
    """
    are_realistic = [
        run.is_realistic(name)
        for other in run.measured(Timed)
        for _, against in other.comparisons
        for name in other.sets
        if against != "reserved" and not other.vocabulary
    ]
    guesses = {arm.guesses for other in run.measured(Timed) if other.model == study.model for arm in other.arms}
    return (sum(are_realistic) or len(are_realistic) or 1) * (len(guesses) if baseline == "reserved" else 1)


class _Sweep:
    """One candidate against its baseline on one prompt set, at each temperature."""

    def __init__(
        self,
        run: Run,
        study: Timed,
        about: dict[str, Any],
        pairs: pd.DataFrame,
        control: pd.DataFrame,
        projection: CorrectedProjection | None,
    ) -> None:
        self._run, self._study, self._about, self._control, self._projection = run, study, about, control, projection
        self._name: str = about["prompt_set"]
        self._pairs = dict(sorted(groups(pairs, "temperature").items()))
        self._bootstrap = Bootstrap(pairs["unit"], f"{study.name} {self._name}")
        self._timed = {
            temperature: compare(rows, self._bootstrap, control, where=f"at T = {temperature:g}")
            for temperature, rows in self._pairs.items()
        }
        self._answers = self._counted_answers()
        self.speedups = self._speedups()
        self._basis: Basis = "corrected" if any(row.basis == "corrected" for row in self.speedups) else "timed"

    def _counted_answers(self) -> dict[float, list[AnswerBlock]]:
        """Any speculation wins on an answer that repeats itself, so those are left out where they are common.

        Synthetic sets keep theirs, since that is how they mislead.
        """
        answers = [block for block in self._projection.answers if block.set == self._name] if self._projection else []
        by_temperature = grouped(answers, lambda block: block.temperature)
        self._without_loops = {
            temperature
            for temperature, blocks in by_temperature.items()
            if self._run.is_realistic(self._name) and often_loops(block.text for block in blocks)
        }
        return {
            temperature: [block for block in blocks if not (block.text.loops and temperature in self._without_loops)]
            for temperature, blocks in by_temperature.items()
        }

    def _timed_row(self, temperature: float, quantity: str = "speedup") -> Row:
        warning = "loops" if often_loops(self._pairs[temperature]["text"]) else None
        about = self._about | {"temperature": temperature}
        return estimate(quantity, self._timed[temperature], "timed", answers=0, warning=warning, **about)

    def _corrected_row(self, projection: CorrectedProjection, temperature: float) -> Row:
        """Where enough timed pairs rule the projection out, their measured speed-up is used instead."""
        answers, timed = self._answers[temperature], self._timed.get(temperature)
        floor, where = noise_floor(self._control, projection.pairs), f"at T = {temperature:g}"
        corrected = Comparison.of(projection.speedup(answers), projection.prompts_in(answers), floor, where)
        if timed and timed.pairs >= _LEAST_CONTRADICTING_PAIRS and temperature not in self._without_loops:
            comparisons = _CONTRADICTION_MARGIN * len(self._study.sets) * len(self._timed)
            if Comparison.of(timed.samples / corrected.samples, timed.pairs).against(1, comparisons) != "unresolved":
                row = self._timed_row(temperature)
                row.warning = row.warning or "contradicted"
                return row
        counts = {"pairs": timed.pairs if timed else 0, "answers": len(answers)}
        warning = "loops" if often_loops(block.text for block in answers) else None
        about = self._about | {"temperature": temperature}
        return estimate("speedup", corrected, "corrected", warning=warning, **counts, **about)

    def _speedups(self) -> list[Row]:
        rows = {temperature: self._timed_row(temperature) for temperature in self._timed}
        corrected = {
            temperature: self._corrected_row(self._projection, temperature)
            for temperature, answers in self._answers.items()
            if self._projection and self._projection.prompts_in(answers) >= _LEAST_PROMPTS
        }
        # A sparse study times too few pairs at each temperature to draw a curve, so they only serve the correction.
        rows = corrected if self._study.is_sparse and corrected else rows | corrected
        return [rows[temperature] for temperature in sorted(rows)]

    def _well_measured(self) -> list[Row]:
        """Without points that have no interval, or under half the data of some point on each side."""
        rows = [row for row in self.speedups if row.found.pairs > 1] or self.speedups
        counts = [row.found.pairs for row in rows]
        beside = [min(max(counts[:at], default=0), max(counts[at + 1 :], default=0)) for at in range(len(rows))]
        return [row for row, most in zip(rows, beside, strict=True) if 2 * row.found.pairs >= most]

    def _crossover(self, level: float) -> Crossover:
        rows, falls = self._well_measured(), self._about["strategy"] == "optimistic"
        sweep = {row.temperature: row.found for row in rows}
        at_zero = self._projection.when_every_guess_hits(self._name) if self._projection else None
        if at_zero is not None and sum(row.basis == "corrected" for row in rows) > 1:
            return crossover_from_zero(sweep, at_zero, level)
        # The temperatures below the first loss may pay when pooled, though each has too few pairs to show it.
        before_a_loss = [
            self._pairs[t] for t in takewhile(lambda t: sweep[t].against(level) != "loses", sweep) if t in self._pairs
        ]
        pays = (
            bool(before_a_loss)
            and compare(pd.concat(before_a_loss), self._bootstrap, self._control).against(level) == "pays"
        )
        found = find_crossover(sweep, level, falls, pays_at_first=falls and pays)
        # Those two outcomes can't be claimed if the curve's first or last point had to be left out.
        has_its_end = {"never pays": rows[0] is self.speedups[0], "pays throughout": rows[-1] is self.speedups[-1]}
        return found if has_its_end.get(found.outcome, True) else replace(found, outcome="bounded")

    def _advice(self) -> Row:
        """Its value is the highest advised temperature. A realistic set's verdicts are made to agree with it."""
        candidates = _comparisons_made(self._run, self._study, self._about["baseline"])
        before_a_loss = list(takewhile(lambda row: row.verdict != "loses", self.speedups)) or self.speedups[:1]
        speculates = self._about["strategy"] != "plain"
        gains = [
            row.found for row in before_a_loss if not (speculates and row.warning == "loops" and row.verdict == "pays")
        ]
        doubts = [] if gains else ["It pays only where many answers loop. Try a repetition penalty."]
        advice = decide(gains, doubts=doubts, candidates=candidates)
        limit = last_win({row.temperature: row.verdict for row in self.speedups}) if advice.verdict == "on" else None
        for row in self.speedups if self._run.is_realistic(self._name) else ():
            is_advised = row.verdict == "pays" and limit is not None and row.temperature <= limit
            comparisons = candidates * (len(self.speedups) if row.verdict == "pays" else 1)
            if not is_advised and row.found.against(1, comparisons) != row.verdict:
                row.verdict, row.reason = "unresolved", "chance"
        return estimate("advice", advice, self._basis, value=limit, **self._about)

    def _by_category(self, row: Row) -> Iterator[Row]:
        about = self._about | {"temperature": row.temperature}
        if self._projection and row.basis == "corrected":
            for name, answers in by_category(self._answers[row.temperature]).items():
                speedup = self._projection.speedup(answers)
                yield estimate("category_speedup", speedup, "corrected", answers=len(answers), category=name, **about)
            return
        pairs = self._pairs[row.temperature]
        for name, rows in sorted(groups(pairs[pairs["category"].notna()], "category").items()):
            speedup = compare(rows, Bootstrap(rows["unit"], name)).samples
            yield estimate("category_speedup", speedup, "timed", answers=len(rows), category=name, **about)

    def rows(self) -> Iterator[Row]:
        drafts, basis = self._study.arm(self._about["candidate"]).traits.drafts, self._basis
        pairs = sum(timed.pairs for timed in self._timed.values())
        yield self._advice()
        yield from self.speedups
        yield from (self._timed_row(temperature, "timed_speedup") for temperature in self._timed)
        if len(self.speedups) > 1 and self._about["strategy"] != "plain":
            yield estimate("crossover", self._crossover(1), basis, pairs=pairs, **self._about)
            if drafts:  # they rarely lose outright
                yield estimate("gain_ends", self._crossover(WORTH_HAVING), basis, pairs=pairs, **self._about)
        if drafts:
            yield from (part for row in self.speedups for part in self._by_category(row))


def _projection_check(projection: CorrectedProjection, about: dict[str, Any]) -> Iterator[Row]:
    errors, counts = projection.timed_over_projected, {"pairs": projection.pairs, "answers": len(projection.answers)}
    warning = "groups_disagree" if projection.correction.groups_disagree else None
    yield estimate("timed_over_projected", geometric_mean(errors), "timed", warning=warning, **counts, **about)
    yield estimate("pair_spread", float(np.log(errors).std()), "timed", **about)


def _noise(study: Timed, control: pd.DataFrame, about: dict[str, Any]) -> Row:
    speedup = Estimate.of(compare(control, Bootstrap(control["unit"], f"{study.name} {CONTROL}")).samples)
    floor = noise_floor(control, 1)
    return estimate("control_speedup", speedup, "timed", pairs=len(control), noise_floor=floor, **about)


def speedups(run: Run, study: Timed) -> Iterator[Row]:
    """Every estimate of one timed study. `paired` joins each candidate's rows to its baseline's."""
    timed = measurements(run, [study])
    control = paired(timed, CONTROL, study.comparisons[0][1])
    if not control.empty:
        yield _noise(study, control, keys(run, study, *study.comparisons[0]))
    for candidate, baseline in study.comparisons:
        about, pairs = keys(run, study, candidate, baseline), paired(timed, candidate, baseline)
        model, projection = cost_model(run, study, candidate, baseline, pairs), None
        if model and not (projected := model.of_pairs(pairs)).empty:
            projection = CorrectedProjection(run, model, baseline, projected)
            yield from _projection_check(projection, about)
        yield from details(run, study, about, timed, pairs)
        for name in study.sets:
            on_the_set = pairs[pairs["prompt_set"] == name]
            sweep = _Sweep(run, study, about | {"prompt_set": name}, on_the_set, control, projection)
            yield from sweep.rows() if sweep.speedups else ()
