from collections.abc import Iterator

from bench.experiments.peers import agreement, batches, engines, networks, samplers, startup, widths
from bench.experiments.peers.spec import Peers
from bench.lab.lab import Lab
from bench.runs.schedule import Task

_PARTS = {
    "samplers": samplers.on_real_rows,
    "hard rows": samplers.on_hard_rows,
    "start-up": startup.tasks,
    "agreement": agreement.every_engine,
    "quality": agreement.quality,
    "shallow context": engines.shallow,
    "batch": batches.tasks,
    "widths": widths.ours,
    "peer widths": widths.llama_cpp,
    "short prefill": engines.short_prefill,
    "transformers": networks.shallow,
    "deep context": engines.deep,
    "long prefill": networks.long_prefill,
    "answers": networks.answers,
}


def tasks(lab: Lab, study: Peers, pair: int) -> Iterator[Task]:
    return _PARTS[study.part](lab, study, pair)
