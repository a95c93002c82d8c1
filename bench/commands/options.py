"""Flags that several commands share."""

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench import samplers
from bench.commands.locations import locations_of, name_of
from bench.commands.prompts import add_reading_arguments
from bench.engine_defaults import ENGINE_DEFAULTS, ORDERS, SETTINGS
from bench.prompts.catalogue import set_names
from bench.runs.plan import PRESETS, SMALL, Request

_MOST_TOGETHER = 64


def number(kind: type, least: float, exclusive: bool = False, most: float = math.inf) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            value = kind(text)
        except ValueError:
            value = math.nan
        if not (least < value if exclusive else least <= value) or value == math.inf:
            what = "whole" if kind is int else "finite"
            raise argparse.ArgumentTypeError(
                f"must be a {what} number {'above' if exclusive else 'of at least'} {least}, not {text!r}"
            )
        if value > most:
            raise argparse.ArgumentTypeError(f"must be at most {most:,}, not {text!r}")
        return value

    return parse


def _temperatures(text: str) -> list[float]:
    return [number(float, 0)(part) for part in text.split(",")]


def _batches(text: str) -> tuple[int, ...]:
    return tuple(sorted({number(int, 1, most=_MOST_TOGETHER)(part) for part in text.split(",")}))


def add_batch_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--batch", type=_batches, default=(), metavar="N", help="sequences decoded together, such as 1,8 (default: 1)"
    )


def add_model_arguments(parser: argparse.ArgumentParser, several: bool = False) -> None:
    group = parser.add_argument_group("model")
    more = "; repeat it for several" if several else ""
    group.add_argument(
        "--model", action="append", default=[], help=f"a hub id, folder or .gguf file (default: {SMALL}){more}"
    )
    group.add_argument("--draft-model", metavar="MODEL", help="a smaller model with the same tokenizer")
    group.add_argument("--backend", choices=("auto", "native", "transformers", "llama.cpp"), default="auto")
    group.add_argument("--device", default="cpu", help="such as cuda (default: cpu)")
    group.add_argument("--dtype", choices=("float32", "float16", "bfloat16"), help="default: as stored")
    group.add_argument("--weights", choices=("q8_0",), help="quantise the weights at load, on backend native")
    group.add_argument(
        "--threads", type=number(int, 1), metavar="N", help="all the cores to use, the sampler's included"
    )
    group.add_argument("--context-length", type=number(int, 2), metavar="N", help="default: the model's")
    parser.set_defaults(several_models=several)


def add_sampling_arguments(parser: argparse.ArgumentParser, one_temperature: bool = False) -> None:
    group = parser.add_argument_group("sampling")
    if one_temperature:
        group.add_argument(
            "--temperature", type=number(float, 0), metavar="T", help="unset values are the checkpoint's"
        )
    else:
        group.add_argument(
            "--temperatures", type=_temperatures, nargs="+", metavar="T", help="the ladder, such as 0.2,0.7,1"
        )
    group.add_argument("--sampler", help=samplers.HELP)
    group.add_argument("--defaults", choices=ENGINE_DEFAULTS, help="that engine's settings and order, under any flags")
    for name, off in SETTINGS.items():
        flag = "--" + name.replace("_", "-")
        if off is False:
            group.add_argument(flag, action="store_const", const=True, help=ORDERS[name])
        else:
            group.add_argument(flag, type=type(off), metavar="X", help=f"{off:g} turns it off")
    group.add_argument("--max-new-tokens", type=number(int, 2), metavar="N")


def add_run_arguments(parser: argparse.ArgumentParser, prompts: bool = True) -> None:
    if prompts:
        parser.add_argument(
            "--prompts", action="extend", nargs="+", default=[], metavar="SET", help="shipped names, files or folders"
        )
    add_reading_arguments(parser)
    group = parser.add_argument_group("run")
    group.add_argument("--preset", choices=PRESETS, default="default")
    length = group.add_mutually_exclusive_group()
    length.add_argument(
        "--minutes", type=number(float, 0, True, 10**6), metavar="M", help="time to spend: more gives tighter intervals"
    )
    length.add_argument(
        "--pairs", type=number(int, 1), metavar="N", help="(prompt, seed) pairs a cell, however long they take"
    )
    group.add_argument("--name", help="the run's name (default: the date and time); repeat it to resume")
    group.add_argument("--overwrite", action="store_true", help="replace a run of that name")
    group.add_argument("--json", action="store_true", help="print the findings as JSON, and nothing else")
    add_out_argument(group)


def add_out_argument(parser: Any) -> None:
    parser.add_argument(
        "--out", type=Path, default=Path(), metavar="DIR", help="the root of results/ and reports/ (default: here)"
    )


def add_measuring_arguments(
    parser: argparse.ArgumentParser, several_models: bool = False, prompts: bool = True
) -> None:
    add_model_arguments(parser, several_models)
    add_sampling_arguments(parser)
    add_run_arguments(parser, prompts)


def models_of(args: argparse.Namespace) -> tuple[str, ...]:
    if len(args.model) > 1 and not args.several_models:
        raise ValueError(f"{args.command} takes one --model, not {len(args.model)}")
    return tuple(dict.fromkeys(name_of(args, model) for model in args.model))


def given_settings(args: argparse.Namespace) -> dict[str, Any]:
    flags = {name: getattr(args, name) for name in SETTINGS if getattr(args, name) is not None}
    order = {"min_p_first": True} if args.defaults == "vllm" else {}
    return (SETTINGS | ENGINE_DEFAULTS[args.defaults] | order if args.defaults else {}) | flags


def switched_on(settings: dict[str, Any]) -> dict[str, Any]:
    found = {name: value for name, value in settings.items() if name in SETTINGS and value != SETTINGS[name]}
    if not {"min_p", "top_p"} <= found.keys():  # then their order makes no difference
        found.pop("min_p_first", None)
    return found


def refuse_several(args: argparse.Namespace) -> None:
    """For a command that measures one prompt set at one temperature."""
    for flag, values in (("--prompts", args.prompts), ("--temperatures", request_of(args).temperatures)):
        if len(values) > 1:
            raise ValueError(f"{args.command} takes one of {flag}, not {len(values)}: run it once for each")


def request_of(args: argparse.Namespace) -> Request:
    return Request(
        preset=args.preset,
        models=models_of(args),
        draft_model=args.draft_model and name_of(args, args.draft_model),
        sampler=args.sampler and name_of(args, args.sampler),
        defaults=args.defaults,
        sampling=switched_on(given_settings(args)),
        temperatures=tuple(sorted({rung for group in getattr(args, "temperatures", None) or () for rung in group})),
        sets=tuple(set_names(args.prompts)),
        max_new_tokens=args.max_new_tokens,
        batches=getattr(args, "batch", ()),
        minutes=args.minutes,
        pairs=args.pairs,
        locations=locations_of(args),
    )
