"""From a tuning run's stages to its estimates, and from those to the command to deploy."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import geometric_mean

import pandas as pd
from msgspec.structs import replace

from bench.engines.launching import Flags
from bench.engines.serving.command import without_speculation
from bench.experiments.server.advice import advice_on
from bench.experiments.server.sampling_costs import setting_estimates
from bench.experiments.server.spec import ServerComparison
from bench.experiments.server.speedups import speedup_estimates
from bench.render import words
from bench.runs.run import Run, once
from bench.sampler_check.served.verdict import SamplingCheck
from bench.stats.advice import Advice, decide
from bench.stats.compare import Comparison
from bench.stats.estimates import Row, estimate, find, rows_of, table_of
from bench.tune import projection
from bench.tune.launcher import command_for
from bench.tune.levers import WORTH_KEEPING
from bench.tune.redaction import restored
from bench.tune.rounds import comparison_of, gains, over_all_loads
from bench.tune.spec import Candidate, Search, Tuning, name_of

_LEAST_ACCEPTED = 0.005  # drafted tokens, as a share of all


@dataclass(frozen=True)
class Outcome:
    """What is known of one candidate."""

    candidate: Candidate
    rounds: Sequence[int]  # the numbers of those that it was timed in
    speedups: Sequence[Row]  # over the baseline, at each load
    added: Mapping[int, Comparison]  # over the levers alone, at each load
    expected: Sequence[Comparison]  # the same by its projection, with any correction
    score: float  # by which candidates that were timed are ranked
    failure: str | None
    check: SamplingCheck | None
    by_speed: Advice  # as if sampling that wasn't found wrong were right

    @property
    def name(self) -> str:
        return name_of(self.candidate.flags)

    @property
    def is_faster(self) -> bool:
        return self.by_speed.verdict == "on"

    @property
    def advice(self) -> Advice:
        """Only a check that passed allows "on"."""
        if not self.is_faster or (self.check and self.check.verdict == "right"):
            return self.by_speed
        why = " ".join(self.check.reasons) if self.check else "It has not been checked yet. Resume the run."
        return Advice("unresolved", [f"Its sampling is unproven. {why}", *self.by_speed.reasons], "sampling_unproven")


class Tuned:
    """A run as it stands, or as it stood after its first few `stages`."""

    def __init__(self, run: Run, study: Tuning, stages: int | None = None) -> None:
        self._run, self.study, self.stages = run, study, run.blocks_of(study)[:stages]
        self.synthetic = [name for name in study.sets if not run.is_realistic(name)]
        self.search = self.stages[0].search or Search()
        self.launches = [launch for stage in self.stages for launch in stage.launches]
        self.rounds = [stage for stage in self.stages if stage.blocks]
        self.blocks = [replace(block, study=study.name) for stage in self.rounds for block in stage.blocks]
        self.baseline = next((launch for launch in reversed(self.stages[0].launches) if not launch.flags), None)

    def as_typed(self, stored: Flags) -> Flags:
        """Only the process that was given the command can tell what is hidden. A report gets a run that can't."""
        return restored(stored, self._run.locations)

    @cached_property
    def baseline_drafts(self) -> bool:
        """By what the server says. A configuration file or a script can set a drafter that no flag shows."""
        server = self.baseline and self.baseline.server
        has_drafted = any(response.drafted for block in self.blocks for response in block.arms[name_of(())].replies)
        return has_drafted or bool(server and server.has_a_drafter)

    @property
    def baseline_title(self) -> str:
        if self.baseline_drafts:
            return "your own setting"
        had_a_drafter = without_speculation(self.study.command)[1] or self.search.switching_off
        return "your command without speculation" if had_a_drafter else "your command"

    @cached_property
    def comparison(self) -> ServerComparison:
        """The baseline, and every candidate that was timed."""
        arms = {name_of(()), *(arm for block in self.blocks for arm in block.arms)}
        servers = {launch.server.name: launch.server for launch in self.launches if launch.server}
        kept = [replace(servers.pop(name_of(())), label=self.baseline_title)]
        kept += [server for name, server in servers.items() if name in arms]
        if not any(block.repeated for block in self.blocks):  # each launch starts with no memory
            kept = [replace(server, remembers=False) for server in kept]
        return comparison_of(self.study, kept)

    def speedup_estimates(self, by_kind: bool = False) -> pd.DataFrame:
        if not (self.blocks and self.comparison.candidates):
            return table_of([])
        return speedup_estimates(self.comparison, self.blocks, self.synthetic, by_kind)

    @cached_property
    def _estimates(self) -> pd.DataFrame:
        return self.speedup_estimates()

    def _speedups(self, flags: Flags) -> list[Row]:
        return [row for row in find(self._estimates, "speedup", candidate=name_of(flags)) if row.pairs]

    @cached_property
    def _added(self) -> dict[Flags, dict[int, Comparison]]:
        """What each candidate that was timed adds to the levers, in the rounds that had both."""
        levers, arms = self.search.levers, {arm for block in self.blocks for arm in block.arms}
        timed = [c.flags for c in self.search.candidates if name_of(c.flags) in arms and c.flags != levers]
        if levers:
            return {flags: gains(self.blocks, flags, levers) for flags in timed}
        return {flags: {row.concurrency: row.found for row in self._speedups(flags)} for flags in timed}

    def misses(self, candidate: Candidate) -> list[projection.Miss]:
        return projection.misses(candidate, self._added.get(candidate.flags, {}))

    @cached_property
    def replay_misses(self) -> list[projection.Miss]:
        """A draft model's costs were timed apart, so its error says nothing of the n-gram drafters'."""
        return [miss for c in self.search.candidates if c.origin == "replay" for miss in self.misses(c)]

    def _expected(self, candidate: Candidate) -> Iterator[Comparison]:
        for projected in candidate.projected:
            corrected = candidate.origin == "replay" and projection.corrected(projected, self.replay_misses)
            where = f"at concurrency {projected.load}, projected"
            yield Comparison(corrected or projected.estimate, self.search.answers, where=where)

    def _score(self, flags: Flags) -> float:
        """Candidates may be timed in different rounds, so those that build on the levers are compared through them."""
        levers, added = self._speedups(self.search.levers), [*self._added.get(flags, {}).values()]
        if levers and added:
            return geometric_mean(row.value for row in levers) * over_all_loads(added).speedup.value / WORTH_KEEPING
        return geometric_mean(row.value for row in speedups) if (speedups := self._speedups(flags)) else 0.0

    def _idleness(self, candidate: Candidate) -> Iterator[str]:
        name = name_of(candidate.flags)
        responses = [response for block in self.blocks if name in block.arms for response in block.arms[name].replies]
        is_counted = candidate.origin not in ("--try", "levers") and any(r.accepted is not None for r in responses)
        if is_counted and sum(r.accepted or 0 for r in responses) < _LEAST_ACCEPTED * sum(r.tokens for r in responses):
            yield "Hardly a drafted token was accepted, so no gain here is speculation's."

    def _outcome(self, candidate: Candidate) -> Outcome:
        """Only what it did under the log's own requests is held against it."""
        flags, name, expected = candidate.flags, name_of(candidate.flags), [*self._expected(candidate)]
        # A launch that was only for the check has told its failure there.
        launches = [launch for stage in self.stages if stage.blocks or not stage.checked for launch in stage.launches]
        failed = next((launch for launch in launches if launch.flags == flags and launch.failure), None)
        check = next((stage.check for stage in self.stages if stage.check and stage.checked == flags), None)
        harms, doubts = [*check.reasons] if check and check.verdict == "wrong" else [], list[str]()
        if failed and failed.is_at_fault:
            harms.append(f"It {failed.failure}")
        elif failed:
            doubts.append(f"It is untested: the server {failed.failure}")
        rounds, added = (
            [stage.pair for stage in self.rounds if name in stage.blocks[0].arms],
            self._added.get(flags, {}),
        )
        if self.search.levers and (over_levers := decide([*added.values()])).verdict == "off":
            harms.append(f"It is no better than {name_of(self.search.levers)} alone. {over_levers.reasons[0]}")
        if server := next((server for server in self.comparison.candidates if server.name == name), None):
            biases = [*self._idleness(candidate)]
            advice = advice_on(self._estimates, self.comparison, server, self.synthetic, None, harms, doubts, biases)
        else:  # a projection can rule a setting out, but never in
            advice = decide(expected, harms=harms, doubts=doubts, biases=["It was not timed."])
        speedups, score = (self._speedups(flags), self._score(flags)) if rounds else ([], 0.0)
        failure = failed.failure if failed else None
        return Outcome(candidate, rounds, speedups, added, expected, score, failure, check, advice)

    def _without_levers(self) -> Iterator[Candidate]:
        """Where the levers prove harmful, the best drafter and the user's own candidates get a trial without them."""
        seen = {candidate.flags for candidate in self.search.candidates}
        for rank, candidate in enumerate(self.search.candidates):
            flags = candidate.flags
            for trial in self.search.kept_trials:
                flags = flags[len(trial.flags) :] if flags[: len(trial.flags)] == trial.flags else flags
            if flags and flags not in seen and (candidate.is_timed or rank == 0):
                seen.add(flags)
                yield Candidate(flags=flags, origin=candidate.origin, is_timed=True)

    @cached_property
    def outcomes(self) -> list[Outcome]:
        """The one to serve with first, if there is one. Then the others that were timed, and the rest as projected."""

        def rank(outcome: Outcome) -> tuple[bool, bool, bool, int, float, float]:
            is_on, last_round = outcome.advice.verdict == "on", max(outcome.rounds, default=-1)
            expected = geometric_mean([gain.speedup.value for gain in outcome.expected] or [1])
            # One that was dropped early has few rounds, in which it may have been lucky.
            return not is_on, not outcome.is_faster, bool(outcome.failure), -last_round, -outcome.score, -expected

        outcomes = [*map(self._outcome, self.search.candidates)]
        if any(o.candidate.origin == "levers" and o.advice.code in ("slower", "harm") for o in outcomes):
            outcomes += map(self._outcome, self._without_levers())
        return sorted(outcomes, key=rank)

    @property
    def best(self) -> Outcome | None:
        """The first, unless that is off, and another was left open or couldn't be tried."""
        if not self.outcomes or self.outcomes[0].advice.verdict != "off":
            return next(iter(self.outcomes), None)
        wanted = [
            outcome for outcome in self.outcomes if outcome.rounds or outcome.failure or outcome.candidate.is_timed
        ]
        return next((outcome for outcome in wanted if outcome.advice.verdict == "unresolved"), self.outcomes[0])

    @property
    def advice(self) -> Advice:
        best, least_seconds = self.best, max(stage.least_seconds or 0 for stage in self.stages)
        if least_seconds and not (best and best.advice.verdict == "off" and best.speedups):
            least = words.counted(math.floor(least_seconds / 60) + 1, "minute")
            reason = f"The time ran out. These answers and loads need at least {least}."
            return Advice("unresolved", [reason], "out_of_time")
        if best:
            return best.advice
        if self.baseline_drafts:
            reason = (
                "Your command drafts even without its speculation flags, so no setting could be projected. Move that "
                "setting from its configuration file or script into flags, or give candidates with --try."
            )
            return Advice("unresolved", [reason], "baseline_drafts")
        reason = "No setting could be projected on this server. Give candidates with --try."
        return Advice("unresolved", [reason], "no_candidates")

    def command_with(self, flags: Flags) -> Flags:
        plain = without_speculation(self.as_typed(self.study.command))[0]
        return command_for(plain, self.as_typed(flags), self.search.switching_off)

    @property
    def command(self) -> Flags:
        """To deploy. Where nothing is settled, nothing is changed."""
        if not self.best or self.advice.verdict == "unresolved":
            return self.as_typed(self.study.command)
        return self.command_with(self.best.candidate.flags if self.advice.verdict == "on" else ())


@once
def tuned(run: Run) -> Tuned | None:
    return next((Tuned(run, study) for study in run.measured(Tuning)), None)


def _part_estimates(tuning: Tuned) -> Iterator[Row]:
    """What each part of a command adds: each lever on the half of the log that chose it, and the rest on the other."""
    search = tuning.search
    parts = [
        (trial.arm, trial.added_to, "first", gains(search.lever_blocks, trial.arm, trial.added_to))
        for trial in search.lever_trials
        if trial.outcome in ("kept", "no gain")
    ]
    for outcome in tuning.outcomes:
        if outcome.candidate.flags == search.levers:
            parts.append((search.levers, (), "second", {row.concurrency: row.found for row in outcome.speedups}))
        else:
            parts.append((outcome.candidate.flags, search.levers, "second", dict(outcome.added)))
    for flags, added_to, half, by_load in parts:
        keys = {"candidate": name_of(flags), "baseline": name_of(added_to) if added_to else tuning.baseline_title}
        for load, gain in by_load.items():
            yield estimate("added_speedup", gain, "timed", concurrency=load, half=half, **keys)


def _projection_estimates(tuning: Tuned, outcome: Outcome) -> Iterator[Row]:
    missed = {miss.projected.load for miss in tuning.misses(outcome.candidate)}
    for projected, expected in zip(outcome.candidate.projected, outcome.expected, strict=True):
        keys = {"candidate": outcome.name, "concurrency": projected.load, "answers": tuning.search.answers}
        warning = "projection_missed" if projected.load in missed else None
        yield estimate("projected_speedup", projected.estimate, "projected", warning=warning, **keys)
        if expected.speedup != projected.estimate and not outcome.rounds:
            yield estimate("corrected_speedup", expected.speedup, "corrected", **keys)


@once
def estimates(run: Run) -> pd.DataFrame:
    if not (tuning := tuned(run)):
        return table_of([])
    rows = [*rows_of(tuning.speedup_estimates(by_kind=True)), *_part_estimates(tuning)]
    if blocks := tuning.search.token_parts:
        rows += setting_estimates(blocks, [*{block.setting for block in blocks}])
    for outcome in tuning.outcomes:
        rows += _projection_estimates(tuning, outcome)
        rows.append(
            estimate("advice", outcome.advice, "timed" if outcome.rounds else "projected", candidate=outcome.name)
        )
    for number, launch in enumerate(tuning.launches, 1):
        rows.append(estimate("start_seconds", launch.seconds, "timed", candidate=name_of(launch.flags), launch=number))
    return table_of([*rows, estimate("advice", tuning.advice, "timed")])
