"""Check the instrument on this machine's clock. Exits 1 unless every check passes."""

import argparse

from bench import presets
from bench.commands import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_measuring_arguments(parser)


def main(args: argparse.Namespace) -> int:
    studies = presets.selfcheck(options.request_of(args))
    from bench.analysis.selfcheck import self_checks
    from bench.commands import measuring

    findings = measuring.measure(args, studies)
    measuring.show(findings)
    return int(any(check.status != "passed" for check in self_checks(findings.curves)))
