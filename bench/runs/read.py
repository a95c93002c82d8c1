"""Read a stored run, and refuse one that is damaged. docs/results-format.md describes the files."""

import json
import operator
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import Any

import msgspec

from bench.errors import InputError
from bench.fields import Size
from bench.runs import migrations
from bench.runs.conditions import differences
from bench.runs.records import BLOCKS_FILE, FORMAT_VERSION, HEADER_FILE, PYPERF_FILE, Block, Header, Study
from bench.runs.run import Run

Kinds = Collection[type[Study[Any]]]


class _Version(msgspec.Struct):
    format_version: Size


class _Stamp(msgspec.Struct):
    id: str
    study: str
    wall_seconds: float
    crc32: int


def checksum(block: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(block, sort_keys=True).encode())


@contextmanager
def _checking(path: Path, place: str = "") -> Iterator[None]:
    try:
        yield
    except (ValueError, RecursionError, msgspec.ValidationError) as fault:
        remedy = "restore it, or measure again under another --name"
        raise InputError(f"{path} is damaged ({place}{fault}): {remedy}") from fault


def _check_names(header: Header[Study[Any]]) -> None:
    kinds = {study.name: study.kind for study in header.studies}
    if len(kinds) < len(header.studies):
        raise ValueError("two studies have one name")
    for study in header.studies:
        unknown = {*study.models, study.draft_model if study.models else None} - {*header.conditions.models, None}
        unknown |= set(study.sets) - set(header.conditions.sets)
        if study.builds_on and kinds.get(study.builds_on) != study.kind:
            unknown.add(study.builds_on)
        if unknown:
            raise ValueError(f"study {study.name!r} names {unknown.pop()!r}, which the run doesn't have")


def _read_header(path: Path, kinds: Kinds) -> Header[Study[Any]]:
    with _checking(path):
        stored = json.loads(path.read_bytes())
        version = msgspec.convert(stored, _Version).format_version
    if version > FORMAT_VERSION:
        newer = f"format {version}, newer than this version's {FORMAT_VERSION}"
        raise InputError(f"{path} has {newer}: upgrade decoder-bench")
    with _checking(path):
        stored = migrations.header(stored, version)
        any_study: Any = reduce(operator.or_, kinds)
        header = msgspec.convert(stored, Header[any_study])
        # Every field is written, so one that a default had to fill in was lost.
        if lost := differences(stored, json.loads(json.dumps(msgspec.to_builtins(header))), absent="absent"):
            raise InputError(f"{lost[0][0]} is {lost[0][1]}")
        _check_names(header)
    return header


def _read_block(line: bytes, studies: dict[str, Study[Any]], version: int) -> Block:
    stored = json.loads(line)
    study = studies.get(migrations.study_name(msgspec.convert(stored, _Stamp).study, version))
    if stored.pop("crc32") != checksum(stored):
        raise ValueError("its checksum is wrong")
    block = study and msgspec.convert(migrations.block(stored, study.kind, version), study.block_type)
    if not (study and block and study.allows(block)):
        raise ValueError(f"it doesn't fit the plan, so the damage may be in {HEADER_FILE}")
    return block


def _read_blocks(path: Path, header: Header[Study[Any]]) -> list[Block]:
    # What follows the last newline is a block that a crash cut short. It is measured again on resuming.
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    studies, blocks = {study.name: study for study in header.studies}, dict[str, Block]()
    for number, line in enumerate(lines, 1):
        with _checking(path, f"line {number}: "):
            block = _read_block(line, studies, header.format_version)
            if blocks.setdefault(block.id, block) != block:  # a mere copy counts once
                raise ValueError("an earlier line has other results for the same block")
    with _checking(path):
        if header.finished and len(blocks) != header.blocks:
            raise ValueError(f"{len(blocks)} blocks, where {HEADER_FILE} counts {header.blocks}")
    return list(blocks.values())


def _check_pyperf(path: Path) -> None:
    import pyperf

    with _checking(path):
        try:
            pyperf.BenchmarkSuite.loads(path.read_text(encoding="utf-8"))
        except (LookupError, TypeError, AttributeError) as fault:
            raise ValueError(f"pyperf can't read it: {fault!r}") from fault


def read_run(folder: Path, kinds: Kinds) -> Run:
    if not (folder / HEADER_FILE).is_file():
        raise InputError(f"{folder} is not a run: it has no {HEADER_FILE}. Give a folder such as results/NAME")
    header = _read_header(folder / HEADER_FILE, kinds)
    if (folder / PYPERF_FILE).exists():
        _check_pyperf(folder / PYPERF_FILE)
    return Run(header, _read_blocks(folder / BLOCKS_FILE, header))
