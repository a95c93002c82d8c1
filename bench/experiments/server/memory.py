"""Which prompts a server has met since it started. A drafter that remembers can draft its earlier answer to them."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from bench.engines.serving.endpoint import Endpoint
from bench.errors import InputError
from bench.experiments.server.spec import PROMPTS_SENT
from bench.experiments.server.workload import digest
from bench.fields import Record
from bench.runs.store import write_atomically

_SOME_TRAFFIC = 256  # tokens: more than a try by hand or a few warm-ups


class _Sent(Record):
    work: int = 0  # the server's own count, when we last used it
    has_other_traffic: bool = False
    prompts: set[str] = set()


class Memory:
    def __init__(self, results: Path, endpoint: Endpoint) -> None:
        identity = endpoint.client.address.base, endpoint.model, endpoint.server.version, endpoint.server.configuration
        self._endpoint, self._path = endpoint, results / PROMPTS_SENT / f"{digest(identity)}.json"
        try:
            self._sent = msgspec.json.decode(self._path.read_bytes(), type=_Sent) if self._path.exists() else _Sent()
        except msgspec.DecodeError as error:
            raise InputError(f"{self._path} is damaged: delete it, and restart {endpoint.server.name}") from error
        if (work := endpoint.earlier_work) is not None:
            if work < self._sent.work:  # it was restarted
                self._sent = _Sent()
            self._sent.has_other_traffic |= work > self._sent.work + _SOME_TRAFFIC

    @property
    def has_other_traffic(self) -> bool:
        """Then it may have met any prompt."""
        return self._sent.has_other_traffic

    def has_met(self, content: Mapping[str, Any]) -> bool:
        return digest(content) in self._sent.prompts

    def add(self, contents: Iterable[Mapping[str, Any]]) -> None:
        self._sent.prompts.update(map(digest, contents))
        self._sent.work = self._endpoint.work() or self._sent.work
        self._path.parent.mkdir(exist_ok=True)
        write_atomically(self._path, msgspec.json.encode(self._sent).decode())
