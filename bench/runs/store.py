"""Write a run so that no crash loses more than the block in hand."""

import errno
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import filelock
import msgspec

from bench.errors import InputError
from bench.fields import Record
from bench.runs.conditions import differences
from bench.runs.read import Kinds, checksum, read_run
from bench.runs.records import BLOCKS_FILE, HEADER_FILE, PYPERF_FILE, Block, Conditions, Header, Study
from bench.runs.run import Run


def _text(record: Record, indent: int | None = None) -> str:
    return json.dumps(msgspec.to_builtins(record), indent=indent, allow_nan=False)


@contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    """A write that finds the disk full doesn't say where it was."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(f"{folder} can't be written ({error.strerror}): make room there, or choose another") from error


def write_atomically(path: Path, text: str) -> None:
    draft = path.with_name(f".{path.name}.part")
    with writing_in(path.parent), draft.open("w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


class Store:
    """One run's folder, locked against other processes."""

    run: Run

    def __init__(self, folder: Path, overwrite: bool, kinds: Kinds) -> None:
        self.folder = folder
        self._earlier = read_run(folder, kinds) if (folder / HEADER_FILE).exists() and not overwrite else None
        if self._earlier and self._earlier.header.finished:
            raise InputError(f"{folder} holds a finished run: choose another --name, or replace it with --overwrite")
        if not self._earlier and not overwrite and any((folder / name).exists() for name in (BLOCKS_FILE, PYPERF_FILE)):
            raise InputError(f"{folder} holds results but no {HEADER_FILE}: choose another --name, or --overwrite")
        self.started = self._earlier.header.started if self._earlier else datetime.now(UTC).isoformat("T", "seconds")
        self.is_resuming = self._earlier is not None

    def begin(self, command: Sequence[str], studies: Sequence[Study[Any]], conditions: Conditions) -> None:
        """Start the run, or resume it if it was begun with the same plan and conditions."""
        header = Header(
            name=self.folder.name, command=[*command], started=self.started, conditions=conditions, studies=[*studies]
        )
        if self._earlier is None:
            for name in (HEADER_FILE, BLOCKS_FILE, PYPERF_FILE):
                (self.folder / name).unlink(missing_ok=True)
            self.run = Run(header)
            self._write_header()
            return
        plans = [json.loads(_text(plan)) | {"name": "", "command": ""} for plan in (self._earlier.header, header)]
        # A set's notes are only words, and its hash says whether the prompts are the same.
        if changed := [change for change in differences(*plans) if not change[0].endswith(".notes")]:
            what, before, now = changed[0]
            where = "on another machine" if what.startswith("conditions.machine") else "with other settings"
            raise InputError(
                f"{self.folder} was begun {where} ({what} was {before}, and is now {now}): "
                "repeat its command there, choose another --name, or start again with --overwrite"
            )
        self.run = self._earlier
        if (path := self.folder / BLOCKS_FILE).exists():
            os.truncate(path, path.read_bytes().rfind(b"\n") + 1)

    def _write_header(self) -> None:
        write_atomically(self.folder / HEADER_FILE, _text(self.run.header, indent=1) + "\n")

    def add(self, block: Block) -> None:
        # Nine digits keep nanoseconds, and halve the file.
        stored = json.loads(_text(block), parse_float=lambda text: float(f"{float(text):.9g}"))
        block = msgspec.convert(stored, type(block))
        with writing_in(self.folder), (self.folder / BLOCKS_FILE).open("a", encoding="utf-8") as file:
            file.write(json.dumps(stored | {"crc32": checksum(stored)}, separators=(",", ":")) + "\n")
            file.flush()
            os.fsync(file.fileno())
        self.run.add(block)

    def add_missing(self, blocks: Iterable[Block]) -> set[str]:
        """A stopped run may hold some of them already. Returns their studies' names."""
        stored, studies = {block.id for block in self.run.blocks}, set()
        for block in blocks:
            studies.add(block.study)
            if block.id not in stored:
                self.add(block)
        return studies

    def finish(self, out_of_time: Sequence[str] = ()) -> None:
        self.run.header.out_of_time = [*out_of_time]
        self.run.header.finished, self.run.header.blocks = True, len(self.run.blocks)
        self._write_header()


@contextmanager
def open_store(folder: Path, overwrite: bool, kinds: Kinds) -> Iterator[Store]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / ".lock").acquire(blocking=False)  # the system frees it if we are killed
    except filelock.Timeout:
        raise InputError(f"another process is measuring into {folder}: wait for it, or choose another --name") from None
    except OSError as error:
        raise InputError(f"{folder} can't be written ({error.strerror}): choose another --out") from error
    with lock:
        try:
            yield Store(folder, overwrite, kinds)
        finally:
            if {path.name for path in folder.iterdir()} == {".lock"}:  # refused before it began
                (folder / ".lock").unlink()
                folder.rmdir()
