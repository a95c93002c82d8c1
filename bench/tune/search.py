"""Choose what is worth timing, on one half of the log: first the levers, and then a drafter on top of them."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain, count

from bench.engines.launching import Flags, mentions
from bench.engines.records import Server
from bench.engines.serving.endpoint import Endpoint
from bench.errors import InputError
from bench.experiments.server.measure import time_setting
from bench.experiments.server.spec import SettingBlock, sampling_parts
from bench.experiments.server.workload import Workload
from bench.printable import note
from bench.render.words import counted
from bench.runs.run import grouped
from bench.tune import levers, step_times
from bench.tune.answers import Answers
from bench.tune.drafters import Drafters
from bench.tune.launcher import Failed, Launcher
from bench.tune.planning import LEAST_ROUNDS, ROUNDS_TO_SETTLE, Share, least_sessions
from bench.tune.rounds import TimedRound, gains
from bench.tune.spec import AS_CONFIGURED, Candidate, Origin, Search, Tuning, name_of

_MOST_SINGLE_SESSIONS = 4  # for a launch at concurrency 1, where levers do least and answers take longest
_LAUNCHES_TO_CHOOSE = 3  # the rest of the search takes about as long as this many


@contextmanager
def _launch_baseline(launcher: Launcher) -> Iterator[Endpoint]:
    """If it still drafts without its speculation flags, that is switched off where the engine allows."""
    note("Starting your command without its speculation flags")
    with launcher.launched(()) as endpoint:
        if not (endpoint.server.drafts and (switching_off := launcher.engine.launching.switching_off)):
            yield endpoint
            return
    note("It still drafts. Starting it again, with that switched off")
    first, launcher.baseline, launcher.switching_off = launcher.latest, None, switching_off
    with ExitStack() as stack:
        with suppress(Failed):
            endpoint = stack.enter_context(launcher.launched(()))
        if endpoint.server.drafts:
            stack.close()
            launcher.baseline, launcher.switching_off, launcher.latest.failure = None, (), None
            endpoint = stack.enter_context(launcher.launched(()))
        else:
            first.flags, first.server = (AS_CONFIGURED,), None
        yield endpoint


@dataclass
class Searcher:
    launcher: Launcher
    study: Tuning
    workload: Workload
    speculation_flags: Flags  # that the user's command had
    search: Search = field(default_factory=Search)
    _launch_seconds: float = 0.0  # to start a server, and have it answer one round

    @property
    def _spare_seconds(self) -> float:
        """What --minutes leaves beyond confirming one candidate, which comes before any further search."""
        confirming = 2 * ROUNDS_TO_SETTLE * self._launch_seconds + Share.CHECK * self.study.seconds
        return self.launcher.deadline.seconds_left - confirming

    def _seconds(self, share: float) -> float:
        """Each part leaves most of the spare time to those that follow it."""
        return min(share * self.study.seconds, max(0.0, 2 * share * self._spare_seconds))

    def _rounds(self, baseline: Server) -> Iterator[TimedRound]:
        sessions = least_sessions(self.study.concurrency, _MOST_SINGLE_SESSIONS)
        return (TimedRound(self.study, baseline, self.workload, sessions, number) for number in count())

    def _time_baseline(self, endpoint: Endpoint, first: TimedRound) -> Answers:
        """The first round gives the pace that the rest is planned by, and the first answers to replay."""
        seconds, answers = first.time(endpoint), Answers(endpoint, self.workload)
        self._launch_seconds = self.launcher.start_seconds + sum(seconds)
        self.search.session_seconds = [
            spent / len(plan.timed) for spent, plan in zip(seconds, first.plans, strict=True)
        ]
        if endpoint.engine.has_rules:
            results = first.results[name_of(())]
            for plan, traffic, (_, written) in zip(first.plans, first.traffic, results, strict=True):
                answers.add(plan.timed, traffic, written)
        return answers

    def _gather(self, answers: Answers, first: TimedRound) -> None:
        if answers.endpoint.engine.has_rules:
            note("Getting more answers to choose a drafter on")
            session_seconds = first.results[name_of(())][-1][0].seconds / len(first.plans[-1].timed)
            answers.gather(self.study.concurrency[-1], session_seconds, self._seconds(Share.ANSWERS))

    def _time_token_parts(self, endpoint: Endpoint) -> Iterator[SettingBlock]:
        requests = [self.workload.request(entry, None, 2, 0) for entry in self.workload.entries]
        parts, spare_launches = sampling_parts(endpoint.server, requests), self._spare_seconds / self._launch_seconds
        self.search.skipped_token_parts = bool(parts) and spare_launches < _LAUNCHES_TO_CHOOSE
        if parts and not self.search.skipped_token_parts:
            note("Timing where a token's time goes")
            seconds = self._seconds(Share.TOKEN_PARTS)
            for number, load in step_times.repeats(self.study.concurrency, seconds, ROUNDS_TO_SETTLE):
                for part in parts:
                    yield time_setting(endpoint, self.workload, self.study.sets[0], part, load, number)

    def _plain_steps(self, endpoint: Endpoint) -> step_times.StepSeconds:
        """Only where a drafter's steps will be timed in whole answers, and not one by one."""
        engine, loads = endpoint.engine, self.study.concurrency
        if engine.pads_its_drafts:
            return step_times.step_seconds(endpoint, self.workload, loads, self._seconds(Share.STEPS))
        if self.study.draft_model or engine.launching.drafts_by_a_model(self.speculation_flags):
            return step_times.step_seconds(endpoint, self.workload, loads)
        return dict.fromkeys(loads, ())

    def _choose_levers(self, rounds: Iterator[TimedRound]) -> None:
        trials = self.search.kept_trials
        if self._spare_seconds < len(trials) * self._launch_seconds:
            levers.start_each(self.launcher, trials, None)
            return
        deadline = time.monotonic() + self._seconds(Share.LEVERS)

        def has_time(rounds_done: int, seconds: float) -> bool:
            """A second round may exceed their share, since one alone can't tell a lever from the machine's drift."""
            leaves_enough = self._spare_seconds - seconds > _LAUNCHES_TO_CHOOSE * self._launch_seconds
            fits = time.monotonic() + seconds < deadline or (rounds_done < LEAST_ROUNDS and leaves_enough)
            return fits and not self.launcher.starts_slowly

        self.search.lever_blocks = levers.choose_levers(self.launcher, trials, rounds, has_time)

    def _token_seconds(self, first: TimedRound) -> dict[int, float]:
        """By load, under the log's own traffic, with the levers that were kept."""
        blocks, seconds = self.search.lever_blocks or first.blocks(), {}
        for load, at_load in grouped(blocks, lambda block: block.concurrency).items():
            responses = [response for block in at_load for response in block.arms[name_of(())].replies]
            tokens = sum(response.timed_tokens for response in responses)
            seconds[load] = sum(response.seconds for response in responses) / max(1, tokens)
        for trial in self.search.kept_trials:
            for load, gain in gains(blocks, trial.arm, trial.added_to).items():
                seconds[load] /= gain.speedup.value
        return seconds

    def _named(self, drafters: Drafters, baseline: Server) -> Iterator[Candidate]:
        """The candidates that the user gave, and any draft model of theirs at its best length."""
        launching, given = self.launcher.engine.launching, list[tuple[Flags, Origin]]()
        if self.study.draft_model:
            if not (flags := launching.draft_model(self.study.draft_model)):
                label = self.launcher.engine.label
                raise InputError(f"the flags for a draft model on {label} aren't known: give them with --try")
            given.append((flags, "draft model"))
        if self.speculation_flags or self.launcher.switching_off:
            given.append((self.speculation_flags or (AS_CONFIGURED,), "your command"))
        for flags, origin in given:
            is_tunable = launching.drafts_by_a_model(flags) and not baseline.drafts
            if is_tunable:
                yield drafters.model(flags, origin, self._seconds(Share.MODEL))
            if origin == "your command" or not is_tunable:
                yield Candidate(flags=flags, origin=origin)
        yield from (Candidate(flags=flags, origin="--try") for flags in self.study.tries)

    def _with_levers(self, flags: Flags) -> Flags:
        """A lever that the flags set themselves, either way, is left to them."""
        kept = [trial.flags for trial in self.search.kept_trials]
        every = self.launcher.engine.launching.levers
        added = [lever.flags for lever in every if lever.flags in kept and not mentions(flags, lever.set_by)]
        return *chain(*added), *flags

    def _merged(self, candidates: Sequence[Candidate]) -> Iterator[Candidate]:
        """Whatever the user named is timed, even where replay found the same flags."""
        for flags, same in grouped(candidates, lambda candidate: self._with_levers(candidate.flags)).items():
            is_timed = any(candidate.is_timed or candidate.origin != "replay" for candidate in same)
            yield Candidate(flags=flags, origin=same[-1].origin, projected=same[0].projected, is_timed=is_timed)

    def run(self) -> Search:
        launcher, search = self.launcher, self.search
        with ExitStack() as running:
            endpoint = running.enter_context(_launch_baseline(launcher))
            baseline, engine = endpoint.server, endpoint.engine
            note(f"It is {engine.build(baseline)}, with {baseline.model}. Timing it")
            answers = self._time_baseline(endpoint, first := next(rounds := self._rounds(baseline)))
            search.lever_trials = [*levers.possible_levers(launcher, baseline)]
            # The levers are compared with that round, so they follow it at once, unless a further launch is too dear.
            if are_levers_next := bool(search.kept_trials) and not launcher.starts_slowly:
                running.close()
                self._choose_levers(chain([first], rounds))
                answers.endpoint = endpoint = running.enter_context(launcher.launched(()))
            self._gather(answers, first)
            search.token_parts = [*self._time_token_parts(endpoint)]
            plain = self._plain_steps(endpoint)
        if not are_levers_next:
            self._choose_levers(chain([first], rounds))
        if search.levers and any(plain.values()):
            with suppress(Failed), launcher.launched(search.levers) as endpoint:
                plain = self._plain_steps(endpoint)

        drafters, candidates = Drafters(launcher, answers, search.levers, self._token_seconds(first), plain), []
        if engine.launching.timing and not baseline.drafts:  # a projection is over a server that doesn't draft
            has_another = bool(search.levers or self.study.tries or self.speculation_flags)
            search.skipped_drafters = has_another and self._spare_seconds < self._launch_seconds
            if not search.skipped_drafters:
                candidates = drafters.n_grams(engine.release_of(baseline.version or ""), self._seconds(Share.STEPS))
                note(
                    f"Replayed {counted(len(answers), 'answer')} under {counted(drafters.replayed_settings, 'setting')}"
                )
        candidates += self._named(drafters, baseline)
        candidates += [Candidate(flags=(), origin="levers")] if search.levers else []
        search.answers, search.settings = len(answers), drafters.replayed_settings
        search.step_costs = [*drafters.costs.values()]
        search.candidates, search.switching_off = [*self._merged(candidates)], launcher.switching_off
        return search
