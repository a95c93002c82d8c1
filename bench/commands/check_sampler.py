"""Say whether a sampler draws from the right distribution, and exit 1 if it doesn't.

decoder-bench check-sampler my_sampler.py:make
decoder-bench check-sampler llama.cpp --temperature-last

It needs no model. A right sampler fails less than once in 2,000 runs.
"""

import argparse
import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path

from bench import samplers
from bench.commands.options import number
from bench.printable import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sampler", metavar="SAMPLER", help=samplers.HELP)
    parser.add_argument(
        "--temperature-last", action="store_true", help="expect llama.cpp's order: filters, then temperature"
    )
    parser.add_argument("--min-p-first", action="store_true", help="expect vLLM's order: min-p, then top-p")
    parser.add_argument("--seed", type=number(int, 0), default=0, metavar="N", help="for other draws (default: 0)")
    parser.add_argument(
        "--max-vocabulary", type=number(int, 4), metavar="N", help="leave out longer rows, for a slow sampler"
    )
    parser.add_argument("--save-rows", type=Path, metavar="FILE.npz", help="write each failed check's logits")
    parser.add_argument("--json", action="store_true", help="print the verdict as JSON, and nothing else")


def main(args: argparse.Namespace) -> int:
    import numpy as np
    from rich.console import Console
    from rich.progress import track

    from bench.render.as_json import print_json
    from bench.sampler_check import report
    from bench.sampler_check.checks import all_checks
    from bench.sampler_check.verdict import examine, prepared, risk_a_row

    checks, console = prepared(all_checks(), args.seed, args.temperature_last, args.min_p_first), Console(stderr=True)
    shown = track(checks, "Checking", console=console, transient=True, disable=not console.is_terminal)
    with redirect_stdout(sys.stderr):  # what a sampler prints is no part of the verdict
        verdict = examine(samplers.resolve(args.sampler), shown, risk_a_row(checks), args.max_vocabulary)
    if not (verdict.passed or verdict.failures):
        reason = next(iter(verdict.not_checked.values()))
        raise ValueError(f"sampler {args.sampler!r} declines every setting, so nothing was checked: {reason}")
    if args.json:
        print_json(report.as_data(args.sampler, verdict) | {"sha256": samplers.sha256(args.sampler)})
    else:
        print("\n".join(report.lines(args.sampler, verdict)))
        if not verdict.failures:
            print(f"\nTo time it: decoder-bench share --sampler {printable(shlex.quote(args.sampler))}")
    if args.save_rows:
        np.savez(args.save_rows, allow_pickle=False, **{own.check: own.case.logits for own in verdict.failures})
    return int(bool(verdict.failures))
