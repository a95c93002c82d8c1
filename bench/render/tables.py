"""Tables are declared as columns over the estimates."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import pandas as pd

from bench.render.document import Column, Table
from bench.stats.estimates import Row, keys_of, rows_of


def tabulate(name: str, title: str, estimates: pd.DataFrame, columns: Sequence[Column], shown: bool = True) -> Table:
    """A column shows a cell of the row, or else a quantity.

    There is a line for each row of the first quantity, and the other quantities are those with the same keys. With no
    quantity among the columns, there is a line for every row.
    """
    quantities = [column.source for column in columns if not (column.read or column.source in estimates)]
    rows = rows_of(estimates)
    figures = {(row.quantity, *keys_of(row).items()): row.estimate for row in rows}

    def cell(row: Row, column: Column) -> Any:
        return figures.get((column.source, *keys_of(row).items())) if column.source in quantities else column.of(row)

    lines = [row for row in rows if not quantities or row.quantity == quantities[0]]
    return Table(name, title, columns, [[cell(row, column) for column in columns] for row in lines], shown)


def looked_up(estimates: pd.DataFrame, *keys: str) -> Callable[[Row], Any]:
    """For a column that shows another row's figure: that one of `estimates` which has the line's `keys`."""
    about = attrgetter(*keys)
    figures = {about(row): row.estimate for row in rows_of(estimates)}
    return lambda line: figures.get(about(line))


def without_empty_columns(table: Table) -> Table:
    """Leaves out what the run didn't measure."""
    kept = [place for place in range(len(table.columns)) if any(row[place] is not None for row in table.rows)]
    rows = [[row[place] for place in kept] for row in table.rows]
    return Table(table.name, table.title, [table.columns[place] for place in kept], rows, table.shown)
