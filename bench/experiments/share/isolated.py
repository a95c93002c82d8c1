"""The sampler alone in a tight loop, on real rows, timed by pyperf."""

import io
import json
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pyperf

import decoder
from bench.engines.filters import FILTERS
from bench.engines.local.samplers import BUILT_IN, resolve
from bench.errors import InputError
from bench.experiments.share.declined import refusal
from bench.experiments.share.spec import Isolated, IsolatedBlock
from bench.lab.lab import Lab
from bench.lab.rows import ROWS, real_rows
from bench.runs.children import child_environment
from bench.runs.records import PYPERF_FILE
from bench.runs.schedule import Task
from bench.runs.store import write_atomically

_PROCESSES, _VALUES = 3, 4
_VALUE_SECONDS = 0.05
# pyperf also records paths and the host's name.
_KEPT_METADATA = {"name", "unit", "loops", "timer", "date", "duration", "perf_version", "python_version", "cpu_count"}


def tasks(lab: Lab, study: Isolated) -> Iterator[Task]:
    for cell in product(lab.heads(study.model, study.vocabularies), study.samplers, study.filters):
        if refusal(study, lab.located(cell[1]), cell[2]) is None:
            yield Task(cell, partial(_measure, lab, study, *cell))


def _measure(lab: Lab, study: Isolated, size: int, sampler: str, label: str) -> IsolatedBlock:
    rows = real_rows(lab, study, size, 0)
    name, typed = f"{sampler}, {label}, {size}", lab.located(sampler)
    with tempfile.TemporaryDirectory() as scratch:
        rows_file, result = Path(scratch, "rows.npy"), Path(scratch, "result.json")
        np.save(rows_file, rows)
        job = {"name": name, "rows": str(rows_file), "sampler": typed, "sampling": FILTERS[label]}
        command = [sys.executable, "-m", "bench.experiments.share.isolated_worker", "--job", json.dumps(job)]
        # Without --copy-env, pyperf's workers lose thread counts and cache folders.
        options = f"--copy-env --quiet --processes={_PROCESSES} --values={_VALUES} --warmups=1 --output"
        command += [f"--loops={_loops(rows, typed, label)}", *options.split(), str(result)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", env=child_environment())
        if done.returncode and sampler not in BUILT_IN:
            said = [line for line in done.stderr.splitlines() if line.startswith(f"sampler {typed!r}")]
            cause = said[0] if said else "".join(done.stderr.splitlines()[-1:])
            raise InputError(f"pyperf's process failed on sampler {sampler!r} with {label}: {cause}")
        if done.returncode:
            raise RuntimeError(f"pyperf failed on {name}:\n{done.stderr}")
        measured = json.loads(result.read_text())
    benchmark = _scrubbed(measured)
    _save(lab.store.folder / PYPERF_FILE, benchmark)
    seconds = list(benchmark.get_values())
    return IsolatedBlock(pair=0, model=study.model, vocabulary=size, sampler=sampler, filter=label, seconds=seconds)


def _loops(rows: Any, sampler: str, label: str) -> int:
    """Chosen here, since pyperf would start one more process to do it."""
    draw = decoder.make_sampler(resolve(sampler), decoder.Sampling(**FILTERS[label]))
    seconds = min(timeit.repeat(lambda: draw(rows[0], 0), number=1, repeat=3))
    return ROWS * max(1, round(_VALUE_SECONDS / seconds / ROWS))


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
