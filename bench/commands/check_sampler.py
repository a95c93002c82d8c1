"""Say whether a sampler draws from the right distribution, and exit 1 if it doesn't.

decoder-bench check-sampler my_sampler.py:make
decoder-bench check-sampler llama.cpp --temperature-last

It needs no model. A right sampler fails less than once in 2,000 runs.
"""

import shlex
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.progress import track

from bench.commands.flags import Options, argument, flag, number
from bench.engines.local import samplers
from bench.printable import printable
from bench.render.as_json import print_json
from bench.sampler_check import checks as catalogue
from bench.sampler_check import report
from bench.sampler_check.verdict import examine, prepared, risk_a_row


@dataclass(frozen=True, kw_only=True)
class CheckSamplerOptions(Options):
    """More"""

    first = "temperature_last", "min_p_first", "max_vocabulary", "json"

    sampler: str = argument("SAMPLER", samplers.HELP)
    temperature_last: bool = flag(False, "expect llama.cpp's order: filters, then temperature")
    min_p_first: bool = flag(False, "expect vLLM's order: min-p, then top-p")
    max_vocabulary: int | None = flag(None, "leave out longer rows, for a slow sampler", "N", type=number(int, 4))
    json: bool = flag(False, "print the verdict as JSON, and nothing else")
    seed: int = flag(0, "for other draws (default: 0)", "N", type=number(int, 0))
    save_rows: Path | None = flag(None, "write each failed check's logits", "FILE.npz", type=Path)


def check_sampler(options: CheckSamplerOptions) -> int:
    checks, console = (
        prepared(catalogue.all_checks(), options.seed, options.temperature_last, options.min_p_first),
        Console(stderr=True),
    )
    shown = track(checks, "Checking", console=console, transient=True, disable=not console.is_terminal)
    with redirect_stdout(sys.stderr):  # what a sampler prints is no part of the verdict
        verdict = examine(samplers.resolve(options.sampler), shown, risk_a_row(checks), options.max_vocabulary)
    if not (verdict.passed or verdict.failures):
        reason = next(iter(verdict.not_checked.values()))
        raise ValueError(f"sampler {options.sampler!r} declines every setting, so nothing was checked: {reason}")
    if options.json:
        print_json(report.as_data(options.sampler, verdict) | {"sha256": samplers.sha256(options.sampler)})
    else:
        print("\n".join(report.lines(options.sampler, verdict)))
        if not verdict.failures:
            print(f"\nTo time it: decoder-bench share --sampler {printable(shlex.quote(options.sampler))}")
    if options.save_rows:
        np.savez(options.save_rows, allow_pickle=False, **{own.check: own.case.logits for own in verdict.failures})
    return int(bool(verdict.failures))
