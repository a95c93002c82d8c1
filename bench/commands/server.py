"""Measure the servers that you really run: llama-server, vLLM, SGLang, Ollama, or any with OpenAI's API.

  decoder-bench server http://127.0.0.1:8080/v1 http://127.0.0.1:8081/v1 --prompts requests.jsonl --concurrency 1,4
  decoder-bench server http://127.0.0.1:8080/v1 --prompts edit --save-log answers.jsonl

A log's requests are sent with their own settings, unless a flag overrides them.
Given several servers, it says whether each of the others beats the first, at each load.
With --max-slowdown, the exit status says whether they are too slow, so that a CI job can fail.
Given one, it measures what its settings and its steps cost, for `replay` and `predict`.
A key in OPENAI_API_KEY goes to the first URL's host alone. For others, use --api-key-env.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bench.commands import measuring
from bench.commands.flags import argument, flag, number, numbers
from bench.commands.locations import command_line
from bench.commands.options import Measuring, Temperatures
from bench.commands.servers import MOST_REQUESTS, MOST_STREAMS, Connecting, connect_to, read_workloads
from bench.engines.serving.address import Address
from bench.engines.serving.endpoint import Endpoint
from bench.errors import InputError
from bench.experiments.server import analyse, spec
from bench.experiments.server.log import SavedLog, check_log_path
from bench.experiments.server.measure import tasks
from bench.experiments.server.memory import Memory
from bench.experiments.server.rounds import LiveServers
from bench.experiments.server.servers import label_servers
from bench.experiments.server.workload import Workload
from bench.printable import note
from bench.prompts.catalogue import parse_set
from bench.runs.conditions import conditions_here
from bench.runs.deadline import Deadline
from bench.runs.lifecycle import complete
from bench.runs.records import Study
from bench.runs.store import open_store
from bench.stats.estimates import find
from bench.stats.gate import EXIT_STATUS
from bench.studies import STUDIES


@dataclass(frozen=True, kw_only=True)
class ServerOptions(Measuring, Temperatures, Connecting):
    """The servers"""

    first = "prompts", "temperatures", "concurrency", "minutes", "save_log", "max_slowdown"

    urls: tuple[str, ...] = argument("URL", "the baseline, then any candidates", "url", nargs="+")
    concurrency: tuple[int, ...] = flag(
        (), "requests at once, such as 1,4 (default: 1)", "N", type=numbers(int, 1, MOST_STREAMS), nargs="+"
    )
    save_log: tuple[Path, ...] = flag(
        (), "write the first server's requests and answers; repeat it for the next server's", "FILE", "file", type=Path
    )
    label: tuple[str, ...] = flag((), "what the report calls each server, in their order", "NAME")
    max_slowdown: float | None = flag(
        None,
        "exit 1 if a candidate is shown to be slower by more than this, and 3 if it can't tell; 0.05 is 5%%",
        "SHARE",
        type=number(float, 0),
    )

    @property
    def answers_all(self) -> bool:
        return bool(self.save_log) and not (self.minutes or self.pairs)


def _check(options: ServerOptions) -> None:
    if options.max_slowdown is not None and len(options.urls) == 1:
        raise InputError("--max-slowdown needs a second URL. To compare with an earlier run, use `report OLD NEW`")
    if options.max_slowdown is not None and options.pairs == 1:
        raise InputError("--max-slowdown needs --pairs 2 or more: one pair gives no interval, so it could never pass")
    if options.label and not len(set(filter(str.strip, options.label))) == len(options.label) == len(options.urls):
        raise InputError(f"give --label once for each of the {len(options.urls)} servers, each time with another name")
    logs = [path.expanduser().resolve() for path in options.save_log]
    if len(logs) > len(options.urls) or len(set(logs)) < len(logs):
        raise InputError("give --save-log at most once for each server, each time with another file")
    read = [*(parse_set(typed).path for typed in options.prompts), *options.answers]
    if set(logs) & {path.expanduser().resolve() for path in read}:
        raise InputError("--save-log names a file that is read, which it would replace: choose another")


def _connect(options: ServerOptions, addresses: Sequence[Address], workloads: Sequence[Workload]) -> list[Endpoint]:
    endpoints = connect_to(options, addresses, workloads, Deadline.of(options.minutes, options.started))
    for endpoint in endpoints[1:]:
        endpoint.is_candidate = True
    label_servers([endpoint.server for endpoint in endpoints], options.label)
    return endpoints


def _plan(options: ServerOptions, endpoints: Sequence[Endpoint], workloads: Mapping[str, Workload]) -> list[Study[Any]]:
    first, loads = endpoints[0], sorted(set(options.concurrency or [1]))
    widths = first.engine.width_method(first.client.ask, first.server) if len(endpoints) == 1 else None
    servers = [endpoint.server for endpoint in endpoints]
    studies = spec.for_servers(
        options.choices(), servers, loads, workloads, widths, options.answers_all, options.max_slowdown
    )
    if not (options.pairs or options.answers_all) and any(server.may_remember for server in servers[1:]):
        note(f"A drafter may remember, and there are fresh prompts for {studies[0].most_pairs} pairs at most")
    return studies


def _workloads(options: ServerOptions) -> dict[str, Workload]:
    most = None if options.answers_all else MOST_REQUESTS
    found = read_workloads(options, options.prompts or spec.sets_of(options.choices()), options, most)
    is_in_order = options.answers_all and len(options.urls) == 1
    return {name: replace(workload, is_in_order=is_in_order) for name, workload in found.items()}


def server(options: ServerOptions) -> int:
    addresses, folder = options.addresses(options.urls), options.folder
    _check(options)
    workloads = _workloads(options)
    with open_store(folder, options.overwrite, STUDIES) as store:
        for path in (paths := [path.expanduser() for path in options.save_log]):
            check_log_path(path, may_exist=options.overwrite or store.is_resuming)
        connected = _connect(options, addresses, [*workloads.values()])
        endpoints = {endpoint.server.name: endpoint for endpoint in connected}
        studies = _plan(options, connected, workloads)
        memories = {
            name: Memory(folder.parent, endpoint)
            for name, endpoint in endpoints.items()
            if endpoint.server.may_remember
        }
        logs = {name: SavedLog(path, endpoints[name], store) for name, path in zip(endpoints, paths, strict=False)}
        run = complete(
            store,
            command_line(options),
            studies,
            conditions_here({}, {name: workload.facts for name, workload in workloads.items()}),
            tasks=lambda study, pair: tasks(LiveServers(store.run, endpoints, workloads, logs, memories), study, pair),
            limit_seconds=options.seconds_left(),
        )
    measuring.report(options, run)
    for line in (line for log in logs.values() for line in log.summary()):
        note(line)
    if options.minutes and not run.blocks:
        least = studies[0].least_pairs * options.minutes
        raise InputError(
            f"not one pair of rounds ended within --minutes {options.minutes:g}, so the least is over {least:g} "
            "minutes. Give it more, or lower --concurrency or --max-new-tokens"
        )
    if gate := find(analyse.estimates(run), "gate"):
        return EXIT_STATUS[gate[0].verdict]
    if not find(analyse.estimates(run), "token_ms"):
        raise InputError("no request was answered well enough to time: the warnings say why")
    return 0
