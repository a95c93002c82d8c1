"""One round of a contest between engines that share no code."""

import random
import time
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from typing import NamedTuple

from bench.experiments.peers.spec import Lap, Peers, PeersBlock, Unit
from bench.lab.lab import Lab
from bench.runs.schedule import Task


class Contestant(NamedTuple):
    run: Callable[[], tuple[float, int]]  # returns the seconds that its timed part took, and the units done in them
    family: str = ""  # where it is one setting of several
    is_peer: bool = False


_SETTLE_SECONDS = 0.03  # off every clock: OpenMP's idle threads spin for a while, and would slow the next one
# After these rounds, a setting that took this much longer than its family's fastest is timed no more.
_HEATS, _OUT_OF_REACH = 3, 1.3


def has_llama_cpp() -> bool:
    return all(find_spec(name) for name in ("llama_cpp", "gguf"))


def clocked(work: Callable[[], object], units: int) -> tuple[float, int]:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started, units


def rounds_so_far(lab: Lab, work: str) -> list[PeersBlock]:
    return [block for block in lab.store.run.blocks if isinstance(block, PeersBlock) and block.work == work]


def outrun(heats: Sequence[PeersBlock]) -> set[str]:
    """The settings that are far behind another of their family, by each one's best turn."""
    laps = [(name, lap) for block in heats for name, lap in block.arms.items()]
    best = {name: min(own.each for other, own in laps if other == name) for name, _ in laps}
    leading = {lap.family: min(own.each for _, own in laps if own.family == lap.family) for _, lap in laps}
    return {name for name, lap in laps if best[name] > _OUT_OF_REACH * leading[lap.family]}


def race(
    lab: Lab, study: Peers, work: str, unit: Unit, pair: int, enter: Callable[[], Mapping[str, Contestant]]
) -> Task:
    """The first contestant is ours, and the others are compared with it."""

    def measure() -> PeersBlock:
        heats = [block for block in rounds_so_far(lab, work) if block.study == study.name][:_HEATS]
        dropped = outrun(heats) if pair >= _HEATS else set()
        contestants, results = {name: own for name, own in enter().items() if name not in dropped}, {}
        for name in random.Random(f"{work} {pair}").sample(list(contestants), len(contestants)):
            if unit == "token":
                time.sleep(_SETTLE_SECONDS)
            results[name] = contestants[name].run()
        laps = {name: Lap(*results[name], own.family or name, own.is_peer) for name, own in contestants.items()}
        return PeersBlock(pair=pair, model=study.model, work=work, unit=unit, arms=laps)

    return Task((work, pair), measure)
