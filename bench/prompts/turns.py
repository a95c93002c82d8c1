"""Every assistant turn is a request, and counts once however often other requests send it again.

A log comes in any order, so its records wait in a temporary database on disk until all have been seen.
"""

import math
import pickle
import sqlite3
import zlib
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import accumulate, chain, count, groupby, product, takewhile
from typing import Any, NamedTuple

from bench.prompts.prompt import Answer, Message, Prompt, joined

_TABLES = """PRAGMA journal_mode = OFF; CREATE TABLE examples (key PRIMARY KEY, number);
    CREATE TABLE records (number INTEGER PRIMARY KEY, arrival, rank, has_history, pickled);
    CREATE TABLE exchanges (key, is_continued, time, rank, number);
    CREATE TABLE answers (number INTEGER PRIMARY KEY, answer)"""
_RECORDS = "SELECT number, pickled, answer FROM records LEFT JOIN answers USING (number)"
_CANDIDATES = """SELECT number, rowid FROM exchanges WHERE key = ? AND is_continued IN (0, 1) AND time <= ?
    ORDER BY is_continued, time DESC, rank DESC"""


class Last(NamedTuple):
    """A conversation's last request, or a plain prompt."""

    prompt: Prompt
    is_transcript: bool = False  # the answer was only the conversation's closing turn
    response_id: str | None = None  # by which the Responses API links requests
    continues: str | None = None


def _gist(turn: Message) -> int:
    """What stays the same when a client sends a turn back."""
    return hash((turn.role, turn.content.strip(), turn.tool_calls and tuple(call.name for call in turn.tool_calls)))


def _prefixes(turns: Iterable[Message], tools: object) -> list[int]:
    return [*accumulate(map(_gist, turns), lambda *pair: hash(pair), initial=hash(repr(tools)))]


def _keys(prefix: int, asked: Message, said: Message | None, session: str | None) -> list[int]:
    """Ways to know an exchange again, the surest first: all of it, its last two turns, and its prompt alone.

    Clients drop old turns, and change system turns and answers. Each key is tried within its session first.
    """
    keys = [hash((prefix, _gist(said))), hash((_gist(asked), _gist(said))), prefix] if said else [prefix]
    return [hash((key, session)) for key in keys] + keys if session else keys


def _answers_in(turns: tuple[Message, ...], since: int = 0) -> Iterator[tuple[int, Message]]:
    """The latest first, each with where it starts. A greeting that no one asked for is none."""
    start = len(turns)
    asked = next((place for place, turn in enumerate(turns) if turn.role in ("user", "tool")), start)
    for role, group in groupby(reversed(turns[max(asked, since) :]), lambda turn: turn.role):
        start -= len(run := [*group])
        if role == "assistant":
            yield start, joined(run[::-1])


class _Log:
    """Records by their numbers in the file. What is decided of them depends only on what they hold."""

    def __init__(self, database: sqlite3.Connection, records: Iterable[Last]) -> None:
        self._run, arrival = database.execute, 0.0
        self._parents = array("i")  # the record that each continues, or -1
        self._unlogged = array("i")  # the turn from which its history holds answers that no record is for
        for number, (prompt, is_transcript, response_id, continues) in enumerate(records):
            pickled = pickle.dumps((vars(prompt), is_transcript, response_id, continues))
            time, turns, said = prompt.started or prompt.ended or 0, prompt.messages, prompt.answer
            rank = f"{time:020.6f} {len(turns):07} {not said} {prompt.text[:20]} {zlib.crc32(pickled)}"
            arrival = time or arrival  # one with no time keeps its place
            has_history = bool(continues) or "assistant" in [turn.role for turn in turns]
            self._run("INSERT INTO records VALUES (?, ?, ?, ?, ?)", (number, arrival, rank, has_history, pickled))
            prefix = _prefixes(turns, prompt.tools)[-1]
            keys = _keys(prefix, turns[-1], said and said.as_message(), prompt.conversation) if turns else []
            for key in (keys[::3] if is_transcript else keys) + [hash(response_id)] * bool(response_id):
                self._run("INSERT INTO exchanges VALUES (?, 0, ?, ?, ?)", (key, time, rank, number))
            self._parents.append(-1)
            self._unlogged.append(len(turns))

    def _lineage(self, number: int) -> Iterator[int]:
        while number >= 0:
            yield number
            number = self._parents[number]

    def _continue(self, number: int, keys: list[int], started: float | None) -> bool:
        """Seeks a record's parent: among equals, the latest before it that nothing continues yet."""
        for key, latest in product(keys, [started, math.inf] if started else [math.inf]):
            for parent, row in self._run(_CANDIDATES, (key, latest)):
                if number not in self._lineage(parent):
                    self._parents[number] = parent
                    return bool(self._run("UPDATE exchanges SET is_continued = 1 WHERE rowid = ?", [row]))
        return False

    def link(self) -> None:
        """The latest first, so that a record's descendants are known before it seeks its parent."""
        self._run("CREATE INDEX by_key ON exchanges (key, is_continued, time DESC, rank DESC)")
        for (number,) in self._run("SELECT number FROM records WHERE has_history ORDER BY rank DESC"):
            prompt, is_transcript, _, continues = self._load(number)
            turns, prefixes, examples = prompt["messages"], _prefixes(prompt["messages"], prompt["tools"]), []
            self._continue(number, [hash(continues)], prompt["started"])
            for start, said in _answers_in(turns):
                keys = _keys(prefixes[start], turns[start - 1], said, prompt["conversation"])
                if self._continue(number, keys, prompt["started"]):
                    self._run("REPLACE INTO answers VALUES (?, ?)", (self._parents[number], pickle.dumps(said)))
                    break
                if not prompt["token_ids"]:  # which are exact, and the history has none
                    self._unlogged[number], examples = start, examples or [keys[-3]]
            if examples and not is_transcript:  # where several prompts have them, the earliest keeps them
                self._run("REPLACE INTO examples VALUES (?, ?)", (*examples, number))

    def _load(self, number: int) -> Any:
        """A `Last`, with the prompt as its fields, and with any answer that only a later history holds."""
        _, pickled, said = self._run(f"{_RECORDS} WHERE number = ?", [number]).fetchone()
        last = pickle.loads(pickled)
        last[0]["answer"] = last[0]["answer"] or (said and Answer.of(pickle.loads(said)))
        return last

    def _earlier_requests(self, number: int, prompt: dict[str, Any]) -> Iterator[Prompt]:
        prefixes = _prefixes(prompt["messages"], prompt["tools"])
        for start, said in _answers_in(prompt["messages"], self._unlogged[number]):
            key, turns = hash((prefixes[start], _gist(said))), prompt["messages"][:start]
            if self._run("SELECT 1 FROM examples WHERE key = ? AND number != ?", (key, number)).fetchone():
                return
            text = next(turn.content for role in ("user", "tool") for turn in reversed(turns) if turn.role == role)
            times = {"started": turns[-1].time if said.time else None, "ended": said.time}
            yield Prompt(**prompt | times | {"text": text, "messages": turns, "answer": Answer.of(said)})

    def requests(self, skipped: Counter[str]) -> Iterator[Prompt]:
        """By time, or else as in the file, but never before the request that they continue."""
        names: list[str | None] = [None] * len(self._parents)  # of the conversations of those that have gone out
        unnamed = count(1)
        for (newest,) in self._run("SELECT number FROM records ORDER BY arrival, number"):
            for number in [*takewhile(lambda number: names[number] is None, self._lineage(newest))][::-1]:
                (prompt, is_transcript, *links), parent = self._load(number), self._parents[number]
                name, turns = prompt["conversation"], prompt["messages"]
                # Some gateways make up an id for each request, so a shared history counts for more.
                name = names[parent] if parent >= 0 and not (name and is_transcript) else name
                names[number] = name = name or (f"#{next(unnamed)}" if turns or any(links) else "")
                prompt["conversation"] = name or None
                if self._unlogged[number] < len(turns):
                    yield from [*self._earlier_requests(number, prompt)][::-1]
                if prompt["text"].strip() or prompt["answer"] or prompt["token_ids"] or turns[-1].role == "tool":
                    yield Prompt(**prompt)
                else:
                    skipped["empty prompt"] += 1


def requests_in(records: Iterable[Last], skipped: Counter[str]) -> Iterator[Prompt]:
    """Plain prompts pass straight through, until a record has turns, links or a time."""
    for first in (records := iter(records)):
        if not ((prompt := first.prompt).messages or any(first[2:]) or prompt.started or prompt.ended):
            yield prompt
            continue
        with closing(sqlite3.connect("", check_same_thread=False)) as database:
            (log := _Log(database.executescript(_TABLES).connection, chain([first], records))).link()
            yield from log.requests(skipped)
