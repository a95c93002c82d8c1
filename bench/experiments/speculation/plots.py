"""Speed-up against temperature."""

import textwrap
from collections.abc import Sequence
from itertools import takewhile

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench.experiments.speculation import wording
from bench.experiments.speculation.analyse import Curve
from bench.printable import printable
from bench.render import style
from bench.runs.run import Run

_FAR_BELOW = 0.85  # past one such speed-up, the rest of a falling curve would only flatten the crossing


def draw_curves(run: Run, curves: Sequence[Curve], axes: Axes) -> None:
    """Each set is shifted a little, so that intervals don't hide one another."""
    for place, curve in enumerate(curves):
        rungs, colour = curve.ladder, style.set_colour(curve.prompt_set, [*run.sets])
        if curve.arm.traits.is_optimistic:
            rungs = rungs[: 1 + len([*takewhile(lambda rung: rung.speedup.value > _FAR_BELOW, rungs)])]
        shift = 0.008 * (place - (len(curves) - 1) / 2)
        places = [rung.temperature + shift for rung in rungs]
        style.whiskers(axes, places, [rung.speedup for rung in rungs], colour, label=style.label(curve.prompt_set))
        if curve.crossover.outcome == "crosses" and np.isfinite(found := curve.crossover.temperature.value):
            axes.plot(found, 1, "D", color=colour, mec="black", ms=7, zorder=3)
            axes.plot([], [], "D", color="white", mec="black", ms=7, label="stops paying")
        looping = [(at, rung.speedup.value) for at, rung in zip(places, rungs, strict=True) if rung.loops]
        if looping and run.is_realistic(curve.prompt_set):
            axes.plot(*zip(*looping, strict=True), "x", color="black", ms=8, label="many answers loop")
    axes.axhline(1, color="black", linewidth=0.8)
    title = f"{wording.strategy(curves[0])} on {wording.model(curves[0])}"
    axes.set(xlabel="Temperature", ylabel="Speed-up over plain decoding, ×")
    axes.set_title(textwrap.fill(printable(title[0].upper() + title[1:]), 38))


def draw_groups(run: Run, groups: Sequence[Sequence[Curve]], figure: Figure) -> None:
    for axes, curves in zip(style.grid(figure, len(groups)), groups, strict=True):
        draw_curves(run, curves, axes)
        if axes is not figure.axes[0]:
            axes.set_ylabel("")
    style.legend_below(figure, 5)
