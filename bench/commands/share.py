"""Measure the sampler's time, and its share of a token.

decoder-bench share --sampler my_sampler.py:make
decoder-bench share --sampler llama.cpp --defaults ollama
decoder-bench share --batch 1,8
decoder-bench share --sampler new.py:make --against old.py:make --max-slowdown 0.05
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bench.commands import measuring
from bench.commands.flags import flag, number
from bench.commands.locations import name_of
from bench.commands.options import Batching, InProcess, Quantising, Temperatures, WithSampler
from bench.errors import InputError
from bench.experiments.share import spec
from bench.experiments.share.analyse import gate_outcome
from bench.experiments.share.declined import declined_arms
from bench.stats.gate import EXIT_STATUS


@dataclass(frozen=True, kw_only=True)
class ShareOptions(InProcess, Quantising, WithSampler, Temperatures, Batching):
    first = "sampler", "model", "batch", "against", "max_slowdown"

    against: str | None = flag(None, "time this and --sampler in turns", "SAMPLER", "sampler")
    max_slowdown: float | None = flag(
        None,
        "exit 1 if --sampler is shown to be slower by more than this, and 3 if it can't tell; 0.05 is 5%%",
        "SHARE",
        type=number(float, 0),
    )


def share(options: ShareOptions) -> int:
    if options.max_slowdown is not None and not options.against:
        raise InputError("--max-slowdown needs --against, the sampler to compare with")
    if options.against and not options.sampler:
        raise InputError("--against needs --sampler, the sampler to compare")
    if options.max_slowdown is not None and options.pairs == 1:
        raise InputError("--max-slowdown needs --pairs 2 or more: one pair gives no interval, so it could never fail")
    choices = options.one_cell()
    studies: Sequence[Any] = spec.plan(choices)
    if options.against:
        studies = [spec.gate(choices, name_of(options, options.against), options.max_slowdown)]
    declined_arms(studies[0], choices.locations)  # refused before a model is loaded
    is_gate = options.max_slowdown is not None
    run = measuring.measure(options, studies, is_open=lambda run: is_gate and gate_outcome(run) == "unresolved")
    return EXIT_STATUS[gate_outcome(run)] if is_gate else 0
