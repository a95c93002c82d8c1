"""The answers that drafters are chosen on, as the server's own token ids."""

import json
import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import median
from typing import Any

from bench.engines.records import Request, Streamed, Traffic
from bench.engines.serving.endpoint import Endpoint
from bench.errors import InputError
from bench.experiments.server.workload import Entry, Workload
from bench.prompts.prompt import Answer
from bench.runs.plan import WHOLE_ANSWER
from bench.tune.rounds import send_warm

_LEAST_CONVERSATIONS = 8
_SESSIONS_FOR_EACH_PLACE = 4  # in one batch, so that the load holds for most of it


def halves(workload: Workload) -> tuple[Workload, Workload]:
    """One to choose on, in the log's order, and one to time on. A conversation falls in one of them."""
    units = [session[0].prompt.conversation or number for number, session in enumerate(workload.sessions)]
    if len(distinct := list(dict.fromkeys(units))) < _LEAST_CONVERSATIONS:
        raise InputError(
            f"the log has {len(distinct)} distinct requests or conversations. It needs {_LEAST_CONVERSATIONS}, and "
            "better 200: settings are chosen on half of them, and timed on the rest"
        )
    chosen = set(random.Random(0).sample(distinct, len(distinct) // 2))
    first, second = (
        [session for unit, session in zip(units, workload.sessions, strict=True) if (unit in chosen) == is_first]
        for is_first in (True, False)
    )
    return replace(workload, sessions=first), replace(workload, sessions=second)


def _as_streamed(logged: Answer, prompt_ids: Sequence[int]) -> Streamed:
    calls = (json.dumps(call.as_dict()["function"]) for call in logged.tool_calls)
    return Streamed(
        text="\n".join(filter(None, (logged.reasoning, logged.text, *calls))),
        finish_reason=logged.finish_reason,
        prompt_token_ids=list(prompt_ids),
        token_ids=list(logged.token_ids),
    )


@dataclass
class Answers:
    """They hold users' text, as ids, so they are never stored."""

    endpoint: Endpoint
    workload: Workload
    _records: dict[int, dict[str, Any]] = field(default_factory=dict)  # by the `id` of their entries

    def _add(self, entry: Entry, request: Request, answer: Streamed) -> None:
        ids: tuple[Sequence[int], Sequence[int]] = answer.prompt_token_ids, answer.token_ids
        if not all(ids):
            # Reasoning and tool calls are taken as plain text, which is near enough to choose on.
            as_text = replace(answer, text=answer.written, reasoning="", tool_calls=[], token_ids=[])
            ids = self.endpoint.engine.tokenise_again(self.endpoint.client.ask, request, as_text) or ids
        if all(ids) and not answer.response.fault:
            self._records[id(entry)] = {
                "prompt_token_ids": list(ids[0]),
                "token_ids": list(ids[1]),
                "max_tokens": request.max_tokens,
                "conversation_id": entry.prompt.conversation,
            }

    def add(self, positions: Sequence[int], traffic: Traffic, answers: Sequence[Streamed]) -> None:
        entries = [entry for position in positions for entry in self.workload.at(position)]
        for answered in zip(entries, traffic.requests, answers, strict=True):
            self._add(*answered)

    def _write(self, positions: Sequence[int], load: int) -> None:
        traffic = Traffic([self.workload.requests(position, None, WHOLE_ANSWER) for position in positions], load)
        self.add(positions, traffic, send_warm(self.endpoint, traffic)[1])

    def _has(self, position: int) -> bool:
        """Whether that session has been answered, here or in the log."""
        session = self.workload.at(position)
        for entry, request in zip(session, self.workload.requests(position, None, WHOLE_ANSWER), strict=True):
            if logged := entry.prompt.answer:
                self._add(entry, request, _as_streamed(logged, entry.prompt.token_ids))
        return any(id(entry) in self._records for entry in session)

    def gather(self, load: int, session_seconds: float, seconds: float) -> None:
        """In a random order, while the time lasts."""
        deadline, waiting = time.monotonic() + seconds, list[int]()
        for position in range(len(self.workload.sessions)):
            if time.monotonic() + len(waiting) * session_seconds > deadline:
                break
            if not self._has(position):
                waiting.append(position)
            if len(waiting) == _SESSIONS_FOR_EACH_PLACE * load:
                self._write(waiting, load)
                waiting = []
        if waiting:
            self._write(waiting, load)

    def __len__(self) -> int:
        return len(self._records)

    def in_order(self) -> Iterator[dict[str, Any]]:
        return (self._records[id(entry)] for entry in self.workload.entries if id(entry) in self._records)

    def usual_context(self) -> int:
        """The tokens before a step halfway through an answer."""
        lengths = [len(record["prompt_token_ids"]) + len(record["token_ids"]) / 2 for record in self._records.values()]
        return round(median(lengths or [0]))
