"""Rebuild a report from stored results. Given several runs, say what changed from the first.

decoder-bench report results/reference
decoder-bench report results/laptop results/server
decoder-bench report results/last-week results/today --max-slowdown 0.1
"""

import os
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.commands.flags import Options, argument, flag, number
from bench.errors import InputError
from bench.printable import note, printable
from bench.render import as_json, terminal, write
from bench.report.pages import as_data, write_pages
from bench.report.side_by_side import SideBySide
from bench.runs.run import Run
from bench.stats.gate import EXIT_STATUS
from bench.studies import open_run

_LONGEST_NAME = 200  # bytes; file systems allow 255


@dataclass(frozen=True, kw_only=True)
class ReportOptions(Options):
    first = "each", "max_slowdown", "json", "out"

    runs: tuple[Path, ...] = argument("RESULTS_DIR", "such as results/NAME", type=Path, nargs="+")
    each: bool = flag(False, "a report for each run, and no comparison")
    max_slowdown: float | None = flag(
        None,
        "exit 1 if the second run is shown to be slower by more than this, and 3 if it can't tell; 0.1 is 10%%",
        "SHARE",
        type=number(float, 0),
    )
    json: bool = flag(False, "print the findings as JSON, and nothing else")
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


def _rebuild(run: Run, target: Path, options: ReportOptions) -> None:
    if options.json:
        as_json.print_json(as_data(run))
    write_pages(run, target)


def _compare(runs: Sequence[Run], target: Path, options: ReportOptions) -> int:
    compared = SideBySide(runs, options.max_slowdown)
    if options.json:
        as_json.print_json(compared.as_data())
    else:
        terminal.show(compared.summary())
    write.write_report(compared.page(), target)
    return EXIT_STATUS[compared.gate.outcome] if compared.gate else 0


def report(options: ReportOptions) -> int:
    if options.max_slowdown is not None and (options.each or len(options.runs) != 2):
        raise InputError("--max-slowdown compares two runs: give the old one and then the new one, without --each")
    if options.json and options.each and len(options.runs) > 1:
        raise InputError("--json prints one report, and --each makes several: ask for one run at a time")
    taken, faults, status = list[str](), [], 0
    for folders in [(folder,) for folder in options.runs] if options.each else [options.runs]:
        target = options.out / "reports" / _name(folders, taken)
        try:
            runs = [open_run(folder) for folder in folders]
        except ValueError as fault:
            faults.append(str(fault))
            continue
        if len(runs) > 1:
            status = _compare(runs, target, options)
        else:
            _rebuild(runs[0], target, options)
        if options.json:
            note(f"Report: {target / 'index.html'}")
        else:
            print(printable(str(target / "index.html")))
    if faults:
        raise InputError(". ".join(faults))
    return status
