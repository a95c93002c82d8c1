"""The runs that each release stored, and the figures that it gave for them."""

import csv
import re
from pathlib import Path

RELEASE = Path(__file__).parent / "d016277"
RELEASES = RELEASE.parent
RUNS = sorted(path.parent for path in RELEASES.glob("*/*/run.json"))


def figures(text):
    """The columns of a report's CSV table that hold numbers."""
    names, *rows = csv.reader(text.splitlines(keepends=True))
    columns = {name: [row[index] for row in rows] for index, name in enumerate(names)}
    return {
        name: " ".join(cells)
        for name, cells in columns.items()
        if any(cells) and all(re.fullmatch(r"-?(inf|[\d.]+(e[-+]\d+)?)|", cell) for cell in cells)
    }
