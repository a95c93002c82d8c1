"""Measure the sampler's time, and its share of a token.

decoder-bench share --sampler transformers
"""

import argparse

from bench import presets
from bench.commands import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_measuring_arguments(parser, several_models=True)


def main(args: argparse.Namespace) -> None:
    studies = presets.share(options.request_of(args))
    from bench.commands import measuring

    measuring.show(measuring.measure(args, studies))
