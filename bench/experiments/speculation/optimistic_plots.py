"""Figures of optimistic forward."""

import math
import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from bench.experiments.speculation import projected, wording
from bench.experiments.speculation.analyse import Curve, panels
from bench.printable import printable
from bench.render import style, words
from bench.runs.run import Run, grouped
from bench.stats.bootstrap import Estimate

# By the candidate's strategy and the baseline's threads.
_LINES = {("wait", "reserved"): (":", "s"), ("wait", "best"): ("--", "v"), ("cancel", "best"): ("-", "o")}


def _title(text: str) -> str:
    return textwrap.fill(printable(text), 34)


def _mark(axes: Axes, found: Estimate, height: float, span: Sequence[float], colour: str, is_timed: bool) -> None:
    """A crossover on a strip under the curves. A bound that the data don't set runs off the edge, dotted."""
    low, high = np.clip([found.low, found.high], span[0] / 4, 2 * span[-1])
    look = {"color": colour, "transform": axes.get_xaxis_transform(), "scalex": False}
    if math.isfinite(found.low) or math.isfinite(found.high):
        axes.plot([low, high], [height] * 2, linestyle="-" if found.is_bounded else ":", linewidth=1.2, **look)  # type: ignore[arg-type]
        axes.plot(found.value, height, "D", mfc=colour if is_timed else "white", **look)  # type: ignore[arg-type]


def draw_panels(run: Run, figure: Figure) -> None:
    span = sorted({rung for curves in panels(run) for curve in curves for rung in curve.temperatures})
    for axes, curves in zip(style.grid(figure, len(panels(run))), panels(run), strict=True):
        for index, curve in enumerate(curves):
            colour, height = style.set_colour(curve.prompt_set, list(run.sets)), 0.03 + 0.055 * index
            speedups = [rung.speedup for rung in curve.rungs]
            style.whiskers(axes, curve.temperatures, speedups, colour, label=style.label(curve.prompt_set))
            _mark(axes, curve.crossover.temperature, height + 0.022, span, colour, True)
            if found := projected.as_timed(run).get((curve.study.name, curve.prompt_set)):
                _mark(axes, found.crossover, height, span, colour, False)
        axes.axhline(1, color="black", linewidth=0.8)
        axes.set(title=_title(wording.model(curves[0])))
        style.temperature_axis(axes, span)
    first = figure.axes[0]
    low, high = first.get_ylim()
    first.set(ylabel="Speed-up, ×", ylim=(low - 0.08 * max(map(len, panels(run))) * (high - low), high))
    figure.axes[-1].plot([], [], "D", color=style.GUIDE, label="crossover, timed")
    if projected.as_timed(run):
        figure.axes[-1].plot([], [], "D", color=style.GUIDE, mfc="white", label="crossover, projected")
    style.legend_below(figure, 5)


def draw_sweep(run: Run, by: str, groups: Mapping[str, Sequence[projected.Projected]], figure: Figure) -> None:
    """What lies above the hottest clock-free rung is drawn at it, as an arrowhead."""
    for axes, (model, found) in zip(style.grid(figure, len(groups)), groups.items(), strict=True):
        for name, own in grouped(found, lambda one: one.curve.prompt_set).items():
            top, places = own[0].temperatures[-1], [getattr(one, by) for one in own]
            shown = [Estimate(*np.clip([e.value, e.low, e.high], 0, top)) for e in (one.crossover for one in own)]
            colour = style.set_colour(name, list(run.sets))
            style.band(axes, places, shown, colour, label=style.label(name))
            above = [place for place, one in zip(places, own, strict=True) if one.crossover.value > top]
            axes.plot(above, [top] * len(above), "^", color=colour, ms=8)
        ticks = sorted({getattr(one, by) for one in found})
        labels = {"length": "Tokens in the answer", "vocabulary": "Vocabulary, thousands of tokens"}
        axes.set(xscale="log", xlabel=labels[by], title=_title(model))
        axes.set_xticks(ticks, [f"{tick if by == 'length' else tick / 1000:.0f}" for tick in ticks], fontsize=8)
        axes.tick_params("x", labelrotation=90 if by == "vocabulary" else 0)  # 128 and 152 would collide
        axes.xaxis.set_minor_locator(NullLocator())
        if all(one.crossover.high <= 0 for one in found):
            axes.text(0.5, 0.5, "Never pays", transform=axes.transAxes, ha="center", color=style.GUIDE)
    figure.axes[0].set(ylabel="Projected crossover, T", ylim=(0, None))
    style.legend_below(figure)


def draw_others(run: Run, groups: Sequence[Sequence[Curve]], figure: Figure) -> None:
    for axes, curves in zip(style.grid(figure, len(groups)), groups, strict=True):
        for curve in curves:
            line, marker = _LINES.get((curve.arm.strategy, curve.against.threads), ("-.", "D"))
            colour, speedups = style.set_colour(curve.prompt_set, list(run.sets)), [r.speedup for r in curve.rungs]
            style.band(axes, curve.temperatures, speedups, colour, linestyle=line, marker=marker)
            axes.plot([], [], color=style.GUIDE, linestyle=line, marker=marker, label=wording.contest(curve))
            axes.plot([], [], color=colour, linewidth=5, label=style.label(curve.prompt_set))
        axes.axhline(1, color="black", linewidth=0.8)
        style.temperature_axis(axes, [rung for curve in curves for rung in curve.temperatures])
        settings = f"{curves[0].against.sampler}, {words.filters(curves[0].study.sampling)}"
        axes.set(title=f"{_title(wording.model(curves[0]))}\n{printable(settings)}")
    figure.axes[0].set_ylabel("Speed-up, ×")
    style.legend_below(figure, 3)
