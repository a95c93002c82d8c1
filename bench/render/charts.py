"""Figures are declared as panels over the estimates. bench/render/figures draws them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import pandas as pd

from bench.render.document import Column, Plot
from bench.stats.estimates import Basis, Row, rows_of


def is_finite(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def basis_of(row: Row) -> Basis:
    """A corrected projection counts as timed only at a point where pairs were timed."""
    basis: Basis = row.basis
    if basis == "corrected":
        return "timed" if row.pairs else "projected"
    return basis


def _label(column: Column, row: Row) -> str:
    """A bare number would say nothing in a legend, so it follows its column's name."""
    value = column.of(row)
    if value is None:
        return ""
    shown = column.show(value)
    is_bare = isinstance(value, bool) or not any(map(str.isalpha, shown))
    return f"{column.name} = {shown}" if is_bare and not isinstance(value, str) else shown


@dataclass(frozen=True)
class Panel:
    """Each row is a point with its interval. `basis`, `pairs`, `resized` and `warning` decide its marker."""

    title: str
    points: pd.DataFrame
    x: Column  # a key. Numbers are joined by lines, and names are listed down the side
    y: Column  # the axis's name and format
    lines: Sequence[Column] = ()  # keys that tell lines apart: by colour, and then by dashes
    level: float | None = None  # a line to judge the points by, such as a speed-up of 1
    crossovers: pd.DataFrame | None = None  # rows whose value is a place on the x axis, marked on `level`
    log_x: bool = False
    log_y: bool = False

    @cached_property
    def rows(self) -> list[Row]:
        return rows_of(self.points)

    @cached_property
    def lists_names(self) -> bool:
        """Whether it is a dot plot, with names down the side and values along the bottom."""
        return not all(is_finite(self.x.of(row)) for row in self.rows)

    def name_of(self, row: Row) -> str:
        return _label(self.x, row) or "–"

    def line_of(self, row: Row) -> tuple[str, str]:
        """The labels of its colour and of its dashes."""
        by_colour, *others = [_label(column, row) for column in self.lines] or [""]
        return by_colour, ", ".join(filter(None, others))


def _as_dot_plot(panel: Panel) -> Panel:
    """With its lines listed down the side."""
    title = ", ".join(filter(None, [panel.title, panel.name_of(panel.rows[0])]))
    names = Column("line", "", read=lambda row: ", ".join(filter(None, panel.line_of(row))))
    return replace(panel, title=title, x=names, lines=panel.lines[:1])


def chart(name: str, title: str, panels: Sequence[Panel]) -> list[Plot]:
    """Panels that show the same thing share their axes. There is no figure where there is nothing to draw."""
    panels = [panel for panel in panels if any(is_finite(row.value) for row in panel.rows)]
    is_one_place = len({panel.x.of(row) for panel in panels for row in panel.rows}) == 1
    if is_one_place and all(len(panel.rows) > 1 and not panel.lists_names for panel in panels):
        panels = [*map(_as_dot_plot, panels)]  # or their points would hide one another
    return [Plot(name, title, panels=panels)] if panels else []
