"""Findings as JSON, from the same tables and sentences that people are shown."""

import json
import math
from typing import Any

from bench.render.document import Table
from bench.stats.bootstrap import Estimate


def records(table: Table) -> list[dict[str, Any]]:
    return [{column.key: value for column, value in zip(table.columns, row, strict=True)} for row in table.rows]


def _plain(value: Any) -> Any:
    if isinstance(value, Estimate):
        value = {"value": value.value, "low": value.low, "high": value.high}
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value  # JSON has no infinity


def print_json(value: Any) -> None:
    print(json.dumps(_plain(value), indent=2, allow_nan=False))
