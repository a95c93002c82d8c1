"""The search, then rounds in which every arm is launched afresh, then a check of the winner's sampling."""

import math
import random
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from bench.engines.launching import Flags
from bench.engines.records import Server, Streamed, Turn
from bench.engines.serving.endpoint import Endpoint
from bench.experiments.server.turns import plans_of_a_launch
from bench.experiments.server.workload import Workload
from bench.printable import note
from bench.render import words
from bench.runs.progress import minutes
from bench.runs.store import Store
from bench.sampler_check.served.verdict import SamplingCheck, check_server
from bench.tune.analyse import Tuned, race_of
from bench.tune.answers import halves
from bench.tune.planning import LEAST_ROUNDS, Budget, Visits, still_running
from bench.tune.rig import Failed, Rig, name_of, steady_turn
from bench.tune.search import search
from bench.tune.spec import Stage, Tuning

_MOST_SLOW_LAUNCHES = 8
_CHECKING, _SPARE = 0.06, 0.03  # shares of the time
_CHECKED_TOKENS = 64


@dataclass
class Stages:
    store: Store
    study: Tuning
    rig: Rig
    own_flags: Flags
    workload: Workload
    is_limited: bool  # by --minutes. Otherwise slow launches add to the time
    begun: float

    def __post_init__(self) -> None:
        self._choosing, self._timing = halves(self.workload)
        self._earlier = self._marked = 0.0

    @property
    def _tuned(self) -> Tuned:
        return Tuned(self.store.run, self.study)

    @property
    def _spent(self) -> float:
        return self._earlier + time.monotonic() - self.begun

    @property
    def _left(self) -> float:
        """For the rounds."""
        waiting = _MOST_SLOW_LAUNCHES * (self.rig.start_seconds or 0) * (self.rig.starts_slowly and not self.is_limited)
        return self.study.seconds * (1 - _CHECKING - _SPARE) + waiting - self._spent

    def _stage(self, name: str, number: int = 0) -> Stage:
        seconds, self._marked = self._spent - self._marked, self._spent
        launches = self.rig.take_launches()
        return Stage(
            id=f"{name} {number}", study=self.study.name, pair=number, wall_seconds=round(seconds, 3), launches=launches
        )

    def _budget(self) -> Budget:
        """As it stood after the search, so that a resumed run keeps its plan."""
        tuned = self._tuned
        return Budget(
            seconds=self._left + self._spent - tuned.stages[0].wall_seconds,
            start_seconds=self.rig.start_seconds or 0,
            visit_seconds=dict(zip(self.study.concurrency, tuned.search.visit_seconds, strict=True)),
        )

    def _most_rounds(self, arms: int) -> int | None:
        launches = _MOST_SLOW_LAUNCHES - len(self._tuned.stages[0].launches)
        return max(LEAST_ROUNDS, launches // arms) if self.rig.starts_slowly else None

    def _check(self, endpoint: Endpoint) -> SamplingCheck:
        note("Checking its sampling")
        questions = [self.workload.question(entry, None, _CHECKED_TOKENS, 0) for entry in self.workload.entries]
        random.shuffle(questions)
        return check_server(endpoint, None, questions, 1, _CHECKING * self.study.seconds)[0]

    def _round(self, running: Sequence[Flags], visits: Visits, number: int, checks: bool) -> Stage:
        """The order turns round each time, so that a drift falls on every arm alike."""
        plans = plans_of_a_launch(self.study.sets[0], self._timing, visits, number)
        arms, check = [(), *sorted(running)][:: -1 if number % 2 else 1], None
        taken: dict[str, list[tuple[Turn, list[Streamed]]]] = {}
        baseline: Server | None = self._tuned.launches[0].server
        race = race_of(self.study, [baseline] if baseline else [])
        for flags in arms:
            with suppress(Failed):
                with self.rig.launched(flags) as endpoint:
                    turns = [steady_turn(endpoint, plan.traffic(race, self._timing)) for plan in plans]
                    check = self._check(endpoint) if checks and flags == running[0] else check
                taken[name_of(flags)] = turns
        stage = self._stage("round", number)
        stage.races = [
            plan.block(race, self._timing, {name: turns[index] for name, turns in taken.items()})
            for index, plan in enumerate(plans)
        ]
        stage.check, stage.checked = check, running[0] if check else ()
        return stage

    def _rounds(self) -> Iterator[Stage]:
        budget = self._budget()
        timed = budget.entrants(self._tuned.search.candidates)
        most = self._most_rounds(1 + len(timed))
        visits = budget.visits(1 + len(timed), len(self._timing.visits), most)
        if timed:
            loads = words.listed([f"{count} at concurrency {load}" for load, count in visits.items()])
            note(f"Timing {words.counted(len(timed), 'candidate')} against no speculation. Each launch gets {loads}")
        while running := [
            own.candidate.flags for own in still_running(timed, self._tuned.outcomes, self._tuned.rounds)
        ]:
            done = self._tuned.rounds
            a_launch = done[-1].wall_seconds / len(done[-1].launches) if done else budget.launch_seconds(visits)
            seconds = a_launch * (1 + len(running))
            fits = seconds <= self._left or (len(done) < LEAST_ROUNDS and not self.is_limited) or not done
            if not fits or len(done) >= (most or math.inf):
                return
            left = minutes(max(seconds, self._left))
            note(f"{minutes(self._spent)} done, about {left} of timing left: round {len(done) + 1}")
            # Where launches are dear, the leader's last one serves the check too.
            is_last = len(done) + 1 == most or 2 * seconds > self._left
            checks = bool(most) and is_last and not any(own.check for own in done)
            yield self._round(running, visits, len(done), checks)

    def __iter__(self) -> Iterator[Stage]:
        """Store each before asking for the next."""
        if stored := self.store.run.blocks_of(self.study):
            self._earlier = self._marked = sum(stage.wall_seconds for stage in stored)
            self.rig.learn(stored[0].launches[0])
        else:
            found = search(self.rig, self.study, self.own_flags, self._choosing, self.study.seconds)
            stage = self._stage("search")
            stage.search = found
            yield stage
        yield from self._rounds()
        while (best := self._tuned.best) and best.advice.verdict == "on" and not best.check:
            check = None
            with suppress(Failed), self.rig.launched(best.candidate.flags) as endpoint:
                check = self._check(endpoint)
            stage = self._stage("check", len(self._tuned.stages))
            stage.check, stage.checked = check, best.candidate.flags
            yield stage
