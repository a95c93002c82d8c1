"""One round of a comparison between engines that share no code."""

import random
import time
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from typing import NamedTuple

from bench.experiments.peers.spec import ArmTime, Peers, PeersBlock, Unit
from bench.lab.lab import Lab
from bench.runs.schedule import Task


class Arm(NamedTuple):
    run: Callable[[], tuple[float, int]]  # returns the seconds that its timed part took, and the units done in them
    family: str = ""  # where it is one setting of several
    is_peer: bool = False


_SETTLE_SECONDS = 0.03  # off every clock: OpenMP's idle threads spin for a while, and would slow the next one
# After these rounds, a setting that took this much longer than its family's fastest is timed no more.
_TRIAL_ROUNDS, _OUT_OF_REACH = 3, 1.3


def has_llama_cpp() -> bool:
    return all(find_spec(name) for name in ("llama_cpp", "gguf"))


def clocked(work: Callable[[], object], units: int) -> tuple[float, int]:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started, units


def rounds_so_far(lab: Lab, work: str) -> list[PeersBlock]:
    return [block for block in lab.store.run.blocks if isinstance(block, PeersBlock) and block.work == work]


def far_behind(trials: Sequence[PeersBlock]) -> set[str]:
    """The settings that are far behind another of their family, by each one's best round."""
    timed = [(name, arm) for block in trials for name, arm in block.arms.items()]
    best = {name: min(arm.each for other, arm in timed if other == name) for name, _ in timed}
    leading = {arm.family: min(best[name] for name, other in timed if other.family == arm.family) for _, arm in timed}
    return {name for name, arm in timed if best[name] > _OUT_OF_REACH * leading[arm.family]}


def timed_round(
    lab: Lab, study: Peers, work: str, unit: Unit, pair: int, make_arms: Callable[[], Mapping[str, Arm]]
) -> Task:
    """The first arm is ours, and the others are compared with it."""

    def measure() -> PeersBlock:
        trials = [block for block in rounds_so_far(lab, work) if block.study == study.name][:_TRIAL_ROUNDS]
        dropped = far_behind(trials) if pair >= _TRIAL_ROUNDS else set()
        arms, results = {name: arm for name, arm in make_arms().items() if name not in dropped}, {}
        for name in random.Random(f"{work} {pair}").sample(list(arms), len(arms)):
            if unit == "token":
                time.sleep(_SETTLE_SECONDS)
            results[name] = arms[name].run()
        times = {name: ArmTime(*results[name], arm.family or name, arm.is_peer) for name, arm in arms.items()}
        return PeersBlock(pair=pair, model=study.model, work=work, unit=unit, arms=times)

    return Task((work, pair), measure)
