"""The search, then rounds that confirm its choice on other requests, then a check of the winner's sampling."""

import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from bench.engines.launching import Flags
from bench.engines.serving.endpoint import Endpoint
from bench.errors import InputError
from bench.printable import note
from bench.render import words
from bench.runs.deadline import Deadline, OutOfTime
from bench.runs.progress import minutes
from bench.runs.store import Store
from bench.sampler_check.served.verdict import SamplingCheck, check_server
from bench.tune.analyse import Outcome, Tuned, tuned
from bench.tune.answers import halves
from bench.tune.launcher import Failed, Launcher
from bench.tune.planning import LEAST_ROUNDS, Share, affordable, sessions_for, working_seconds, worth_timing
from bench.tune.rounds import Sessions, TimedRound, in_order
from bench.tune.search import Searcher
from bench.tune.spec import Stage, Tuning

_MOST_SLOW_LAUNCHES = 8
_CHECKED_TOKENS = 64
_SLOW_CHECK = 4  # times its share, which a check may take if it can't tell before


@dataclass
class Stages:
    store: Store
    study: Tuning
    launcher: Launcher
    speculation_flags: Flags  # that the user's command had
    files: Callable[[], set[str]]  # a hash of each that the command names
    begun: float

    def __post_init__(self) -> None:
        self._choosing, self._confirming = halves(self.launcher.workload)
        self._earlier = self._stored_until = 0.0  # seconds of the run: before it was resumed, and in stored stages
        self._needed = 0.0  # for the rounds that an interval takes, once their pace is known

    @property
    def _tuned(self) -> Tuned:
        return tuned(self.store.run) or Tuned(self.store.run, self.study)

    @property
    def _spent(self) -> float:
        return self._earlier + time.monotonic() - self.begun

    @property
    def _is_limited(self) -> bool:
        """By --minutes. Otherwise slow launches add to the time."""
        return math.isfinite(self.launcher.deadline.at)

    @property
    def _left(self) -> float:
        """For the rounds."""
        launcher, reserved = self.launcher, (Share.CHECK + Share.SPARE) * self.study.seconds
        if self._is_limited:
            return launcher.deadline.seconds_left - launcher.start_seconds - reserved
        waiting = _MOST_SLOW_LAUNCHES * launcher.start_seconds if launcher.starts_slowly else 0
        return self.study.seconds + waiting - reserved - self._spent

    def _stage(self, name: str, number: int = 0) -> Stage:
        seconds, self._stored_until = self._spent - self._stored_until, self._spent
        launches, self.launcher.launches = self.launcher.launches, []
        return Stage(
            id=f"{name} {number}", study=self.study.name, pair=number, wall_seconds=round(seconds, 3), launches=launches
        )

    def _search(self) -> Stage:
        before = self.files()
        search = Searcher(self.launcher, self.study, self._choosing, self.speculation_flags).run()
        search.files = sorted(before & self.files())  # one that changed meanwhile is the server's own output
        stage = self._stage("search")
        stage.search = search
        return stage

    def _resume(self) -> None:
        tuning, launcher = self._tuned, self.launcher
        if not self.files().issuperset(tuning.search.files):
            raise InputError(
                "a file that the command names is not the one that the run began with: put that back, or start "
                "again with --overwrite"
            )
        self._earlier = self._stored_until = sum(stage.wall_seconds for stage in tuning.stages)
        launcher.deadline = Deadline(launcher.deadline.at - self._earlier)
        launcher.switching_off, launcher.baseline = tuning.search.switching_off, tuning.baseline

    def _check(self, endpoint: Endpoint) -> SamplingCheck:
        """At the highest load, since some engines go wrong only in a batch."""
        note("Checking its sampling")
        requests = self.launcher.workload.for_a_check(None, endpoint.engine.logprob_scorer.usual_temperature)
        random.shuffle(requests)
        load, seconds = max(self.study.concurrency), Share.CHECK * self.study.seconds
        return check_server(endpoint, None, requests, load, seconds, (_SLOW_CHECK - 1) * seconds, _CHECKED_TOKENS)[0]

    def _checked(self, stage: Stage, flags: Flags, check: SamplingCheck) -> Stage:
        stage.checked, stage.check, stage.check_load = flags, check, max(self.study.concurrency)
        return stage

    def _round(self, running: Sequence[Flags], sessions: Sessions, number: int, checks_the_first: bool) -> Stage:
        round_, check = (
            TimedRound(self.study, self._tuned.comparison.baseline, self._confirming, sessions, number),
            None,
        )
        for flags in in_order(running, number):
            with suppress(Failed), self.launcher.launched(flags, is_on_trial=True) as endpoint:
                round_.time(endpoint)
                if checks_the_first and flags == running[0]:
                    check = self._check(endpoint)
        stage = self._stage("round", number)
        stage.blocks = round_.blocks()
        return self._checked(stage, running[0], check) if check else stage

    def _entrants(self, launch_seconds: float) -> list[Outcome]:
        """A run has two rounds unless --minutes forbids it, even if those leave no time for the check."""
        wanted, lacking = worth_timing(self._tuned), LEAST_ROUNDS - len(self._tuned.rounds)
        if lacking <= 0 or not wanted:
            # The check's time goes to one more round if there is nothing to check.
            unused = 0 if any(outcome.is_faster for outcome in wanted) else Share.CHECK * self.study.seconds
            last_resort = affordable(wanted[:1], launch_seconds, self._left + unused)
            return affordable(wanted, launch_seconds, self._left) or last_resort
        if not self._is_limited:
            return wanted
        self._needed = self._spent + 2 * lacking * launch_seconds + self.launcher.start_seconds
        if 2 * launch_seconds > self.launcher.deadline.seconds_left:
            raise OutOfTime
        return affordable(wanted, launch_seconds, self._left) or wanted[:1]

    def _rounds(self) -> Iterator[Stage]:
        # The plan is made from how things stood after the search, so that a resumed run keeps it.
        search = self._tuned.stages[0]
        arms = 1 + max(1, len(worth_timing(Tuned(self.store.run, self.study, stages=1))))
        seconds, most_rounds = self._left + self._spent - search.wall_seconds, None
        if self.launcher.starts_slowly:
            most_rounds = max(LEAST_ROUNDS, (_MOST_SLOW_LAUNCHES - len(search.launches)) // arms)
        sessions = sessions_for(self._tuned, seconds, arms, len(self._confirming.sessions), most_rounds)
        while len(done := self._tuned.rounds) < (most_rounds or math.inf):
            planned = self.launcher.start_seconds + working_seconds(self._tuned, sessions)
            launch_seconds = done[-1].wall_seconds / len(done[-1].launches) if done else planned
            if not (running := [outcome.candidate.flags for outcome in self._entrants(launch_seconds)]):
                return
            round_seconds = launch_seconds * (1 + len(running))
            note(
                f"{minutes(self._spent)} done, about {minutes(max(round_seconds, self._left))} of timing left: "
                f"round {len(done) + 1}, with {words.counted(len(running), 'candidate')}"
            )
            # Where launches are slow, the leader's last one serves the check too.
            is_last = len(done) + 1 == most_rounds or 2 * round_seconds > self._left
            checks = bool(most_rounds) and is_last and not any(stage.check for stage in done)
            yield self._round(running, sessions, len(done), checks)

    def _checks(self) -> Iterator[Stage]:
        """If the winner samples wrongly, the next that is faster gets its turn."""
        while (best := self._tuned.best) and best.is_faster and not best.check:
            try:
                with self.launcher.launched(best.candidate.flags) as endpoint:
                    check = self._check(endpoint)
            except (Failed, OutOfTime):
                cause = f"it {failure}" if (failure := self.launcher.latest.failure) else "--minutes ran out."
                check = SamplingCheck(verdict="untested", reasons=[f"When it was started for the check, {cause}"])
            yield self._checked(self._stage("check", len(self._tuned.stages)), best.candidate.flags, check)

    def _out_of_time(self) -> Stage:
        stage = self._stage("out of time")
        # Where the search itself was cut, each round still needs two launches like its own.
        needed = self._needed or self._spent * (1 + 2 * LEAST_ROUNDS / max(1, len(stage.launches)))
        if not self.store.run.blocks or len(self._tuned.rounds) < LEAST_ROUNDS:
            stage.least_seconds = max(needed / (1 - Share.CHECK - Share.SPARE), self.study.seconds)
        return stage

    def __iter__(self) -> Iterator[Stage]:
        """Store each before asking for the next."""
        try:
            if not self.store.run.blocks:
                yield self._search()
            elif self._tuned.stages[0].search:
                self._resume()
            if self._tuned.stages[0].search:
                yield from self._rounds()
        except OutOfTime:
            yield self._out_of_time()
        yield from self._checks()
