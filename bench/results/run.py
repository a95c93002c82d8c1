"""Read a stored run. docs/results-format.md describes the files."""

import json
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench.plan import Study

FORMAT_VERSION = 1
HEADER_FILE, BLOCKS_FILE, PYPERF_FILE = "run.json", "blocks.jsonl", "pyperf.json"

Block = dict[str, Any]

_HEADER_FIELDS = {"name": str, "command": list, "finished": bool, "conditions": dict, "studies": list}


@dataclass
class Run:
    header: dict[str, Any]
    studies: list[Study]
    blocks: list[Block] = field(default_factory=list)
    _by_study: defaultdict[str, list[Block]] = field(default_factory=lambda: defaultdict(list))

    def add(self, block: Block) -> None:
        self.blocks.append(block)
        self._by_study[block["study"]].append(block)

    @property
    def name(self) -> str:
        return str(self.header["name"])

    @property
    def conditions(self) -> dict[str, Any]:
        return dict(self.header["conditions"])

    @property
    def sets(self) -> dict[str, dict[str, Any]]:
        return dict(self.conditions["sets"])

    def study(self, name: str) -> Study | None:
        return next((study for study in self.studies if study.name == name), None)

    def measured(self, kind: str) -> list[Study]:
        """The studies of a kind that have results, without those that only serve another."""
        return [
            study
            for study in self.studies
            if study.kind == kind and self._by_study[study.name] and not (study.focuses or study.calibrates)
        ]

    def own_blocks(self, study: Study) -> list[Block]:
        return self._by_study[study.name]

    def blocks_of(self, study: Study, prompt_set: str | None = None) -> list[Block]:
        """With those that were added near its crossover."""
        parts = [study, *(other for other in self.studies if other.focuses == study.name)]
        blocks = [block for part in parts for block in self._by_study[part.name]]
        return [block for block in blocks if prompt_set in (None, block.get("set"))]


def checksum(block: Block) -> int:
    return zlib.crc32(json.dumps(block, sort_keys=True).encode())


def _damaged(path: Path, fault: object) -> ValueError:
    return ValueError(f"{path} is damaged ({fault}): restore it, or measure again under another --name")


def _read_header(path: Path) -> tuple[dict[str, Any], list[Study]]:
    try:
        header = json.loads(path.read_bytes())
    except ValueError as error:
        raise _damaged(path, error) from error
    version = header.get("format_version") if isinstance(header, dict) else None
    if not isinstance(version, int) or version < 1:
        raise _damaged(path, "no format_version")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format {version}, newer than this version's {FORMAT_VERSION}: upgrade decoder-bench"
        )
    for name, kind in _HEADER_FIELDS.items():
        if not isinstance(header.get(name), kind):
            raise _damaged(path, f"no {name}")
    if missing := {"machine", "software", "environment", "models", "sets"} - set(header["conditions"]):
        raise _damaged(path, f"no conditions.{min(missing)}")
    try:
        return header, [Study.from_json(study) for study in header["studies"]]
    except (TypeError, KeyError, AttributeError) as error:
        raise _damaged(path, f"a study: {error}") from error


def _read_blocks(path: Path) -> Iterator[Block]:
    # What follows the last newline is a block that a crash cut short. It is measured again on resuming.
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    for number, line in enumerate(lines, 1):
        try:
            block = json.loads(line)
            is_intact = block.pop("crc32") == checksum(block)
        except (ValueError, KeyError, TypeError, AttributeError):
            is_intact = False
        if not is_intact:
            raise _damaged(path, f"line {number}")
        yield block


def read_run(folder: Path) -> Run:
    if not (folder / HEADER_FILE).is_file():
        raise ValueError(f"{folder} is not a run: it has no {HEADER_FILE}. Give a folder such as results/NAME")
    run = Run(*_read_header(folder / HEADER_FILE))
    for block in _read_blocks(folder / BLOCKS_FILE):
        run.add(block)
    if run.header["finished"] and len(run.blocks) != run.header.get("blocks"):
        raise _damaged(folder / BLOCKS_FILE, f"{len(run.blocks)} blocks of {run.header.get('blocks')}")
    return run
