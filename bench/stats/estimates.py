"""The table of estimates: every figure that a report shows, one a row. docs/results-format.md lists the columns.

`quantity` says what a row holds, and the columns in `RESULTS` hold it. Every other column is a key, which says what
it is about. Missing cells are None.
"""

import math
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any, Literal

import numpy as np
import pandas as pd

from bench.stats.advice import Advice
from bench.stats.bootstrap import Estimate, Samples
from bench.stats.compare import Comparison
from bench.stats.crossover import Crossover

Basis = Literal["timed", "counted", "projected", "corrected"]
Found = Comparison | Crossover | Advice | Estimate | Samples | float | None
Row = SimpleNamespace

KEYS = (
    *("model", "vocabulary", "resized", "prompt_set", "strategy", "guesses", "sampler", "filters", "temperature"),
    *("concurrency", "candidate", "baseline"),
)
PUBLIC_RESULTS = "value", "low", "high", "pairs", "answers", "noise_floor", "verdict", "reason", "warning", "basis"
# `found` is whatever the row was made from. `estimate` is its value with its bounds, or a plain number if it has none.
RESULTS = *PUBLIC_RESULTS, "estimate", "samples", "found"


def _with_bounds(found: Estimate) -> dict[str, Any]:
    return {"estimate": found, "value": found.value, "low": found.low, "high": found.high}


def _results(found: Found) -> dict[str, Any]:
    if isinstance(found, Comparison):
        judged = {"verdict": found.verdict, "reason": found.reason, "noise_floor": found.noise_floor}
        return _results(found.speedup) | judged | {"pairs": found.pairs, "samples": found.samples}
    if isinstance(found, Crossover):
        return _with_bounds(found) | {"verdict": found.outcome, "samples": found.samples}
    if isinstance(found, Advice):
        return {"verdict": found.verdict, "reason": found.code}
    if isinstance(found, np.ndarray):
        return _results(Estimate.of(found)) | {"samples": found}
    if isinstance(found, Estimate):
        return _with_bounds(found)
    return {"estimate": found, "value": found}


def estimate(quantity: str, found: Found, basis: Basis, **columns: Any) -> Row:
    """One row. `columns` are its keys, and any results that `found` doesn't give."""
    row = dict.fromkeys(("quantity", *KEYS, *RESULTS)) | {"quantity": quantity, "basis": basis, "found": found}
    return Row(**row | _results(found) | columns)


def table_of(rows: Iterable[Row]) -> pd.DataFrame:
    cells = [vars(row) for row in rows]
    further = {name: None for row in cells for name in row if name not in RESULTS}
    names = [*{"quantity": None} | dict.fromkeys(KEYS) | further, *RESULTS]
    return pd.DataFrame([[*map(row.get, names)] for row in cells], columns=names, dtype=object)


def rows_of(estimates: pd.DataFrame) -> list[Row]:
    names = estimates.columns.tolist()
    return [Row(**dict(zip(names, cells, strict=True))) for cells in estimates.to_numpy(object)]


def keys_of(row: Row) -> dict[str, Any]:
    """What it is about, without the keys that don't apply."""
    return {name: key for name, key in vars(row).items() if name not in ("quantity", *RESULTS) and key is not None}


def select(estimates: pd.DataFrame, *quantities: str, **wanted: Any) -> pd.DataFrame:
    """The rows of any of `quantities` with these cells. A list or a set allows any of its members."""
    is_kept = np.ones(len(estimates), bool)
    if quantities:
        wanted["quantity"] = [*quantities]
    for name, allowed in wanted.items():
        members = allowed if isinstance(allowed, list | set) else [allowed]
        cells = estimates[name].tolist() if name in estimates else [None] * len(estimates)
        is_kept &= np.array([cell in members for cell in cells], bool)
    return estimates[is_kept]


def find(estimates: pd.DataFrame, *quantities: str, **wanted: Any) -> list[Row]:
    """As `select`, row by row."""
    return rows_of(select(estimates, *quantities, **wanted))


def groups(table: pd.DataFrame, *keys: str) -> dict[Any, pd.DataFrame]:
    """By one key's value, or by a tuple of several, in order of appearance. Unlike in `groupby`, None is a key."""
    places: dict[Any, list[int]] = {}
    for place, values in enumerate(zip(*(table[key].tolist() for key in keys), strict=True)):
        places.setdefault(values if len(keys) > 1 else values[0], []).append(place)
    return {key: table.take(rows) for key, rows in places.items()}


def public(estimates: pd.DataFrame) -> pd.DataFrame:
    """With ordinary types. A bound that the data don't set is missing, and so is a value that lies off the sweep."""
    table = estimates.drop(columns=[name for name in RESULTS if name not in PUBLIC_RESULTS]).reset_index(drop=True)
    numbers = ["value", "low", "high", "noise_floor", "temperature"]
    table[numbers] = table[numbers].astype(float).replace([math.inf, -math.inf], math.nan)
    return table.convert_dtypes().assign(**{name: table[name] for name in numbers})
