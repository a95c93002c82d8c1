"""From starting Python to the first token, and the most memory that a generation takes."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial

from bench.experiments.peers.spec import Peers, PeersBlock
from bench.lab.lab import Lab
from bench.runs.children import child_environment
from bench.runs.schedule import Task
from decoder import _harness

# Linux's own high-water mark is read where there is one, since getrusage's survives from the parent.
_PROGRAM = """
import json, pathlib, re, resource, sys, time
import decoder
model = decoder.load(**json.loads(sys.argv[1]))
tokens = decoder.stream(model, model.encode("Once upon a time"), max_new_tokens=64, eos=())
next(tokens)
first = time.time()
list(tokens)
status = pathlib.Path("/proc/self/status")
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(first, 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", status.read_text())[1]) if status.exists() else peak)
"""


def _measure(lab: Lab, name: str, pair: int) -> PeersBlock:
    facts = _harness.facts(lab.models[name])
    options = {
        "model": lab.located(name),
        "backend": facts["backend"],
        "threads": facts["threads"],
        "device": facts["device"],
    }
    started = time.time()
    command = [sys.executable, "-c", _PROGRAM, json.dumps(options)]
    done = subprocess.run(command, capture_output=True, text=True, env=child_environment())
    if done.returncode:
        raise RuntimeError(f"the start-up measurement failed:\n{done.stderr}")
    first, peak = done.stdout.split()
    return PeersBlock(
        pair=pair, model=name, work="start-up", first_token_seconds=float(first) - started, peak_bytes=int(peak)
    )


def tasks(lab: Lab, study: Peers, pair: int) -> Iterator[Task]:
    yield Task((pair,), partial(_measure, lab, study.model, pair))
