"""Run every experiment, then write the report.

decoder-bench run                  about 25 minutes on two cores
decoder-bench run --preset quick   under 3 minutes, with wide intervals
"""

import argparse

from bench import presets
from bench.commands import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_measuring_arguments(parser, several_models=True)


def main(args: argparse.Namespace) -> None:
    studies = presets.run(options.request_of(args))
    from bench.commands import measuring

    measuring.show(measuring.measure(args, studies))
