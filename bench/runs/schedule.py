"""Run a plan's studies in rounds, storing each block, and skipping those that are stored already."""

import gc
import json
import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from msgspec.structs import replace

from bench.runs.deadline import OutOfTime
from bench.runs.foreign_load import LoadGuard
from bench.runs.progress import Bars
from bench.runs.records import Block, Study
from bench.runs.run import Run
from bench.runs.store import Store

_LOAD_WARNING = (
    "Warning: other processes are using these cores, which slows overlapped arms most. "
    "Stop them, or press Ctrl-C and resume later. Blocks that stay disturbed are flagged."
)
_GRACE = 1.1  # how far past its share of a limit a study may go, to finish a round or to reach its least pairs


class Task(NamedTuple):
    """One block. `cell` tells it from the study's others, and includes the pair."""

    cell: tuple[Any, ...]
    measure: Callable[[], Block]


@dataclass(eq=False)
class _Tally:
    study: Study[Any]
    planned: float
    is_limited: bool  # its time comes before its least pairs
    seconds: float = 0.0  # its own, and its share of what earlier stages left over or overspent
    stretches: int = 1
    rounds: int = 0
    blocks: int = 0
    blocks_a_round: int = 0
    spent: float = 0.0
    spent_on_rounds: float = 0.0  # without the round in hand

    @property
    def _allowed(self) -> float:
        return self.seconds * 2.0 ** (self.stretches - 1)

    @property
    def is_out_of_time(self) -> bool:
        return self.is_limited and self.blocks > 0 and self.spent * (1 + 0.5 / self.blocks) > _GRACE * self._allowed

    @property
    def least_rounds(self) -> int:
        return math.ceil(self.study.least_pairs / self.study.pairs_a_round())

    def _rounds_at(self, round_seconds: float) -> int:
        fitting = int(self._allowed / round_seconds + 0.5) if round_seconds else 1
        return min(max(fitting, self.least_rounds), math.ceil(self.study.most_pairs / self.study.pairs_a_round()))

    @property
    def wants_more(self) -> bool:
        return not self.is_out_of_time and self.rounds < self._rounds_at(self.spent_on_rounds / max(self.rounds, 1))

    @property
    def left(self) -> float | None:
        """None where a fixed number of pairs has yet to show its pace."""
        has_fixed_pairs = self.study.least_pairs == self.study.most_pairs > 1
        if not self.rounds and not has_fixed_pairs:  # the first blocks hold the loading, and overstate the pace
            return max(0.0, self.seconds - self.spent)
        if not self.blocks:
            return None
        round_seconds = (
            self.spent_on_rounds / self.rounds if self.rounds else self.spent / self.blocks * self.blocks_a_round
        )
        most = _GRACE * self._allowed if self.is_limited else math.inf
        return max(0.0, min(self._rounds_at(round_seconds) * round_seconds, most) - self.spent)


def _progress(tallies: list[_Tally]) -> tuple[float, float | None]:
    left = [tally.left for tally in tallies if tally.wants_more or not tally.blocks_a_round]
    return sum(tally.spent for tally in tallies), None if None in left else sum(filter(None, left))


def _share_out_the_rest(tallies: list[_Tally], waiting: list[_Tally]) -> None:
    """So that a slow machine gets fewer pairs, and not a longer run."""
    left, planned = sum(tally.planned - tally.spent for tally in tallies), sum(tally.planned for tally in waiting)
    for tally in waiting:
        tally.seconds = tally.planned * max(left, 0) / planned if planned else 0.0


class _Rounds:
    def __init__(self, store: Store, guard: LoadGuard, bars: Bars) -> None:
        self._store, self._guard, self._bars = store, guard, bars
        self._stored, self._has_warned = {block.id: block for block in store.run.blocks}, False

    def _measure(self, study: Study[Any], task: Task, identity: str) -> None:
        started = time.perf_counter()
        block = self._guard.measure(task.measure) if study.uses_the_clock else task.measure()
        seconds = round(time.perf_counter() - started, 3)
        self._stored[identity] = replace(block, id=identity, study=study.name, wall_seconds=seconds)
        self._store.add(self._stored[identity])
        if block.disturbed and not self._has_warned:
            self._bars.say(_LOAD_WARNING)
            self._has_warned = True

    def add(self, tally: _Tally, tasks: list[Task], stage: list[_Tally], whole: list[_Tally]) -> None:
        tally.blocks_a_round = max(1, len(tasks))
        for task in tasks:
            identity = json.dumps([tally.study.name, *task.cell]).replace('"', "'")
            if identity not in self._stored:
                if tally.is_out_of_time:
                    return
                self._bars.show(tally.study.stage, *_progress(stage), *_progress(whole))
                self._measure(tally.study, task, identity)
            tally.spent, tally.blocks = tally.spent + self._stored[identity].wall_seconds, tally.blocks + 1
        tally.rounds, tally.spent_on_rounds = tally.rounds + 1, tally.spent


def run_studies(
    store: Store,
    studies: Sequence[Study[Any]],
    tasks: Callable[[Study[Any], int], Iterable[Task]],
    guard: LoadGuard,
    bars: Bars,
    limit_seconds: float | None = None,
    is_open: Callable[[Run], bool] = lambda _: False,
) -> None:
    """`tasks` gives one round of a study. With a limit, the run ends near it with what it has."""
    rounds, out_of_time = _Rounds(store, guard, bars), list[str]()
    scale = 1 if limit_seconds is None else limit_seconds / max(sum(study.seconds for study in studies), 1e-9)
    tallies = [_Tally(study, study.seconds * scale, limit_seconds is not None) for study in studies]
    gc.collect()
    gc.freeze()  # a full collection over the libraries' objects would cost one arm a tenth of a second
    for _, group in groupby(tallies, lambda tally: tally.study.stage):
        stage = list(group)
        _share_out_the_rest(tallies, tallies[tallies.index(stage[0]) :])
        while wanting := [tally for tally in stage if tally.wants_more]:
            has_results = any(tally.blocks for tally in tallies if tally.study.sets)
            if has_results and sum(tally.spent for tally in tallies) > _GRACE * (limit_seconds or math.inf):
                break
            tally = min(wanting, key=lambda tally: tally.spent / max(tally.planned, 0.1))
            try:
                rounds.add(tally, list(tasks(tally.study, tally.rounds)), stage, tallies)
            except OutOfTime:
                break
            while not tally.wants_more and tally.stretches < tally.study.most_stretches() and is_open(store.run):
                tally.stretches += 1
        out_of_time += [done.study.name for done in stage if done.study.sets and done.rounds < done.least_rounds]
    gc.unfreeze()
    store.finish(out_of_time)
