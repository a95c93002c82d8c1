"""The process's workers. All models share them, so a draft's idle workers never compete with its target's."""

import os
import threading

import numpy as np

from decoder._jit.memory import aligned_zeros
from decoder._jit.threads import new_held_lock
from decoder.models.native import scheduler

MAX_THREADS = 1024


class Pool:
    """Runs one pass at a time. Hold `lock` for each call, and from `clear` until the next job is filled in and started.

    A pass may stay in flight with the lock released. Whoever wants the pool next then finishes it first.
    """

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)  # a child has none of the parent's threads

    def _reset(self) -> None:
        self.lock = threading.Lock()
        self._board = aligned_zeros(MAX_THREADS * scheduler.LINE, np.int64)
        self._workers = 0
        self._in_use: object = None
        self.running: object = None  # the `buffers` of a pass that has started, and that nobody is stopping

    def hire(self, workers: int) -> None:
        """Compile on this thread, where Ctrl-C works, and start any workers that are missing."""
        if self._workers < workers:
            scheduler.take_part.compile("(int64[::1], int64, boolean)")  # type: ignore[attr-defined]
        while self._workers < workers:
            worker = self._workers + 1
            self._board[worker * scheduler.LINE + scheduler.LOCK] = new_held_lock()
            arguments = (self._board, worker, True)
            thread = threading.Thread(target=scheduler.take_part, args=arguments, name="decoder-worker", daemon=True)
            self._workers = worker
            thread.start()

    def start(self, job_address: int, workers: int, buffers: object) -> None:
        """`buffers` are kept alive for as long as a worker may touch them."""
        self.hire(workers)
        self._in_use = buffers
        scheduler.start(self._board, job_address, workers)
        self.running = buffers

    def replace_job(self, job_address: int) -> None:
        """For the layers that the pass in flight has not begun."""
        scheduler.replace_job(self._board, job_address)

    def finish(self, works: bool) -> None:
        scheduler.take_part(self._board, 0, works)
        self._in_use = self.running = None

    def cancel(self) -> None:
        """Stop the pass in flight, if there is one."""
        self.running = None
        if self._in_use is not None:
            scheduler.cancel(self._board)
            self._in_use = None

    def clear(self) -> None:
        if self.running is not None:
            self.finish(works=True)
        self.cancel()  # a second Ctrl-C may have cut the last clean-up short


POOL = Pool()
