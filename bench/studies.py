"""Each kind of study, with the folder that holds its `measure` and its `section`."""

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
from bench.experiments.speculation.counted.spec import Curves
from bench.experiments.speculation.spec import StepTimes, Timed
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
    Curves: "bench.experiments.speculation.counted",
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


def sections() -> list[ModuleType]:
    return [import_module(f"{package}.section") for package in dict.fromkeys(STUDIES.values())]


@once
def estimates(run: Run) -> pd.DataFrame:
    """Every experiment's, in one table."""
    packages = dict.fromkeys(package for kind, package in STUDIES.items() if run.planned(kind))
    analyses = [import_module(f"{package}.analyse") for package in packages if find_spec(f"{package}.analyse")]
    return table_of(
        row for module in analyses if hasattr(module, "estimates") for row in rows_of(module.estimates(run))
    )


def measurer(study: Study[Any]) -> ModuleType:
    """Imported only when needed, since it may import torch."""
    return import_module(f"{STUDIES[type(study)]}.measure")
