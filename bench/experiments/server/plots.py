from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter, NullLocator

from bench.costs import StepCosts
from bench.experiments.server.race import RaceCell, lines
from bench.render import style
from bench.render.document import Plot
from bench.runs.run import grouped

_LOAD_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#332288")


def _look(load: int, loads: Sequence[int]) -> tuple[str, str, str]:
    """A colour, a marker and a label."""
    index = loads.index(load) % len(_LOAD_COLOURS)
    return _LOAD_COLOURS[index], style.MARKERS[index], f"concurrency {load}"


def speedups(cells: Sequence[RaceCell]) -> Plot:
    names, sets = (list(grouped(cells, key)) for key in (lambda cell: cell.server.title, lambda cell: cell.prompt_set))
    loads = sorted({cell.concurrency for cell in cells})

    def draw(figure: Figure) -> None:
        grid = figure.subplots(len(names), len(sets), squeeze=False, sharey=True)
        mixes = lines([cell for cell in cells if cell.temperature is None], "concurrency")
        for line in (*lines(cells, "temperature"), *mixes):
            first, is_mix = line.cells[0], line.axis == "concurrency"
            axes = grid[names.index(first.server.title), sets.index(first.prompt_set)]
            colour, marker, label = (style.GUIDE, "o", "as logged") if is_mix else _look(first.concurrency, loads)
            estimates = [cell.speedup for cell in line.cells]
            style.band(axes, line.places(), estimates, colour, marker=marker, markersize=6, label=label)
            unsure = [(getattr(c, line.axis), c.speedup.value) for c in line.cells if c.verdict == "unresolved"]
            axes.plot(*zip(*unsure, strict=True), marker, color=colour, markerfacecolor="white", markersize=6)
            axes.set_title(f"{style.label(first.server.title)}\non {style.label(first.prompt_set)}")
            if is_mix:
                axes.set(xlabel="Requests at once", xticks=loads)
            else:
                style.temperature_axis(axes, line.places())
        grid[-1, -1].plot([], [], "o", color=style.GUIDE, markerfacecolor="white", markersize=6, label="unresolved")
        for axes in grid.flat:
            axes.axhline(1, color=style.GUIDE, linewidth=1)
        for axes in grid[:, 0]:
            axes.set_ylabel("Speed-up, by time per token")
        style.legend_below(figure)

    inches = max(6.5, 3.6 * len(sets)), 1.2 + 2.9 * len(names)
    return Plot("server-speedups", "Where does each server beat the baseline?", draw, inches)


def steps(by_load: Sequence[StepCosts]) -> Plot:
    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        for costs in by_load:
            colour, marker, label = _look(costs.load or 1, sorted(own.load or 1 for own in by_load))
            times = [width.estimate for width in costs.widths]
            style.band(axes, [width.tokens for width in costs.widths], times, colour, marker=marker, label=label)
        widths = sorted({width.tokens for costs in by_load for width in costs.widths})
        axes.plot(widths, widths, ":", color=style.GUIDE, label="as many steps of one token")
        axes.set(
            xscale="log", yscale="log", xlabel="Tokens of each request in the step", ylabel="Time, in steps of one"
        )
        axes.set_xticks(widths, [*map(str, widths)])
        axes.xaxis.set_minor_locator(NullLocator())
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.yaxis.set_minor_formatter(NullFormatter())
        style.legend_below(figure)

    return Plot("server-steps", "What does a wider step cost?", draw, (6.5, 4.2))
