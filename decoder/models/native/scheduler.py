"""How threads share a pass, without the GIL.

A phase's items are split into one contiguous share a thread, so that each reads memory in one stream.
A thread takes items from its own share's atomic counter, and then from the others'. No thread is ever
waited for unless it holds an item. So a thread may join late or not at all, and a cancelled pass stops
within one item. A pass can also be handed a narrower job, which takes over at the start of a layer.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from decoder._jit import threads
from decoder._jit.compile import inline, kernel, view
from decoder._jit.memory import CACHE_LINE, ints_at
from decoder._jit.threads import atomic_add, atomic_load, atomic_replace, atomic_swap
from decoder.models.native import phases
from decoder.models.native.records import HEAD, PROJECT_QKV, jobs_at, phases_at

Board = NDArray[np.int64]

# Whatever threads write has a cache line of its own. The board's first line is the job's; worker n has line n.
LINE = CACHE_LINE // 8
JOB_ADDRESS, CANCELLED, INVITED_COUNT = 0, 1, 2
STATE, LOCK = 0, 1
AGREED_JOB = 1  # in a phase's first line of counters, after the items finished
IDLE, PARKED, INVITED, WORKING = range(4)

_SPINS_PER_YIELD = 64
# About half a millisecond: it bridges a fast sampler, and then the core is given back.
_IDLE_SPINS = 16_000


@inline
def _relax(spins: int) -> int:
    threads.pause()
    if spins % _SPINS_PER_YIELD == _SPINS_PER_YIELD - 1:
        threads.yield_core()  # whoever we wait for may need this core
    return spins + 1


@view
def _counters(job: Any) -> Any:
    """A line a phase for the items finished, then a line a share for the items taken."""
    return ints_at(job.counters, job.phase_count * (job.shares + 1) * LINE)


@kernel
def _run_phase(board: Board, job: Any, index: int, items: int, thread: int) -> int:
    """Run items until none is left to take, and return how many."""
    phase, counters = phases_at(job.phases, job.phase_count)[index], _counters(job)
    done = 0
    for turn in range(job.shares):
        share = (thread + turn) % job.shares
        taken = (index * (job.shares + 1) + 1 + share) * LINE
        begin, end = items * share // job.shares, items * (share + 1) // job.shares
        while begin + atomic_load(counters, taken) < end and not atomic_load(board, CANCELLED):
            item = begin + atomic_add(counters, taken, 1)
            if item < end:
                if not done:  # only now: holding an item keeps the phase open and its inputs unchanged
                    phases.prepare(job, phase, thread)
                phases.run_item(job, phase, item, thread)
                done += 1
    return done


@kernel
def _follow_pass(board: Board, thread: int, works: bool) -> None:
    job = jobs_at(atomic_load(board, JOB_ADDRESS), 1)[0]
    counters = _counters(job)
    for index in range(job.phase_count):
        phase, finished = phases_at(job.phases, job.phase_count)[index], index * (job.shares + 1) * LINE
        if phase.operation in (PROJECT_QKV, HEAD):
            # Between layers only the residual stream is live. The first thread here picks the job for all.
            atomic_replace(counters, finished + AGREED_JOB, 0, atomic_load(board, JOB_ADDRESS))
            job = jobs_at(atomic_load(counters, finished + AGREED_JOB), 1)[0]
        items = phases.item_count(job, phase)
        if works and atomic_load(counters, finished) < items:
            atomic_add(counters, finished, _run_phase(board, job, index, items, thread))
        spins = 0
        while atomic_load(counters, finished) < items:
            if atomic_load(board, CANCELLED):
                return
            spins = _relax(spins)


@kernel
def _dismiss(board: Board) -> None:
    """Return once no worker is in the pass, or can enter it."""
    for worker in range(1, board[INVITED_COUNT] + 1):
        atomic_replace(board, worker * LINE + STATE, INVITED, IDLE)
        spins = 0
        while atomic_load(board, worker * LINE + STATE) == WORKING:
            spins = _relax(spins)
    board[INVITED_COUNT] = 0


@kernel
def cancel(board: Board) -> None:
    atomic_swap(board, CANCELLED, 1)
    _dismiss(board)


@kernel
def replace_job(board: Board, job_address: int) -> None:
    atomic_swap(board, JOB_ADDRESS, job_address)


@kernel
def start(board: Board, job_address: int, workers: int) -> None:
    """Begin a pass on workers 1 to `workers`."""
    job = jobs_at(job_address, 1)[0]
    counters = _counters(job)
    for index in range(0, len(counters), LINE):
        counters[index] = counters[index + AGREED_JOB] = 0
    phases.embed(job)
    board[JOB_ADDRESS], board[CANCELLED], board[INVITED_COUNT] = job_address, 0, workers
    for worker in range(1, workers + 1):
        if atomic_swap(board, worker * LINE + STATE, INVITED) == PARKED:
            threads.release(board[worker * LINE + LOCK])


@kernel
def take_part(board: Board, thread: int, works: bool) -> None:
    """Thread 0, the caller, sees the pass to its end, working on it or not. Workers serve for ever.

    They share an entry point so that the pass is compiled, cached and loaded once.
    """
    if thread == 0:
        _follow_pass(board, thread, works)
        _dismiss(board)
    state, spins = thread * LINE + STATE, 0
    while thread > 0:
        if atomic_load(board, state) == INVITED and atomic_replace(board, state, INVITED, WORKING):
            _follow_pass(board, thread, works)
            atomic_swap(board, state, IDLE)
            spins = 0
        elif spins < _IDLE_SPINS:
            spins = _relax(spins)
        elif atomic_replace(board, state, IDLE, PARKED):
            threads.acquire(board[thread * LINE + LOCK])
            spins = 0
