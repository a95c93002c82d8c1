"""`--save-log`: one server's requests and answers, a line each, as `replay` reads them."""

import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench.engines.records import Request, Streamed
from bench.engines.serving.endpoint import Endpoint
from bench.engines.settings import ORDERS
from bench.errors import InputError
from bench.experiments.server.workload import Entry
from bench.render.words import counted
from bench.runs.store import Store, write_atomically, writing_in


def _response(request: Request, answer: Streamed) -> dict[str, Any]:
    optional = {"reasoning_content": answer.reasoning, "tool_calls": answer.tool_calls}
    message = {"role": "assistant", "content": answer.text} | {name: value for name, value in optional.items() if value}
    choice = {"message": message} if "messages" in request.content else {"text": answer.text}
    usage = {"prompt_tokens": answer.response.prompt_tokens, "completion_tokens": answer.response.tokens}
    return {"choices": [{"index": 0, **choice, "finish_reason": answer.finish_reason}], "usage": usage}


def check_log_path(path: Path, may_exist: bool) -> None:
    """Before anything is deleted or sent."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a folder or a device: give --save-log a file's name")
    if path.exists() and not may_exist:
        raise InputError(f"{path} exists: give --save-log another file, or replace it with --overwrite")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and all(os.access(place, os.W_OK) for place in (folder, path) if place.exists())):
        raise InputError(f"{path} can't be written: give --save-log another file")


class SavedLog:
    """A file that is there already stays as it is until there is an answer to replace it."""

    def __init__(self, path: Path, endpoint: Endpoint, store: Store) -> None:
        self._path, self._endpoint, self._ids = path.resolve(), endpoint, set[str]()
        self._recounted = 0  # answers whose text, tokenised again, has another length than the server counted
        self._run = hashlib.sha256(
            json.dumps([store.folder.name, store.started, endpoint.server.name]).encode()
        ).hexdigest()[:12]
        if store.is_resuming and path.exists():
            self._resume()

    def _resume(self) -> None:
        start = json.dumps({"run": self._run}).removesuffix("}").encode()
        *lines, torn = self._path.read_bytes().split(b"\n")
        if not (all(line.startswith(start) for line in lines) and start.startswith(torn[: len(start)])):
            raise InputError(f"{self._path} is not this run's log: give --save-log another file")
        try:
            self._ids = {json.loads(line)["id"] for line in lines}
        except (ValueError, LookupError) as error:
            raise InputError(f"{self._path} is damaged: give --save-log another file") from error
        os.truncate(self._path, self._path.stat().st_size - len(torn))

    def summary(self) -> Iterator[str]:
        if not self._ids:
            yield f"Log: there was no answer, so {self._path} was not written."
            return
        yield f"Log: {self._path} has {counted(len(self._ids), 'answer')}."
        if self._recounted:
            yield f"Tokenised again, {self._recounted} came to another length than the server counted."

    def add(self, identity: str, entry: Entry, request: Request, answer: Streamed, prompt_set: str) -> None:
        if answer.response.fault or identity in self._ids:
            return
        settings = {name: value for name, value in request.settings.items() if name not in ORDERS}
        body = {**request.extra, **request.content, **settings, "max_tokens": request.max_tokens}
        line: dict[str, Any] = {"run": self._run, "id": identity, "category": entry.prompt.category or prompt_set}
        line |= {"conversation_id": entry.prompt.conversation} if entry.prompt.conversation else {}
        line |= {"request": body, "response": _response(request, answer)}
        ids = answer.prompt_token_ids, answer.token_ids
        if again := self._endpoint.engine.tokenise_again(self._endpoint.client.ask, request, answer):
            ids = again
            self._recounted += len(ids[1]) != answer.response.tokens
            line["retokenised"] = True
        if all(ids):
            line |= {"prompt_token_ids": ids[0], "token_ids": ids[1], "max_tokens": request.max_tokens}
        if self._ids:
            with writing_in(self._path.parent), self._path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(line) + "\n")
        else:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self._path, json.dumps(line) + "\n")
        self._ids.add(identity)
