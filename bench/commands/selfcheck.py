"""Check the instrument on this machine's clock. Exits 1 if a check fails, and 3 if it is too noisy to say."""

import argparse

from bench.commands import options
from bench.experiments.selfcheck import spec


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_measuring_arguments(parser)


def main(args: argparse.Namespace) -> int:
    from bench.commands.measuring import measure
    from bench.experiments.selfcheck.analyse import self_checks
    from bench.experiments.speedup.analyse import all_curves

    options.refuse_several(args)
    run = measure(args, spec.checks(options.request_of(args)))
    statuses = [check.status for check in self_checks(all_curves(run))]
    return 1 if "failed" in statuses else 0 if statuses == ["passed"] * 3 else 3
