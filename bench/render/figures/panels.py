"""One panel's lines, points, intervals and crossovers, on axes whose ranges are already set."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from bench.render.charts import Panel, is_finite
from bench.render.figures import looks
from bench.render.figures.looks import Looks, Style
from bench.render.figures.scales import Scale, labels
from bench.runs.run import grouped
from bench.stats.estimates import Row, rows_of

_DODGE = 0.75  # of the space between two names, that one name's points are spread over


@dataclass
class Pen:
    """Draws in (key, value) coordinates, which a dot plot swaps. Strokes of one style make one matplotlib line."""

    is_swapped: bool
    strokes: dict[tuple[tuple[str, object], ...], list[tuple[float, float]]] = field(default_factory=dict)
    explained: dict[str, Style] = field(default_factory=dict)

    def stroke(self, style: Style, *points: tuple[float, float]) -> None:
        self.strokes.setdefault(tuple(style.items()), []).extend([*points, (math.nan, math.nan)])

    def interval(self, row: Row, scale: Scale, colour: Style) -> tuple[Style, float, float]:
        """Its style and its ends. One that the axis can't hold is dotted, and runs to the edge."""
        low, high = row.low if scale.holds(row.low) else scale.low, row.high if scale.holds(row.high) else scale.high
        if (low, high) == (row.low, row.high):
            self.explained["95% interval"] = looks.INTERVAL
            return looks.INTERVAL | colour, low, high
        is_known = math.isfinite(row.low) or math.isfinite(row.high)
        meaning = "interval runs off the axis" if is_known else "too few samples for an interval"
        self.explained[meaning] = looks.OPEN_INTERVAL
        return looks.OPEN_INTERVAL | colour, low, high

    def put_on(self, axes: Axes) -> None:
        for style, points in self.strokes.items():
            keys, values = zip(*points, strict=True)
            axes.add_artist(Line2D(*((values, keys) if self.is_swapped else (keys, values)), **dict(style)))  # type: ignore[arg-type]


def _places(panel: Panel, names: Sequence[str]) -> list[tuple[float, Row]]:
    """A number sits at its true place. Points that share a name sit side by side, in the legend's order."""
    if not panel.lists_names:
        return sorted(((float(panel.x.of(row)), row) for row in panel.rows), key=lambda point: point[0])
    lines, places = [*grouped(panel.rows, panel.line_of)], []
    for name, rows in grouped(panel.rows, panel.name_of).items():
        for index, row in enumerate(sorted(rows, key=lambda row: lines.index(panel.line_of(row)))):
            places.append((names.index(name) + _DODGE * ((index + 0.5) / len(rows) - 0.5), row))
    return places


def _draw_line(pen: Pen, panel: Panel, points: Sequence[tuple[float, Row]], values: Scale, look: Looks) -> None:
    line = panel.line_of(points[0][1])
    if not panel.lists_names and len({place for place, _ in points}) == len(points):
        gapped = [(place, row.value if is_finite(row.value) else math.nan) for place, row in points]
        pen.stroke(look.line(line), *gapped)
    for place, row in points:
        if not is_finite(row.value):
            continue
        pen.stroke(look.point(line, row), (place, row.value))
        if row.low is not None and row.high is not None:
            style, low, high = pen.interval(row, values, look.colour(line))
            pen.stroke(style, (place, low), (place, high))
        if row.warning == "loops":
            pen.explained["many answers loop"] = looks.LOOPS
            pen.stroke(looks.LOOPS, (place, row.value))


def _draw_level(pen: Pen, panel: Panel, level: float, keys: Scale, values: Scale, look: Looks) -> None:
    shown = labels(panel.y, [level])[level]
    if not values.holds(level):
        pen.explained[f"{shown} is {'below' if level < values.low else 'above'} the range shown"] = {"linestyle": ""}
        return
    pen.stroke(looks.LEVEL, (keys.low, level), (keys.high, level))
    for row in [] if panel.crossovers is None or panel.lists_names else rows_of(panel.crossovers):
        if is_finite(row.value) and keys.holds(row.value):
            line = panel.line_of(row)
            marker = look.point(line, row) | looks.CROSSOVER
            pen.stroke(marker, (row.value, level))
            pen.explained[f"crosses {shown}"] = marker | {"color": looks.GREY}
            if row.low is not None and row.high is not None:
                style, low, high = pen.interval(row, keys, look.colour(line))
                pen.stroke(style | {"linewidth": 4}, (low, level), (high, level))


def draw_panel(
    axes: Axes, panel: Panel, keys: Scale, values: Scale, names: Sequence[str], look: Looks
) -> dict[str, Style]:
    """Returns the marks that the legend must explain."""
    pen = Pen(is_swapped=panel.lists_names)
    for points in grouped(_places(panel, names), lambda point: panel.line_of(point[1])).values():
        _draw_line(pen, panel, points, values, look)
    if panel.level is not None:
        _draw_level(pen, panel, panel.level, keys, values, look)
    pen.put_on(axes)
    return pen.explained
