"""Time several generations against each other, on a machine whose speed drifts."""

import random
import time
from collections.abc import Callable, Mapping, Sized
from typing import Protocol


class Runner(Protocol):
    def advance(self, count: int) -> Sized: ...
    @property
    def stop_reason(self) -> str | None: ...


def alternate(
    runners: Mapping[str, Runner],
    slice_tokens: int,
    order: random.Random,
    delays: Mapping[str, float] | None = None,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, float]:
    """Run all to their end, a slice each in a fresh random order, and return each one's total seconds.

    `delays` is for the self-check: it holds an arm back by a share of its own time.
    """
    seconds, made, target = dict.fromkeys(runners, 0.0), dict.fromkeys(runners, 0), 0
    while running := [name for name, runner in runners.items() if runner.stop_reason is None]:
        target += slice_tokens
        order.shuffle(running)
        for name in running:
            if made[name] >= target:  # a long draft has carried it ahead
                continue
            started = clock()
            made[name] += len(runners[name].advance(target - made[name]))
            if delays and delays.get(name):
                until = started + (clock() - started) * (1 + delays[name])
                while clock() < until:
                    pass
            seconds[name] += clock() - started
    return seconds
