"""How the time is spent: which candidates get a launch in each round, and how many requests a launch gets."""

from collections.abc import Sequence
from statistics import geometric_mean
from typing import get_args

from bench.stats.verdict import WORTH_HAVING
from bench.tune.analyse import Outcome, Tuned
from bench.tune.rounds import Sessions
from bench.tune.spec import Origin

LEAST_ROUNDS = 2  # for any interval at all
ROUNDS_TO_SETTLE = 3  # for one that can show a large gain
_ROUNDS_TO_RANK, _ROUNDS_TO_STOP, _USUAL_ROUNDS = 4, 6, 12
_STARTS_IN_A_LAUNCH = 4  # a launch should work for this many times as long as it took to start
_BEHIND = 1.1  # a candidate is timed until it trails by this much


class Share:
    """Of the run's time, at most. Confirming the choice gets the rest."""

    ANSWERS, TOKEN_PARTS, LEVERS, STEPS, MODEL, CHECK, SPARE = 0.08, 0.05, 0.25, 0.05, 0.06, 0.06, 0.02


def least_sessions(loads: Sequence[int], most_at_one: int = 8) -> Sessions:
    """Enough to fill each load once. One request at a time gets several, since their gains differ most."""
    return {load: load if load > 1 else min(max(2, *loads), most_at_one) for load in loads}


def working_seconds(tuning: Tuned, sessions: Sessions) -> float:
    """Of one launch, by the baseline's first."""
    return sum(count * seconds for count, seconds in zip(sessions.values(), tuning.search.session_seconds, strict=True))


def sessions_for(tuning: Tuned, seconds: float, arms: int, on_hand: int, most_rounds: int | None) -> Sessions:
    """`seconds` are for all rounds, and `on_hand` counts the sessions to time on. Slow launches set `most_rounds`."""
    least, rounds = least_sessions(tuning.study.concurrency), most_rounds or _USUAL_ROUNDS
    starting, working = tuning.baseline.seconds if tuning.baseline else 0, working_seconds(tuning, least)
    fitting = (seconds / (rounds * arms) - starting) / working
    # Rounds should have prompts of their own, so that their spread holds that of the prompts.
    wanted = on_hand / (rounds * sum(least.values()))
    if not most_rounds:
        wanted = max(wanted, min(_STARTS_IN_A_LAUNCH * starting / working, on_hand / (2 * sum(least.values()))))
    return {load: count * max(1, int(min(fitting, wanted))) for load, count in least.items()}


def _is_in_contention(outcome: Outcome, leader: Outcome) -> bool:
    if outcome.failure or len(outcome.rounds) < LEAST_ROUNDS:
        return not outcome.failure
    is_beaten = len(outcome.rounds) >= _ROUNDS_TO_RANK and leader.is_faster and outcome.score * _BEHIND < leader.score
    return outcome.advice.verdict != "off" and not is_beaten


def _is_settled(outcome: Outcome) -> bool:
    """Its verdict is clear, and its gain is known to within the smallest one that matters."""
    is_precise = all(row.high / row.low < WORTH_HAVING**2 for row in outcome.speedups)
    return outcome.is_faster and len(outcome.rounds) >= _ROUNDS_TO_STOP and is_precise


def _next_drafter(tuning: Tuned, running: Sequence[Outcome]) -> list[Outcome]:
    """The most promising n-gram setting that is still untimed, if timing it now could change the answer.

    Replay ranks its settings more finely than a few rounds can. So a second one waits until the first is out, or is
    settled, or has shown that the ranking was wrong.
    """
    untimed = [o for o in tuning.outcomes if o.expected and not (o.rounds or o.failure or o.candidate.is_timed)]
    hopeful = [outcome for outcome in untimed if outcome.advice.verdict != "off"]
    # One that looks slower at some load is unlikely to be advised, whatever it gains at the others.
    hopeful.sort(key=lambda outcome: any(gain.speedup.value * WORTH_HAVING < 1 for gain in outcome.expected))
    drafters = [outcome for outcome in running if outcome.candidate.origin == "replay"]
    if not (hopeful and drafters):
        return hopeful[:1]
    if not all(outcome.added and len(outcome.rounds) >= LEAST_ROUNDS for outcome in drafters):
        return []
    to_beat = max(geometric_mean(gain.speedup.value for gain in outcome.added.values()) for outcome in drafters)
    if all(map(_is_settled, running)):
        reach = geometric_mean(gain.speedup.high for gain in hopeful[0].expected)
    elif len(drafters) == 1 and tuning.misses(drafters[0].candidate):
        reach = geometric_mean(gain.speedup.value for gain in hopeful[0].expected)
    else:
        return []
    return hopeful[:1] if reach > WORTH_HAVING * to_beat else []


def worth_timing(tuning: Tuned) -> list[Outcome]:
    """In the order of their claim on the time that is left. There are none once the answer is settled."""
    outcomes, last_round = tuning.outcomes, len(tuning.rounds) - 1
    running = [o for o in outcomes if last_round in o.rounds and _is_in_contention(o, outcomes[0])]
    waiting = [o for o in outcomes if o.candidate.is_timed and not (o.rounds or o.failure)]
    waiting.sort(key=lambda outcome: get_args(Origin).index(outcome.candidate.origin))
    newcomers = [*waiting, *_next_drafter(tuning, [*running, *waiting])]
    return [*running, *newcomers] if newcomers or not all(map(_is_settled, running)) else []


def affordable(wanted: Sequence[Outcome], launch_seconds: float, seconds: float) -> list[Outcome]:
    """The first few, such that there is time to give each of them rounds enough for a verdict."""
    for count in range(len(wanted), 0, -1):
        rounds = max(1, *(ROUNDS_TO_SETTLE - len(outcome.rounds) for outcome in wanted[:count]))
        if rounds * (1 + count) * launch_seconds <= seconds:
            return [*wanted[:count]]
    return []
