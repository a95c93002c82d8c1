"""Measure the servers that you really run: llama-server, vLLM, SGLang, Ollama, or any with OpenAI's API.

  decoder-bench server http://127.0.0.1:8080/v1 http://127.0.0.1:8081/v1 --prompts requests.jsonl --concurrency 1,4
  decoder-bench server http://127.0.0.1:8080/v1 --prompts edit --save-log answers.jsonl

Given several, it says where each of the others beats the first, by temperature and by load.
Given one, it measures what its sampler and its steps cost, for `replay` and `predict`.
A key in OPENAI_API_KEY goes to the first URL's host alone. For others, use --api-key-env.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.commands import measuring
from bench.commands.flags import argument, flag, number, numbers
from bench.commands.locations import command_line
from bench.commands.options import Ladder, Measuring
from bench.engines.serving.address import Address, addresses_of
from bench.engines.serving.client import Client, Unusable
from bench.engines.serving.endpoint import Endpoint, connect
from bench.experiments.server import spec
from bench.experiments.server.log import SavedLog, check_log_path
from bench.experiments.server.measure import Site, tasks
from bench.experiments.server.memory import Memory
from bench.experiments.server.race import cells
from bench.experiments.server.workload import Workload, workload_of
from bench.experiments.table import STUDIES
from bench.printable import note
from bench.runs.conditions import conditions_here
from bench.runs.lifecycle import complete
from bench.runs.records import Study
from bench.runs.run import Run
from bench.runs.store import open_store

_MOST_STREAMS = 512  # each is an open file, and 1,024 is a common limit


@dataclass(frozen=True, kw_only=True)
class ServerOptions(Measuring, Ladder):
    """The servers"""

    first = "prompts", "temperatures", "concurrency", "minutes", "save_log"

    urls: tuple[str, ...] = argument("URL", "the baseline, then any candidates", "url", nargs="+")
    concurrency: tuple[int, ...] = flag(
        (), "requests at once, such as 1,4 (default: 1)", "N", type=numbers(int, 1, _MOST_STREAMS), nargs="+"
    )
    save_log: tuple[Path, ...] = flag(
        (), "write the first server's requests and answers; repeat it for the next server's", "FILE", "file", type=Path
    )
    model: tuple[str, ...] = flag((), "the servers' name for it, or one for each", "NAME", "model")
    api_key_env: tuple[str, ...] = flag((), "the variable that holds their key, or one for each ('' for none)", "NAME")
    timeout: float = flag(
        60.0, "the longest wait for a token (default: 60)", "SECONDS", type=number(float, 0, True, 10**6)
    )


def _check(options: ServerOptions) -> None:
    if len(options.model) not in (0, 1, len(options.urls)):
        raise ValueError(f"give --model once, or once for each of the {len(options.urls)} servers")
    logs = [path.expanduser().resolve() for path in options.save_log]
    if len(logs) > len(options.urls) or len(set(logs)) < len(logs):
        raise ValueError("give --save-log at most once for each server, each time with another file")
    if set(logs) & {Path(source).expanduser().resolve() for source in (*options.prompts, *map(str, options.answers))}:
        raise ValueError("--save-log names a file that is read, which it would replace: choose another")


def _connect(options: ServerOptions, addresses: Sequence[Address], chat: bool) -> dict[str, Endpoint]:
    endpoints: dict[str, Endpoint] = {}
    for place, address in enumerate(addresses):
        name = f"{address.shown} ({place + 1})" if address.shown in endpoints else address.shown
        model = options.model[place % len(options.model)] if options.model else None
        try:
            endpoints[name] = own = connect(Client(address, options.timeout), name, model, chat)
        except Unusable as error:
            raise ValueError(str(error)) from None
        own.is_candidate = place > 0
        note(f"{name}: {own.server.model} on {own.engine.label}, drafter {own.server.drafter or 'not known'}")
        if unset := [setting for setting in options.choices().sampling if setting in own.server.cannot_set]:
            raise ValueError(f"{name} takes no --{unset[0].replace('_', '-')} from a request: leave that flag out")
    return endpoints


def _plan(options: ServerOptions, endpoints: Sequence[Endpoint], workloads: Mapping[str, Workload]) -> list[Study[Any]]:
    first, loads = endpoints[0], sorted(set(options.concurrency or [1]))
    prompts = min((own.facts.prompts for own in workloads.values() if own.facts.origin != "synthetic"), default=0)
    widths = first.engine.width_method(first.client.ask, first.server) if len(endpoints) == 1 else None
    studies = spec.for_servers(options.choices(), [own.server for own in endpoints], loads, prompts, widths)
    if not options.pairs and any(own.server.may_remember for own in endpoints[1:]):
        note(f"A drafter may remember, and there are fresh prompts for {studies[0].most_pairs} pairs at most")
    return studies


def server(options: ServerOptions) -> Run:
    addresses, folder = addresses_of(options.urls, options.api_key_env, os.environ), options.folder
    _check(options)
    sources = measuring.read_sources(options, spec.sets_of(options.choices()))
    workloads = {name: workload_of(source, options.chat) for name, source in sources.items()}
    with open_store(folder, options.overwrite, STUDIES) as store:
        for path in (paths := [path.expanduser() for path in options.save_log]):
            check_log_path(path, may_exist=options.overwrite or store.is_resuming)
        endpoints = _connect(options, addresses, any(own.facts.chat for own in workloads.values()))
        studies = _plan(options, [*endpoints.values()], workloads)
        memories = {name: Memory(folder.parent, own) for name, own in endpoints.items() if own.server.may_remember}
        logs = {name: SavedLog(path, endpoints[name], store) for name, path in zip(endpoints, paths, strict=False)}
        run = complete(
            store,
            command_line(options),
            studies,
            conditions_here({}, {name: own.facts for name, own in workloads.items()}),
            tasks=lambda study, pair: tasks(Site(store.run, endpoints, workloads, logs, memories), study, pair),
            limit_seconds=options.seconds_left(),
        )
    measuring.report(options, run)
    for line in (line for log in logs.values() for line in log.summary()):
        note(line)
    if not cells(run):
        raise ValueError("no request was answered well enough to time: the warnings say why")
    return run
