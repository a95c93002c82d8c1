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
from bench.experiments.server.workload import Workload, spares_at
from bench.printable import note
from bench.render import words
from bench.runs.progress import minutes
from bench.runs.store import Store
from bench.sampler_check.served.verdict import SamplingCheck, check_server
from bench.tune.analyse import Outcome, Tuned, race_of
from bench.tune.answers import halves
from bench.tune.rig import Failed, Rig, name_of, steady_turn
from bench.tune.search import search
from bench.tune.spec import Candidate, Stage, Tuning

_MOST_SLOW_LAUNCHES = 8
_LEAST_ROUNDS, _ROUNDS_TO_RANK, _USUAL_ROUNDS = 2, 4, 12
_STARTS_IN_A_TURN = 4  # a launch should work for this many times as long as it took to start
_RANKING, _CHECKING, _SPARE = 0.2, 0.06, 0.03  # shares of the time
_BEHIND = 1.1  # a candidate stays in the race until it trails by this much
_CHECKED_TOKENS = 64


def _without_runners_up(candidates: Sequence[Candidate]) -> list[Candidate]:
    runners_up = [own for own in candidates if own.origin == "replay"][1:]
    return [own for own in candidates if own not in runners_up]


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

    @property
    def _for_rounds(self) -> float:
        """As it stood after the search, so that a resumed run keeps its plan."""
        return self._left + self._spent - self._tuned.stages[0].wall_seconds

    @property
    def _least_visits(self) -> list[int]:
        loads = self.study.concurrency
        return [load if load > 1 else min(max(2, loads[-1]), 8) for load in loads]

    def _entrants(self) -> list[Candidate]:
        """A runner-up is projected close to the best, so it is timed only if that leaves time to settle the best."""
        timed = [own for own in self._tuned.search.candidates if own.is_timed]
        ranking = _ROUNDS_TO_RANK * (1 + len(timed)) * self._turn_seconds(self._least_visits)
        return timed if ranking <= _RANKING * self._for_rounds else _without_runners_up(timed)

    def _running(self) -> list[Outcome]:
        """Those that are still worth a launch."""
        tuned, entrants = self._tuned, self._entrants()
        alive = [own for own in tuned.outcomes if own.candidate in entrants and not own.failure]
        alive = [
            own
            for own in alive
            if not tuned.rounds or any(name_of(own.candidate.flags) in r.arms for r in tuned.rounds[-1].races)
        ]
        if len(tuned.rounds) < _LEAST_ROUNDS:
            return alive
        hopeful = [own for own in alive if own.advice.verdict != "off"]
        if len(tuned.rounds) < _ROUNDS_TO_RANK:
            return hopeful
        best = max((own.score for own in hopeful), default=0)
        close = [own.candidate for own in hopeful if own.score * _BEHIND >= best]
        # Replay ranks its own settings more finely than a few rounds can.
        kept = _without_runners_up([own for own in entrants if own in close])
        return [own for own in hopeful if own.candidate in kept]

    def _turn_seconds(self, visits: Sequence[int]) -> float:
        """Of one launch, with its untimed requests, which are about half as long."""
        each = zip(self.study.concurrency, visits, self._tuned.search.visit_seconds, strict=True)
        return (self.rig.start_seconds or 0) + sum(
            (count + 0.6 * spares_at(load) + 1) * own for load, count, own in each
        )

    def _layout(self, arms: int) -> tuple[list[int], int | None]:
        """The visits in a turn at each load, and the number of rounds where launches limit it."""
        least, rounds, used = self._least_visits, None, len(self._tuned.stages[0].launches)
        if self.rig.starts_slowly:
            rounds = max(_LEAST_ROUNDS, (_MOST_SLOW_LAUNCHES - used) // arms)
        start, most_rounds = self.rig.start_seconds or 0, rounds or _USUAL_ROUNDS
        working = self._turn_seconds(least) - start
        fitting = (self._for_rounds / (most_rounds * arms) - start) / working
        # Rounds should have prompts of their own, so that their spread holds that of the prompts.
        wanted = len(self._timing.visits) / (most_rounds * sum(least))
        if not rounds:
            half_of_them = len(self._timing.visits) / (2 * sum(least))
            wanted = max(wanted, min(_STARTS_IN_A_TURN * start / working, half_of_them))
        return [own * max(1, int(min(fitting, wanted))) for own in least], rounds

    def _check(self, endpoint: Endpoint) -> SamplingCheck:
        note("Checking its sampling")
        questions = [self.workload.question(entry, None, _CHECKED_TOKENS, 0) for entry in self.workload.entries]
        random.shuffle(questions)
        return check_server(endpoint, None, questions, 1, _CHECKING * self.study.seconds)[0]

    def _round(self, running: Sequence[Flags], visits: Sequence[int], number: int, checks: bool) -> Stage:
        """The order turns round each time, so that a drift falls on every arm alike."""
        by_load = dict(zip(self.study.concurrency, visits, strict=True))
        plans = plans_of_a_launch(self.study.sets[0], self._timing, by_load, number)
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
        for plan, block in zip(plans, stage.races, strict=True):
            indexes = [self._timing.index_at(own) for own in plan.timed for _ in self._timing.at(own)]
            for kind, index in zip(block.kinds, indexes, strict=True):
                kind.visit = index
        stage.check, stage.checked = check, running[0] if check else ()
        return stage

    def _rounds(self) -> Iterator[Stage]:
        timed = self._entrants()
        visits, most = self._layout(1 + len(timed))
        if timed:
            loads = words.listed(
                [f"{count} at concurrency {load}" for load, count in zip(self.study.concurrency, visits, strict=True)]
            )
            note(f"Timing {words.counted(len(timed), 'candidate')} against no speculation. Each launch gets {loads}")
        while running := [own.candidate.flags for own in self._running()]:
            done = self._tuned.rounds
            a_launch = done[-1].wall_seconds / len(done[-1].launches) if done else self._turn_seconds(visits)
            seconds = a_launch * (1 + len(running))
            fits = seconds <= self._left or (len(done) < _LEAST_ROUNDS and not self.is_limited) or not done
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
