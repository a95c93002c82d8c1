"""One look for every figure, and one colour for each thing, from Okabe and Ito's and Paul Tol's palettes."""

import io
import re
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font
from matplotlib.text import Text
from matplotlib.ticker import NullLocator

from bench.printable import printable
from bench.render.document import Plot
from bench.stats.bootstrap import Estimate

_SET_COLOURS = {
    "prose": "#0072B2",
    "chat": "#009E73",
    "code": "#56B4E9",
    "edit": "#332288",
    "document": "#999933",
    "filler": "#D55E00",
    "filler-chat": "#E69F00",
    "loop": "#AA4499",
    "random": "#CC79A7",
}
_FILE_COLOURS = ("#000000", "#882255", "#44AA99", "#777777", "#661100", "#117733")
SAMPLER_COLOURS = {"reference": "#882255", "fused": "#117733", "transformers": "#DDAA33", "llama.cpp": "#555555"}
SAMPLER_COLOURS |= {"reference-device": "#CC6677", "fused-host": "#44AA99"}
MARKERS = "osD^vP"
GUIDE = "#666666"
_USUAL_TICKS = 0, 0.05, 0.2, 0.4, 0.7, 1, 1.5, 2, 3, 5

_SETTINGS: dict[Any, Any] = {
    "font.size": 9.5,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#ececec",
    "axes.axisbelow": True,
    "legend.frameon": False,
    "lines.markersize": 4,
    "text.parse_math": False,  # a user's "$x$" stays text
}


def set_colour(name: str, names: Sequence[str]) -> str:
    files = [other for other in names if other not in _SET_COLOURS]
    return _SET_COLOURS.get(name) or _FILE_COLOURS[files.index(name) % len(_FILE_COLOURS)]


def label(name: str) -> str:
    """matplotlib hides a label that starts with an underscore."""
    text = printable(name if len(name) <= 48 else name[:47] + "…")
    return f" {text}" if text.startswith("_") else text


def band(axes: Axes, x: Sequence[float], estimates: Sequence[Estimate], colour: str, **line: Any) -> None:
    values = np.array([estimate.value for estimate in estimates])
    line.setdefault("marker", "o")
    axes.plot(x, values, color=colour, **line)
    bounds = np.array([(e.low, e.high) if e.is_bounded else (np.nan, np.nan) for e in estimates])
    if len(x) == 1:
        axes.vlines(x, bounds[:, 0], bounds[:, 1], color=colour, alpha=0.4, linewidth=3)
    else:
        axes.fill_between(x, bounds[:, 0], bounds[:, 1], color=colour, alpha=0.14, linewidth=0)


def whiskers(axes: Axes, x: Sequence[float], estimates: Sequence[Estimate], colour: str, **line: Any) -> None:
    """For points whose intervals differ too much in width to be joined by a band."""
    axes.plot(x, [estimate.value for estimate in estimates], marker="o", color=colour, **line)
    bounds = np.array([(e.low, e.high) if e.is_bounded else (np.nan, np.nan) for e in estimates])
    axes.vlines(x, bounds[:, 0], bounds[:, 1], color=colour, alpha=0.45, linewidth=1.6)


def temperature_axis(axes: Axes, temperatures: Sequence[float]) -> None:
    """A square-root scale, which opens up the low rungs and still shows 0."""
    ticks = sorted(set(temperatures))
    axes.set_xscale("function", functions=(lambda x: np.sign(x) * np.sqrt(np.abs(x)), lambda x: np.sign(x) * x * x))
    low, high = np.sqrt(ticks[0]) - 0.04, np.sqrt(ticks[-1]) + 0.04
    axes.set_xlim(np.sign(low) * low**2, high**2)
    ticks = ticks if len(ticks) <= 6 else [tick for tick in _USUAL_TICKS if ticks[0] <= tick <= ticks[-1]]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlabel("Temperature")


def _grid_shape(count: int) -> tuple[int, int]:
    columns = 2 if count == 4 else min(count, 3)
    return -(-count // columns), columns


def grid_inches(count: int) -> tuple[float, float]:
    return 9.5 if count > 1 else 6.5, 1.1 + 3.1 * _grid_shape(count)[0]


def grid(figure: Figure, count: int) -> list[Axes]:
    """Panels on one scale, so that they can be compared by eye."""
    rows, columns = _grid_shape(count)
    first = figure.add_subplot(rows, columns, 1)
    return [first, *(figure.add_subplot(rows, columns, index, sharey=first) for index in range(2, count + 1))]


def legend_below(figure: Figure, columns: int = 4) -> None:
    entries = {name: line for axes in figure.axes for line, name in zip(*axes.get_legend_handles_labels(), strict=True)}
    if entries:
        figure.legend(entries.values(), entries.keys(), loc="outside lower center", ncols=columns)


def _replace_undrawable(figure: Figure) -> dict[str, str]:
    """Put a numbered mark for each run of characters that the font lacks, and would draw as boxes."""
    known, marks = get_font(findfont("DejaVu Sans")).get_charmap(), dict[str, str]()
    for text in figure.findobj(Text):
        if lacking := {char for char in text.get_text() if ord(char) not in known and not char.isspace()}:
            runs = re.compile(f"[{re.escape(''.join(lacking))}]+")
            text.set_text(runs.sub(lambda run: marks.setdefault(run[0], f"[{len(marks) + 1}]"), text.get_text()))
    return marks


def render_png(plot: Plot) -> tuple[bytes, dict[str, str]]:
    """With the marks that stand for text that can't be drawn."""
    with matplotlib.rc_context(matplotlib.rcParamsDefault | _SETTINGS):
        figure = Figure(plot.inches, layout="constrained")
        figure.suptitle(plot.question, fontweight="bold", fontsize=12)
        figure.get_layout_engine().set(h_pad=0.08)  # type: ignore[union-attr, call-arg]
        plot.draw(figure)
        out, marks = io.BytesIO(), _replace_undrawable(figure)
        figure.savefig(out, format="png", dpi=110, metadata={"Software": None})
    return out.getvalue(), marks
