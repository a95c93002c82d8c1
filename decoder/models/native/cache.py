"""One sequence's keys, values and logits, and the step that advances any number of sequences."""

from collections.abc import Sequence
from time import perf_counter
from typing import cast

import numpy as np

from decoder._jit.memory import aligned_zeros
from decoder._logits import Logits, Rows
from decoder.models.native import phases, scheduler
from decoder.models.native.attention import SPAN
from decoder.models.native.passes import Piece
from decoder.models.native.pool import POOL
from decoder.models.native.workspace import Workspace
from decoder.models.step import Cache, Finished, Overlap, Pending, Step, check_bounds


class NativeCache(Cache):
    def __init__(self, workspace: Workspace, threads: int) -> None:
        super().__init__(threads)
        self._workspace = workspace
        self._length = self._capacity = self._spans_address = 0
        self._spans = np.zeros(0, np.float32)
        self._rivals = np.zeros(0, np.float32)  # their keys and values, until one is kept
        # Two buffers take turns, so that a step never writes the row that is being sampled.
        self._logits = [self._new_logits(1), self._new_logits(1)]

    def _new_logits(self, rows: int) -> tuple[Rows, int]:
        buffer = aligned_zeros(rows * self._workspace.logit_stride, np.float32).reshape(rows, -1)
        buffer.fill(0)  # fault its pages in now, and not during a step
        return buffer[:, : self._workspace.vocab_size], buffer.ctypes.data

    def _used_floats(self) -> int:
        return -(-self._length // SPAN) * self._workspace.span_floats

    def reserve(self, length: int) -> None:
        if length > self._capacity:
            count = -(-length // SPAN)
            spans, used = aligned_zeros(count * self._workspace.span_floats, np.float32), self._used_floats()
            spans[:used] = self._spans[:used]
            self._spans, self._spans_address, self._capacity = spans, spans.ctypes.data, count * SPAN

    def reserve_rivals(self, count: int) -> None:
        if len(self._rivals) >= count * self._workspace.token_floats:
            return
        self._rivals = aligned_zeros(count * self._workspace.token_floats, np.float32)
        self._rivals.fill(0)
        self._logits = [self._new_logits(count), self._new_logits(count)]
        phases.keep_rival.compile("(int64, int64, int64, int64, int64)")  # type: ignore[attr-defined]
        scheduler.replace_job.compile("(int64[::1], int64)")  # type: ignore[attr-defined]

    def keep(self, step: Step, row: int) -> None:
        if row:  # attention leaves the first rival in place
            rivals = self._rivals.ctypes.data
            phases.keep_rival(self._workspace.job_address, self._spans_address, step.position, rivals, row)

    def fork(self) -> Cache:
        twin = NativeCache(self._workspace, self._workspace.threads)
        twin._spans, twin._length = self._spans, self._length
        twin.reserve(max(1, self._capacity))  # copies
        return twin

    def _make_room(self, step: Step) -> tuple[Rows, Piece]:
        workspace, end, rows = self._workspace, step.end, step.rows
        check_bounds(step, self._length, workspace.context_length)
        if not 1 <= self.threads <= workspace.threads:
            raise ValueError(f"threads must be from 1 to the {workspace.threads} loaded with, not {self.threads}")
        if end > self._capacity:
            self.reserve(min(max(end, 2 * self._capacity), workspace.context_length))
        if step.rivals:
            self.reserve_rivals(rows)
        self._length = end
        self._logits.reverse()
        if len(self._logits[0][0]) < rows:
            self._logits[0] = self._new_logits(max(rows, 16))
        logits, address = self._logits[0]
        rivals = self._rivals.ctypes.data if step.rivals else 0
        return logits[:rows], Piece(step.tokens, step.position, rows, self._spans_address, address, rivals)


def _start(workspace: Workspace, pieces: Sequence[Piece], caches: Sequence[NativeCache], shares: int) -> None:
    POOL.clear()
    workspace.describe_pass(pieces, shares)
    POOL.start(workspace.job_address, caches[0].threads - 1, caches)


class _OnWorkers(Pending):
    """One pass, begun by the workers alone. Only under "cancel" can the caller narrow it, and join in to wait."""

    def __init__(
        self, workspace: Workspace, pieces: list[Piece], caches: list[NativeCache], logits: list[Logits], joins: bool
    ) -> None:
        self._workspace, self._pieces = workspace, pieces
        self._caches, self._logits, self._joins = caches, logits, joins
        self._started, self._seconds = perf_counter(), 0.0
        with POOL.lock:
            # Share 0 is the caller's. If it never works, the workers' numbers wrap around to cover it.
            _start(workspace, pieces, caches, caches[0].threads if joins else caches[0].threads - 1)

    def _end(self, finishes: bool) -> None:
        with POOL.lock:
            if POOL.running is self._caches:  # or else another step has finished it
                try:
                    if finishes:
                        POOL.finish(works=self._joins)
                finally:
                    POOL.cancel()
        self._seconds = self._seconds or perf_counter() - self._started

    def narrow(self, row: int) -> None:
        with POOL.lock:
            if self._joins and POOL.running is self._caches:
                (piece,) = self._pieces
                POOL.replace_job(self._workspace.describe_one_rival(piece, row))

    def wait(self) -> list[Logits]:
        self._end(finishes=True)
        return self._logits

    def cancel(self) -> None:
        self._end(finishes=not self._joins)

    @property
    def seconds(self) -> float:
        return self._seconds


def launch(workspace: Workspace, steps: Sequence[Step], overlap: Overlap | None) -> Pending:
    """On as many threads as the first cache asks for."""
    started, caches = perf_counter(), [cast(NativeCache, step.cache) for step in steps]
    if len(set(caches)) < len(caches) or any(cache._workspace is not workspace for cache in caches):
        raise ValueError("each sequence of a step must have its own cache, from the same model")
    rooms = [cache._make_room(step) for cache, step in zip(caches, steps, strict=True)]
    logits = [Logits.of(rows) for rows, _ in rooms]
    passes = workspace.passes([piece for _, piece in rooms])
    if overlap:
        (pieces,) = passes
        return _OnWorkers(workspace, pieces, caches, logits, joins=overlap == "cancel")
    for pieces in passes:
        with POOL.lock:
            try:
                _start(workspace, pieces, caches, caches[0].threads)
                POOL.finish(works=True)
            finally:
                POOL.cancel()
    return Finished(logits, started)
