"""Time several generations against each other, on a machine whose speed drifts."""

import os
import random
import time
from collections.abc import Callable, Collection, Mapping, Sized
from typing import Protocol

from bench.runs.conditions import usable_cores

_WORKER_PARKS_SECONDS = 0.002  # until then an idle worker spins, perhaps on the core that we moved to


class Runner(Protocol):
    def advance(self, count: int) -> Sized: ...
    @property
    def stop_reason(self) -> str | None: ...


def _move_to(core: int) -> None:
    """The thread is left free to move again, and so are any that it starts."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {core})
    os.sched_setaffinity(0, allowed)
    time.sleep(_WORKER_PARKS_SECONDS)


def steps_on_one_core(stepping_on_a_worker: Collection[str]) -> Callable[[str, int], None] | None:
    """For `alternate`: in each round, all arms take their steps on the same one of two cores.

    Shared cores differ in speed by a few percent for minutes on end. An arm that steps on a worker would otherwise
    have one core and its baseline the other, which no control can show.
    """
    cores = usable_cores()
    if not stepping_on_a_worker or len(cores) != 2 or not hasattr(os, "sched_setaffinity"):
        return None
    return lambda name, round_: _move_to(cores[(round_ + (name in stepping_on_a_worker)) % 2])


def alternate(
    runners: Mapping[str, Runner],
    slice_tokens: int,
    order: random.Random,
    delays: Mapping[str, float] | None = None,
    clock: Callable[[], float] = time.perf_counter,
    before_turn: Callable[[str, int], None] | None = None,
) -> dict[str, float]:
    """Run all to their end, a slice each in a fresh random order, and return each one's total seconds.

    `delays` is for the self-check: it holds an arm back by a share of its own time.
    `before_turn` is given the arm's name and the round's number, off the clock.
    """
    seconds, made, target = dict.fromkeys(runners, 0.0), dict.fromkeys(runners, 0), 0
    while running := [name for name, runner in runners.items() if runner.stop_reason is None]:
        target += slice_tokens
        order.shuffle(running)
        for name in running:
            if made[name] >= target:  # a long draft has carried it ahead
                continue
            if before_turn:
                before_turn(name, target // slice_tokens)
            started = clock()
            made[name] += len(runners[name].advance(target - made[name]))
            if delays and delays.get(name):
                until = started + (clock() - started) * (1 + delays[name])
                while clock() < until:
                    pass
            seconds[name] += clock() - started
    return seconds
