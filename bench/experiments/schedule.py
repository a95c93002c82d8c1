"""Run a plan's studies in rounds, storing each block, and skipping those that are stored already."""

import gc
import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby

from bench.experiments import curves, isolated, peers, share, threads, timed
from bench.experiments.lab import Lab, Task
from bench.experiments.load import LoadGuard
from bench.experiments.progress import Bars
from bench.plan import Study
from decoder import _harness

EXPERIMENTS: dict[str, Callable[[Lab, Study, int], Iterator[Task]]] = {
    "threads": threads.tasks,
    "timed": timed.tasks,
    "curves": curves.tasks,
    "share": share.tasks,
    "isolated": isolated.tasks,
    "peers": peers.tasks,
}

_LOAD_WARNING = (
    "Warning: other processes are using these cores, which slows overlapped arms most. "
    "Stop them, or press Ctrl-C and resume later. Blocks that stay disturbed are flagged."
)


@dataclass
class _Tally:
    study: Study
    rounds: int = 0
    spent: float = 0.0
    spent_on_rounds: float = 0.0  # without the round in hand

    @property
    def rounds_wanted(self) -> int:
        study = self.study
        fitting = int(study.seconds * self.rounds / self.spent_on_rounds + 0.5) if self.spent_on_rounds else 1
        return min(max(fitting, study.least_pairs), study.most_pairs)

    @property
    def left(self) -> float:
        if not self.rounds:
            return max(0.0, self.study.seconds - self.spent)
        return max(0.0, self.rounds_wanted * self.spent_on_rounds / self.rounds - self.spent)


def run_studies(lab: Lab, bars: Bars) -> None:
    store, guard = lab.store, LoadGuard(max(model.threads for model in lab.models.values()))
    stored = {block["id"]: block for block in store.run.blocks}
    tallies, warned = [_Tally(study) for study in store.run.studies], False
    gc.collect()
    gc.freeze()  # a full collection over the libraries' objects would cost one arm a tenth of a second
    with _harness.torch_threads(1):  # set once, so that no sampler call pays for it
        for stage, group in groupby(tallies, lambda tally: tally.study.stage):
            members = list(group)
            while wanting := [tally for tally in members if tally.rounds < tally.rounds_wanted]:
                tally = min(wanting, key=lambda tally: tally.spent / max(tally.study.seconds, 0.1))
                study = tally.study
                for task in EXPERIMENTS[study.kind](lab, study, tally.rounds):
                    identity = json.dumps([study.name, *task.cell.values()]).replace('"', "'")
                    if identity not in stored:
                        sums = [
                            sum(getattr(t, part) for t in ts) for ts in (members, tallies) for part in ("spent", "left")
                        ]
                        bars.show(stage, *sums)
                        started = time.perf_counter()
                        result = task.measure() if study.kind == "curves" else guard.measure(task.measure)
                        block = {"id": identity, "study": study.name} | task.cell | result
                        store.add(block | {"wall_seconds": round(time.perf_counter() - started, 3)})
                        stored[identity] = store.run.blocks[-1]
                        if result.get("disturbed") and not warned:
                            bars.say(_LOAD_WARNING)
                            warned = True
                    tally.spent += stored[identity]["wall_seconds"]
                tally.rounds, tally.spent_on_rounds = tally.rounds + 1, tally.spent
    gc.unfreeze()
    store.finish()
