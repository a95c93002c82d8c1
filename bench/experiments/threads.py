"""Find the thread count at which plain decoding is fastest: the `best` baseline."""

import random
from collections.abc import Iterator
from functools import partial
from typing import Any

import decoder
from bench.experiments.lab import Lab, Task
from bench.experiments.pairing import alternate
from bench.experiments.timed import arm_record
from bench.plan import Study
from decoder import _harness

_PROMPT = [0] * 8  # a step's cost doesn't depend on which tokens came before


def candidates(threads: int) -> list[int]:
    return sorted({threads, threads - 1, threads * 3 // 4, *(2**power for power in range(threads.bit_length()))} - {0})


def tasks(lab: Lab, study: Study, pair: int) -> Iterator[Task]:
    yield Task({"model": study.model, "pair": pair}, partial(_measure, lab, study, pair))


def _measure(lab: Lab, study: Study, pair: int) -> dict[str, Any]:
    model, prefill = lab.models[study.model], lab.prefill(study.model, _PROMPT, study.max_new_tokens)
    runs = {}
    for threads in candidates(model.threads):
        runs[str(threads)] = _harness.Generation(
            model, _PROMPT, decoder.Sampling(temperature=0), study.max_new_tokens, ()
        )
        runs[str(threads)].start(prefill, threads)
    seconds = alternate(runs, study.slice_tokens // 2, random.Random(pair))
    return {"arms": {name: arm_record(generation, seconds[name]) for name, generation in runs.items()}}
