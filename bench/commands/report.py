"""Rebuild a report from stored results. Given several runs, set them side by side.

decoder-bench report results/reference
decoder-bench report results/laptop results/server
"""

import argparse
from pathlib import Path

from bench.commands import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", type=Path, nargs="+", metavar="RESULTS_DIR")
    parser.add_argument("--each", action="store_true", help="a report for each run, and no comparison")
    options.add_out_argument(parser)


def main(args: argparse.Namespace) -> None:
    from bench.analysis.findings import Findings
    from bench.printable import printable
    from bench.report.primer import primer
    from bench.report.side_by_side import side_by_side
    from bench.report.write import write_report
    from bench.results.run import read_run

    runs = [(folder.resolve().name, Findings(read_run(folder))) for folder in args.runs]
    if args.each or len(runs) == 1:
        reports = {name: primer(findings) for name, findings in runs}
    else:
        reports = {"-vs-".join(name for name, _ in runs): side_by_side([findings for _, findings in runs])}
    for name, elements in reports.items():
        write_report(elements, args.out / "reports" / name)
        print(printable(str(args.out / "reports" / name / "index.html")))
