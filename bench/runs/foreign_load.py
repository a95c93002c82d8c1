"""Notice other processes on our cores.

They hurt an arm that needs every core more than one that leaves a core free, and plain against plain can't show it.
"""

import os
import time
from collections.abc import Callable

import psutil
from msgspec.structs import replace

from bench.runs.conditions import usable_cores
from bench.runs.records import Block

_TOLERATED_CORES = 0.10
_TICK_SECONDS = 0.01  # how finely the system counts
_MOST_REPEATS = 2
_FUTILE_BLOCKS = 3  # once this many in a row stay disturbed, the load is lasting and repeats only waste time


def foreign_seconds() -> float:
    """A running total of the time on our cores that went to other processes, or to the hypervisor."""
    times, ours = psutil.cpu_times(percpu=True), os.times()
    fields = ("user", "nice", "system", "irq", "softirq", "steal")
    busy = sum(getattr(times[core], name, 0.0) for core in usable_cores() if core < len(times) for name in fields)
    return float(busy) - time.process_time() - ours.children_user - ours.children_system


class LoadGuard:
    def __init__(
        self,
        threads: int,
        foreign: Callable[[], float] = foreign_seconds,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self._cores, self._foreign, self._clock, self._futile = len(usable_cores()), foreign, clock, 0
        self._spare_cores = max(0, self._cores - threads)

    def measure(self, measure: Callable[[], Block]) -> Block:
        """Repeat a disturbed block, and flag it if that doesn't help. The result never decides which is kept."""
        repeats = 0
        while True:
            started, foreign = self._clock(), self._foreign()
            result = measure()
            seconds, foreign = self._clock() - started, max(0.0, self._foreign() - foreign)
            disturbed = foreign > (self._spare_cores + _TOLERATED_CORES) * seconds + 2 * _TICK_SECONDS * self._cores
            if not disturbed or repeats == _MOST_REPEATS or self._futile >= _FUTILE_BLOCKS:
                self._futile = self._futile + 1 if disturbed else 0
                return replace(result, foreign_cores=round(foreign / seconds, 3), repeats=repeats, disturbed=disturbed)
            repeats += 1
