"""Choose among the engine's levers, by adding one after another and timing what each adds."""

import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from bench.engines.launching import Flags, mentions
from bench.engines.records import Server
from bench.engines.serving.command import words_in
from bench.experiments.server.spec import ComparisonBlock
from bench.printable import note
from bench.stats.verdict import WORTH_HAVING
from bench.tune.launcher import Failed, Launcher
from bench.tune.rounds import TimedRound, gains, in_order, over_all_loads
from bench.tune.spec import LeverTrial, name_of

WORTH_KEEPING = 1.01  # over all loads, for one part of a command. The whole command must still gain `WORTH_HAVING`
_MOST_ROUNDS = 6
_UNKNOWN_FLAG = re.compile(r"invalid argument|unknown argument|unrecognized arguments")


def possible_levers(launcher: Launcher, baseline: Server) -> Iterator[LeverTrial]:
    command, workload = [*words_in(launcher.command), *os.environ], launcher.workload
    requests = [workload.request(entry, None, 2, 0) for entry in workload.entries]
    for lever in launcher.engine.launching.levers:
        if mentions(command, lever.set_by):
            yield LeverTrial(flags=lever.flags, outcome="set by your command")
        elif lever.can_help(baseline, command, requests):
            yield LeverTrial(flags=lever.flags, outcome="untimed")


def start_each(launcher: Launcher, trials: Sequence[LeverTrial], first: TimedRound | None) -> list[LeverTrial]:
    """Returns those that it runs with. Starting it is the one way to ask a build that works through any wrapper.

    Each also answers the `first` round, if there is time for that.
    """
    flags: Flags = ()
    for trial in trials:
        note(f"Trying {name_of(trial.flags)}")
        try:
            with launcher.launched((*flags, *trial.flags), is_on_trial=True) as endpoint:
                if first:
                    first.time(endpoint)
            trial.added_to, flags = flags, (*flags, *trial.flags)
        except Failed as failed:
            trial.outcome = "failed"
            if _UNKNOWN_FLAG.search(failed.output):
                trial.outcome, launcher.latest.failure = "not in this build", None
    return [trial for trial in trials if trial.outcome == "untimed"]


def _judge(trial: LeverTrial, blocks: Sequence[ComparisonBlock]) -> bool:
    """Sets its outcome, and returns whether more rounds could change that.

    This only chooses, so it goes by the estimates. The proof comes later, for the whole command and on other requests.
    """
    if not (by_load := [*gains(blocks, trial.arm, trial.added_to).values()]):
        trial.outcome = "failed"
        return False
    overall, loses = over_all_loads(by_load), any(gain.against(1, len(by_load)) == "loses" for gain in by_load)
    gains_enough = overall.speedup.value >= WORTH_KEEPING and max(g.speedup.value for g in by_load) >= WORTH_HAVING
    trial.outcome = "kept" if gains_enough and not loses else "no gain"
    return not loses and overall.against(WORTH_KEEPING) == "unresolved"


def choose_levers(
    launcher: Launcher,
    trials: Sequence[LeverTrial],
    rounds: Iterator[TimedRound],
    has_time: Callable[[int, float], bool],
) -> list[ComparisonBlock]:
    """The baseline has answered the first of the `rounds`. `has_time` takes the rounds done, and the next's seconds."""
    begun = time.monotonic()
    running = start_each(launcher, trials, round_ := next(rounds))
    blocks, arms = round_.blocks() if running else [], [trial.arm for trial in running]
    round_seconds = (time.monotonic() - begun) * (1 + 1 / max(1, len(arms)))
    for number in range(1, _MOST_ROUNDS + 1):
        are_open = [_judge(trial, blocks) for trial in running]
        if number == _MOST_ROUNDS or not (any(are_open) and has_time(number, round_seconds)):
            break
        note(f"Timing the levers: round {number + 1}")
        round_ = next(rounds)
        for flags in in_order(arms, number):
            with suppress(Failed), launcher.launched(flags, is_on_trial=True) as endpoint:
                round_.time(endpoint)
        blocks += round_.blocks()
        if failed := [
            trial for trial, flags in zip(running, arms, strict=True) if name_of(flags) not in round_.results
        ]:
            failed[0].outcome = "failed"  # the later ones had it too
            break
    return blocks
