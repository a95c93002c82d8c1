"""What the commands that talk to servers share."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bench.commands.flags import Options, flag, number
from bench.commands.options import Filtering, switched_on
from bench.commands.reading import FileLayout, PromptReading
from bench.engines.serving.address import Address, addresses_of
from bench.engines.serving.client import Client, Unusable
from bench.engines.serving.endpoint import Endpoint, connect
from bench.engines.settings import SETTINGS
from bench.errors import InputError
from bench.experiments.server.workload import Overrides, Workload, workload_of
from bench.printable import note
from bench.prompts.catalogue import is_named, parse_set, set_names
from bench.prompts.encoded import read_source
from bench.runs.deadline import Deadline, OutOfTime

MOST_STREAMS = 512  # each is an open file, and 1,024 is a common limit
MOST_REQUESTS = 5000  # a larger log is sampled


def timeout_flag() -> Any:
    return flag(60.0, "the longest wait for a token (default: 60)", "SECONDS", type=number(float, 0, True, 10**6))


@dataclass(frozen=True, kw_only=True)
class Connecting(Options):
    """The connection"""

    model: tuple[str, ...] = flag((), "the servers' name for it, or one for each", "NAME", "model")
    api_key_env: tuple[str, ...] = flag((), "the variable that holds their key, or one for each ('' for none)", "NAME")
    timeout: float = timeout_flag()

    def addresses(self, urls: Sequence[str]) -> list[Address]:
        if len(self.model) not in (0, 1, len(urls)):
            raise InputError(f"give --model once, or once for each of the {len(urls)} servers")
        return addresses_of(urls, self.api_key_env, os.environ)


def read_workloads(
    options: PromptReading, sources: Sequence[str], flags: Filtering, most: int | None = MOST_REQUESTS
) -> dict[str, Workload]:
    if all(map(is_named, sources)):
        options.refuse(FileLayout, since="no prompt set is a file")
    given = {name: value for name, value in flags.settings().items() if name in SETTINGS}
    reading, overrides = options.read_options(), Overrides(given, flags.max_new_tokens)
    return {
        name: workload_of(
            read_source(name, source, reading, options.chat, most), parse_set(source).chat_or(options.chat), overrides
        )
        for name, source in set_names(sources).items()
    }


def connect_to(
    options: Connecting, addresses: Sequence[Address], workloads: Sequence[Workload], deadline: Deadline
) -> list[Endpoint]:
    endpoints: dict[str, Endpoint] = {}
    for place, address in enumerate(addresses):
        name = f"{address.shown} ({place + 1})" if address.shown in endpoints else address.shown
        model = options.model[place % len(options.model)] if options.model else None
        try:
            endpoint = connect(
                Client(address, options.timeout, deadline),
                name,
                model,
                any(workload.facts.chat for workload in workloads),
            )
        except Unusable as error:
            raise InputError(str(error)) from None
        except OutOfTime:
            raise InputError(f"--minutes ran out before {name} had answered one short request") from None
        endpoints[name] = endpoint
        server = endpoint.server
        note(f"{name}: {server.model} on {endpoint.engine.label}, drafter {server.drafter or 'not known'}")
        given = switched_on({**workloads[0].overrides.settings})
        if unset := [setting for setting in given if setting in server.cannot_set]:
            raise InputError(f"{name} takes no --{unset[0].replace('_', '-')} from a request: leave that flag out")
        refusals = (endpoint.engine.refusal(entry.content) for workload in workloads for entry in workload.entries)
        if refusal := next(filter(None, refusals), None):
            raise InputError(f"{name} {refusal}")
    return [*endpoints.values()]
