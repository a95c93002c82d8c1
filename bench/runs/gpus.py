"""NVIDIA's cards on this machine, and who else is using one. It asks the driver, so it needs no torch."""

from contextlib import suppress
from functools import cache

import pynvml

from bench.runs.records import Gpu


@cache
def gpus_here() -> list[Gpu]:
    """Empty where there is no driver."""
    try:
        pynvml.nvmlInit()
        driver = pynvml.nvmlSystemGetDriverVersion()
        handles = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]
        return [Gpu(pynvml.nvmlDeviceGetName(handle), driver) for handle in handles]
    except pynvml.NVMLError:
        return []


def memory_in_use() -> list[int]:
    """In bytes, on each of `gpus_here`. Empty where the driver doesn't say."""
    with suppress(pynvml.NVMLError):
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(len(gpus_here())))
        return [pynvml.nvmlDeviceGetMemoryInfo(handle).used for handle in handles]
    return []


def other_processes(uuid: str | None) -> int | None:
    """On the card that this process is using. None where the driver doesn't say, as in some containers."""
    if uuid and gpus_here():
        with suppress(pynvml.NVMLError):
            # A container's process ids are not the driver's, so ours can only be counted out.
            running = pynvml.nvmlDeviceGetComputeRunningProcesses(pynvml.nvmlDeviceGetHandleByUUID(uuid))
            return len(running) - 1 if running else None
    return None
