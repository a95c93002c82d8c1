"""Measure the servers that you really run: llama-server, vLLM, SGLang, Ollama, or any with OpenAI's API.

  decoder-bench server http://127.0.0.1:8080/v1 http://127.0.0.1:8081/v1 --prompts requests.jsonl --concurrency 1,4
  decoder-bench server http://127.0.0.1:8080/v1 --prompts edit --save-log answers.jsonl

Given several, it says where each of the others beats the first, by temperature and by load.
Given one, it measures what its sampler and its steps cost, for `replay` and `predict`.
A key in OPENAI_API_KEY goes to the first URL's host alone. For others, use --api-key-env.
"""

import argparse
import os
import shlex
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bench.commands import options
from bench.commands.locations import repeatable
from bench.experiments.server import spec
from bench.experiments.server.address import Address, addresses_of
from bench.runs.plan import Request

if TYPE_CHECKING:
    from bench.experiments.server.endpoint import Endpoint
    from bench.experiments.server.workload import Workload
    from bench.runs.records import Study

_MOST_STREAMS = 512  # each is an open file, and 1,024 is a common limit


def _loads(text: str) -> list[int]:
    return [options.number(int, 1, most=_MOST_STREAMS)(part) for part in text.split(",")]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("urls", nargs="+", metavar="URL", help="the baseline, then any candidates")
    add("--model", action="append", default=[], metavar="NAME", help="the servers' name for it, or one for each")
    add("--concurrency", type=_loads, nargs="+", default=[[1]], metavar="N", help="requests at once, such as 1,4")
    add(
        "--save-log",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="write the first server's requests and answers, for `replay`; repeat it for the next server's",
    )
    add(
        "--api-key-env",
        action="append",
        default=[],
        metavar="NAME",
        help="the variable that holds the servers' key, or one for each ('' for none)",
    )
    seconds = options.number(float, 0, exclusive=True, most=10**6)
    add("--timeout", type=seconds, default=60.0, metavar="SECONDS", help="the longest wait for a token (default: 60)")
    options.add_sampling_arguments(parser)
    options.add_run_arguments(parser)
    parser.set_defaults(draft_model=None, several_models=True)


def _check(args: argparse.Namespace, request: Request) -> None:
    import decoder

    if args.sampler:
        raise ValueError("a server uses its own sampler, so server takes no --sampler")
    if len(args.model) not in (0, 1, len(args.urls)):
        raise ValueError(f"give --model once, or once for each of the {len(args.urls)} servers")
    logs = [path.expanduser().resolve() for path in args.save_log]
    if len(logs) > len(args.urls) or len(set(logs)) < len(logs):
        raise ValueError("give --save-log at most once for each server, each time with another file")
    if set(logs) & {Path(source).expanduser().resolve() for source in (*args.prompts, *args.answers)}:
        raise ValueError("--save-log names a file that is read, which it would replace: choose another")
    decoder.Sampling(**request.sampling)


def _connect(args: argparse.Namespace, addresses: Sequence[Address], chat: bool) -> dict[str, "Endpoint"]:
    from bench.commands.loading import note
    from bench.experiments.server.client import Client, Unusable
    from bench.experiments.server.endpoint import connect
    from bench.experiments.server.tables import ENGINES

    endpoints: dict[str, Endpoint] = {}
    for place, address in enumerate(addresses):
        name = f"{address.shown} ({place + 1})" if address.shown in endpoints else address.shown
        model = args.model[place % len(args.model)] if args.model else None
        try:
            endpoints[name] = connect(Client(address, args.timeout), name, model, chat)
        except Unusable as error:
            raise ValueError(str(error)) from None
        server, endpoints[name].is_candidate = endpoints[name].server, place > 0
        note(f"{name}: {server.model} on {ENGINES[server.engine]}, drafter {server.drafter or 'not known'}")
        if unset := [setting for setting in options.request_of(args).sampling if setting in server.cannot_set]:
            raise ValueError(f"{name} takes no --{unset[0].replace('_', '-')} from a request: leave that flag out")
    return endpoints


def _plan(
    args: argparse.Namespace, endpoints: Sequence["Endpoint"], workloads: Mapping[str, "Workload"]
) -> list["Study[Any]"]:
    from bench.commands.loading import note
    from bench.experiments.server.llama import width_method

    loads = sorted({load for group in args.concurrency for load in group})
    prompts = min((own.facts.prompts for own in workloads.values() if own.facts.origin != "synthetic"), default=0)
    widths = width_method(endpoints[0]) if len(endpoints) == 1 else None
    studies = spec.for_servers(options.request_of(args), [own.server for own in endpoints], loads, prompts, widths)
    if not args.pairs and any(own.server.may_remember for own in endpoints[1:]):
        note(f"A drafter may remember, and there are fresh prompts for {studies[0].most_pairs} pairs at most")
    return studies


def main(args: argparse.Namespace) -> None:
    from bench.commands import measuring
    from bench.commands.loading import note
    from bench.experiments.server.log import Log, check_log_path
    from bench.experiments.server.measure import Site, tasks
    from bench.experiments.server.memory import Memory
    from bench.experiments.server.race import cells
    from bench.experiments.server.workload import workload_of
    from bench.runs.conditions import conditions_here
    from bench.runs.foreign_load import LoadGuard
    from bench.runs.progress import progress_bars
    from bench.runs.schedule import run_studies
    from bench.runs.store import open_store

    addresses = addresses_of(args.urls, args.api_key_env, os.environ)
    shown = {url: address.shown for url, address in zip(args.urls, addresses, strict=True)}
    command = [shown.get(word, word) for word in repeatable(args)]
    request, folder = options.request_of(args), args.out / "results" / measuring.run_name(args)
    _check(args, request)
    sources = measuring.read_sources(args, spec.sets_of(request))
    workloads = {name: workload_of(source, args.chat) for name, source in sources.items()}
    with open_store(folder, args.overwrite) as store:
        for path in map(Path.expanduser, args.save_log):
            check_log_path(path, may_exist=args.overwrite or store.is_resuming)
        endpoints = _connect(args, addresses, any(own.facts.chat for own in workloads.values()))
        studies = _plan(args, [*endpoints.values()], workloads)
        memories = {name: Memory(folder.parent, own) for name, own in endpoints.items() if own.server.may_remember}
        store.begin(command, studies, conditions_here({}, {name: own.facts for name, own in workloads.items()}))
        logs = {
            name: Log(path.expanduser(), endpoints[name], store.run.header, store.is_resuming)
            for name, path in zip(endpoints, args.save_log, strict=False)
        }
        if store.run.blocks:
            note(f"Resuming after {len(store.run.blocks)} stored blocks")
        try:
            with progress_bars() as bars:
                site = Site(store.run, endpoints, workloads, logs, memories)
                run_studies(store, partial(tasks, site), LoadGuard(1), bars, measuring.seconds_left(args))
        except (KeyboardInterrupt, OSError) as stop:
            resume = f"Repeat the command with --name {shlex.quote(folder.name)} to resume."
            stop.add_note(f"What was measured is kept in {folder}. {resume}")
            raise
    measuring.report(args, store.run)
    for log in logs.values():
        for line in log.summary():
            note(line)
    if not cells(store.run):
        raise ValueError("no request was answered well enough to time: the warnings say why")
