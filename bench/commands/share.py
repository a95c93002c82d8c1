"""Measure the sampler's time, and its share of a token.

decoder-bench share --sampler my_sampler.py:make
decoder-bench share --sampler llama.cpp --defaults ollama
decoder-bench share --batch 1,8
decoder-bench share --sampler new.py:make --against old.py:make --max-slowdown 0.05
"""

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from bench.commands import options
from bench.commands.locations import name_of
from bench.experiments.share import spec

if TYPE_CHECKING:
    from bench.runs.run import Run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_measuring_arguments(parser, several_models=True)
    options.add_batch_argument(parser)
    group = parser.add_argument_group("one sampler against another")
    group.add_argument("--against", metavar="SAMPLER", help="time this and --sampler in turns")
    group.add_argument(
        "--max-slowdown",
        type=options.number(float, 0),
        metavar="SHARE",
        help="exit 1 if --sampler is shown to be slower by more than this, and 3 if it can't tell; 0.05 is 5%%",
    )


def main(args: argparse.Namespace) -> int:
    if args.max_slowdown is not None and not args.against:
        raise ValueError("--max-slowdown needs --against, the sampler to compare with")
    if args.against and not args.sampler:
        raise ValueError("--against needs --sampler, the sampler to compare")
    if args.max_slowdown is not None and args.pairs == 1:
        raise ValueError("--max-slowdown needs --pairs 2 or more: one pair gives no interval, so it could never fail")
    options.refuse_several(args)
    request = options.request_of(args)
    studies: Sequence[Any] = spec.plan(request)
    if args.against:
        studies = [spec.contest(request, name_of(args, args.against), args.max_slowdown)]
    elif max(request.batches, default=1) > 1:
        studies = [spec.by_batch(request)]
    from bench.commands.measuring import measure
    from bench.experiments.share.declined import declined_arms
    from bench.experiments.share.gate import gate_of

    def exit_status(run: "Run") -> int:
        gate = gate_of(run)
        return gate.exit_status if gate else 0 if args.max_slowdown is None else 3

    declined_arms(studies[0], request.locations)  # refused before a model is loaded
    return exit_status(measure(args, studies, is_open=lambda run: exit_status(run) == 3))
