"""Time a server under each of several settings, with no projection involved, to see whether `tune` chose well.

  python -m tools.sweep_server LOG --tuned results/tune --minutes 12 -- llama-server -m FILE -np 8
  python -m tools.sweep_server edit --flags='ONE' --flags='OTHER' -- llama-server -m FILE

Each figure is over the command as it is given. With --tuned, the settings are every combination of the levers that
the run tried, its most promising command, and its three best drafters, whose projections are set against the clock.
All the servers run at once and take turns, and each round launches them afresh.
"""

import argparse
import random
import shlex
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain, count, product
from pathlib import Path

from bench.commands.servers import read_workloads
from bench.commands.tune import TuneOptions
from bench.engines.launching import Flags
from bench.experiments.server.rounds import Plan, plans_of_a_launch
from bench.experiments.server.spec import ComparisonBlock
from bench.render.words import times
from bench.runs.deadline import NO_DEADLINE
from bench.studies import open_run
from bench.tune.analyse import Tuned, tuned
from bench.tune.answers import Answers
from bench.tune.drafters import replay
from bench.tune.launcher import Launcher
from bench.tune.planning import least_sessions
from bench.tune.rounds import comparison_of, gains, over_all_loads, send_warm
from bench.tune.spec import Candidate, Tuning, name_of

_DRAFTERS, _SINGLE_SESSIONS = 3, 4
_TIMEOUT_SECONDS = 120


def _drafters(tuning: Tuned) -> list[Candidate]:
    """The best by their projections, before any timing."""
    return [c for c in tuning.search.candidates if c.origin == "replay" and c.projected][:_DRAFTERS]


def _choice(tuning: Tuned) -> Flags:
    return tuning.best.candidate.flags if tuning.best and tuning.advice.verdict == "on" else ()


def _settings_of(tuning: Tuned) -> Iterator[Flags]:
    levers = [trial.flags for trial in tuning.search.lever_trials if trial.outcome in ("kept", "untimed", "no gain")]
    yield from (tuple(chain(*chosen)) for chosen in product(*(((), flags) for flags in levers)))
    yield from (candidate.flags for candidate in _drafters(tuning))
    yield from [tuning.best.candidate.flags] if tuning.best else ()


def _in_short_turns(plans: Sequence[Plan]) -> Iterator[Plan]:
    """One request at a time needs no steady load, so the clock has less time to drift between the arms."""
    for plan in plans:
        if plan.load > 1:
            yield plan
        else:
            for number, position in enumerate(plan.timed, plan.pair * len(plan.timed)):
                yield replace(plan, timed=[position], pair=number)


def _round(
    launcher: Launcher, study: Tuning, number: int, plain: Flags, answers: dict[int, Answers]
) -> Iterator[ComparisonBlock]:
    """What the server with the `plain` flags writes is added to `answers`, by load."""
    workload = launcher.workload
    plans = plans_of_a_launch(study.sets[0], workload, least_sessions(study.concurrency, _SINGLE_SESSIONS), number)
    with ExitStack() as launches:
        arms = {name_of(flags): launches.enter_context(launcher.launched(flags)) for flags in study.tries}
        comparison = comparison_of(study, [endpoint.server for endpoint in arms.values()])
        for plan in _in_short_turns(plans):
            order, traffic = random.Random(str(plan)).sample([*arms], len(arms)), plan.traffic(comparison, workload)
            results = {name: send_warm(arms[name], traffic) for name in order}
            at_load = answers.setdefault(plan.load, Answers(arms[name_of(plain)], workload))
            at_load.endpoint = arms[name_of(plain)]
            at_load.add(plan.timed, traffic, results[name_of(plain)][1])
            yield plan.block(comparison, workload, results)


def _print_choice(tuning: Tuned, best: Flags, blocks: Sequence[ComparisonBlock]) -> None:
    print(f"\nThe best of the sweep: {name_of(best)}")
    print(f"The choice of tune ({tuning.advice.verdict}): {name_of(_choice(tuning))}")
    if best != _choice(tuning):
        print(f"The best is {over_all_loads([*gains(blocks, best, _choice(tuning)).values()])} as fast as the choice.")


def _print_projections(
    launcher: Launcher, tuning: Tuned, blocks: Sequence[ComparisonBlock], answers: Mapping[int, Answers]
) -> None:
    """A few requests are a poor sample of the log, so tune's step costs are also applied to the very ones timed."""
    levers, engine = tuning.search.levers, launcher.engine
    release = engine.release_of(tuning.comparison.baseline.version or "")
    by_release = sorted(engine.sweep(), key=lambda simulator: release in simulator.releases)
    simulators = {(*levers, *shlex.split(simulator.flags)): simulator for simulator in by_release}
    for candidate in _drafters(tuning):
        print(f"\n{name_of(candidate.flags)}, over {name_of(levers)}")
        timed = gains(blocks, candidate.flags, levers)
        for projected, costs in zip(candidate.projected, tuning.search.step_costs, strict=True):
            load, simulator = projected.load, simulators.get(candidate.flags)
            line = f"  at {load}: timed {times(timed[load].speedup)}, projected {times(projected.estimate)}"
            if simulator and (alike := next(replay(engine, answers[load], costs, load, [simulator]))):
                points = 100 * (alike.value - timed[load].speedup.value)
                line += f", and {alike.value:.2f}× on the timed requests ({points:+.0f} points)"
            print(line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("log")
    parser.add_argument("command", nargs="+")
    parser.add_argument("--tuned", type=Path, help="the results of a run of tune, with this log and command")
    parser.add_argument("--flags", action="append", default=[], type=shlex.split)
    parser.add_argument("--concurrency", default="1,4", help="unless --tuned gives the loads")
    parser.add_argument("--minutes", default=10, type=float, help="no round is begun that would end later")
    parser.add_argument("--first-round", default=0, type=int, help="so that a second sweep has other answers")
    given = parser.parse_args()
    options, tuning = TuneOptions(log=given.log), given.tuned and tuned(open_run(given.tuned))
    ((name, workload),) = read_workloads(options, [given.log], options).items()
    settings = tuple(dict.fromkeys([(), *(_settings_of(tuning) if tuning else ()), *map(tuple, given.flags)]))
    loads = tuning.study.concurrency if tuning else tuple(map(int, given.concurrency.split(",")))
    study = Tuning(seconds=60 * given.minutes, sets=(name,), command=given.command, tries=settings, concurrency=loads)
    launcher = Launcher(tuple(given.command), {}, workload, "", None, _TIMEOUT_SECONDS, NO_DEADLINE)
    blocks, answers, begun = list[ComparisonBlock](), dict[int, Answers](), time.monotonic()
    for rounds in count(1):
        plain = tuning.search.levers if tuning else ()
        blocks += _round(launcher, study, given.first_round + rounds - 1, plain, answers)
        print(
            f"Round {rounds} of {len(settings)} settings, after {(spent := time.monotonic() - begun):.0f} s",
            file=sys.stderr,
        )
        if spent * (1 + 1 / rounds) > study.seconds:
            break
    overall: dict[Flags, float] = {(): 1.0}
    for flags in settings[1:]:
        by_load = [*gains(blocks, flags, ()).values()]
        overall[flags] = over_all_loads(by_load).speedup.value
        print(f"{over_all_loads(by_load)} overall, {', '.join(map(str, by_load))}: {name_of(flags)}")
    if tuning:
        _print_choice(tuning, max(overall, key=overall.__getitem__), blocks)
        _print_projections(launcher, tuning, blocks, answers)


if __name__ == "__main__":
    main()
