"""`--save-log`: one server's requests and answers, a line each, as `replay` reads them."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench.experiments.server.dialects import Question
from bench.experiments.server.endpoint import Endpoint
from bench.experiments.server.llama import token_ids
from bench.experiments.server.stream import Answer
from bench.render.words import counted

_LINE_START = b'{"id": '


def _response(question: Question, answer: Answer) -> dict[str, Any]:
    optional = {"reasoning_content": answer.reasoning, "tool_calls": list(answer.tool_calls.values())}
    message = {"role": "assistant", "content": answer.text} | {name: own for name, own in optional.items() if own}
    choice = {"message": message} if "messages" in question.content else {"text": answer.text}
    usage = {"prompt_tokens": answer.reply.prompt_tokens, "completion_tokens": answer.reply.tokens}
    return {"choices": [{"index": 0, **choice, "finish_reason": answer.finish_reason}], "usage": usage}


@dataclass
class Log:
    path: Path
    endpoint: Endpoint
    ids: set[str] = field(default_factory=set)
    recounted: int = 0  # answers whose text, tokenised again, has another length than the server counted

    def begin(self, resuming: bool) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch()
        whole_lines, _, torn = (self.path.read_bytes() if resuming else b"").rpartition(b"\n")
        with suppress(ValueError, LookupError, TypeError):
            self.ids = {json.loads(line)["id"] for line in whole_lines.splitlines()}
        if not _LINE_START.startswith(torn[: len(_LINE_START)]) or (whole_lines and not self.ids):
            raise ValueError(f"{self.path} is not this run's log: give --save-log another file")
        os.truncate(self.path, len(whole_lines) + bool(whole_lines))

    def summary(self) -> Iterator[str]:
        yield f"Log: {self.path} has {counted(len(self.ids), 'answer')}."
        if self.recounted:
            yield f"Tokenised again, {self.recounted} came to another length than the server counted."

    def add(self, identity: str, question: Question, answer: Answer, category: str) -> None:
        if answer.reply.fault or identity in self.ids:
            return
        request = {**question.content, **question.settings, "seed": question.seed, "max_tokens": question.max_tokens}
        line: dict[str, Any] = {
            "id": identity,
            "category": category,
            "request": request,
            "response": _response(question, answer),
        }
        ids: tuple[list[int], list[int]] | None = answer.prompt_token_ids, answer.token_ids
        if self.endpoint.server.engine == "llama.cpp":
            ids = token_ids(self.endpoint.client, question, answer)
            self.recounted += ids is not None and len(ids[1]) != answer.reply.tokens
        if ids and all(ids):
            line |= {"prompt_token_ids": ids[0], "token_ids": ids[1], "max_tokens": question.max_tokens}
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(line) + "\n")
        self.ids.add(identity)
