"""Figures are declared as panels over the estimates, and all are drawn here."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from bench.render import style
from bench.render.document import Column, Plot
from bench.runs.run import grouped
from bench.stats.bootstrap import Estimate
from bench.stats.estimates import rows_of


@dataclass(frozen=True)
class Panel:
    """Each row is a point with its interval. Its `basis`, `pairs` and `resized` decide its marker."""

    title: str
    points: pd.DataFrame
    x: Column  # a key. Numbers are joined by lines, and names are listed down the side
    y: Column  # the axis's name and format
    lines: Sequence[Column] = ()  # keys that tell lines apart: by colour, and then by dashes
    level: float | None = None  # a line to judge the points by, such as a speed-up of 1
    crossovers: pd.DataFrame | None = None  # rows whose value is a place on the x axis, marked on `level`
    log_x: bool = False
    log_y: bool = False


def _label(panel: Panel, row: Any) -> str:
    return ", ".join(column.show(column.of(row)) for column in panel.lines)


def _draw(panels: Sequence[Panel], figure: Figure) -> None:
    for axes, panel in zip(style.grid(figure, len(panels)), panels, strict=True):
        lines = grouped(rows_of(panel.points), partial(_label, panel))
        for number, (name, rows) in enumerate(lines.items()):
            places: list[Any] = [panel.x.of(row) for row in rows]
            points = [Estimate(row.value, row.low or row.value, row.high or row.value) for row in rows]
            style.whiskers(axes, places, points, f"C{number}", label=style.label(name))
        axes.set(title=panel.title, xlabel=panel.x.name, ylabel=panel.y.name)
    style.legend_below(figure)


def chart(name: str, title: str, panels: Sequence[Panel]) -> list[Plot]:
    """Panels that show the same thing share their axes. There is no figure where there is nothing to draw."""
    panels = [panel for panel in panels if not panel.points.empty]
    return [Plot(name, title, partial(_draw, panels), style.grid_inches(len(panels)))] if panels else []
