"""Every estimate, the timed pairs that check it, and what could make it mislead."""

from typing import Any

import numpy as np

from bench.experiments.speculation import advice, batches, drafts, optimistic, wording
from bench.experiments.speculation.analyse import Curve, all_curves, drafting
from bench.experiments.speculation.pairs import all_blocks, having, speedup_samples, study_floor
from bench.experiments.speculation.spec import CONTROL, Timed
from bench.render import words
from bench.render.document import Column, Findings, Point, Table
from bench.runs.resampler import Resampler
from bench.runs.run import Run, grouped
from bench.stats.bootstrap import Estimate, geometric_mean


def _one_for_each_estimator(run: Run) -> list[Curve]:
    return [own[0] for own in grouped(all_curves(run), lambda curve: curve.estimator).values()]


def _contradictions(run: Run) -> list[Point]:
    places = [
        f"{wording.strategy(curve)} on {wording.model(curve)} with {curve.prompt_set} at T = {rung.temperature:g}"
        for curve in all_curves(run)
        for rung in curve.rungs
        if rung.contradicts
    ]
    text = f"for {'; '.join(places)}. Those figures are the clock's alone, and so are less precise."
    points = [Point("The timed pairs contradict the projection", text)] if places else []
    for curve in _one_for_each_estimator(run):
        if curve.estimator and curve.estimator.correction.groups_disagree:
            text = f"for {wording.strategy(curve)} on {wording.model(curve)}, so each rests on its own timed pairs."
            points.append(Point("The projection errs differently by prompt set or temperature", text))
    return points


def _cautions(run: Run) -> list[Point]:
    points, curves = _contradictions(run), all_curves(run)
    if curves and not any(run.is_realistic(curve.prompt_set) for curve in curves):
        text = "Advice would rest on them alone. Add real prompts with --prompts."
        points.append(Point("Every timed set looks synthetic.", text))
    for model in dict.fromkeys(curve.study.model for curve in curves if curve.arm.strategy == "cancel"):
        if not run.conditions.models[model].cancels:
            text = f'{words.short(model)} can\'t stop a step on this device, so the mode in effect was "wait".'
            points.append(Point('"cancel" waited.', text))
    cut_off = [block.arms[curve.candidate].cut_off for curve in drafting(run) for block in curve.blocks]
    if 2 * sum(cut_off) > len(cut_off):
        text = f"{sum(cut_off)} of {len(cut_off)} drafted answers reached the token limit. Acceptance changes along"
        points.append(Point("Answers were cut off.", f"{text} an answer: raise --max-new-tokens."))
    return points


def _noise_table(run: Run) -> Table:
    rows = []
    for study in run.measured(Timed):
        baseline = study.comparisons[0][1]
        if blocks := having(all_blocks(run, study), CONTROL, baseline):
            samples = speedup_samples(Resampler(blocks, f"{study.name} {CONTROL}"), blocks, CONTROL, baseline)
            rows.append([study.name, baseline, len(blocks), Estimate.of(samples), study_floor(run, study, 1)])
    figures = (
        Column("plain_against_plain", "Plain against plain", "{:.3f}×"),
        Column("floor_for_one_pair", "Floor for one pair", "±{:.1%}"),
    )
    return Table(
        "noise",
        "The noise floor",
        [Column("study", "Study"), Column("baseline", "Baseline"), Column("blocks", "Blocks"), *figures],
        rows,
    )


def _estimates_table(run: Run) -> Table:
    names = [
        *wording.CURVE,
        words.TEMPERATURE,
        Column("answers", "Answers counted"),
        words.PAIRS,
        words.SPEEDUP,
        words.VERDICT,
    ]
    rows = [
        [*wording.named(curve), rung.temperature, len(rung.answers), len(rung.blocks), rung.speedup, rung.verdict]
        for curve in all_curves(run)
        for rung in curve.rungs
    ]
    return Table("speedups", "Every estimate", names, rows, False)


def _pairs_table(run: Run) -> Table:
    names = [*wording.CURVE, words.TEMPERATURE, words.PAIRS, Column("timed", "Timed alone", words.TIMES)]
    names += [Column("noise_floor", "Noise floor", "±{:.1%}"), Column("estimate", "The estimate", words.TIMES)]
    rows = [
        [*wording.named(curve), own.temperature, own.count, own.speedup, own.floor, rung and rung.speedup]
        for curve in all_curves(run)
        for own in curve.checks
        for rung in [curve.at(own.temperature)]
    ]
    return Table("timed-pairs", "What each cell's timed pairs give alone, beside the estimate", names, rows, False)


def _projection_table(run: Run) -> Table:
    rows = []
    for curve in _one_for_each_estimator(run):
        if own := curve.estimator:
            errors = own.timed / own.projected
            rows.append(
                [*wording.named(curve)[:2], len(own.answers), own.pairs, geometric_mean(errors), np.log(errors).std()]
            )
    names = [*wording.CURVE[:2], Column("answers", "Answers counted"), words.PAIRS]
    names += [Column("error", "Timed over projected", "{:.3f}"), Column("spread", "Spread of a pair", words.PERCENT)]
    return Table("projection-check", "The timed pairs against their own projections", names, rows)


def _comparable(run: Run) -> list[Table]:
    keyed = {
        (
            run.role_of(c.study.model) + (f", vocabulary {c.study.vocabulary:,}" if c.study.vocabulary else ""),
            f"{c.against.sampler}, {words.filters(c.study.sampling)}",
            wording.contest(c) + (f", in batches of {c.study.batch}" if c.study.batch > 1 else ""),
            c.prompt_set,
        ): c
        for c in all_curves(run)
    }
    names = words.MODEL, words.SAMPLER, *wording.CURVE[1:]
    crossovers = [[*key, _crossover(curve)] for key, curve in keyed.items() if len(curve.rungs) > 1]
    speedups = [[*key, rung.temperature, rung.speedup] for key, curve in keyed.items() for rung in curve.ladder]
    return [
        Table(
            "crossovers",
            "The temperature at which it stops paying",
            [*names, Column("crossover", "Crossover", words.RATE)],
            crossovers,
        ),
        Table("speedups", "Speed-up", [*names, words.TEMPERATURE, words.SPEEDUP], speedups),
    ]


def _crossover(curve: Curve) -> Estimate | str:
    return curve.crossover.temperature if curve.crossover.outcome == "crosses" else wording.crossover(curve)


def _crossover_data(run: Run, curve: Curve) -> dict[str, Any]:
    return {
        "model": curve.study.model,
        "vocabulary": curve.study.vocabulary or run.conditions.models[curve.study.model].vocab_size,
        "prompt_set": curve.prompt_set,
        "strategy": "optimistic" if curve.arm.traits.is_optimistic else curve.arm.strategy,
        "comparison": wording.contest(curve),
        "batch": curve.study.batch,
        "outcome": curve.crossover.outcome,
        "temperature": curve.crossover.temperature,
    }


def findings(run: Run) -> Findings:
    if not run.measured(Timed):
        return Findings()
    is_served = any(study.purpose == "advice" for study in run.measured(Timed))
    crossovers = [_crossover_data(run, c) for c in all_curves(run) if len(c.rungs) > 1 and not c.swaps_sampler]
    return Findings(
        verdict=[] if is_served else [*optimistic.verdict(run), *drafts.verdict(run), *batches.verdict(run)],
        advice=advice.served_advice(run) if is_served else [],
        details=[*optimistic.section(run), *drafts.section(run), *batches.section(run)],
        cautions=_cautions(run),
        checks=[_projection_table(run), _estimates_table(run), _pairs_table(run), _noise_table(run)],
        comparable=_comparable(run),
        data=advice.served_data(run) if is_served else {"crossovers": crossovers},
    )
