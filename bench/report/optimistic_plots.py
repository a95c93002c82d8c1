"""Figures of optimistic forward."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from bench.analysis.conclusions import FIXED_GATE
from bench.analysis.cost_model import fit_of
from bench.analysis.curves import TextCell
from bench.analysis.predict import crossover_at_share
from bench.analysis.speedup import Curve
from bench.printable import printable
from bench.report import style, words
from bench.results.run import Run

_LINES = {
    "wait against reserved": (":", "s"),
    "wait against best": ("--", "v"),
    "cancel against best": ("-", "o"),
    "plain fused against best": ("-.", "D"),
}
# goinfer's published shares, with its crossovers on filler and on prose. None is "below 0.2".
GOINFER = (
    ("phi3-mini", 0.054, {"filler": 0.26, "prose": None}),
    ("qwen2.5-coder-7B", 0.075, {"filler": None}),
    ("qwen2.5-coder-1.5B", 0.182, {"filler": 0.95, "prose": 0.37}),
)


def _guide(axes: Axes, level: float) -> None:
    axes.axhline(level, color="black", linewidth=0.8)


def draw_main(run: Run, curves: Sequence[Curve], figure: Figure) -> None:
    top, bottom = figure.subplots(2, 1, sharex=True, height_ratios=(3, 2))
    for curve in curves:
        colour, rungs = style.set_colour(curve.prompt_set, list(run.sets)), curve.temperatures
        style.band(top, rungs, [rung.speedup for rung in curve.rungs], colour, label=style.label(curve.prompt_set))
        style.band(bottom, rungs, [curve.rate(rung, "hits", "guesses") for rung in curve.rungs], colour)
        if fit := fit_of(run, curve):
            top.plot(rungs, fit.predicted, "--", color=colour, linewidth=1)
        if curve.crossover.outcome == "crosses":
            found = curve.crossover.temperature
            reach = [[max(0, found.value - found.low)], [max(0, found.high - found.value)]]
            top.errorbar(found.value, 1, xerr=reach, fmt="D", color=colour, mec="black", ms=7, capsize=4, zorder=5)
    last = curves[-1]
    floors = np.array([rung.floor if np.isfinite(rung.floor) else np.nan for rung in last.rungs])
    name = style.label(f"noise floor, {last.prompt_set}")
    top.fill_between(last.temperatures, 1 - floors, 1 + floors, color="#999999", alpha=0.25, linewidth=0, label=name)
    if any(curve.crossover.outcome == "crosses" for curve in curves):
        top.plot([], [], "D", color="white", mec="black", ms=7, label="crossover")
    if fit := fit_of(run, last):
        top.plot([], [], "--", color=style.GUIDE, linewidth=1, label="cost model")
        if (break_even := fit.model.break_even_hit_rate) is not None:
            bottom.axhline(break_even, color="black", linewidth=0.8, linestyle="-.", label="break-even hit rate")
    for axes in (top, bottom):
        axes.axvline(FIXED_GATE, color=style.GUIDE, linestyle=":", label=f"default gate, {FIXED_GATE}")
    _guide(top, 1)
    style.fit_to_estimates(top, [rung.speedup for curve in curves for rung in curve.rungs])
    top.set(ylabel="Speed-up, ×", title=printable(f"{words.configuration(last)}: {words.contest(last)}"))
    bottom.set(ylabel="Hit rate", ylim=(0, 1.02))
    style.temperature_axis(bottom, [rung for curve in curves for rung in curve.temperatures])
    style.legend_below(figure)


def draw_others(run: Run, groups: Sequence[Sequence[Curve]], figure: Figure) -> None:
    columns = min(len(groups), 2)
    for index, curves in enumerate(groups):
        axes = figure.add_subplot(-(-len(groups) // columns), columns, index + 1)
        for curve in curves:
            line, marker = _LINES[words.contest(curve)]
            colour, speedups = style.set_colour(curve.prompt_set, list(run.sets)), [r.speedup for r in curve.rungs]
            style.band(axes, curve.temperatures, speedups, colour, linestyle=line, marker=marker)
            axes.plot([], [], color=style.GUIDE, linestyle=line, marker=marker, label=words.contest(curve))
            axes.plot([], [], color=colour, linewidth=5, label=style.label(curve.prompt_set))
        _guide(axes, 1)
        style.fit_to_estimates(axes, [rung.speedup for curve in curves for rung in curve.rungs])
        style.temperature_axis(axes, [rung for curve in curves for rung in curve.temperatures])
        study = curves[0].study
        title = f"{style.label(words.short(study.model))}\n{study.arm('best').sampler}, {words.filters(study.sampling)}"
        axes.set(ylabel="Speed-up, ×", title=title)
    style.legend_below(figure, 3)


def draw_map(run: Run, cells: Sequence[TextCell], figure: Figure) -> None:
    axes, shares = figure.subplots(), np.linspace(0.01, 0.49, 97)
    for name in dict.fromkeys(cell.prompt_set for cell in cells):
        own = [cell for cell in cells if cell.prompt_set == name]
        crossovers = np.array([crossover_at_share(own, share) for share in shares])
        crossovers[~np.isfinite(crossovers)] = np.nan
        axes.plot(shares, crossovers, color=style.set_colour(name, list(run.sets)), label=style.label(name))
    top = max(1.2, *(cell.temperature for cell in cells))
    for model, share, published in GOINFER:
        axes.axvline(share, color="#cccccc", linewidth=0.8, zorder=0)
        side = "right" if share == min(entry[1] for entry in GOINFER) else "left"  # the first two are close
        axes.text(share, top + 0.05, model, ha=side, va="bottom", fontsize=8, color=style.GUIDE)
        for name, crossover in published.items():
            colour, marker = style.set_colour(name, []), "*" if crossover else "v"
            axes.plot(share, crossover or FIXED_GATE, marker, color=colour, mec="black", ms=11 if crossover else 7)
    axes.plot([], [], "*", color="white", mec="black", ms=11, label="goinfer, published")
    axes.plot([], [], "v", color="white", mec="black", ms=7, label="goinfer, below 0.2")
    axes.set(xlabel="Sampler's share of a token", ylabel="Projected crossover, T", xlim=(0, 0.5), ylim=(0, top + 0.03))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    style.legend_below(figure, 5)
