"""The CPU time and memory that a container or a service manager allows this process, through Linux's cgroups."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

MEMBERSHIP = Path("/proc/self/cgroup")
HIERARCHY = Path("/sys/fs/cgroup")


def _groups(controller: str) -> Iterator[Path]:
    """This process's group and those above it, since a limit on any of them applies."""
    lines = MEMBERSHIP.read_text(errors="replace").splitlines() if MEMBERSHIP.exists() else []
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if controllers == "" or controller in controllers.split(","):  # version 2 names none
            innermost = PurePosixPath(path.lstrip("/"))
            yield from (HIERARCHY / controllers / group for group in (innermost, *innermost.parents))


def _numbers(group: Path, *names: str) -> list[int]:
    """Empty where the group sets no limit, which it writes as "max" or −1."""
    with suppress(OSError, ValueError):
        numbers = [int(word) for name in names for word in (group / name).read_text().split()]
        if min(numbers) > 0:
            return numbers
    return []


def cpu_quota() -> float | None:
    """In cores."""
    pairs = (
        _numbers(group, "cpu.max") or _numbers(group, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        for group in _groups("cpu")
    )
    return min((quota / period for quota, period in filter(None, pairs)), default=None)


def memory_limit() -> int:
    """In bytes. Swap doesn't count: a step that pages measures the disk."""
    limits = [psutil.virtual_memory().total]
    for group in _groups("memory"):
        limits += _numbers(group, "memory.max") or _numbers(group, "memory.limit_in_bytes")
    return min(limits)
