"""The script that pyperf runs, once as its manager and then in each worker."""

import json
import sys
import time
from contextlib import nullcontext
from functools import cache
from typing import Any

import pyperf


@cache
def _set_up(job_text: str) -> tuple[Any, Any]:
    """Imports are here so that the manager, which measures nothing, starts quickly."""
    import numpy as np

    import decoder
    from bench.engines.local.samplers import resolve

    job = json.loads(job_text)
    sampler = decoder.make_sampler(resolve(job["sampler"]), decoder.Sampling(**job["sampling"]))
    rows = np.load(job["rows"])
    sampler(rows[0], 0)
    return sampler, list(rows)


def _time(loops: int, job_text: str) -> float:
    from decoder import _harness

    sampler, rows = _set_up(job_text)
    with _harness.torch_threads(1) if "torch" in sys.modules else nullcontext():
        started = time.perf_counter()
        for step in range(loops):
            sampler(rows[step % len(rows)], step)
        return time.perf_counter() - started


if __name__ == "__main__":
    runner = pyperf.Runner(
        program_args=("-m", "bench.experiments.share.isolated_worker"),
        add_cmdline_args=lambda command, args: command.extend(["--job", args.job]),
    )
    runner.argparser.add_argument("--job", required=True)
    job_argument = runner.parse_args().job
    try:
        runner.bench_time_func(json.loads(job_argument)["name"], _time, job_argument)
    except ValueError as error:  # a user's sampler failed, and the message names it
        sys.exit(str(error))
