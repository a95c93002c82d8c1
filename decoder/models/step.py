"""The one way to run a model, on any device: launch a step, then wait for it or cancel it."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from threading import Event
from time import perf_counter
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from decoder._logits import Logits

if TYPE_CHECKING:
    from decoder._device import Device, Stopwatch

# A step that runs while the caller samples. Once it is not wanted, it is left to finish or it is stopped.
Overlap = Literal["wait", "cancel"]

# The most rival rows in a step. Up to here a GPU's products take one tile, so that further rows are almost free.
MAX_RIVALS = 16


class StepCancelled(Exception):
    """Raised inside a step that has seen its cache's `cancelled` event."""


class Cache(ABC):
    """One sequence's keys and values, written by position: to roll back, step again from an earlier one."""

    def __init__(self, threads: int) -> None:
        self.threads = threads  # for a step

    @abstractmethod
    def fork(self) -> "Cache":
        """An independent copy."""

    def reserve(self, length: int) -> None:  # noqa: B027
        """A hint of the length to come, so that growing doesn't land on a step's clock."""

    def reserve_rivals(self, count: int) -> None:  # noqa: B027
        """A hint that steps of this many rivals will come, so that preparing for them doesn't land on one's clock."""

    def keep(self, step: "Step", row: int) -> None:  # noqa: B027
        """After waiting for a step of rivals, make this row's token the one that stands at their position."""

    def close(self) -> None:  # noqa: B027
        """End any thread that it has started."""


class Step(NamedTuple):
    """One sequence's part of a step: `tokens` stand at `position` and after, and the last `rows` get logits.

    With `rivals` they all stand at `position`, and all get logits. Each sees the cache before that position, and
    itself. The cache holds nothing valid at that position until `Cache.keep` picks one.
    """

    cache: Cache
    tokens: Sequence[int]
    position: int
    rows: int = 1
    rivals: bool = False

    @property
    def end(self) -> int:
        """The sequence's length afterwards."""
        return self.position + (1 if self.rivals else len(self.tokens))


def check_bounds(step: Step, cached: int, context_length: int) -> None:
    """Our kernels check none themselves."""
    _, tokens, position, rows, rivals = step
    if not (0 <= position <= cached and step.end <= context_length and 1 <= rows <= len(tokens)):
        raise ValueError(f"no step from {position} to {step.end} with {rows} rows, in a cache of {cached}")
    if rivals and not rows == len(tokens) <= MAX_RIVALS:
        raise ValueError(f"no step of {len(tokens)} rivals with {rows} rows: at most {MAX_RIVALS}, each with a row")


class Pending(ABC):
    """A step that has been launched. Call `wait` or `cancel` before its caches are used again."""

    @abstractmethod
    def wait(self) -> list[Logits]:
        """Each sequence's logits. They stay valid during its next step, but no longer.

        A GPU runs its queue in order, so there this returns at once, and a sampler can be queued behind the step.
        """

    @abstractmethod
    def cancel(self) -> None:
        """Give up on the logits, and return once the step has ended. It does nothing after `wait`."""

    def narrow(self, row: int) -> None:  # noqa: B027
        """A hint, before `wait`, that of a step's rivals only this row is still wanted."""

    @property
    @abstractmethod
    def seconds(self) -> float:
        """How long the step took, to be asked after `wait` or `cancel`. Nothing is in flight afterwards."""


def keep_row(pending: Pending, step: Step, row: int) -> Logits:
    """Wait for a step on one guess or on rivals, and go on from this row alone. Returns its logits."""
    if not step.rivals:
        return pending.wait()[0]
    pending.narrow(row)
    (logits,) = pending.wait()
    step.cache.keep(step, row)
    return logits.part(row, 1)


class Finished(Pending):
    """A step that the caller's own thread has already taken."""

    def __init__(self, logits: list[Logits], started: float) -> None:
        self._logits, self._seconds = logits, perf_counter() - started

    def wait(self) -> list[Logits]:
        return self._logits

    def cancel(self) -> None:
        pass

    @property
    def seconds(self) -> float:
        return self._seconds


class Queued(Pending):
    """A step in a GPU's queue. `stop` makes it end early."""

    def __init__(self, logits: list[Logits], stopwatch: "Stopwatch", stop: Callable[[], None] | None = None) -> None:
        self._logits, self._stopwatch, self._stop = logits, stopwatch, stop

    def wait(self) -> list[Logits]:
        self._stop = None
        return self._logits

    def cancel(self) -> None:
        if self._stop:
            self._stop()
        self._stopwatch.join()

    @property
    def seconds(self) -> float:
        return self._stopwatch.seconds


class Deferred(Pending):
    """A step that is too dear to take on a guess, so it is taken only if it is waited for."""

    def __init__(self, launch: Callable[[], Pending]) -> None:
        self._launch = launch
        self._taken: Pending | None = None

    def wait(self) -> list[Logits]:
        self._taken = self._launch()
        return self._taken.wait()

    def cancel(self) -> None:
        pass

    @property
    def seconds(self) -> float:
        return self._taken.seconds if self._taken else 0.0


class BlockingCache(Cache):
    """For a backend whose step is one blocking call. To overlap the sampler, that call is made on a second thread."""

    device: "Device | None" = None  # where `step` leaves its logits, or None for the host

    def __init__(self, threads: int) -> None:
        super().__init__(threads)
        self.cancelled = Event()
        self._second_thread: ThreadPoolExecutor | None = None
        self._process = 0  # that started the second thread, which a forked child lacks

    @abstractmethod
    def step(self, tokens: Sequence[int], position: int, rows: int = 1) -> Any:
        """Logits after each of the last `rows` of `tokens`: a numpy array, or a tensor on `device`."""

    def step_rivals(self, tokens: Sequence[int], position: int) -> Any:
        """As `step`, for tokens that all stand at `position`. A backend without it sets `Capabilities.no_rivals`."""
        raise NotImplementedError

    def launch(self, step: Step, overlap: Overlap | None = None) -> Pending:
        if overlap is None:
            started, (_, tokens, position, rows, rivals) = perf_counter(), step
            logits = self.step_rivals(tokens, position) if rivals else self.step(tokens, position, rows)
            return Finished([Logits.of(logits, self.device)], started)
        if self._second_thread is None or self._process != os.getpid():
            self._second_thread, self._process = ThreadPoolExecutor(1, "decoder-step"), os.getpid()
        return _OnSecondThread(self, self._second_thread.submit(self._on_one_thread_fewer, step), overlap)

    def _on_one_thread_fewer(self, step: Step) -> Pending:
        self.threads -= 1
        try:
            return self.launch(step)
        finally:
            self.threads += 1

    def close(self) -> None:
        if self._second_thread is not None:
            self._second_thread.shutdown()
            self._second_thread = None


class _OnSecondThread(Pending):
    def __init__(self, cache: BlockingCache, future: Future[Pending], overlap: Overlap) -> None:
        self._cancelled, self._future, self._overlap = cache.cancelled, future, overlap
        self._started, self._seconds = perf_counter(), 0.0

    def wait(self) -> list[Logits]:
        logits = self._future.result().wait()
        self._seconds = perf_counter() - self._started
        return logits

    def cancel(self) -> None:
        if self._seconds:
            return
        if self._overlap == "cancel":
            self._cancelled.set()
        try:
            with suppress(StepCancelled):
                self._future.result()
        finally:
            self._cancelled.clear()
        self._seconds = perf_counter() - self._started

    @property
    def seconds(self) -> float:
        return self._seconds
