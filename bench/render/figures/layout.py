"""A whole figure, laid out once from the measured sizes of its text, and saved in each format. Lengths are in inches.

matplotlib's layout engines neither wrap text nor thin ticks, and would run again for every format.
"""

import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation, Transform

from bench.render.charts import Panel
from bench.render.document import Plot
from bench.render.figures.lettering import FONT, POINTS, Lettering, height, width, wrap
from bench.render.figures.looks import Looks, NamedColours, Style
from bench.render.figures.panels import draw_panel
from bench.render.figures.scales import Scale, key_scale, value_scale
from bench.runs.run import grouped

_NARROW, _WIDE = 6.5, 9.5  # figures of one column of panels, and of more
_PANEL_HEIGHT, _LEAST_PANEL_WIDTH, _NAME_WIDTH = 2.5, 2.2, 2.4
_EDGE, _GAP, _PAD, _TICK = 0.1, 0.3, 0.07, 0.1
_DOT_PITCH = 0.11  # between points that share a name
_LEGEND_HANDLE = 0.6  # with the space around it
_TITLE_POINTS, _DPI = 11.5, 150

_SETTINGS: dict[Any, Any] = {
    "font.family": "sans-serif",
    "font.sans-serif": [FONT],
    "font.size": POINTS,
    "text.parse_math": False,  # a user's "$x$" stays text
    "text.hinting": "no_hinting",  # so that text is as wide in every format
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#ececec",
    "pdf.fonttype": 42,  # TrueType, which publishers ask for
    "svg.fonttype": "none",
    "svg.hashsalt": "decoder-bench",
}
# With no date or version, a report that is rebuilt has the same bytes.
_NO_METADATA = {
    "png": dict.fromkeys(["Software"]),
    "svg": dict.fromkeys(["Creator", "Date", "Format", "Type"]),
    "pdf": dict.fromkeys(["Creator", "Producer", "CreationDate"]),
}


@dataclass(frozen=True)
class _Side:
    """A panel's left axis: its values, or the names of a dot plot."""

    scale: Scale
    inches: float
    names: Sequence[str] = ()

    @property
    def labels_width(self) -> float:
        return _TICK + max(map(width, self.scale.ticks.values()), default=0)

    @property
    def margin(self) -> float:
        return self.labels_width + _PAD + height(self.scale.title)


def _with_same_key(panel: Panel, panels: Sequence[Panel]) -> list[Panel]:
    return [other for other in panels if (other.x.source, other.lists_names) == (panel.x.source, panel.lists_names)]


def _with_same_quantity(panel: Panel, panels: Sequence[Panel]) -> list[Panel]:
    def quantity(panel: Panel) -> tuple[str, bool]:
        return panel.y.name if panel.y.source == "value" else panel.y.source, panel.lists_names

    return [other for other in panels if quantity(other) == quantity(panel)]


def _side(panel: Panel, panels: Sequence[Panel], letters: Lettering) -> _Side:
    if not panel.lists_names:
        scale = value_scale(_with_same_quantity(panel, panels), _PANEL_HEIGHT, is_upright=True)
        return _Side(replace(scale, title=wrap(letters.name(scale.title), _PANEL_HEIGHT)), _PANEL_HEIGHT)
    by_name = [grouped(other.rows, other.name_of) for other in _with_same_key(panel, panels)]
    # Panels with no name in common, such as two engines' settings, would only give each other empty rows.
    by_name = [rows for rows in by_name if not rows.keys().isdisjoint(map(panel.name_of, panel.rows))]
    names = [*{name: None for rows in by_name for name in rows}]
    ticks = {float(place): wrap(letters.name(name), _NAME_WIDTH) for place, name in enumerate(names)}
    most_points = max(len(points) for rows in by_name for points in rows.values())
    pitch = max(most_points * _DOT_PITCH, *map(height, ticks.values())) + 0.12
    return _Side(Scale("", -0.5, len(names) - 0.5, ticks=ticks), max(pitch * len(names), 0.7), names)


def _bottom(panel: Panel, panels: Sequence[Panel], inches: float, letters: Lettering) -> Scale:
    if panel.lists_names:
        scale = value_scale(_with_same_quantity(panel, panels), inches, is_upright=False)
    else:
        scale = key_scale(_with_same_key(panel, panels), inches)
    return replace(scale, title=wrap(letters.name(scale.title), inches))


def _repeats(sides: Sequence[_Side], index: int, columns: int) -> bool:
    """Whether a panel's side is that of the panel on its left, and so needs no labels."""
    return index % columns > 0 and sides[index].scale == sides[index - 1].scale


def _alternates(sides: Sequence[_Side]) -> bool:
    """Whether the panels show two quantities in turn, so that each can have a column."""
    return sides[0] == sides[2] and sides[0] != sides[1]


def _columns(sides: Sequence[_Side]) -> tuple[float, list[float], float]:
    """The figure's width, each column's left margin, and the panels' width, for as many columns as fit."""
    is_in_twos = len(sides) == 4 or (len(sides) > 2 and _alternates(sides))
    for columns in range(2 if is_in_twos else min(len(sides), 3), 0, -1):
        needed = [0 if _repeats(sides, index, columns) else side.margin for index, side in enumerate(sides)]
        margins = [max(needed[column::columns]) for column in range(columns)]
        whole = _WIDE if columns > 1 else _NARROW
        inches = (whole - _EDGE - sum(margins)) / columns - _GAP
        if inches >= _LEAST_PANEL_WIDTH:
            break
    return whole, margins, inches


def _set_scales(axes: Axes, bottom: Scale, side: _Side, is_labelled: bool, size: tuple[float, float]) -> None:
    axes.set(xscale="log" if bottom.is_log else "linear", yscale="log" if side.scale.is_log else "linear")
    axes.minorticks_off()
    axes.set_xticks([*bottom.ticks], bottom.ticks.values())
    axes.set_yticks([*side.scale.ticks], side.scale.ticks.values() if is_labelled else [])
    axes.set(xlim=(bottom.low, bottom.high), ylim=(side.scale.low, side.scale.high))
    axes.set(xlabel=bottom.title, ylabel=side.scale.title if is_labelled else "")
    axes.xaxis.set_label_coords(0.5, -(_TICK + height("0") + _PAD / 2) / size[1])
    axes.yaxis.set_label_coords(-(side.labels_width + _PAD) / size[0], 0.5)
    if side.names:
        axes.invert_yaxis()
        axes.yaxis.grid(False)
        axes.tick_params("y", length=0, pad=72 * _TICK)
        for place in range(0, len(side.names), 2):
            axes.axhspan(place - 0.5, place + 0.5, color="#f6f6f6", linewidth=0, zorder=0)


def _add_legend(figure: Figure, entries: Sequence[tuple[str, Line2D]], top: float, letters: Lettering) -> float:
    """Returns its height. `top` is measured down from the figure's top."""
    if not entries:
        return 0
    room = figure.get_figwidth() - 2 * _EDGE
    names = [wrap(letters.name(name), room / min(2, len(entries)) - _LEGEND_HANDLE) for name, _ in entries]
    in_one_row = sum(width(name) + _LEGEND_HANDLE for name in names) <= room
    legend = figure.legend(
        [handle for _, handle in entries],
        names,
        loc="upper center",
        bbox_to_anchor=(figure.get_figwidth() / 2, -top),
        bbox_transform=_from_top(figure),
        ncols=len(names) if in_one_row else max(1, int(room / (max(map(width, names)) + _LEGEND_HANDLE))),
        frameon=False,
        borderaxespad=0,
        handlelength=2.4,
        handletextpad=0.6,
        columnspacing=1.4,
    )
    return legend.get_window_extent().height / figure.dpi


def _from_top(figure: Figure) -> Transform:
    """Inches from the top left corner, since the figure's height is known last."""
    return figure.dpi_scale_trans + ScaledTranslation(0, 1, figure.transFigure)  # type: ignore[arg-type]


def _lay_out(plot: Plot, colours: NamedColours, letters: Lettering) -> Figure:
    panels, looks = plot.panels, Looks(plot.panels, colours)
    sides = [_side(panel, panels, letters) for panel in panels]
    whole, margins, panel_width = _columns(sides)
    figure = FigureCanvasAgg(Figure((whole, 1), _DPI)).figure
    question = wrap(letters.drawable(plot.question), whole - 2 * _EDGE, _TITLE_POINTS)
    figure.text(whole / 2, -_EDGE, question, size=_TITLE_POINTS, ha="center", va="top", transform=_from_top(figure))

    top, explained, boxes = _EDGE + height(question, _TITLE_POINTS), dict[str, Style](), []
    for first in range(0, len(panels), len(margins)):
        row = range(first, min(first + len(margins), len(panels)))
        titles = {index: wrap(letters.name(panels[index].title), panel_width) for index in row}
        bottoms = {index: _bottom(panels[index], panels, panel_width, letters) for index in row}
        panel_height, left = max(sides[index].inches for index in row), _EDGE
        top += 2 * _PAD + max(map(height, titles.values())) + _PAD
        for index, margin in zip(row, margins, strict=False):
            axes, panel, side, bottom = figure.add_axes((0, 0, 1, 1)), panels[index], sides[index], bottoms[index]
            _set_scales(axes, bottom, side, not _repeats(sides, index, len(margins)), (panel_width, panel_height))
            axes.set_title(titles[index], size=POINTS, y=1, pad=72 * (_PAD + 0.03))
            keys, values = (side.scale, bottom) if panel.lists_names else (bottom, side.scale)
            explained |= draw_panel(axes, panel, keys, values, side.names, looks)
            boxes.append((left + margin, top + panel_height, panel_height))
            left += margin + panel_width + _GAP
        top += panel_height + _TICK + height("0") + _PAD + max(height(scale.title) for scale in bottoms.values())
    for entries in (looks.lines_legend(), looks.marks_legend(explained)):
        top += _add_legend(figure, entries, top, letters)

    figure.set_figheight(tall := top + _EDGE)
    for axes, (left, foot, panel_height) in zip(figure.axes, boxes, strict=True):
        axes.set_position((left / whole, 1 - foot / tall, panel_width / whole, panel_height / tall))
    return figure


@dataclass(frozen=True)
class Drawn:
    figure: Figure
    files: dict[str, bytes]  # by format
    marks: dict[str, str]  # by the text that each stands for


def draw(plot: Plot, colours: NamedColours, formats: Iterable[str]) -> Drawn:
    letters, files = Lettering(), {}
    with matplotlib.rc_context(matplotlib.rcParamsDefault | _SETTINGS):
        figure = _lay_out(plot, colours, letters)
        for kind in formats:
            figure.savefig(content := io.BytesIO(), format=kind, metadata=_NO_METADATA[kind])
            files[kind] = content.getvalue()
    return Drawn(figure, files, letters.marks)
