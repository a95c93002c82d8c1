"""From a tuning run's stages to its choice. The rounds are read as a `server` run, with a launch for each pair."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd
from msgspec.structs import replace

from bench.engines.launching import Flags
from bench.engines.records import Server
from bench.engines.serving.command import without_speculation
from bench.experiments.server.advice import advice_on
from bench.experiments.server.analyse import synthetic_sets
from bench.experiments.server.spec import ServerComparison
from bench.experiments.server.speedups import speedup_estimates
from bench.render import words
from bench.runs.plan import WHOLE_ANSWER
from bench.runs.run import Run, once
from bench.sampler_check.served.verdict import SamplingCheck
from bench.stats.advice import Advice
from bench.stats.estimates import Row, find
from bench.tune.redaction import restored
from bench.tune.rig import command_for, name_of
from bench.tune.search import score, untimed_advice
from bench.tune.spec import Candidate, Launch, Search, Stage, Tuning

_LEAST_DRAFTED = 0.005  # accepted tokens, as a share of all


def race_of(study: Tuning, servers: Sequence[Server]) -> ServerComparison:
    return ServerComparison(
        name=study.name,
        stage=study.stage,
        seconds=0,
        sets=study.sets,
        as_logged=study.sets,
        temperatures=(words.USUAL_TEMPERATURE,),
        sampling=study.sampling,
        max_new_tokens=WHOLE_ANSWER,
        concurrency=study.concurrency,
        servers=tuple(servers),
        fresh_prompts=True,
        has_control=False,  # the spread between launches is in the pairs themselves
    )


@once
def round_estimates(raced: Run) -> pd.DataFrame:
    (race,) = raced.planned(ServerComparison)
    return speedup_estimates(race, raced.blocks_of(race), synthetic_sets(raced))


@dataclass(frozen=True)
class Outcome:
    candidate: Candidate
    cells: Sequence[Row]  # the speed-ups that were timed
    check: SamplingCheck | None
    failure: str | None
    before_proof: Advice  # as if sampling that wasn't found wrong were right

    @property
    def is_faster(self) -> bool:
        return self.before_proof.verdict == "on"

    @property
    def advice(self) -> Advice:
        """Only a check that passed allows "on"."""
        if not self.is_faster or (self.check and self.check.verdict == "right"):
            return self.before_proof
        why = " ".join(self.check.reasons) if self.check else "It has not been checked yet. Resume the run."
        return Advice("unresolved", [f"Its sampling is unproven. {why}", *self.before_proof.reasons])

    @property
    def score(self) -> float:
        return score([cell.value for cell in self.cells]) if self.cells else 0.0


class Tuned:
    def __init__(self, run: Run, study: Tuning) -> None:
        self._run, self.study = run, study
        self.stages: list[Stage] = run.blocks_of(study)
        self.launches: list[Launch] = [launch for stage in self.stages for launch in stage.launches]
        self.search: Search = self.stages[0].search or Search(answers=0, settings=0, candidates=[], visit_seconds=[])
        self.rounds = [stage for stage in self.stages if stage.races]

    @property
    def baseline(self) -> Server | None:
        return next((launch.server for launch in reversed(self.stages[0].launches) if not launch.flags), None)

    @cached_property
    def baseline_drafts(self) -> bool:
        """By what the server says. A configuration file or a script can set a drafter that no flag shows."""
        turns = [race.arms[name_of(())] for stage in self.rounds for race in stage.races]
        is_named = self.baseline and (self.baseline.drafts or self.baseline.drafter not in (None, "none"))
        return bool(is_named or any(reply.drafted for turn in turns for reply in turn.replies))

    def title_of(self, flags: Flags) -> str:
        return "your own setting" if self.baseline_drafts and not flags else name_of(self.as_typed(flags))

    def as_typed(self, stored: Flags) -> Flags:
        """Only the process that was given the command can tell what is hidden. A report gets a run that can't."""
        return restored(stored, self._run.locations)

    @property
    def passes(self) -> float:
        """How often each prompt that was timed came round."""
        by_race = [{kind.session for kind in race.kinds} - {None} for stage in self.rounds for race in stage.races]
        return sum(map(len, by_race)) / max(1, len(set().union(*by_race)))

    def raced(self, names: Sequence[str] | None = None) -> Run:
        """The rounds as a run of `server`: of every candidate, or of those that are named."""
        arms = {
            arm for stage in self.rounds for race in stage.races for arm in race.arms if names is None or arm in names
        }
        servers = {own.server.name: own.server for own in self.launches if own.server}
        kept = [own for name, own in servers.items() if name in arms or name == name_of(())]
        kept[:1] = [replace(baseline, label=self.title_of(())) for baseline in kept[:1]]
        races = [
            replace(
                race,
                study=self.study.name,
                arms={own.name: race.arms[own.name] for own in kept if own.name in race.arms},
            )
            for stage in self.rounds
            for race in stage.races
        ]
        if not any(race.repeated for race in races):
            kept = [replace(own, remembers=False) for own in kept]  # each launch starts with no memory
        return Run(replace(self._run.header, studies=[race_of(self.study, kept)]), races)

    def _outcome(self, candidate: Candidate, raced: Run) -> Outcome:
        """Only what it did under the log's own requests is held against it."""
        # A launch that was only for the check has told its failure there.
        launches = [launch for stage in self.stages if stage.races or not stage.checked for launch in stage.launches]
        failed = next((launch for launch in launches if launch.flags == candidate.flags and launch.failure), None)
        check = next((stage.check for stage in self.stages if stage.check and stage.checked == candidate.flags), None)
        harms = [*check.reasons] if check and check.verdict == "wrong" else []
        doubts: list[str] = []
        if failed and failed.is_at_fault:
            harms.append(f"It {failed.failure}")
        elif failed:
            doubts.append(f"It is untested: the server {failed.failure}")
        (race,), name = raced.planned(ServerComparison), name_of(candidate.flags)
        if server := next((server for server in race.candidates if server.name == name), None):
            advice = advice_on(
                round_estimates(raced),
                race,
                server,
                synthetic_sets(raced),
                None,
                harms,
                doubts,
                [*_idleness(candidate, raced)],
            )
        else:
            advice = untimed_advice(candidate, self.search.answers, harms, doubts)
        cells = [row for row in find(round_estimates(raced), "speedup", candidate=name) if row.pairs]
        return Outcome(candidate, cells, check, failed.failure if failed else None, advice)

    @cached_property
    def outcomes(self) -> list[Outcome]:
        """The one to serve with first, if there is one. Otherwise the fastest that was timed."""

        def rank(outcome: Outcome) -> tuple[bool, bool, bool, int, float]:
            is_on = outcome.advice.verdict == "on"
            # One that was dropped early has few rounds, in which it may have been lucky.
            return not is_on, not outcome.is_faster, bool(outcome.failure), -_pairs(outcome), -outcome.score

        raced = self.raced() if self.baseline else None
        return sorted((self._outcome(candidate, raced) for candidate in self.search.candidates if raced), key=rank)

    @property
    def best(self) -> Outcome | None:
        return next(iter(self.outcomes), None)

    @property
    def deciding(self) -> Outcome | None:
        """The best, unless that is off, and another was left open or couldn't be tried."""
        if not (best := self.best) or best.advice.verdict != "off":
            return best
        left_open = (
            outcome
            for outcome in self.outcomes
            if outcome.advice.verdict == "unresolved"
            and (outcome.failure or (outcome.cells and _pairs(outcome) == _pairs(best)))
        )
        return next(left_open, best)

    @property
    def least_minutes(self) -> int | None:
        """Where --minutes was too short for any interval."""
        return next((math.floor(stage.least_seconds / 60) + 1 for stage in self.stages if stage.least_seconds), None)

    @property
    def advice(self) -> Advice:
        outcome = self.deciding
        if self.least_minutes and not (outcome and outcome.advice.verdict == "off" and outcome.cells):
            least = words.counted(self.least_minutes, "minute")
            return Advice("unresolved", [f"The time ran out. These answers and loads need at least {least}."])
        if outcome:
            return Advice(outcome.advice.verdict, [*outcome.advice.reasons, *_by_load(outcome)])
        if self.baseline_drafts:
            reason = (
                "Your command drafts even without its speculation flags, so no setting could be projected. Move that "
                "setting from its configuration file or script into flags, or give candidates with --try."
            )
            return Advice("unresolved", [reason])
        return Advice("unresolved", ["No setting could be projected on this server. Give candidates with --try."])

    def command_with(self, flags: Flags) -> Flags:
        plain = without_speculation(self.as_typed(self.study.command))[0]
        return command_for(plain, self.as_typed(flags), self.search.switching_off)

    @property
    def command(self) -> Flags:
        """To deploy. Where nothing is settled, nothing is changed."""
        if not self.best or self.advice.verdict == "unresolved":
            return self.as_typed(self.study.command)
        return self.command_with(self.best.candidate.flags if self.advice.verdict == "on" else ())

    @property
    def unproven_command(self) -> Flags | None:
        is_unproven = (best := self.best) and best.is_faster and best.advice.verdict != "on"
        return self.command_with(best.candidate.flags) if best and is_unproven else None


def _by_load(outcome: Outcome) -> Iterator[str]:
    """Where a setting is off for one load's sake, and where its projection was wrong."""
    paying, losing = (
        [
            f"{cell.concurrency}, with {words.times(cell.estimate)}"
            for cell in outcome.cells
            if cell.found.verdict == verdict
        ]
        for verdict in ("pays", "loses")
    )
    if paying and losing:
        places = f"pays at concurrency {words.listed(paying)}, and loses at {words.listed(losing)}"
        yield f"It {places}. One setting must serve all of these loads."
    projections = {projected.load: projected.estimate for projected in outcome.candidate.projected}
    for cell in outcome.cells:
        projected = projections.get(cell.concurrency, cell.estimate)
        if max(projected.low, cell.estimate.low) > min(projected.high, cell.estimate.high):
            yield f"The projection missed at concurrency {cell.concurrency}: it was {words.times(projected)}."


def _pairs(outcome: Outcome) -> int:
    return max((cell.pairs for cell in outcome.cells), default=0)


def _idleness(candidate: Candidate, raced: Run) -> Iterator[str]:
    name, (race,) = name_of(candidate.flags), raced.planned(ServerComparison)
    replies = [reply for block in raced.blocks_of(race) if name in block.arms for reply in block.arms[name].replies]
    is_counted = candidate.origin != "--try" and any(own.accepted is not None for own in replies)
    if is_counted and sum(own.accepted or 0 for own in replies) < _LEAST_DRAFTED * sum(own.tokens for own in replies):
        yield "Hardly a drafted token was accepted, so no gain here is speculation's."


@once
def tuned(run: Run) -> Tuned | None:
    return next((Tuned(run, study) for study in run.measured(Tuning)), None)
