"""Begin or resume a run in an open store, and measure what it lacks."""

import shlex
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from bench.printable import note
from bench.runs.foreign_load import LoadGuard
from bench.runs.progress import progress_bars
from bench.runs.records import Block, Conditions, Study
from bench.runs.run import Run
from bench.runs.schedule import Task, run_studies
from bench.runs.store import Store


def complete(
    store: Store,
    command: Sequence[str],
    studies: Sequence[Study[Any]],
    conditions: Conditions,
    *,
    tasks: Callable[[Study[Any], int], Iterable[Task]] = lambda *_: (),
    ready: Iterable[Block] = (),
    limit_seconds: float | None = None,
    is_open: Callable[[Run], bool] = lambda _: False,
) -> Run:
    """`ready` blocks need no scheduling. `tasks` gives one round of any other study."""
    store.begin(command, studies, conditions)
    if store.run.blocks:
        note(f"Resuming after {len(store.run.blocks)} stored blocks")
    guard = LoadGuard(max((model.threads for model in conditions.models.values()), default=1))
    try:
        done = store.add_missing(ready)
        waiting = [study for study in studies if study.name not in done]
        with progress_bars() as bars:
            run_studies(store, waiting, tasks, guard, bars, limit_seconds, is_open)
    except (KeyboardInterrupt, OSError, ValueError) as stop:
        resume = f"Repeat the command with --name {shlex.quote(store.folder.name)} to resume."
        stop.add_note(f"What was measured is kept in {store.folder}. {resume}")
        raise
    return store.run
