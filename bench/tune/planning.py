"""Which candidates get a launch in each round, and how many requests a launch gets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from bench.experiments.server.workload import spares_at
from bench.tune.analyse import Outcome
from bench.tune.rig import name_of
from bench.tune.spec import Candidate, Stage

LEAST_ROUNDS = 2
_ROUNDS_TO_RANK, _USUAL_ROUNDS = 4, 12
_STARTS_IN_A_TURN = 4  # a launch should work for this many times as long as it took to start
_RANKING = 0.2  # the share of the time that a runner-up may cost
_BEHIND = 1.1  # a candidate stays in the race until it trails by this much

Visits = Mapping[int, int]  # that one launch times, by load


def _without_runners_up(candidates: Sequence[Candidate]) -> list[Candidate]:
    """The best that was replayed comes first, though the user may have named it."""
    return [*candidates[:1], *(own for own in candidates[1:] if own.origin != "replay")]


@dataclass(frozen=True)
class Budget:
    seconds: float  # for all the rounds
    start_seconds: float
    visit_seconds: Mapping[int, float]  # by load

    @property
    def _least_visits(self) -> Visits:
        return {load: load if load > 1 else min(max(2, *self.visit_seconds), 8) for load in self.visit_seconds}

    def launch_seconds(self, visits: Visits) -> float:
        """With its untimed requests, which are about half as long."""
        working = ((count + 0.6 * spares_at(load) + 1) * self.visit_seconds[load] for load, count in visits.items())
        return self.start_seconds + sum(working)

    def entrants(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """A runner-up is projected close to the best, so it is timed only if that leaves time to settle the best."""
        timed = [own for own in candidates if own.is_timed]
        ranking = _ROUNDS_TO_RANK * (1 + len(timed)) * self.launch_seconds(self._least_visits)
        return timed if ranking <= _RANKING * self.seconds else _without_runners_up(timed)

    def visits(self, arms: int, on_hand: int, most_rounds: int | None) -> Visits:
        """`on_hand` counts the visits that may be timed. Slow launches set `most_rounds`."""
        least, rounds = self._least_visits, most_rounds or _USUAL_ROUNDS
        working = self.launch_seconds(least) - self.start_seconds
        fitting = (self.seconds / (rounds * arms) - self.start_seconds) / working
        # Rounds should have prompts of their own, so that their spread holds that of the prompts.
        wanted = on_hand / (rounds * sum(least.values()))
        if not most_rounds:
            half_of_them = on_hand / (2 * sum(least.values()))
            wanted = max(wanted, min(_STARTS_IN_A_TURN * self.start_seconds / working, half_of_them))
        return {load: count * max(1, int(min(fitting, wanted))) for load, count in least.items()}


def still_running(entrants: Sequence[Candidate], outcomes: Sequence[Outcome], rounds: Sequence[Stage]) -> list[Outcome]:
    """Those that are still worth a launch. One that sat out a round stays out."""
    alive = [own for own in outcomes if own.candidate in entrants and not own.failure]
    if rounds:
        alive = [own for own in alive if any(name_of(own.candidate.flags) in race.arms for race in rounds[-1].races)]
    if len(rounds) < LEAST_ROUNDS:
        return alive
    hopeful = [own for own in alive if own.advice.verdict != "off"]
    if len(rounds) < _ROUNDS_TO_RANK:
        return hopeful
    best = max((own.score for own in hopeful), default=0)
    close = [own.candidate for own in hopeful if own.score * _BEHIND >= best]
    # Replay ranks its own settings more finely than a few rounds can.
    kept = _without_runners_up([own for own in entrants if own in close])
    return [own for own in hopeful if own.candidate in kept]
