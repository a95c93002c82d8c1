"""Tables are declared as columns over the estimates."""

from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from bench.render.document import Column, Table
from bench.stats.estimates import Row, find, keys_of, public


def tabulate(name: str, title: str, estimates: pd.DataFrame, columns: Sequence[Column], shown: bool = True) -> Table:
    """A column shows a cell of the row, or else a quantity.

    There is a line for each row of the first quantity. Each other quantity is joined to it on the keys that that one
    has. With no quantity among the columns, there is a line for every row.
    """
    quantities = [column.source for column in columns if not (column.read or column.source in estimates)]
    lookups = {quantity: lookup(estimates, quantity) for quantity in quantities}
    lines = find(estimates, *quantities[:1])
    cells = [[lookups.get(column.source, column.of)(row) for column in columns] for row in lines]
    return Table(name, title, columns, cells, shown)


def whole(estimates: pd.DataFrame) -> Table:
    """As `run.estimates()` gives it."""
    table = public(estimates).astype(object)
    cells = table.where(table.notna(), None).to_numpy().tolist()
    return Table("estimates", "Every estimate of this run", [Column(key, key) for key in table.columns], cells, False)


def lookup(estimates: pd.DataFrame, quantity: str) -> Callable[[Row], Any]:
    """From any row to the figure of `quantity` that is about the same thing."""
    rows = find(estimates, quantity)
    keys = list({key: None for row in rows for key in keys_of(row)})
    figures = {tuple(getattr(row, key) for key in keys): row.estimate for row in rows}
    return lambda row: figures.get(tuple(getattr(row, key, None) for key in keys))
