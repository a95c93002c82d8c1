"""Several runs in one report: what differs in their conditions, and their figures next to each other."""

from collections.abc import Sequence
from typing import Any

import msgspec
import pandas as pd

from bench.render import words
from bench.render.document import Column, Element, Heading, Point, Table
from bench.report.conditions import partial_run
from bench.report.primer import findings
from bench.runs.run import Run, grouped
from bench.stats.bootstrap import Estimate

_MOST_NAMED = 4  # of each table


def _differences(runs: Sequence[Run], names: Sequence[str]) -> Element:
    shared = set.intersection(*({*run.conditions.models} for run in runs))
    setups: list[dict[str, Any]] = [
        msgspec.to_builtins(run.conditions)
        | {"models": {name: msgspec.to_builtins(run.conditions.models[name]) for name in sorted(shared)}}
        | {"command": " ".join(run.header.command), "main model": next(iter(run.conditions.models), None)}
        | {"all models": ", ".join(sorted(run.conditions.models)) or None}
        | {"sets": {name: facts.sha256[:12] for name, facts in run.sets.items()}}
        for run in runs
    ]
    flat = pd.json_normalize(setups).convert_dtypes().astype("string").T.fillna("not set")
    rows = list(flat[flat.nunique(axis=1) > 1].itertuples())
    table = Table(
        "differences",
        "What differs in their conditions",
        [Column("condition", "Condition"), *(Column(name, name) for name in names)],
        rows,
    )
    return table if rows else "Their recorded conditions are the same."


def _joined(names: Sequence[str], tables: list[tuple[str, Table]]) -> Table:
    *keys, figure = (first := tables[0][1]).columns
    cells: dict[str, dict[Any, Any]] = {name: {} for name in names}
    cells |= {name: {tuple(row[:-1]): row[-1] for row in table.rows} for name, table in tables}
    every_key = dict.fromkeys(key for own in cells.values() for key in own)
    rows = [[*key, *(own.get(key) for own in cells.values())] for key in every_key]
    return Table(first.name, first.title, [*keys, *(Column(name, name, figure.format) for name in cells)], rows)


def _gaps(table: Table, runs: int) -> list[Point]:
    """The rows in which two runs' intervals don't meet, the widest gap first."""
    found = []
    for row in table.rows:
        figures = [own for own in row[-runs:] if isinstance(own, Estimate) and own.is_bounded]
        if len({*map(table.columns[-1].show, figures)}) < 2:
            continue  # too small a gap to print
        if (low := max(own.low for own in figures)) > (high := min(own.high for own in figures)):
            cells = [column.show(value) for column, value in zip(table.columns, row, strict=True)]
            said = "; ".join(f"{c.name}: {text}" for c, text in zip(table.columns[-runs:], cells[-runs:], strict=True))
            found.append(
                (1 - high / low if low else 0, Point(f"{table.title}, for {', '.join(cells[:-runs])}.", f"{said}."))
            )
    return [point for _, point in sorted(found, key=lambda own: -own[0])]


def _what_differs(tables: Sequence[Table], runs: int) -> list[Element]:
    shared = sum(sum(isinstance(own, Estimate) for own in row[-runs:]) > 1 for table in tables for row in table.rows)
    gaps = [_gaps(table, runs) for table in tables]
    if not shared:
        return ["These runs measured nothing in common."]
    text = f"Of the {shared} figures that they share, {sum(map(len, gaps))} have intervals that don't meet."
    return [text, *(point for own in gaps for point in own[:_MOST_NAMED])]


def side_by_side(runs: Sequence[Run]) -> list[Element]:
    names = [run.name for run in runs]
    names = names if len(set(names)) == len(names) else [f"{name} ({index})" for index, name in enumerate(names, 1)]
    tables = [(name, table) for name, run in zip(names, runs, strict=True) for table in findings(run).comparable]
    joined = [_joined(names, own) for own in grouped(tables, lambda entry: entry[1].name).values()]
    return [
        Heading(f"{words.listed(names)}, side by side", 1),
        *(Point(f"{name}:", str(point)) for name, run in zip(names, runs, strict=True) for point in partial_run(run)),
        Heading("What differs in their findings"),
        *_what_differs(joined, len(runs)),
        "These runs were not interleaved. Each speed-up is paired within its own run, so those compare well. A gap in "
        "microseconds may be no more than the machine's drift.",
        Heading("Their figures and conditions"),
        *joined,
        _differences(runs, names),
    ]
