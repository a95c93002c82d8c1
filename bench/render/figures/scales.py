"""An axis's range and ticks, worked out from the rows of every panel that shares it."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from matplotlib.ticker import MaxNLocator

from bench.render.charts import Panel, is_finite
from bench.render.document import Column
from bench.render.figures import lettering

_LOG_KEYS = "vocabulary", "concurrency", "guesses"
_MARGIN = 0.06  # of the range, at each end
_LEAST_SHARE = 1 / 8  # of an axis, that the data keep when it is stretched to reach the level
_REACH_IN_WIDTHS, _REACH_IN_RANGES = 3, 0.25  # how far an interval may stretch the axis beyond the values
_LABEL_GAP, _MOST_OVERHANG = 0.07, 0.14  # inches
_LONGEST_UNIT = 3  # characters after a tick's number, as in " ms"


@dataclass(frozen=True)
class Scale:
    title: str
    low: float
    high: float
    is_log: bool = False
    ticks: dict[float, str] = field(default_factory=dict)

    def holds(self, value: float) -> bool:
        return self.low <= value <= self.high

    def share(self, value: float) -> float:
        """How far along the axis a value lies, from 0 to 1."""
        low, here, high = np.log([self.low, value, self.high]) if self.is_log else (self.low, value, self.high)
        return float((here - low) / (high - low))


def _decimals(number: float) -> int:
    return len(np.format_float_positional(number, precision=9, fractional=False, trim="-").partition(".")[2])


def labels(column: Column, ticks: Sequence[float], is_even: bool = False) -> dict[float, str]:
    """Plain numbers in the column's unit, with as many decimals as they need. Even steps all get as many."""
    spec, _, unit = column.format.partition("{")[2].partition("}")
    unit = "%" if spec.endswith("%") else unit if len(unit) <= _LONGEST_UNIT else ""
    numbers = [tick * 100 if spec.endswith("%") else tick for tick in ticks]
    shared = max(map(_decimals, numbers), default=0) if is_even else 0
    return {
        tick: f"{number:{'+' if '+' in spec and number else ''},.{max(shared, _decimals(number))}f}{unit}"
        for tick, number in zip(ticks, numbers, strict=True)
    }


def _spanning(title: str, numbers: Iterable[float], is_log: bool) -> Scale:
    places = np.log([*numbers]) if is_log else np.array([*numbers])
    low, high = places.min(), places.max()
    is_one_point = math.isclose(low, high, rel_tol=1e-6)
    margin = _MARGIN * (high - low) if not is_one_point else 0.3 if is_log else 0.1 * (abs(low) or 1)
    ends = np.array([low - margin, high + margin])
    low, high = (np.exp(ends) if is_log else ends).tolist()
    return Scale(title, low, high, is_log)


def _round_ticks(scale: Scale, column: Column, most: int) -> dict[float, str]:
    """With one beyond each end, where there is one."""
    if scale.is_log and (decades := math.log10(scale.high / scale.low)) > 0.75:
        steps = (1, 2, 5) if 3 * decades <= most + 1 else (1, 3) if 2 * decades <= most + 1 else (1,)
        powers = range(math.floor(math.log10(scale.low)), math.ceil(math.log10(scale.high)) + 1)
        finer = (1.5, 3, 7) if decades < 1.5 else ()  # they come last, and so only get the room that is left
        places = [round(step * 10.0**power, 12) for part in (steps, finer) for power in powers for step in part]
        return labels(column, places)
    ticks = np.asarray(MaxNLocator(most, steps=[1, 2, 5, 10]).tick_values(scale.low, scale.high))
    rounded = np.round(ticks, 1 - math.floor(math.log10(ticks[1] - ticks[0]))) + 0.0  # adding 0 removes a minus zero
    return labels(column, [tick for tick in rounded.tolist() if tick > 0 or not scale.is_log], is_even=True)


def _with_ticks(scale: Scale, wanted: dict[float, str], inches: float, is_upright: bool) -> Scale:
    """Each of `wanted` in turn is kept if its label has room."""
    taken: dict[float, tuple[float, float]] = {}
    for tick in filter(scale.holds, wanted):
        half = (lettering.height if is_upright else lettering.width)(wanted[tick]) / 2
        start, end = scale.share(tick) * inches - half, scale.share(tick) * inches + half
        is_clear = all(start > after + _LABEL_GAP or end < before - _LABEL_GAP for before, after in taken.values())
        if is_clear and start > -_MOST_OVERHANG and end < inches + _MOST_OVERHANG:
            taken[tick] = start, end
    return replace(scale, ticks={tick: wanted[tick] for tick in sorted(taken)})


def key_scale(panels: Sequence[Panel], inches: float) -> Scale:
    """Along the bottom, with ticks at the measured values if they can be read."""
    column = panels[0].x
    measured = sorted({float(panel.x.of(row)) for panel in panels for row in panel.rows})
    is_log = measured[0] > 0 and (column.source in _LOG_KEYS or any(panel.log_x for panel in panels))
    from_zero = [0.0] if column.source == "temperature" and not is_log else []
    scale = _spanning("Temperature" if column.name == "T" else column.name, [*from_zero, *measured], is_log)
    if max(map(_decimals, measured)) <= 3:
        real = [float(panel.x.of(row)) for panel in panels for row in panel.rows if not row.resized]
        by_priority = [*from_zero, *real[:1], measured[0], measured[-1], *measured]
        at_measured = _with_ticks(scale, labels(column, by_priority), inches, is_upright=False)
        if is_log or set(at_measured.ticks) >= set(measured):
            return at_measured
    return _with_ticks(scale, _round_ticks(scale, column, int(inches / 0.5)), inches, is_upright=False)


def _extent(panels: Sequence[Panel], levels: Sequence[float], is_log: bool) -> list[float]:
    """The values and bounds that the axis must hold. A few very wide intervals may run off it."""
    rows = [row for panel in panels for row in panel.rows if is_finite(row.value)]
    place = math.log if is_log else float

    def can_be_drawn(bound: float | None) -> bool:
        return bound is not None and math.isfinite(bound) and (bound > 0 or not is_log)

    bounded = [row for row in rows if can_be_drawn(row.low) and can_be_drawn(row.high)]
    usual_width = statistics.median([place(row.high) - place(row.low) for row in bounded] or [math.inf])
    places = [place(value) for value in (*levels, *(row.value for row in rows))]
    reach = max(_REACH_IN_WIDTHS * usual_width, _REACH_IN_RANGES * (max(places) - min(places)))
    bounds = [bound for row in rows for bound in (row.low, row.high) if can_be_drawn(bound)]
    near = [bound for bound in bounds if min(places) - reach <= place(bound) <= max(places) + reach]
    return [*(row.value for row in rows), *near]


def value_scale(panels: Sequence[Panel], inches: float, is_upright: bool) -> Scale:
    """It reaches the level unless that would squash the data, and has a tick on each side of it that has data."""
    column = panels[0].y
    values = [row.value for panel in panels for row in panel.rows if is_finite(row.value)]
    levels = [panel.level for panel in panels if panel.level is not None]
    is_log = any(panel.log_y for panel in panels) and min(*values, *levels, 1) > 0
    extent = _extent(panels, levels, is_log)
    if not (levels or is_log) and 0 < min(extent) < max(extent) / 2:
        extent.append(0)
    scale = _spanning(column.name, [*extent, *levels], is_log)
    if len(set(values)) > 1 and scale.share(max(extent)) - scale.share(min(extent)) < _LEAST_SHARE:
        scale = _spanning(column.name, extent, is_log)

    ticks, first = _round_ticks(scale, column, int(inches / (0.3 if is_upright else 0.5))), list[float]()
    for level in filter(scale.holds, levels[:1]):
        below, above = [tick for tick in ticks if tick < level], [tick for tick in ticks if tick > level]
        first = [*(below[-1:] if min(values) < level else []), *(above[:1] if max(values) > level else [])]
        if not all(map(scale.holds, first)):
            scale = _spanning(column.name, [*extent, *levels, *first], is_log)
        first.append(level)
        ticks = labels(column, [level]) | ticks
    return _with_ticks(scale, {tick: ticks[tick] for tick in (*first, *ticks)}, inches, is_upright)
