"""What each colour, dash and marker means. The palettes are Okabe and Ito's and Paul Tol's."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from typing import Any

from matplotlib.lines import Line2D

from bench.render.charts import Panel, basis_of, is_finite
from bench.render.document import Plot
from bench.stats.estimates import Row

Style = dict[str, Any]  # a matplotlib line's properties
NamedColours = Mapping[str, Mapping[Any, str]]  # by key, and then by its value

_PALETTE = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#332288", "#56B4E9", "#882255"),
    *("#999933", "#000000", "#44AA99", "#AA4499", "#661100", "#117733", "#777777", "#CC6677"),
)
_BUILT_IN: NamedColours = {
    "prompt_set": {
        "prose": "#0072B2",
        "chat": "#009E73",
        "code": "#56B4E9",
        "edit": "#332288",
        "document": "#999933",
        "filler": "#D55E00",
        "filler-chat": "#E69F00",
        "loop": "#AA4499",
        "random": "#CC79A7",
    },
    "sampler": {
        "reference": "#882255",
        "fused": "#117733",
        "transformers": "#E69F00",
        "llama.cpp": "#777777",
        "reference-device": "#CC6677",
        "fused-host": "#44AA99",
    },
}
_DASHES = "-", "--", ":", "-.", (0, (7, 2, 1, 2, 1, 2)), (0, (9, 3)), (0, (1, 4))
_SHAPES = "osPXh*p<"
GREY = "#555555"

_POINT: Style = {"linestyle": "", "marker": "o", "markersize": 5, "markeredgewidth": 1.1}
_BY_BASIS: dict[str, Style] = {
    "timed": {},
    "projected": {"markerfacecolor": "white"},
    "counted": {"fillstyle": "left", "markerfacecoloralt": "white"},
}
_RESIZED: Style = {"marker": "^", "markersize": 6}
LOOPS: Style = _POINT | {"marker": "x", "markersize": 10, "markeredgewidth": 0.8, "color": "black", "zorder": 2.5}
CROSSOVER: Style = {"marker": "D", "markersize": 6.5, "zorder": 5}
INTERVAL: Style = {"linewidth": 1.5, "alpha": 0.5, "solid_capstyle": "butt"}
OPEN_INTERVAL: Style = {"linewidth": 1.1, "alpha": 0.6, "linestyle": (0, (1, 2))}
LEVEL: Style = {"color": "black", "linewidth": 0.8, "zorder": 1.8}


def _coloured(names: Iterable[Any], preferred: Mapping[Any, str | None]) -> dict[Any, str]:
    """No two names share a colour while there are any left."""
    colours: dict[Any, str] = dict.fromkeys(names, "")
    for name in colours:
        if (colour := preferred.get(name)) and colour not in colours.values():
            colours[name] = colour
    free = cycle([colour for colour in _PALETTE if colour not in colours.values()] or _PALETTE)
    return {name: colour or next(free) for name, colour in colours.items()}


def named_colours(plots: Iterable[Plot]) -> NamedColours:
    """One colour for each prompt set and sampler, in all of a report's figures."""
    rows = [row for plot in plots for panel in plot.panels for row in panel.rows]
    return {
        key: _coloured(filter(None, (getattr(row, key, None) for row in rows)), built_in)
        for key, built_in in _BUILT_IN.items()
    }


def _legend(styles: Iterable[tuple[str, Style]]) -> list[tuple[str, Line2D]]:
    grey: Style = {"color": GREY}
    return [(name, Line2D([], [], **grey | style)) for name, style in styles if name]


class Looks:
    """How one figure's rows are drawn, and the legend that says so."""

    def __init__(self, panels: Sequence[Panel], named: NamedColours) -> None:
        self._rows = [row for panel in panels for row in panel.rows if is_finite(row.value)]
        self._bases = {*map(basis_of, self._rows)}
        preferred, dashed = dict[str, str | None](), dict[str, None]()
        for panel in panels:
            key = panel.lines[0].source if panel.lines else ""
            for row in panel.rows:
                if is_finite(row.value):
                    by_colour, by_dashes = panel.line_of(row)
                    preferred.setdefault(by_colour, named.get(key, {}).get(getattr(row, key, None)))
                    dashed[by_dashes] = None
        self._colours = _coloured(preferred, preferred)
        self._dashes = dict(zip(dashed, cycle(_DASHES)))
        self._shapes = dict(zip(dashed, cycle(_SHAPES)))
        self._names_each_line = all(panel.x.key == "line" for panel in panels)  # down its side
        self._is_joined = not all(panel.lists_names for panel in panels)

    def colour(self, line: tuple[str, str]) -> Style:
        return {"color": self._colours.get(line[0], GREY)}

    def line(self, line: tuple[str, str]) -> Style:
        return self.colour(line) | {"linestyle": self._dashes.get(line[1], "-"), "linewidth": 1.3}

    def _of_basis(self, basis: str) -> Style:
        return {} if basis == "counted" and "timed" not in self._bases else _BY_BASIS[basis]

    def point(self, line: tuple[str, str], row: Row) -> Style:
        shape = _RESIZED if row.resized else {"marker": self._shapes.get(line[1], "o")}
        return _POINT | self.colour(line) | shape | self._of_basis(basis_of(row)) | {"zorder": 3}

    def lines_legend(self) -> list[tuple[str, Line2D]]:
        if self._names_each_line:
            return []
        styles: list[tuple[str, Style]] = [
            (name, {"color": colour, "linewidth": 3}) for name, colour in self._colours.items()
        ]
        for name, dashes in self._dashes.items():
            shape = {"marker": self._shapes[name], "linestyle": dashes if self._is_joined else "", "linewidth": 1.3}
            styles.append((name, _POINT | shape))
        return _legend(styles)

    def marks_legend(self, drawn: Mapping[str, Style]) -> list[tuple[str, Line2D]]:
        """Only what occurs is explained. `drawn` holds the marks that aren't points."""
        styles: dict[str, Style] = {}
        if len(self._bases) > 1 or "projected" in self._bases:
            styles |= {basis: _POINT | self._of_basis(basis) for basis in _BY_BASIS if basis in self._bases}
        if any(row.resized for row in self._rows):
            styles["resized vocabulary"] = _POINT | _RESIZED
        return _legend((styles | {**drawn}).items())
