"""Tables are declared as columns over the estimates."""

from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from bench.render.document import Column, Table
from bench.stats.estimates import Row, find, keys_of, public, rows_of, select


def tabulate(name: str, title: str, estimates: pd.DataFrame, columns: Sequence[Column], shown: bool = True) -> Table:
    """A column shows a cell of the row, or else a quantity.

    There is a line for each row of the first quantity. Each other quantity is joined to it on the keys that that one
    has. With no quantity among the columns, there is a line for every row.
    """
    quantities = [column.source for column in columns if not (column.read or column.source in estimates)]
    readers: list[Callable[[Row], Any]] = [
        looked_up(select(estimates, column.source)) if column.source in quantities and not column.read else column.of
        for column in columns
    ]
    lines = find(estimates, *quantities[:1])
    cells = [[read(row) for read in readers] for row in lines]
    return Table(name, title, columns, cells, shown)


def whole(estimates: pd.DataFrame) -> Table:
    """As `run.estimates()` gives it."""
    table = public(estimates).astype(object)
    cells = table.where(table.notna(), None).to_numpy().tolist()
    return Table("estimates", "Every estimate of this run", [Column(key, key) for key in table.columns], cells, False)


def looked_up(estimates: pd.DataFrame, *keys: str) -> Callable[[Row], Any]:
    """From a line to the figure of the row of `estimates` with the same `keys`: by default, all that those have."""
    rows = rows_of(estimates)
    keys = keys or tuple({key: None for row in rows for key in keys_of(row)})
    figures = {tuple(getattr(row, key) for key in keys): row.estimate for row in rows}
    return lambda line: figures.get(tuple(getattr(line, key, None) for key in keys))


def without_empty_columns(table: Table) -> Table:
    """Leaves out what the run didn't measure."""
    kept = [place for place in range(len(table.columns)) if any(row[place] is not None for row in table.rows)]
    rows = [[row[place] for place in kept] for row in table.rows]
    return Table(table.name, table.title, [table.columns[place] for place in kept], rows, table.shown)
