"""The machine and software that a run was made with. No path and no host name is kept."""

import hashlib
import os
import platform
import subprocess
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

from bench.runs.gpus import gpus_here
from bench.runs.records import Conditions, Machine, ModelFacts, SetFacts, Software

_PACKAGES = ("decoder-bench", "torch", "transformers", "numba", "numpy", "pyperf", "llama-cpp-python")
_SPEED_VARIABLES = ("OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_", "NUMBA_", "MALLOC_", "CUDA_VISIBLE", "HF_HOME")


def _cpu_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    fields = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    if "model name" not in fields:
        return platform.processor() or platform.machine()
    flags = fields.get("flags", "").split()
    return fields["model name"] + (" (AVX-512)" if "avx512f" in flags else " (AVX2)" if "avx2" in flags else "")


def usable_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(os.cpu_count() or 1))


def _commit() -> str | None:
    root = Path(__file__).parents[2]
    if not (root / ".git").exists():
        return None
    command = ["git", "-C", str(root), "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def conditions_here(models: dict[str, ModelFacts], sets: dict[str, SetFacts]) -> Conditions:
    machine = Machine(
        cpu=_cpu_name(),
        cores=len(usable_cores()),
        memory_gib=round(psutil.virtual_memory().total / 2**30),
        system=f"{platform.system()} {platform.machine()}",
        host_hash=hashlib.sha256(platform.node().encode()).hexdigest()[:8],
        gpus=gpus_here(),
    )
    software = Software(_commit(), platform.python_version(), *map(_version, _PACKAGES))
    variables = sorted((name, value) for name, value in os.environ.items() if name.startswith(_SPEED_VARIABLES))
    environment = {name: "set" if os.sep in value else value for name, value in variables}
    return Conditions(machine, software, environment, models, sets)


def differences(first: Any, second: Any, path: str = "", absent: Any = None) -> list[tuple[str, Any, Any]]:
    """Where two JSON values differ: each place as a dotted path, with both values."""
    if isinstance(first, list) and isinstance(second, list) and all(isinstance(item, dict) for item in first + second):
        first, second = ({item.get("name"): item for item in items} for items in (first, second))
    if not (isinstance(first, dict) and isinstance(second, dict)):
        first, second = ("present" if isinstance(value, dict) else value for value in (first, second))
        return [] if first == second else [(path, first, second)]
    return [
        difference
        for key in first | second
        for difference in differences(
            first.get(key, absent), second.get(key, absent), f"{path}.{key}" if path else str(key), absent
        )
    ]
