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


def _differences(runs: Sequence[Run], names: Sequence[str]) -> Element:
    setups: list[dict[str, Any]] = [
        msgspec.to_builtins(run.conditions)
        | {"command": " ".join(run.header.command), "main model": next(iter(run.conditions.models), None)}
        | {"sets": {name: facts.sha256[:12] for name, facts in run.sets.items()}}
        for run in runs
    ]
    flat = pd.json_normalize(setups).convert_dtypes().astype("string").fillna("absent").T
    rows = list(flat[flat.nunique(axis=1) > 1].itertuples())
    table = Table(
        "differences",
        "What differs in their conditions",
        [Column("condition", "Condition"), *(Column(name, name) for name in names)],
        rows,
    )
    return table if rows else "Their recorded conditions are the same."


def _joined(tables: list[tuple[str, Table]]) -> Table:
    *keys, figure = (first := tables[0][1]).columns
    cells = {name: {tuple(row[:-1]): row[-1] for row in table.rows} for name, table in tables}
    every_key = dict.fromkeys(key for own in cells.values() for key in own)
    rows = [[*key, *(own.get(key) for own in cells.values())] for key in every_key]
    return Table(first.name, first.title, [*keys, *(Column(name, name, figure.format) for name in cells)], rows)


def side_by_side(runs: Sequence[Run]) -> list[Element]:
    names = [run.name for run in runs]
    names = names if len(set(names)) == len(names) else [f"{name} ({index})" for index, name in enumerate(names, 1)]
    tables = [(name, table) for name, run in zip(names, runs, strict=True) for table in findings(run).comparable]
    return [
        Heading(f"{words.listed(names)}, side by side", 1),
        *(Point(f"{name}:", str(point)) for name, run in zip(names, runs, strict=True) for point in partial_run(run)),
        "These runs were not interleaved. Each speed-up is paired within its own run, so those compare well. A gap in "
        "microseconds may be no more than the machine's drift.",
        _differences(runs, names),
        *map(_joined, grouped(tables, lambda entry: entry[1].name).values()),
    ]
