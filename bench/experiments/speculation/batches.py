"""The section on how each gain changes with the number of sequences that are decoded together."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from bench.experiments.speculation import wording
from bench.experiments.speculation.analyse import Curve, Rung, all_curves
from bench.render import style, words
from bench.render.document import Column, Element, Heading, Plot, Point, Table
from bench.runs.run import Run, grouped
from bench.stats.bootstrap import Estimate

BatchCell = tuple[Curve, Rung]


def _name(curve: Curve) -> str:
    return "the fused sampler" if curve.swaps_sampler else curve.arm.way.label


def _cells(run: Run) -> list[BatchCell]:
    return [(curve, rung) for curve in all_curves(run) if curve.study.purpose == "batch" for rung in curve.rungs]


def lines(run: Run) -> list[list[BatchCell]]:
    """Each is one strategy at one setting, by batch size."""
    groups = grouped(_cells(run), lambda c: (c[0].study.model, c[0].candidate, c[0].prompt_set, c[1].temperature))
    return [sorted(cells, key=lambda cell: cell[0].study.batch) for cells in groups.values()]


def where_it_ends(line: Sequence[BatchCell]) -> str:
    verdicts = {curve.study.batch: curve.verdict_at(rung) for curve, rung in line}
    losing = min((size for size, verdict in verdicts.items() if verdict == "loses"), default=None)
    paying = [size for size, verdict in verdicts.items() if verdict == "pays" and size < (losing or np.inf)]
    if not paying:
        return f"loses from a batch of {losing}" if losing else "shows no clear gain at any size"
    if paying[-1] == max(verdicts):
        return f"still pays with a batch of {paying[-1]}"
    return f"pays up to a batch of {paying[-1]}, and " + (f"loses from {losing}" if losing else "is unresolved above")


def verdict(run: Run) -> list[Element]:
    points: list[Element] = []
    for (model, name), own in grouped(lines(run), lambda line: (wording.model(line[0][0]), _name(line[0][0]))).items():
        parts = [
            f"On {line[0][0].prompt_set} at T = {line[0][1].temperature:g} it {where_it_ends(line)}." for line in own
        ]
        points.append(Point(f"{name.capitalize()} in batches, on {model}.", " ".join(parts)))
    return points


def draw(run: Run, groups: Sequence[Sequence[Sequence[BatchCell]]], figure: Figure) -> None:
    for axes, own in zip(style.grid(figure, len(groups)), groups, strict=True):
        temperatures = sorted({line[0][1].temperature for line in own}, reverse=True)
        for line in own:
            (curve, rung), sizes = line[0], [curve.study.batch for curve, _ in line]
            dashes = ("-", "--", ":", "-.")[temperatures.index(rung.temperature) % 4]
            name, colour = (
                f"{curve.prompt_set}, T = {rung.temperature:g}",
                style.set_colour(curve.prompt_set, [*run.sets]),
            )
            style.whiskers(
                axes, sizes, [rung.speedup for _, rung in line], colour, linestyle=dashes, label=style.label(name)
            )
        axes.axhline(1, color="black", linewidth=0.8)
        axes.set(xscale="log", xlabel="Requests decoded together")
        axes.set_title(f"{_name(curve).capitalize()}\n{style.label(wording.model(curve))}")
        axes.set_xticks(sizes, map(str, sizes))
        axes.xaxis.set_minor_locator(NullLocator())
    figure.axes[0].set_ylabel("Speed-up, ×")
    style.legend_below(figure, 2)


def _tokens_a_second(rung: Rung, arm: str) -> float:
    return sum(block.arms[arm].tokens for block in rung.blocks) / sum(block.arms[arm].seconds for block in rung.blocks)


def _place(curve: Curve, rung: Rung) -> list[object]:
    return [wording.model(curve), curve.prompt_set, rung.temperature, curve.study.batch]


_PLACE = [words.MODEL, words.PROMPT_SET, words.TEMPERATURE, Column("batch", "Batch")]


def _table(run: Run) -> Table:
    names = [
        Column("strategy", "Strategy"),
        *_PLACE,
        words.PAIRS,
        Column("baseline_tokens_a_second", "Baseline, tokens a second", "{:.0f}"),
        words.SPEEDUP,
        words.VERDICT,
    ]
    rows = [
        [
            _name(curve),
            *_place(curve, rung),
            len(rung.blocks),
            _tokens_a_second(rung, curve.baseline),
            rung.speedup,
            rung.verdict,
        ]
        for line in lines(run)
        for curve, rung in line
    ]
    return Table("batches", "Speed-up by batch size", names, rows)


def best_case(share: float, hit_rate: float, batch: int) -> float:
    """Optimistic forward with a spare core and no overhead. One miss in a batch wastes the step for all."""
    return 1 / (max(share, 1 - share) + (1 - hit_rate**batch) * (1 - share))


def _guessing_table(run: Run) -> Table:
    rows = []
    for curve, rung in _cells(run):
        if rung.temperature > 0 and (curve.candidate, curve.baseline) == curve.study.comparisons[0]:
            share = curve.resampler.ratio(
                rung.blocks, lambda b: b.arms["best"].sampler_seconds, lambda b: b.arms["best"].seconds, 1
            )
            hit_rate = curve.resampler.ratio(
                rung.blocks, lambda b: b.text.hit_rate * b.text.tokens, lambda b: b.text.tokens, 1
            )
            speedups = np.vectorize(best_case)(share, hit_rate, curve.study.batch)
            rates = Estimate.of(share), float(hit_rate[0]), float(hit_rate[0] ** curve.study.batch)
            rows.append([*_place(curve, rung), curve.study.arm("best").sampler, *rates, Estimate.of(speedups)])
    names = [
        *_PLACE,
        words.SAMPLER,
        Column("its_share", "Its share", words.PERCENT),
        Column("hit_rate", "Hit rate", words.RATE),
    ]
    names += [Column("all_hit", "All hit", words.RATE), Column("projected_at_best", "Projected, at best", words.TIMES)]
    return Table("batch-guesses", "Optimistic forward in a batch, projected", names, rows)


def section(run: Run) -> list[Element]:
    groups = list(grouped(lines(run), lambda line: (line[0][0].study.model, line[0][0].candidate)).values())
    if not groups:
        return []
    return [
        Heading("Several requests at once"),
        "A batch shares one step but pays the sampler once for each request, and it uses up the idle arithmetic that "
        "drafts live on. Each batch starts together and shrinks as its answers end. Drafts adapt their length to what "
        "a wider step costs, so they fade rather than lose.",
        Plot(
            "batches", "Up to which batch size does it pay?", partial(draw, run, groups), style.grid_inches(len(groups))
        ),
        _table(run),
        "Optimistic forward needs every guess in a step to hit, so decoder doesn't guess in a shared step. This is the "
        "most that it could give, waiting on a miss, from the hit rates and the sampler's measured share.",
        _guessing_table(run),
    ]
