"""A stored run as tidy tables."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
from msgspec.structs import asdict

from bench.errors import InputError
from bench.render.words import filters
from bench.runs.records import Block, Study
from bench.studies import open_run

_LEADING = ("study", "model", "prompt_set", "temperature", "strategy", "sampler", "filters", "pair", "arm")


def _rows(study: Study[Any], block: Block) -> Iterator[dict[str, Any]]:
    own = {"prompt_set" if name == "set" else name: value for name, value in asdict(block).items()}
    row = dict.fromkeys(_LEADING) | {"model": next(iter(study.models), None), "filters": filters(study.sampling)}
    row |= {"prompt_set": next(iter(study.sets), None), "draft_model": study.draft_model}
    if text := own.pop("text", None):
        own |= {f"text_{name}": value for name, value in asdict(text).items()}
    arms = own.pop("arms", None) or own.pop("agreement", None) or {None: None}
    own.pop("agreement", None)
    for name, arm in arms.items():
        yield row | own | {"arm": name} | (asdict(arm) if arm else {}) | study.describe(block, name)


class Results:
    """One stored run. docs/results-format.md lists the columns."""

    def __init__(self, folder: str | PathLike[str]) -> None:
        self._run = open_run(Path(folder).expanduser())

    @property
    def kinds(self) -> list[str]:
        """The names that `frame` takes for this run."""
        return list(dict.fromkeys(study.kind for study in self._run.studies if self._run.blocks_of(study)))

    def frame(self, kind: str) -> pd.DataFrame:
        """A row for each block and arm."""
        if kind not in self.kinds:
            raise InputError(f"run {self._run.name!r} has no results of kind {kind!r}: its kinds are {self.kinds}")
        studies = [study for study in self._run.studies if study.kind == kind]
        return pd.DataFrame([row for own in studies for block in self._run.blocks_of(own) for row in _rows(own, block)])

    def __repr__(self) -> str:
        return f"<run {self._run.name!r}: {len(self._run.blocks)} blocks of kinds {self.kinds}>"
