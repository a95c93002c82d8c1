import random
from collections.abc import Iterator
from functools import partial

import decoder
from bench.lab.lab import Lab, timings
from bench.lab.pairing import alternate
from bench.lab.threads import Threads, ThreadsBlock
from bench.runs.schedule import Task
from decoder import _harness

_PROMPT = [0] * 8  # a step's cost doesn't depend on which tokens came before
_SLICE_TOKENS = 4


def candidates(threads: int) -> list[int]:
    return sorted({threads, threads - 1, threads * 3 // 4, *(2**power for power in range(threads.bit_length()))} - {0})


def tasks(lab: Lab, study: Threads, pair: int) -> Iterator[Task]:
    yield Task((pair,), partial(_measure, lab, study, pair))


def _measure(lab: Lab, study: Threads, pair: int) -> ThreadsBlock:
    model = lab.models[study.model]
    (prefill,) = lab.prefills(model, [_PROMPT], study.max_new_tokens)
    runs, greedy = {}, decoder.Sampling(temperature=0)
    for threads in candidates(model.threads):
        runs[str(threads)] = _harness.Generation(model, _PROMPT, greedy, study.max_new_tokens, ())
        runs[str(threads)].start(prefill, threads)
    seconds = alternate(runs, _SLICE_TOKENS, random.Random(pair))
    return ThreadsBlock(pair=pair, model=study.model, arms=timings(runs, seconds))
