"""The section on when optimistic forward pays."""

from functools import partial

from bench.analysis.cost_model import fit_of
from bench.analysis.findings import Findings
from bench.analysis.speedup import Curve
from bench.report import optimistic_plots as plots
from bench.report import words
from bench.report.document import Column, Element, Heading, Plot, Point, Table


def _main_curves(findings: Findings) -> list[Curve]:
    first = findings.guessing[0]
    return [c for c in findings.guessing if c.study is first.study and words.contest(c) == words.contest(first)]


def verdict(findings: Findings) -> list[Element]:
    if not findings.guessing:
        return []
    curves = _main_curves(findings)
    found = " ".join(f"On {curve.prompt_set} it {words.outcome_sentence(curve)}." for curve in reversed(curves))
    setting = f"{words.configuration(curves[0])}, over an answer's first {curves[0].study.max_new_tokens} tokens"
    return [Point("Optimistic forward.", f"{found} That is {words.contest(curves[0])}, with {setting}.")]


def _rungs_table(name: str, title: str, curves: list[Curve], findings: Findings, shown: bool) -> Table:
    columns = [] if shown else [Column("Configuration"), Column("Comparison")]
    columns += [Column("Prompt set"), words.TEMPERATURE, words.PAIRS, Column("Hit rate", words.RATE)]
    columns += [
        Column("Speed-up", "{:.3f}×"),
        Column("Noise floor", "±{:.1%}"),
        Column("Verdict"),
        Column("Cost model", "{:.3f}×"),
    ]
    rows = []
    for curve in curves:
        fit = fit_of(findings.run, curve)
        for index, rung in enumerate(curve.rungs):
            hit_rate = curve.rate(rung, "hits", "guesses").value if curve.guesses else None
            row = [
                words.configuration(curve),
                words.contest(curve),
                curve.prompt_set,
                rung.temperature,
                len(rung.blocks),
            ]
            row += [hit_rate, rung.speedup, rung.floor, rung.verdict, fit.predicted[index] if fit else None]
            rows.append(row[-len(columns) :])
    return Table(name, title, columns, rows, shown)


def _summary_table(curves: list[Curve]) -> Table:
    columns = [Column("Configuration"), Column("Comparison"), Column("Prompt set"), Column("Crossover")]
    columns += [Column("Best rung", words.TIMES), Column("Worst rung", words.TIMES)]
    rows = []
    for curve in curves:
        speedups = sorted((rung.speedup for rung in curve.rungs), key=lambda estimate: estimate.value)
        rows.append(
            [
                words.configuration(curve),
                words.contest(curve),
                curve.prompt_set,
                words.crossover(curve),
                speedups[-1],
                speedups[0],
            ]
        )
    return Table("crossovers", "Crossovers", columns, rows)


def _model_check(findings: Findings, curves: list[Curve]) -> list[Element]:
    fits = {curve.prompt_set: fit for curve in curves if (fit := fit_of(findings.run, curve))}
    if not fits:
        return []
    model = next(iter(fits.values())).model
    rate = model.break_even_hit_rate
    break_even = "no hit rate breaks even" if rate is None else f"it breaks even at a hit rate of {rate:.2f}"
    errors = [f"{100 * max(map(abs, fit.errors)):.1f} points on {name}" for name, fit in fits.items()]
    return [
        f"Timed apart, a hit costs {model.hit:.2f} plain tokens and a miss {model.miss:.2f}, so {break_even}. "
        "The cost model joins those costs to the clock-free hit rate. Its largest gap from a measured rung, which "
        f"includes that rung's own noise, is {words.listed(errors)}."
    ]


def _map(findings: Findings) -> list[Element]:
    cells = [cell for cell in findings.texts if cell.temperature > 0]
    if len({cell.temperature for cell in cells}) < 2:
        return []
    return [
        "Hit rates don't depend on the hardware, so they project to any engine that waits on a miss. The lines are "
        f"projections from {words.short(cells[0].study.model)}'s answers of up to {cells[0].study.max_new_tokens} "
        "tokens. Hit rates change along an answer, so a crossover timed on another length will differ. goinfer's "
        "marks are its own models' measurements.",
        Plot(
            "crossover-map",
            "Where would the crossover be on another engine?",
            partial(plots.draw_map, findings.run, cells),
            (9.5, 4.6),
        ),
    ]


def section(findings: Findings) -> list[Element]:
    if not findings.guessing:
        return []
    run, main = findings.run, _main_curves(findings)
    groups: dict[str, list[Curve]] = {}
    for curve in findings.guessing:
        if not any(curve is shown for shown in main):
            groups.setdefault(words.configuration(curve), []).append(curve)
    elements: list[Element] = [
        Heading("When optimistic forward pays"),
        "Optimistic forward starts the next step on the likeliest token while the sampler is still choosing. A hit "
        "hides the sampler, a miss wastes a step, and hits get rarer as temperature rises. The gate was forced open "
        "here. The reserved baseline is plain decoding with one thread fewer, as beside an accelerator. The best "
        "baseline is plain decoding at its best thread count, which is what a CPU user has today.",
        Plot(
            "crossover",
            "At which temperature does optimistic forward stop paying?",
            partial(plots.draw_main, run, main),
            (9.5, 6.4),
        ),
        *_model_check(findings, main),
        _rungs_table("main-rungs", f"{words.configuration(main[0])}: {words.contest(main[0])}", main, findings, True),
    ]
    if groups:
        draw, inches = partial(plots.draw_others, run, list(groups.values())), (9.5, 1.2 + 3.1 * -(-len(groups) // 2))
        elements.append(Plot("other-modes", "Does it beat the best plain decoding, or a faster sampler?", draw, inches))
    every_rung = _rungs_table("optimistic", "Every rung of every configuration", findings.guessing, findings, False)
    return [*elements, _summary_table(findings.guessing), every_rung, *_map(findings)]
