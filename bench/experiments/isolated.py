"""The sampler alone in a tight loop, on real rows, timed by pyperf."""

import io
import json
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyperf

import decoder
from bench.experiments.lab import Lab, Task
from bench.experiments.share import heads, prompt_for
from bench.plan import FILTERS, Study
from bench.results.run import PYPERF_FILE
from bench.results.store import write_atomically
from decoder import _harness

_ROWS, _PROCESSES, _VALUES = 8, 3, 4
_VALUE_SECONDS = 0.05
# pyperf also records paths and the host's name.
_KEPT_METADATA = {"name", "unit", "loops", "timer", "date", "duration", "perf_version", "python_version", "cpu_count"}


def real_rows(model: decoder.Model, prompt: list[int], count: int) -> Any:
    sampling = decoder.Sampling(**FILTERS["temperature only"])
    generation = _harness.Generation(model, prompt, sampling, count, ())
    rows = []
    for _ in range(count):
        rows.append(generation.state.next_row().copy())
        generation.advance(1)
    return np.stack(rows)


def tasks(lab: Lab, study: Study, pair: int) -> Iterator[Task]:
    for size in heads(lab, study, study.model):
        for sampler in study.samplers:
            for label in study.filters:
                cell = {"model": study.model, "vocabulary": size, "sampler": sampler, "filter": label, "pair": pair}
                yield Task(cell, partial(_measure, lab, study, size, sampler, label))


def _measure(lab: Lab, study: Study, size: int, sampler: str, label: str) -> dict[str, Any]:
    rows = real_rows(heads(lab, study, study.model)[size], prompt_for(lab, study, study.model, 0), _ROWS)
    name = f"{sampler}, {label}, {size}"
    with tempfile.TemporaryDirectory() as scratch:
        rows_file, result = Path(scratch, "rows.npy"), Path(scratch, "result.json")
        np.save(rows_file, rows)
        job = {"name": name, "rows": str(rows_file), "sampler": sampler, "sampling": FILTERS[label]}
        command = [sys.executable, "-m", "bench.experiments.isolated_worker", "--job", json.dumps(job)]
        # Without --copy-env, pyperf's workers lose thread counts and cache folders.
        options = f"--copy-env --quiet --processes={_PROCESSES} --values={_VALUES} --warmups=1 --output"
        loops = f"--loops={_loops(rows, sampler, label)}"
        done = subprocess.run([*command, loops, *options.split(), str(result)], capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"pyperf failed on {name}:\n{done.stderr}")
        measured = json.loads(result.read_text())
    benchmark = _scrubbed(measured)
    _save(lab.store.folder / PYPERF_FILE, benchmark)
    return {"seconds": list(benchmark.get_values())}


def _loops(rows: Any, sampler: str, label: str) -> int:
    """Chosen here, since pyperf would start one more process to do it."""
    draw = decoder.make_sampler(sampler, decoder.Sampling(**FILTERS[label]))
    seconds = min(timeit.repeat(lambda: draw(rows[0], 0), number=1, repeat=3))
    return _ROWS * max(1, round(_VALUE_SECONDS / seconds / _ROWS))


def _scrubbed(suite: dict[str, Any]) -> Any:
    (benchmark,) = suite["benchmarks"]
    for holder in (suite, benchmark, *benchmark["runs"]):
        holder["metadata"] = {key: value for key, value in holder.get("metadata", {}).items() if key in _KEPT_METADATA}
    return pyperf.Benchmark.loads(json.dumps(suite))


def _save(path: Path, benchmark: Any) -> None:
    earlier = pyperf.BenchmarkSuite.load(str(path)).get_benchmarks() if path.exists() else []
    suite = pyperf.BenchmarkSuite([*(old for old in earlier if old.get_name() != benchmark.get_name()), benchmark])
    text = io.StringIO()
    suite.dump(text)
    write_atomically(path, text.getvalue())
