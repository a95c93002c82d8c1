"""The search, then rounds in which every arm is launched afresh, then a check of the winner's sampling."""

import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from bench.engines.launching import Flags
from bench.engines.records import Round, Streamed
from bench.engines.serving.client import Unusable
from bench.engines.serving.endpoint import Endpoint
from bench.errors import InputError
from bench.experiments.server.rounds import plans_of_a_launch
from bench.printable import note
from bench.render import words
from bench.runs.deadline import Deadline, OutOfTime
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
_SLOW_CHECK = 4  # times its share, which a check may take if it can't tell before


@dataclass
class Stages:
    store: Store
    study: Tuning
    rig: Rig
    own_flags: Flags
    files: Callable[[], set[str]]  # a hash of each that the command names
    begun: float

    def __post_init__(self) -> None:
        self._choosing, self._timing = halves(self.rig.workload)
        self._earlier = self._marked = 0.0
        self._needed = 0.0  # for the rounds that an interval takes, once their pace is known

    @property
    def _tuned(self) -> Tuned:
        return Tuned(self.store.run, self.study)

    @property
    def _spent(self) -> float:
        return self._earlier + time.monotonic() - self.begun

    @property
    def _is_limited(self) -> bool:
        """By --minutes. Otherwise slow launches add to the time."""
        return math.isfinite(self.rig.deadline.at)

    @property
    def _left(self) -> float:
        """For the rounds."""
        if self._is_limited:
            return self.rig.deadline.seconds_left - self.rig.start_seconds - (_CHECKING + _SPARE) * self.study.seconds
        waiting = _MOST_SLOW_LAUNCHES * self.rig.start_seconds * self.rig.starts_slowly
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
            start_seconds=self.rig.start_seconds,
            visit_seconds=dict(zip(self.study.concurrency, tuned.search.visit_seconds, strict=True)),
        )

    def _most_rounds(self, arms: int) -> int | None:
        launches = _MOST_SLOW_LAUNCHES - len(self._tuned.stages[0].launches)
        return max(LEAST_ROUNDS, launches // arms) if self.rig.starts_slowly else None

    def _check(self, endpoint: Endpoint) -> SamplingCheck:
        note("Checking its sampling")
        questions = self.rig.workload.for_a_check(None, endpoint.engine.logprob_scorer.usual_temperature)
        random.shuffle(questions)
        seconds = _CHECKING * self.study.seconds
        return check_server(endpoint, None, questions, 1, seconds, (_SLOW_CHECK - 1) * seconds, _CHECKED_TOKENS)[0]

    def _round(self, running: Sequence[Flags], visits: Visits, number: int, checks: bool) -> Stage:
        """The order turns round each time, so that a drift falls on every arm alike."""
        plans = plans_of_a_launch(self.study.sets[0], self._timing, visits, number)
        arms, check = [(), *sorted(running)][:: -1 if number % 2 else 1], None
        taken: dict[str, list[tuple[Round, list[Streamed]]]] = {}
        race = race_of(self.study, [baseline] if (baseline := self._tuned.baseline) else [])
        for flags in arms:
            with suppress(Failed), self.rig.launched(flags, is_on_trial=True) as endpoint:
                turns = [steady_turn(endpoint, plan.traffic(race, self._timing)) for plan in plans]
                if endpoint.client.ask("/health") is None:
                    raise Unusable("it no longer answers")
                taken[name_of(flags)] = turns
                check = self._check(endpoint) if checks and flags == running[0] else check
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
        visits = budget.visits(1 + len(timed), len(self._timing.sessions), most)
        if timed:
            loads = words.listed([f"{count} at concurrency {load}" for load, count in visits.items()])
            note(f"Timing {words.counted(len(timed), 'candidate')} against the baseline. Each launch gets {loads}")
        while running := [
            own.candidate.flags for own in still_running(timed, self._tuned.outcomes, self._tuned.rounds)
        ]:
            done = self._tuned.rounds
            a_launch = done[-1].wall_seconds / len(done[-1].launches) if done else budget.launch_seconds(visits)
            seconds = a_launch * (1 + len(running))
            if (lacking := LEAST_ROUNDS - len(done)) > 0:
                self._needed = self._spent + lacking * seconds + self.rig.start_seconds
                if seconds > self.rig.deadline.seconds_left:
                    raise OutOfTime
            elif seconds > self._left or len(done) >= (most or math.inf):
                return
            left = minutes(max(seconds, self._left))
            note(f"{minutes(self._spent)} done, about {left} of timing left: round {len(done) + 1}")
            # Where launches are dear, the leader's last one serves the check too.
            is_last = len(done) + 1 == most or 2 * seconds > self._left
            checks = bool(most) and is_last and not any(own.check for own in done)
            yield self._round(running, visits, len(done), checks)

    def _resume(self) -> None:
        tuned = self._tuned
        if not self.files().issuperset(tuned.search.files):
            raise InputError(
                "a file that the command names is not the one that the run began with: put that back, or start "
                "again with --overwrite"
            )
        self._earlier = self._marked = sum(stage.wall_seconds for stage in tuned.stages)
        self.rig.deadline = Deadline(self.rig.deadline.at - self._earlier)
        self.rig.switching_off = tuned.search.switching_off
        self.rig.learn([launch for launch in tuned.stages[0].launches if not launch.flags][-1])

    def _search(self) -> Stage:
        before = self.files()
        found = search(self.rig, self.study, self.own_flags, self._choosing, self.study.seconds)
        found.files = sorted(before & self.files())  # one that changed meanwhile is the server's own output
        stage = self._stage("search")
        stage.search = found
        return stage

    def _checks(self) -> Iterator[Stage]:
        while (best := self._tuned.best) and best.is_faster and not best.check:
            try:
                with self.rig.launched(best.candidate.flags) as endpoint:
                    check = self._check(endpoint)
            except (Failed, OutOfTime):
                cause = f"it {self.rig.latest.failure}" if self.rig.latest.failure else "--minutes ran out."
                check = SamplingCheck(verdict="untested", reasons=[f"When it was started for the check, {cause}"])
            stage = self._stage("check", len(self._tuned.stages))
            stage.check, stage.checked = check, best.candidate.flags
            yield stage

    def _out_of_time(self) -> Stage:
        stage = self._stage("out of time")
        # Where the search itself was cut, each round still needs two launches like its own.
        needed = self._needed or self._spent * (1 + 2 * LEAST_ROUNDS / max(1, len(stage.launches)))
        if not self.store.run.blocks or len(self._tuned.rounds) < LEAST_ROUNDS:
            stage.least_seconds = max(needed / (1 - _CHECKING - _SPARE), self.study.seconds)
        return stage

    def __iter__(self) -> Iterator[Stage]:
        """Store each before asking for the next."""
        try:
            if not self.store.run.blocks:
                yield self._search()
            elif self._tuned.stages[0].search:
                self._resume()
            yield from self._rounds() if self._tuned.stages[0].search else ()
        except OutOfTime:
            yield self._out_of_time()
        yield from self._checks()
