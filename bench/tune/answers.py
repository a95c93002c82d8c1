"""The answers that settings are chosen on, as the server's own token ids."""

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
from bench.tune.rig import steady_turn

LEAST_CONVERSATIONS = 8


def halves(workload: Workload) -> tuple[Workload, Workload]:
    """One to choose on, in the log's order, and one to time on. A conversation falls in one of them."""
    units = [visit[0].prompt.conversation or number for number, visit in enumerate(workload.sessions)]
    if len(distinct := list(dict.fromkeys(units))) < LEAST_CONVERSATIONS:
        raise InputError(
            f"the log has {len(distinct)} distinct requests or conversations. It needs {LEAST_CONVERSATIONS}, and "
            "better 200: settings are chosen on half of them, and timed on the rest"
        )
    chosen = set(random.Random(0).sample(distinct, len(distinct) // 2))
    first, second = (
        [visit for unit, visit in zip(units, workload.sessions, strict=True) if (unit in chosen) == is_first]
        for is_first in (True, False)
    )
    return replace(workload, sessions=first), replace(workload, sessions=second)


def _as_streamed(logged: Answer) -> Streamed:
    calls = (json.dumps(call.as_dict()["function"]) for call in logged.tool_calls)
    return Streamed(
        text="\n".join(filter(None, (logged.reasoning, logged.text, *calls))), finish_reason=logged.finish_reason
    )


@dataclass
class Answers:
    """They hold users' text, as ids, so they are never stored."""

    endpoint: Endpoint
    workload: Workload
    visit_seconds: list[float] = field(default_factory=list)
    _records: dict[int, dict[str, Any]] = field(default_factory=dict)  # by their entries' ids

    def _add(self, entry: Entry, question: Request, answer: Streamed) -> None:
        ids: tuple[Sequence[int], Sequence[int]] = answer.prompt_token_ids, answer.token_ids
        if not all(ids):
            # Reasoning and tool calls are taken as plain text, which is near enough to choose on.
            as_text = replace(answer, text=answer.written, reasoning="", tool_calls=[], token_ids=[])
            ids = self.endpoint.engine.tokenise_again(self.endpoint.client.ask, question, as_text) or ids
        if all(ids) and not answer.response.fault:
            self._records[id(entry)] = {
                "prompt_token_ids": list(ids[0]),
                "token_ids": list(ids[1]),
                "max_tokens": question.max_tokens,
                "conversation_id": entry.prompt.conversation,
            }

    def _write(self, positions: Sequence[int], load: int) -> float:
        """Returns the server's seconds for each visit."""
        traffic = Traffic([self.workload.requests(own, None, WHOLE_ANSWER) for own in positions], load)
        turn, answers = steady_turn(self.endpoint, traffic)
        entries = [entry for own in positions for entry in self.workload.at(own)]
        for written in zip(entries, traffic.requests, answers, strict=True):
            self._add(*written)
        return turn.seconds / len(positions)

    def _take_logged(self, position: int) -> bool:
        """Whether the log has that visit's answers."""
        visit = self.workload.at(position)
        for entry, question in zip(visit, self.workload.requests(position, None, WHOLE_ANSWER), strict=True):
            if logged := entry.prompt.answer:
                ids = {"prompt_token_ids": list(entry.prompt.token_ids), "token_ids": list(logged.token_ids)}
                self._add(entry, question, replace(_as_streamed(logged), **ids))  # type: ignore[arg-type]
        return any(id(entry) in self._records for entry in visit)

    def gather(self, loads: Sequence[int], seconds: float) -> None:
        """A few at each load, to learn the pace. Then in a random order, while the time lasts."""
        deadline, positions = time.monotonic() + seconds, iter(range(len(self.workload.sessions)))
        for load in loads:
            self.visit_seconds.append(self._write([next(positions, own) for own in range(max(2, load))], load))
        waiting: list[int] = []
        for position in positions if self.endpoint.engine.has_rules else ():
            waiting += [] if self._take_logged(position) else [position]
            if len(waiting) == 4 * loads[-1]:
                self._write(waiting, loads[-1])
                waiting = []
            if time.monotonic() + len(waiting) * self.visit_seconds[-1] > deadline:
                break
        if waiting:
            self._write(waiting, loads[-1])

    def in_order(self) -> Iterator[dict[str, Any]]:
        return (self._records[id(entry)] for entry in self.workload.entries if id(entry) in self._records)

    def usual_context(self) -> int:
        """The tokens before a step halfway through an answer."""
        lengths = [len(own["prompt_token_ids"]) + len(own["token_ids"]) / 2 for own in self._records.values()]
        return round(median(lengths or [0]))
