"""A run's blocks as a table, with a row for each block and arm. Every analysis starts here."""

from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd
from msgspec.structs import asdict

from bench.runs.records import Block, Study
from bench.runs.run import Run

LEADING = ("study", "model", "prompt_set", "temperature", "strategy", "sampler", "pair", "arm")


def _rows(study: Study[Any], block: Block) -> Iterator[dict[str, Any]]:
    row: dict[str, Any] = dict.fromkeys(LEADING) | {"model": next(iter(study.models), None)}
    row |= {"prompt_set": next(iter(study.sets), None), "draft_model": study.draft_model}
    row |= {"prompt_set" if name == "set" else name: value for name, value in asdict(block).items()}
    row["unit"] = block.study, block.pair  # what is resampled, so that all of a pair's blocks stay together
    if text := row.get("text"):
        row |= {f"text_{name}": value for name, value in asdict(text).items()}
    # A block of `peers` may hold each engine's agreement with float32 in place of times. A counted answer has no arms.
    arms = row.pop("arms", None) or row.pop("agreement", None) or {None: None}
    row.pop("agreement", None)
    for name, arm in arms.items():
        yield row | {"arm": name} | (asdict(arm) if arm else {}) | study.describe(block, name)


def measurements(run: Run, studies: Iterable[Study[Any]]) -> pd.DataFrame:
    """In the order of `studies`. A study's `describe` adds columns, such as `work`: the tokens made."""
    rows = [row for study in studies for block in run.blocks_of(study) for row in _rows(study, block)]
    table = pd.DataFrame(rows, columns=None if rows else [*LEADING, "id", "unit", "seconds", "work"], dtype=object)
    # Names stay objects. As pandas' strings, each column would be stored apart, and selecting rows takes far longer.
    names = [column for column in rows[0] if isinstance(rows[0][column], str | tuple)] if rows else []
    return pd.concat([table[names], table.drop(columns=names).infer_objects()], axis=1).copy()[table.columns]
