"""Each kind of study, with the folder that holds its `measure`, `analyse` and `section`."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import pandas as pd

from bench.experiments.peers.spec import Peers
from bench.experiments.replay.spec import Replay
from bench.experiments.server.spec import Filters, ServerComparison, Settings, Widths
from bench.experiments.share.spec import InPlace, Isolated
from bench.experiments.speculation.spec import Counted, StepTimes, Timed
from bench.lab.threads import Threads
from bench.runs.read import read_run
from bench.runs.records import Study
from bench.runs.run import Run, once
from bench.stats.estimates import rows_of, table_of
from bench.tune.spec import Tuning

# In the order of a report.
STUDIES: dict[type[Study[Any]], str] = {
    Threads: "bench.experiments.threads",
    InPlace: "bench.experiments.share",
    Isolated: "bench.experiments.share",
    Timed: "bench.experiments.speculation",
    StepTimes: "bench.experiments.speculation",
    Counted: "bench.experiments.speculation",
    ServerComparison: "bench.experiments.server",
    Filters: "bench.experiments.server",
    Settings: "bench.experiments.server",
    Widths: "bench.experiments.server",
    Replay: "bench.experiments.replay",
    Tuning: "bench.tune",
    Peers: "bench.experiments.peers",
}


def open_run(folder: Path) -> Run:
    return read_run(folder, STUDIES)


def _packages(run: Run) -> list[str]:
    measured = dict.fromkeys(package for kind, package in STUDIES.items() if run.planned(kind))
    return ["bench.predict", *measured, "bench.conclusions"]  # those two measure nothing themselves


def sections(run: Run) -> list[ModuleType]:
    return [import_module(f"{package}.section") for package in _packages(run)]


@once
def estimates(run: Run) -> pd.DataFrame:
    """Every experiment's, in one table."""
    analyses = [import_module(f"{package}.analyse") for package in _packages(run) if find_spec(f"{package}.analyse")]
    return table_of(row for module in analyses for row in rows_of(module.estimates(run)))


def measurer(study: Study[Any]) -> ModuleType:
    """Imported only when needed, since it may import torch."""
    return import_module(f"{STUDIES[type(study)]}.measure")
