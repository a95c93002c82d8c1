"""Time a server under each of several settings, with no replay and no counts, to see whether `tune` chose well.

  python -m tools.sweep_server edit --minutes 10 --flags='CHOSEN' --flags='OTHER' --flags='' -- llama-server -m FILE

Each figure is over the first setting. All run at once and take turns, and each round launches them afresh.
"""

import argparse
import random
import shlex
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import count

import numpy as np

from bench.commands.servers import read_workloads
from bench.commands.tune import TuneOptions
from bench.engines.launching import Flags
from bench.experiments.server.pairs import compare_tokens, measurements, pair_up
from bench.experiments.server.rounds import Plan, plans_of_a_launch
from bench.experiments.server.spec import ComparisonBlock
from bench.experiments.server.workload import Workload
from bench.runs.deadline import NO_DEADLINE
from bench.stats.bootstrap import Bootstrap, Estimate, show_estimate
from bench.stats.estimates import groups
from bench.tune.analyse import race_of
from bench.tune.rig import Rig, name_of, steady_turn
from bench.tune.spec import Tuning

_VISITS = 8  # at each load in a round
_TIMEOUT_SECONDS = 120


def _in_short_turns(plans: Sequence[Plan]) -> Iterator[Plan]:
    """One request at a time needs no steady load, so the clock has less time to drift between the arms."""
    for plan in plans:
        if plan.load > 1:
            yield plan
        else:
            yield from (replace(plan, timed=[own], pair=plan.pair * _VISITS + n) for n, own in enumerate(plan.timed))


def _round(rig: Rig, study: Tuning, workload: Workload, number: int) -> Iterator[ComparisonBlock]:
    plans = plans_of_a_launch(study.sets[0], workload, dict.fromkeys(study.concurrency, _VISITS), number)
    with ExitStack() as launches:
        arms = {name_of(own): launches.enter_context(rig.launched(own)) for own in study.tries}
        race = race_of(study, [own.server for own in arms.values()])
        for plan in _in_short_turns(plans):
            order = random.Random(str(plan)).sample([*arms], len(arms))
            traffic = plan.traffic(race, workload)
            yield plan.block(race, workload, {name: steady_turn(arms[name], traffic) for name in order})


def _line(blocks: Sequence[ComparisonBlock], ours: Flags, first: Flags) -> str:
    pairs = pair_up(measurements(blocks), name_of(ours), name_of(first))
    bootstrap = Bootstrap(pairs["unit"], "sweep")
    samples = {load: compare_tokens(rows, bootstrap).samples for load, rows in groups(pairs, "concurrency").items()}
    figures = {f"at {load}": own for load, own in samples.items()}
    figures["overall"] = np.prod([*samples.values()], axis=0) ** (1 / len(samples))
    shown = (f"{show_estimate(Estimate.of(own), '{:.3f}×')} {where}" for where, own in figures.items())
    return f"{', '.join(shown)}: {name_of(ours)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log")
    parser.add_argument("command", nargs="+")
    parser.add_argument("--flags", action="append", required=True, type=shlex.split)
    parser.add_argument("--concurrency", default="1,4", type=lambda text: tuple(map(int, text.split(","))))
    parser.add_argument("--minutes", default=10, type=float)
    parser.add_argument("--first-round", default=0, type=int, help="so that a second sweep has other answers")
    given = parser.parse_args()
    options = TuneOptions(log=given.log)
    ((name, workload),) = read_workloads(options, [given.log], options).items()
    settings = tuple(map(tuple, given.flags))
    study = Tuning(
        seconds=60 * given.minutes, sets=(name,), command=given.command, tries=settings, concurrency=given.concurrency
    )
    rig = Rig(tuple(given.command), {}, workload, "", None, _TIMEOUT_SECONDS, NO_DEADLINE)
    blocks, begun = list[ComparisonBlock](), time.monotonic()
    for rounds in count(1):
        blocks += _round(rig, study, workload, given.first_round + rounds - 1)
        print(f"Round {rounds}, after {(spent := time.monotonic() - begun):.0f} s", file=sys.stderr)
        if spent * (1 + 0.5 / rounds) > study.seconds:
            break
    for own in settings[1:]:
        print(_line(blocks, own, settings[0]))


if __name__ == "__main__":
    main()
