"""Rebuild a report from stored results. Given several runs, set them side by side.

decoder-bench report results/reference
decoder-bench report results/laptop results/server
"""

import os
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.commands.flags import Options, argument, flag
from bench.errors import InputError
from bench.printable import printable
from bench.render import write
from bench.report.primer import write_pages
from bench.report.side_by_side import side_by_side
from bench.studies import open_run

_LONGEST_NAME = 200  # bytes; file systems allow 255


@dataclass(frozen=True, kw_only=True)
class ReportOptions(Options):
    first = "each", "out"

    runs: tuple[Path, ...] = argument("RESULTS_DIR", "such as results/NAME", type=Path, nargs="+")
    each: bool = flag(False, "a report for each run, and no comparison")
    out: Path = flag(Path(), "the root of reports/ (default: here)", "DIR", type=Path)


def _name(folders: Sequence[Path], taken: list[str]) -> str:
    """One that the file system takes, and that no other report of this command has."""
    name = base = "-vs-".join(folder.resolve().name for folder in folders)
    if len(os.fsencode(name)) > _LONGEST_NAME:
        name = base = f"{name[:45]}-{zlib.crc32(os.fsencode(name)):08x}"
    copies = 1
    while name in taken:
        copies += 1
        name = f"{base}-{copies}"
    taken.append(name)
    return name


def report(options: ReportOptions) -> None:
    taken, faults = list[str](), []
    for folders in [(folder,) for folder in options.runs] if options.each else [options.runs]:
        target = options.out / "reports" / _name(folders, taken)
        try:
            runs = [open_run(folder) for folder in folders]
        except ValueError as fault:
            faults.append(str(fault))
            continue
        if len(runs) > 1:
            write.write_report(side_by_side(runs), target)
        else:
            write_pages(runs[0], target)
        print(printable(str(target / "index.html")))
    if faults:
        raise InputError(". ".join(faults))
