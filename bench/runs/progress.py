"""Progress on stderr. It is drawn between blocks only, since a refresh thread would land on an arm's clock."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from bench.printable import printable

_LINE_SECONDS = 30  # between lines, when stderr is a file


def minutes(seconds: float) -> str:
    return "{}:{:02}".format(*divmod(round(seconds), 60))


def _left(seconds: float | None) -> str:
    return "timing the first pairs" if seconds is None else f"about {minutes(seconds)} left"


class Bars:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._whole = progress.add_task("whole run", total=1, left="")
        self._stage = progress.add_task("", total=1, left="")
        self._last_line = "", 0.0

    def show(self, stage: str, stage_spent: float, stage_left: float | None, spent: float, left: float | None) -> None:
        stage = printable(stage)
        bars = (self._whole, "whole run", spent, left), (self._stage, stage, stage_spent, stage_left)
        for bar, name, done, to_go in bars:
            shown = 0.0 if to_go is None else done / (done + to_go + 1e-9)
            self._progress.update(bar, description=name, completed=shown, left=_left(to_go))
        self._progress.refresh()
        is_due = stage != self._last_line[0] or time.monotonic() - self._last_line[1] > _LINE_SECONDS
        if self._progress.disable and is_due:
            self.say(f"{minutes(spent)} done, {_left(left)}: {stage}")
            self._last_line = stage, time.monotonic()

    def say(self, message: str) -> None:
        self._progress.console.print(message, markup=False, highlight=False, soft_wrap=True)


@contextmanager
def progress_bars() -> Iterator[Bars]:
    console = Console(stderr=True)
    texts = [TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[left]}")]
    columns = texts[0], BarColumn(), TaskProgressColumn(), texts[1]
    with Progress(
        *columns, console=console, auto_refresh=False, transient=True, disable=not console.is_terminal
    ) as bars:
        yield Bars(bars)
