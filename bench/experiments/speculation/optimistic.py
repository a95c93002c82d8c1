"""The section on when optimistic forward pays."""

from functools import partial
from itertools import zip_longest

import numpy as np

from bench.experiments.speculation import optimistic_plots as plots
from bench.experiments.speculation import projected, wording
from bench.experiments.speculation.analyse import Curve, guessing, panels
from bench.experiments.speculation.cost_model import costs_of, predictions
from bench.render import style, words
from bench.render.document import Column, Element, Heading, Plot, Point, Table
from bench.runs.run import Run, grouped
from bench.stats.bootstrap import Estimate

_CURVE = [Column("configuration", "Configuration"), Column("comparison", "Comparison"), words.PROMPT_SET]


def _named(curve: Curve) -> list[str]:
    return [wording.configuration(curve), wording.contest(curve), curve.prompt_set]


def _projection(run: Run, curve: Curve) -> str | None:
    return wording.projection(projected.as_timed(run).get((curve.study.name, curve.prompt_set)))


def _outcome(run: Run, curve: Curve) -> str:
    """Where the clock sets no bound, the projection is all there is to go by."""
    text = f"On {curve.prompt_set} it {wording.outcome_sentence(curve)}"
    projection = _projection(run, curve) if curve.crossover.outcome == "unresolved" else None
    return f"{text} (projected: {projection})." if projection else f"{text}."


def _setting(curves: list[Curve]) -> str:
    first = curves[0]
    return (
        f"with {words.sampler(first.against.sampler)} and {words.filters(first.study.sampling)}, "
        f"{wording.design(first)}, over an answer's first {first.study.max_new_tokens} tokens."
    )


def verdict(run: Run) -> list[Element]:
    points: list[Element] = []
    for setting, alike in grouped(panels(run), _setting).items():
        for curves in alike:
            found = " ".join(_outcome(run, curve) for curve in reversed(curves))
            points.append(Point("Optimistic forward.", f"{wording.model(curves[0])}: {found}"))
        points.append(Point("Optimistic forward was timed", setting))
    return points


def _panel_table(run: Run) -> Table:
    rows = [
        [wording.model(curve), curve.prompt_set, wording.crossover(curve), _projection(run, curve)]
        for curves in panels(run)
        for curve in curves
    ]
    names = [words.MODEL, words.PROMPT_SET, Column("timed", "Timed"), Column("projected", "Projected")]
    return Table("model-crossovers", "The temperature at which optimistic forward stops paying", names, rows)


def _rungs_table(name: str, title: str, curves: list[Curve], run: Run, shown: bool) -> Table:
    names = [
        *_CURVE,
        words.TEMPERATURE,
        words.PAIRS,
        Column("hit_rate", "Hit rate", words.RATE),
        Column("speedup", "Speed-up", "{:.3f}×"),
    ]
    names += [
        Column("noise_floor", "Noise floor", "±{:.1%}"),
        words.VERDICT,
        Column("cost_model", "Cost model", "{:.3f}×"),
    ]
    rows = []
    for curve in curves:
        for rung, expected in zip_longest(curve.rungs, predictions(run)[curve]):
            hit_rate = curve.rate(rung, "hits", "guesses").value if curve.arm.way.guesses else None
            figures = [rung.temperature, len(rung.blocks), hit_rate, rung.speedup, rung.floor, rung.verdict, expected]
            rows.append([*_named(curve), *figures])
    first = 2 if shown else 0  # the title names the configuration
    return Table(name, title, names[first:], [row[first:] for row in rows], shown)


def _summary_table(curves: list[Curve]) -> Table:
    names = [
        *_CURVE,
        Column("crossover", "Crossover"),
        Column("best_rung", "Best rung", words.TIMES),
        Column("worst_rung", "Worst rung", words.TIMES),
    ]
    rows = []
    for curve in curves:
        speedups = sorted((rung.speedup for rung in curve.rungs), key=lambda estimate: estimate.value)
        rows.append([*_named(curve), wording.crossover(curve), speedups[-1], speedups[0]])
    return Table("crossovers", "Every configuration", names, rows)


def _costs_table(run: Run) -> Table:
    names = [words.MODEL, Column("sampler_share", "Sampler's share", words.PERCENT)]
    names += [Column(name, name, "{:.3f}") for name in ("A hit", "A miss", "Break-even hit rate")]
    names += [
        Column("mean_gap_points", "Mean gap, points", "{:.1f}"),
        Column("largest_gap_points", "Largest gap, points", "{:.1f}"),
        Column("rungs_inside", "Rungs inside"),
    ]
    rows = []
    for curves in panels(run):
        checked = [pair for c in curves for pair in zip(c.rungs, predictions(run)[c], strict=False)]
        if checked and (costs := costs_of(run, curves[0].study)):
            gaps = [100 * abs(expected.value - rung.speedup.value) for rung, expected in checked]
            mean = np.average(gaps, weights=[len(rung.blocks) for rung, _ in checked])
            inside = sum(rung.speedup.includes(expected.value) for rung, expected in checked)
            figures = map(Estimate.of, (costs.hit, costs.miss, costs.break_even_hit_rate))
            row = [wording.model(curves[0]), costs.sampler_share, *figures, float(mean), max(gaps)]
            rows.append([*row, f"{inside} of {len(checked)}"])
    return Table("cost-model", "What a guess costs, in plain tokens", names, rows)


def _cost_model(run: Run) -> list[Element]:
    if not (table := _costs_table(run)).rows:
        return []
    return [
        "A projection joins the timed costs of a hit and a miss to hit rates that need no clock. Those are "
        "interpolated between a few temperatures, and the interval doesn't cover that error. As a test, each "
        "timed rung is predicted from costs that leave out its own times. A gap includes that rung's own noise, and "
        "the mean weighs rungs by their pairs. A rung is inside when its interval holds the prediction.",
        table,
    ]


def _sweep(run: Run, by: str, found: list[projected.Projected], question: str) -> list[Element]:
    if not found:
        return []
    groups = grouped(
        found, lambda own: wording.model(own.curve) if by == "length" else words.short(own.curve.study.model)
    )
    rows = [
        [model, own.curve.prompt_set, own.vocabulary, own.length, own.crossover]
        for model, its in groups.items()
        for own in its
    ]
    names = [
        words.MODEL,
        words.PROMPT_SET,
        Column("vocabulary", "Vocabulary", "{:,}"),
        Column("tokens", "Tokens"),
        Column("projected", "Projected", words.RATE),
    ]
    return [
        Plot(
            f"crossover-by-{by}", question, partial(plots.draw_sweep, run, by, groups), style.grid_inches(len(groups))
        ),
        Table(f"crossover-by-{by}", f"The projected crossover by {by}", names, rows, False),
    ]


def _other_modes(run: Run) -> list[Element]:
    shown = [curve for curves in panels(run) for curve in curves]
    groups = list(grouped((c for c in guessing(run) if c not in shown), wording.configuration).values())
    question, draw = (
        "Does it beat the best plain decoding, or a faster sampler?",
        partial(plots.draw_others, run, groups),
    )
    return [Plot("other-modes", question, draw, style.grid_inches(len(groups)))] if groups else []


def section(run: Run) -> list[Element]:
    if not guessing(run):
        return []
    question, (width, height) = (
        "At which temperature does optimistic forward stop paying?",
        style.grid_inches(len(panels(run))),
    )
    rungs = [
        _rungs_table(
            f"main-rungs-{number}".removesuffix("-1"),
            f"{wording.configuration(curves[0])}: {wording.contest(curves[0])}",
            *(curves, run, True),
        )
        for number, curves in enumerate(panels(run), 1)
    ]
    return [
        Heading("When optimistic forward pays"),
        "Optimistic forward starts the next step on the likeliest token while the sampler is still choosing. A hit "
        "hides the sampler, a miss wastes a step, and hits get rarer as temperature rises. The gate was forced open "
        "here. The reserved baseline is plain decoding with one thread fewer, as beside an accelerator. The best "
        "baseline is plain decoding at its best thread count, which is what a CPU user has today.",
        Plot("crossover", question, partial(plots.draw_panels, run), (width, height + 0.4)),
        _panel_table(run),
        *_cost_model(run),
        *_sweep(run, "vocabulary", projected.by_vocabulary(run), "How does the crossover move with the vocabulary?"),
        *_sweep(run, "length", projected.by_length(run), "How does the crossover move with the answer's length?"),
        *rungs,
        *_other_modes(run),
        _summary_table(guessing(run)),
        _rungs_table("optimistic", "Every rung of every configuration", guessing(run), run, False),
    ]
