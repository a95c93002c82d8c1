"""One round of a contest between engines that share no code."""

import random
import time
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from typing import Any

from bench.experiments.lab import Task

# Runs once, and returns the seconds that its timed part took and how many units it did in them.
Contestant = Callable[[], tuple[float, int]]

_SETTLE_SECONDS = 0.03  # off every clock: OpenMP's idle threads spin for a while, and would slow the next one


def has_llama_cpp() -> bool:
    return all(find_spec(name) for name in ("llama_cpp", "gguf"))


def clocked(work: Callable[[], object], units: int) -> tuple[float, int]:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started, units


def race(model: str, work: str, unit: str, pair: int, enter: Callable[[], Mapping[str, Contestant]]) -> Task:
    """The first contestant is ours, and the others are compared with it."""

    def measure() -> dict[str, Any]:
        contestants, results = enter(), {}
        for name in random.Random(f"{work} {pair}").sample(list(contestants), len(contestants)):
            if unit == "token":
                time.sleep(_SETTLE_SECONDS)
            results[name] = contestants[name]()
        return {
            "unit": unit,
            "arms": {name: {"seconds": results[name][0], "units": results[name][1]} for name in contestants},
        }

    return Task({"model": model, "work": work, "pair": pair}, measure)
