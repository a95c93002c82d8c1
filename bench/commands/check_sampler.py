"""Say whether a sampler, or a running server, draws from the right distribution, and exit 1 if it doesn't.

decoder-bench check-sampler my_sampler.py:make
decoder-bench check-sampler llama.cpp --temperature-last
decoder-bench check-sampler http://127.0.0.1:8081/v1 --prompts requests.jsonl
decoder-bench check-sampler http://127.0.0.1:8081/v1 --against http://127.0.0.1:8080/v1 --temperature 0.8 --min-p 0.05

It loads no model. A correct sampler fails less than once in 2,000 runs, and a correct server less than once in 100.
It exits 3 if a server can't be tested with the settings that were asked for.
"""

import random
import shlex
import sys
import time
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec import to_builtins
from rich.console import Console
from rich.progress import track

from bench.commands.flags import Options, argument, device_name, flag, number
from bench.commands.options import Filtering
from bench.commands.reading import PromptReading
from bench.commands.servers import MOST_STREAMS, Connecting, connect_to, read_workloads
from bench.engines.local import samplers
from bench.engines.settings import ORDERS
from bench.errors import InputError
from bench.printable import note, printable
from bench.render import terminal
from bench.render.as_json import print_json
from bench.runs.deadline import Deadline
from bench.sampler_check import checks as catalogue
from bench.sampler_check import report
from bench.sampler_check.case import draws_batches
from bench.sampler_check.examine import Examination, alpha_per_row, examine, prepared

_USUAL_SETS = ("edit", "chat")
_JUDGING_SECONDS = 8  # reserved for scoring the last answer and for the statistics
_LEAST_MINUTES = 0.5  # for a slow server's first answer
_STATUSES = {"right": 0, "wrong": 1, "untested": 3}


@dataclass(frozen=True, kw_only=True)
class ServerOptions(Connecting, PromptReading):
    """A server"""

    against: str | None = flag(None, "a second server with no speculation, to score the answers", "URL", "url")
    prompts: tuple[str, ...] = flag((), "a log or other sets (default: edit chat)", "SET", "file", nargs="+")
    temperature: float | None = flag(None, "default: as logged, or 0.8", "T", type=number(float, 0))
    concurrency: int = flag(1, "requests at once (default: 1)", "N", type=number(int, 1, most=MOST_STREAMS))
    minutes: float = flag(3.0, "more time finds smaller errors (default: 3)", "M", type=number(float, 0, True, 10**6))


@dataclass(frozen=True, kw_only=True)
class SamplerOptions(Options):
    """A sampler"""

    max_vocabulary: int | None = flag(None, "leave out longer rows, for a slow sampler", "N", type=number(int, 4))
    seed: int = flag(0, "change it for other random draws (default: 0)", "N", type=number(int, 0))
    device: str = flag("cpu", "where the logits are, for a sampler that takes tensors", type=device_name)
    save_rows: Path | None = flag(None, "write each failed check's logits", "FILE.npz", type=Path)


@dataclass(frozen=True, kw_only=True)
class CheckSamplerOptions(ServerOptions, SamplerOptions, Filtering):
    """More"""

    first = "prompts", "against", "temperature", "temperature_last", "json"

    sampler: str = argument("SAMPLER|URL", f"a server's URL, or {samplers.HELP}")
    json: bool = flag(False, "print the verdict as JSON, and nothing else")


def _check_server(options: CheckSamplerOptions) -> int:
    from bench.sampler_check.served import words
    from bench.sampler_check.served.verdict import ANSWER_TOKENS, check_server

    started, urls = time.monotonic(), [options.sampler, *filter(None, [options.against])]
    addresses = options.addresses(urls)
    workloads = [*read_workloads(options, options.prompts or _USUAL_SETS, options).values()]
    endpoint, *others = connect_to(
        options, addresses, workloads, Deadline.of(max(options.minutes, _LEAST_MINUTES), started)
    )
    against, scorer = next(iter(others), None), endpoint.engine.logprob_scorer
    if against and not (scorer.scores_others and against.server.engine == endpoint.server.engine):
        raise InputError("--against must be a llama-server, a vLLM or an SGLang, like the one that is checked")
    least = f", or up to {_LEAST_MINUTES:g} for the first" * (options.minutes < _LEAST_MINUTES)
    note(f"Writing and scoring answers for {options.minutes:g} minutes{least}")
    temperature = options.settings().get("temperature")
    requests = [
        request for workload in workloads for request in workload.for_a_check(temperature, scorer.usual_temperature)
    ]
    random.shuffle(requests)
    seconds = 60 * options.minutes - (time.monotonic() - started) - _JUDGING_SECONDS
    most_tokens = options.max_new_tokens or ANSWER_TOKENS
    check, openings = check_server(endpoint, against, requests, options.concurrency, seconds, most_tokens=most_tokens)
    if options.json:
        print_json({"server": endpoint.server.name, "summary": str(words.headline(check))} | to_builtins(check))
    else:
        terminal.show([words.headline(check), *words.details(check, openings)])
    return _STATUSES[check.verdict]


def _examine(options: CheckSamplerOptions) -> Examination:
    sampler, chosen, console = samplers.resolve(options.sampler), catalogue.all_checks(), Console(stderr=True)
    if draws_batches(sampler, (check.cases[0].sampling for check in chosen), options.device):
        chosen += catalogue.batch_checks()
    checks = prepared(chosen, options.seed, options.temperature_last, options.min_p_first)
    shown = track(checks, "Checking", console=console, transient=True, disable=not console.is_terminal)
    return examine(sampler, shown, alpha_per_row(checks), options.max_vocabulary, options.device)


def check_sampler(options: CheckSamplerOptions) -> int:
    if "://" in options.sampler:
        options.refuse(SamplerOptions, since="a server is checked")
        return _check_server(options)
    settings = [name for name in Filtering.__dataclass_fields__ if name not in ORDERS]
    options.refuse(ServerOptions, *settings, since="a sampler is checked at every setting, and with no prompts")
    with redirect_stdout(sys.stderr):  # what a sampler prints is no part of the verdict
        verdict = _examine(options)
    if not (verdict.passed or verdict.failures):
        reason = next(iter(verdict.not_checked.values()))
        raise InputError(f"sampler {options.sampler!r} declines every setting, so nothing was checked: {reason}")
    if options.json:
        print_json(report.as_data(options.sampler, verdict) | {"sha256": samplers.sha256(options.sampler)})
    else:
        print("\n".join(report.lines(options.sampler, verdict)))
        if not verdict.failures:
            words = ["--sampler", options.sampler, *["--device", options.device] * (options.device != "cpu")]
            print(f"\nTo time it: decoder-bench share {printable(shlex.join(words))}")
    if options.save_rows:
        rows = {failure.check: failure.case.logits for failure in verdict.failures}
        np.savez(options.save_rows, allow_pickle=False, **rows)
    return int(bool(verdict.failures))
