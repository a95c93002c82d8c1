"""What `bench.load` returns."""

from os import PathLike
from pathlib import Path

import pandas as pd

from bench.errors import InputError
from bench.render.words import filters
from bench.report.pages import write_pages
from bench.runs.measurements import LEADING, measurements
from bench.stats.estimates import public
from bench.studies import estimates, open_run


class Results:
    """One stored run. docs/results-format.md lists the columns."""

    def __init__(self, folder: str | PathLike[str]) -> None:
        self._run = open_run(Path(folder).expanduser())

    def estimates(self) -> pd.DataFrame:
        """Every figure that the run's report shows, one a row."""
        return public(estimates(self._run))

    def write_report(self, folder: str | PathLike[str]) -> None:
        """Write its pages, figures and tables into `folder`. `index.html` is the first page."""
        write_pages(self._run, Path(folder).expanduser())

    @property
    def kinds(self) -> list[str]:
        """The names that `frame` takes for this run."""
        return list(dict.fromkeys(study.kind for study in self._run.studies if self._run.blocks_of(study)))

    def frame(self, kind: str) -> pd.DataFrame:
        """The raw measurements: a row for each block and arm."""
        if kind not in self.kinds:
            raise InputError(f"run {self._run.name!r} has no results of kind {kind!r}: its kinds are {self.kinds}")
        studies = {study.name: study for study in self._run.studies if study.kind == kind}
        frame = measurements(self._run, studies.values()).drop(columns="text", errors="ignore")
        if isinstance(frame["unit"].iloc[0], tuple):  # the unit of resampling, where `peers` has a stored field
            del frame["unit"]
        of_the_study = frame["study"].map(lambda name: filters(studies[name].sampling))
        labels = frame.pop("filters") if "filters" in frame else of_the_study
        frame.insert(LEADING.index("pair"), "filters", labels)
        return frame.infer_objects()

    def __repr__(self) -> str:
        return f"<run {self._run.name!r}: {len(self._run.blocks)} blocks of kinds {self.kinds}>"
