"""Our samplers and engine against the ones that people use, on the same weights and threads."""

from collections.abc import Iterator

from bench.experiments.lab import Lab, Task
from bench.experiments.peers import engines, samplers, startup
from bench.plan import Study

_PARTS = {
    "samplers": samplers.on_real_rows,
    "hard rows": samplers.on_hard_rows,
    "start-up": startup.tasks,
    "agreement": engines.agreement,
    "shallow context": engines.shallow,
    "deep context": engines.deep,
    "long prefill": engines.long_prefill,
    "answers": engines.answers,
}


def tasks(lab: Lab, study: Study, pair: int) -> Iterator[Task]:
    return _PARTS[study.name.partition(" on ")[0]](lab, study, pair)
