"""The family table in docs/library.md, which tells these tests what to expect."""

import re
from dataclasses import dataclass
from pathlib import Path

REAL, TINY, REFUSED = "real weights", "tiny checkpoint", "refused"
PLAIN_ONLY = "`Plain` only"
NO_WINDOW = "ignores the sliding window"
SHORT_ONLY = "refused past the original context: `longrope`"
ROUNDS_YARN = "rounds YaRN's range"


@dataclass(frozen=True)
class Cell:
    family: str
    backend: str
    status: str
    notes: tuple[str, ...]

    def __str__(self):
        return f"{self.family} on {self.backend}"


def _cells():
    page = (Path(__file__).parents[2] / "docs" / "library.md").read_text(encoding="utf-8")
    lines = re.search(r"^\| Family \|.*?\n\n", page, re.MULTILINE | re.DOTALL)[0].strip().splitlines()
    (_, *backends), _, *rows = ([text.strip() for text in line.strip("|").split("|")] for line in lines)
    for family, *texts in rows:
        for backend, text in zip(backends, texts, strict=True):
            status, *notes = text.split("; ")
            if status.startswith(f"{REFUSED}: "):
                status, notes = REFUSED, [status.removeprefix(f"{REFUSED}: "), *notes]
            yield Cell(family, backend.strip("`"), status, tuple(notes))


CELLS = list(_cells())
