"""Every assistant turn is a request, and counts once however often other requests send it again.

A log comes in any order, so its records wait in a temporary database on disk until all have been seen.
"""

import math
import pickle
import sqlite3
import zlib
from array import array
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import accumulate, chain, count, groupby, product
from typing import Any, NamedTuple

from bench.prompts.prompt import Answer, Message, Prompt, joined

_TABLES = """PRAGMA journal_mode = OFF; CREATE TABLE records (number INTEGER PRIMARY KEY, arrival, pickled);
    CREATE TABLE exchanges (key, is_continued, time, rank, number);
    CREATE TABLE examples (key PRIMARY KEY, number); CREATE TABLE answers (number INTEGER PRIMARY KEY, answer);
    CREATE INDEX by_arrival ON records (arrival)"""
_RECORDS = "SELECT number, pickled, answer FROM records LEFT JOIN answers USING (number) "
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
    return hash((turn.role, turn.content.strip(), turn.tool_call_id, *[call.name for call in turn.tool_calls]))


def _exchanges(prompt: Prompt, turns: tuple[Message, ...]) -> Iterator[tuple[int, Message, list[int]]]:
    """Each answer that was asked for, the latest first, with where it starts and three keys to know it again by.

    Clients drop old turns, and change system turns and answers. So the keys, the surest first, are of the whole
    exchange, of its last two turns, and of its prompt alone.
    """
    before = [*accumulate(map(_gist, turns), lambda *pair: hash(pair), initial=hash(repr(prompt.tools)))]
    asked = next((place for place, turn in enumerate(turns) if turn.role in ("user", "tool")), start := len(turns))
    for role, group in groupby(reversed(turns[asked:]), lambda turn: turn.role):
        start -= len(run := [*group])
        if role == "assistant":
            gist = _gist(said := joined(run[::-1]))
            yield start, said, [hash((before[start], gist)), hash((_gist(turns[start - 1]), gist)), before[start]]


def _session_first(keys: list[int], prompt: Prompt) -> list[int]:
    return [hash((key, prompt.conversation)) for key in keys if prompt.conversation] + keys


class _Log:
    """Records by their numbers in the file. What is decided of them depends only on what they hold."""

    def __init__(self, database: sqlite3.Connection, records: Iterable[Last]) -> None:
        self._run, arrival, has_history = database.executescript(_TABLES).connection.execute, 0.0, False
        self._unlogged = array("i")  # for each, the turn from which its history holds answers that no record is for
        for number, last in enumerate(records):
            arrival = last.prompt.started or last.prompt.ended or arrival  # one with no time keeps its place
            self._run("INSERT INTO records VALUES (?, ?, ?)", (number, arrival, pickle.dumps(tuple(last))))
            has_history |= bool(last.continues) or "assistant" in [turn.role for turn in last.prompt.messages]
            self._unlogged.append(len(last.prompt.messages))
        self._parents = array("i", [-1]) * len(self._unlogged)  # the record that each continues
        for number, pickled in self._run("SELECT number, pickled FROM records WHERE ?", [has_history]):
            self._index(number, Last(*pickle.loads(pickled)), zlib.crc32(pickled))
        self._run("CREATE INDEX by_key ON exchanges (key, is_continued, time DESC, rank DESC)")
        # The latest first, so that a record's descendants are known before it seeks its parent.
        for (number,) in self._run("SELECT DISTINCT number FROM exchanges ORDER BY rank DESC"):
            self._link(number, self._load(number))

    def _load(self, number: int, stored: Any = None) -> Last:
        record, answer = stored or self._run(_RECORDS + "WHERE number = ?", [number]).fetchone()[1:]
        last = Last(*pickle.loads(record))
        last.prompt.answer = last.prompt.answer or (answer and pickle.loads(answer))  # from a later history
        return last

    def _index(self, number: int, last: Last, crc: int) -> None:
        prompt, time, said = last.prompt, last.prompt.started or last.prompt.ended or 0, last.prompt.answer or Answer()
        rank = f"{time:020.6f} {len(prompt.messages):07} {not prompt.answer} {prompt.text:.20} {said.text:.20} {crc}"
        *_, keys = next(_exchanges(prompt, (*prompt.messages, said.as_message())), [[]])
        keys = _session_first(keys[:1] if last.is_transcript else keys if prompt.answer else keys[2:], prompt)
        for key in (*keys, hash(last.response_id or None)):
            self._run("INSERT INTO exchanges VALUES (?, 0, ?, ?, ?)", (key, time, rank, number))

    def _continues(self, number: int, keys: list[int], started: float | None) -> bool:
        """Seeks a record's parent: among equals, the latest before it that nothing continues yet."""
        for key, latest in product(keys, [started, math.inf] if started else [math.inf]):
            for parent, row in self._run(_CANDIDATES, (key, latest)):
                ancestor = parent
                while ancestor not in (number, -1):
                    ancestor = self._parents[ancestor]
                if ancestor != number:
                    self._parents[number] = parent
                    return bool(self._run("UPDATE exchanges SET is_continued = 1 WHERE rowid = ?", [row]))
        return False

    def _link(self, number: int, last: Last) -> None:
        prompt, examples = last.prompt, list[int]()
        self._continues(number, [hash(last.continues)] * bool(last.continues), prompt.started)
        for start, said, keys in _exchanges(prompt, prompt.messages):
            if self._continues(number, _session_first(keys, prompt), prompt.started):
                self._run("REPLACE INTO answers VALUES (?, ?)", (self._parents[number], pickle.dumps(Answer.of(said))))
                break
            if not prompt.token_ids:  # which are exact, and the history has none
                self._unlogged[number], examples = start, examples or keys[:1]
        if examples and not last.is_transcript:  # where several prompts have them, the earliest keeps them
            self._run("REPLACE INTO examples VALUES (?, ?)", (*examples, number))

    def _earlier_requests(self, number: int, prompt: Prompt) -> Iterator[Prompt]:
        for start, said, keys in _exchanges(prompt, prompt.messages):
            shared = self._run("SELECT 1 FROM examples WHERE key = ? AND number != ?", (keys[0], number)).fetchone()
            if shared or start < self._unlogged[number]:
                return
            turns, answer = prompt.messages[:start], Answer.of(said)
            text = next(turn.content for role in ("user", "tool") for turn in reversed(turns) if turn.role == role)
            started = turns[-1].time if said.time else None
            yield replace(prompt, text=text, messages=turns, answer=answer, started=started, ended=said.time)

    def requests(self) -> Iterator[Prompt]:
        """By time, or else as in the file, but never before the request that they continue."""
        names, unnamed = list[str | None]([None]) * len(self._parents), count(1)  # None until a record has gone out
        for newest, *stored in self._run(_RECORDS + "ORDER BY arrival, number"):
            lineage = [newest] if names[newest] is None else []
            while lineage and (parent := self._parents[lineage[-1]]) >= 0 and names[parent] is None:
                lineage.append(parent)
            for number in reversed(lineage):
                prompt, is_transcript, *links = self._load(number, stored if number == newest else None)
                # Some gateways make up an id for each request, so a shared history counts for more.
                if (parent := self._parents[number]) >= 0 and not (is_transcript and prompt.conversation):
                    prompt.conversation = names[parent]
                if not prompt.conversation and (prompt.messages or any(links)):
                    prompt.conversation = f"#{next(unnamed)}"
                names[number] = prompt.conversation or ""
                if self._unlogged[number] < len(prompt.messages):
                    yield from [*self._earlier_requests(number, prompt)][::-1]
                yield prompt


def requests_in(records: Iterable[Last]) -> Iterator[Prompt]:
    """Plain prompts pass straight through, until a record has turns, links or a time."""
    for first in (records := iter(records)):
        if not ((prompt := first.prompt).messages or any(first[2:]) or prompt.started or prompt.ended):
            yield prompt
            continue
        with closing(sqlite3.connect("", check_same_thread=False)) as database:
            yield from _Log(database, chain([first], records)).requests()
