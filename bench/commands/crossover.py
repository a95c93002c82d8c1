"""Find the temperature at which a strategy stops paying.

decoder-bench crossover --prompts filler my_prompts.jsonl
decoder-bench crossover --on-miss cancel --top-p 0.9
decoder-bench crossover --strategy draft --model BIG --draft-model SMALL
"""

import argparse

from bench import presets
from bench.commands import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--strategy",
        choices=("optimistic", "lookup", "draft"),
        help="default: draft with --draft-model, else optimistic",
    )
    parser.add_argument("--on-miss", choices=("wait", "cancel"), help="spend all the time on this one mode")
    options.add_measuring_arguments(parser)


def main(args: argparse.Namespace) -> None:
    strategy = args.strategy or ("draft" if args.draft_model else "optimistic")
    for flag, value, its_strategy in (
        ("--on-miss", args.on_miss, "optimistic"),
        ("--draft-model", args.draft_model, "draft"),
    ):
        if value and strategy != its_strategy:
            raise ValueError(f"{flag} goes with --strategy {its_strategy}, not {strategy}")
    studies = presets.crossover(options.request_of(args), strategy, args.on_miss)
    from bench.commands import measuring

    measuring.show(measuring.measure(args, studies))
