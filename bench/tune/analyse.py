"""From a tuning run's stages to its choice. The rounds are read as a `server` run, with a launch for each pair."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from bench.engines.launching import Flags, split_off
from bench.engines.records import Server
from bench.experiments.server.advice import advice_on
from bench.experiments.server.race import RaceCell, tried_cells
from bench.experiments.server.spec import Race
from bench.render.words import USUAL_TEMPERATURE
from bench.runs.plan import WHOLE_ANSWER
from bench.runs.run import Run, once
from bench.sampler_check.served.verdict import SamplingCheck
from bench.stats.verdict import Advice
from bench.tune.rig import name_of
from bench.tune.search import score, untimed_advice
from bench.tune.spec import Candidate, Launch, Search, Stage, Tuning

_LEAST_DRAFTED = 0.005  # accepted tokens, as a share of all


def race_of(study: Tuning, servers: Sequence[Server]) -> Race:
    return Race(
        name=study.name,
        stage=study.stage,
        seconds=0,
        sets=study.sets,
        as_logged=study.sets,
        temperatures=(USUAL_TEMPERATURE,),
        sampling=study.sampling,
        max_new_tokens=WHOLE_ANSWER,
        concurrency=study.concurrency,
        servers=tuple(servers),
        fresh_prompts=True,
        has_control=False,  # the spread between launches is in the pairs themselves
    )


@dataclass(frozen=True)
class Outcome:
    candidate: Candidate
    cells: Sequence[RaceCell]  # that have something to time
    check: SamplingCheck | None
    failure: str | None
    advice: Advice

    @property
    def score(self) -> float:
        return score([cell.speedup.value for cell in self.cells]) if self.cells else 0.0


class Tuned:
    def __init__(self, run: Run, study: Tuning) -> None:
        self._run, self.study = run, study
        self.stages: list[Stage] = run.blocks_of(study)
        self.launches: list[Launch] = [launch for stage in self.stages for launch in stage.launches]
        self.search: Search = self.stages[0].search or Search(answers=0, settings=0, candidates=[], visit_seconds=[])
        self.rounds = [stage for stage in self.stages if stage.races]

    @property
    def passes(self) -> float:
        """How often each prompt that was timed came round."""
        by_race = [{kind.visit for kind in race.kinds} - {None} for stage in self.rounds for race in stage.races]
        return sum(map(len, by_race)) / max(1, len(set().union(*by_race)))

    def raced(self, names: Sequence[str] | None = None) -> Run:
        """The rounds as a run of `server`: of every candidate, or of those that are named."""
        arms = {
            arm for stage in self.rounds for race in stage.races for arm in race.arms if names is None or arm in names
        }
        servers = {own.server.name: own.server for own in self.launches if own.server}
        kept = [own for name, own in servers.items() if name in arms or name == name_of(())]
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

    def _advice(self, candidate: Candidate, raced: Run, harms: list[str]) -> Advice:
        (race,) = raced.planned(Race)
        if server := next((own for own in race.candidates if own.name == name_of(candidate.flags)), None):
            return advice_on(raced, race, server, tried_cells(raced), harms, [*_idleness(candidate, raced)])
        return untimed_advice(candidate, self.search.answers, harms)

    @cached_property
    def outcomes(self) -> list[Outcome]:
        """The one to serve with first, if there is one. Otherwise the fastest that was timed."""
        raced, found = self.raced(), []
        failures = {own.flags: own.failure for own in self.launches if own.failure}
        checks = {stage.checked: stage.check for stage in self.stages if stage.check}
        for candidate in self.search.candidates:
            failure, check = failures.get(candidate.flags), checks.get(candidate.flags)
            harms = [f"It {failure}"] if failure else check.reasons if check and check.verdict == "wrong" else []
            cells = [own for own in tried_cells(raced) if own.server.name == name_of(candidate.flags) and own.matches]
            found.append(Outcome(candidate, cells, check, failure, self._advice(candidate, raced, harms)))
        # One that was dropped early has few rounds, in which it may have been lucky.
        return sorted(found, key=lambda own: (own.advice.verdict != "on", bool(own.failure), -_pairs(own), -own.score))

    @property
    def best(self) -> Outcome | None:
        return next(iter(self.outcomes), None)

    @property
    def advice(self) -> Advice:
        if not (best := self.best):
            return Advice("unresolved", ["No setting could be projected on this server. Give candidates with --try."])
        if best.advice.verdict == "on" and not best.check:
            return Advice(
                "unresolved", ["Its sampling has not been checked yet. Resume the run.", *best.advice.reasons]
            )
        undecided = (
            own
            for own in self.outcomes
            if own.cells and _pairs(own) == _pairs(best) and own.advice.verdict == "unresolved"
        )
        return next(undecided, best).advice if best.advice.verdict == "off" else best.advice

    @property
    def command(self) -> Flags:
        """Where nothing is settled, nothing is changed."""
        plain = split_off(self.study.command)[0]
        if self.best and self.advice.verdict == "on":
            return *plain, *self.best.candidate.flags
        return plain if self.advice.verdict == "off" else self.study.command


def _pairs(outcome: Outcome) -> int:
    return max((len(cell.blocks) for cell in outcome.cells), default=0)


def _idleness(candidate: Candidate, raced: Run) -> Iterator[str]:
    cells = [own for own in tried_cells(raced) if own.server.name == name_of(candidate.flags)]
    replies = [timed.reply for cell in cells for match in cell.matches for timed in match.ours]
    is_counted = candidate.origin != "--try" and any(own.accepted is not None for own in replies)
    if is_counted and sum(own.accepted or 0 for own in replies) < _LEAST_DRAFTED * sum(own.tokens for own in replies):
        yield "Hardly a drafted token was accepted, so no gain here is speculation's."


@once
def tuned(run: Run) -> Tuned | None:
    return next((Tuned(run, study) for study in run.measured(Tuning)), None)
