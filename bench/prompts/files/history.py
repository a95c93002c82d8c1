"""Link a log's requests into conversations, so that each assistant turn is a request exactly once.

A chat client sends the whole history with every request. An assistant turn in that history may have a record of its
own, which is then the parent of this one. If it has none, it becomes a request here. Records may come in any order, so
they wait in a temporary SQLite database until all have been seen.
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


class Logged(NamedTuple):
    """The request that a record is for. Its history may hold earlier ones."""

    prompt: Prompt
    is_transcript: bool = False  # the record has no response, and the answer is its conversation's closing turn
    response_id: str | None = None  # the Responses API links requests by these two ids
    previous_response_id: str | None = None

    @property
    def has_links(self) -> bool:
        return bool(self.response_id or self.previous_response_id)


def _fingerprint(turn: Message) -> int:
    """A hash of the parts that stay the same when a client sends a turn back."""
    return hash((turn.role, turn.content.strip(), turn.tool_call_id, *[call.name for call in turn.tool_calls]))


def _exchanges(prompt: Prompt, turns: tuple[Message, ...]) -> Iterator[tuple[int, Message, list[int]]]:
    """Each answer among the turns, the latest first, with its index and three keys that identify it.

    Clients drop old turns, and edit system turns and answers. So the keys, from the most reliable, hash the whole
    conversation up to the answer, only its last two turns, and only its prompt.
    """
    prefixes = [*accumulate(map(_fingerprint, turns), lambda *pair: hash(pair), initial=hash(repr(prompt.tools)))]
    start = len(turns)
    first_input = next((index for index, turn in enumerate(turns) if turn.role in ("user", "tool")), start)
    for role, group in groupby(reversed(turns[first_input:]), lambda turn: turn.role):
        start -= len(run := [*group])
        if role == "assistant":
            mark = _fingerprint(answer := joined(run[::-1]))
            keys = [hash((prefixes[start], mark)), hash((_fingerprint(turns[start - 1]), mark)), prefixes[start]]
            yield start, answer, keys


def _same_session_first(keys: list[int], prompt: Prompt) -> list[int]:
    return [hash((key, prompt.conversation)) for key in keys if prompt.conversation] + keys


class _Log:
    """Records are numbered as in the file, but how they are linked depends only on what they hold."""

    def __init__(self, database: sqlite3.Connection, records: Iterable[Logged]) -> None:
        self._sql = database.executescript(_TABLES).connection.execute
        # For each record, the index from which the answers in its history have no record of their own.
        self._unlogged = array("i")
        arrival, has_history = 0.0, False
        for number, logged in enumerate(records):
            prompt = logged.prompt
            arrival = prompt.started or prompt.ended or arrival  # a record with no time keeps its place
            self._sql("INSERT INTO records VALUES (?, ?, ?)", (number, arrival, pickle.dumps(tuple(logged))))
            has_history |= bool(logged.previous_response_id) or "assistant" in [turn.role for turn in prompt.messages]
            self._unlogged.append(len(prompt.messages))
        self._parents = array("i", [-1]) * len(self._unlogged)  # the record that each continues
        for number, pickled in self._sql("SELECT number, pickled FROM records") if has_history else ():
            self._index(number, Logged(*pickle.loads(pickled)), zlib.crc32(pickled))
        self._sql("CREATE INDEX by_key ON exchanges (key, is_continued, time DESC, rank DESC)")
        # The latest first, so that a record's descendants are known before its parent is looked for.
        for (number,) in self._sql("SELECT DISTINCT number FROM exchanges ORDER BY rank DESC"):
            self._link(number, self._load(number))

    def _load(self, number: int, stored: Any = None) -> Logged:
        record, answer = stored or self._sql(_RECORDS + "WHERE number = ?", [number]).fetchone()[1:]
        logged = Logged(*pickle.loads(record))
        logged.prompt.answer = logged.prompt.answer or (answer and pickle.loads(answer))  # found in a later history
        return logged

    def _index(self, number: int, logged: Logged, crc: int) -> None:
        """Files a record under the keys of its answer. `rank` orders records by content, and not by place."""
        prompt = logged.prompt
        time, answer = prompt.started or prompt.ended or 0, prompt.answer or Answer()
        rank = f"{time:020.6f} {len(prompt.messages):07} {not prompt.answer} {prompt.text:.20} {answer.text:.20} {crc}"
        *_, keys = next(_exchanges(prompt, (*prompt.messages, answer.as_message())), [[]])
        keys = _same_session_first(keys[:1] if logged.is_transcript else keys if prompt.answer else keys[2:], prompt)
        for key in (*keys, hash(logged.response_id or None)):
            self._sql("INSERT INTO exchanges VALUES (?, 0, ?, ?, ?)", (key, time, rank, number))

    def _find_parent(self, number: int, keys: list[int], started: float | None) -> bool:
        """Among the records with one of these keys, it prefers the latest earlier one that has no child yet."""
        for key, latest in product(keys, [started, math.inf] if started else [math.inf]):
            for parent, row in self._sql(_CANDIDATES, (key, latest)):
                ancestor = parent
                while ancestor not in (number, -1):
                    ancestor = self._parents[ancestor]
                if ancestor != number:  # or the link would close a cycle
                    self._parents[number] = parent
                    self._sql("UPDATE exchanges SET is_continued = 1 WHERE rowid = ?", [row])
                    return True
        return False

    def _link(self, number: int, logged: Logged) -> None:
        prompt, example_key = logged.prompt, None
        if logged.previous_response_id:
            self._find_parent(number, [hash(logged.previous_response_id)], prompt.started)
        for start, answer, keys in _exchanges(prompt, prompt.messages):
            if self._find_parent(number, _same_session_first(keys, prompt), prompt.started):
                parent = self._parents[number]
                self._sql("REPLACE INTO answers VALUES (?, ?)", (parent, pickle.dumps(Answer.of(answer))))
                break
            if not prompt.token_ids:  # a record with token ids is one request, since its history has no ids
                self._unlogged[number], example_key = start, keys[0] if example_key is None else example_key
        # Few-shot examples look like unlogged history in every prompt. Only the earliest prompt makes requests of them.
        if example_key is not None and not logged.is_transcript:
            self._sql("REPLACE INTO examples VALUES (?, ?)", (example_key, number))

    def _earlier_requests(self, number: int, prompt: Prompt) -> Iterator[Prompt]:
        for start, answer, keys in _exchanges(prompt, prompt.messages):
            shared = self._sql("SELECT 1 FROM examples WHERE key = ? AND number != ?", (keys[0], number)).fetchone()
            if shared or start < self._unlogged[number]:
                return
            turns = prompt.messages[:start]
            text = next(turn.content for role in ("user", "tool") for turn in reversed(turns) if turn.role == role)
            started, ended = turns[-1].time if answer.time else None, answer.time
            yield replace(prompt, text=text, messages=turns, answer=Answer.of(answer), started=started, ended=ended)

    def requests(self) -> Iterator[Prompt]:
        """By time, or else as in the file, but never before the request that they continue."""
        # Each record's conversation, which is None until the record has been yielded.
        conversations, unnamed = list[str | None]([None]) * len(self._parents), count(1)
        for newest, *stored in self._sql(_RECORDS + "ORDER BY arrival, number"):
            lineage = [newest] if conversations[newest] is None else []
            while lineage and (parent := self._parents[lineage[-1]]) >= 0 and conversations[parent] is None:
                lineage.append(parent)
            for number in reversed(lineage):
                prompt = (logged := self._load(number, stored if number == newest else None)).prompt
                # Some gateways make up an id for each request, so a shared history overrides the id.
                if (parent := self._parents[number]) >= 0 and not (logged.is_transcript and prompt.conversation):
                    prompt.conversation = conversations[parent]
                if not prompt.conversation and (prompt.messages or logged.has_links):
                    prompt.conversation = f"#{next(unnamed)}"
                conversations[number] = prompt.conversation or ""
                if self._unlogged[number] < len(prompt.messages):
                    yield from [*self._earlier_requests(number, prompt)][::-1]
                yield prompt


def requests_in(records: Iterable[Logged]) -> Iterator[Prompt]:
    """Plain prompts pass straight through. From the first record with turns, links or a time, the rest are sorted."""
    for first in (records := iter(records)):
        if not ((prompt := first.prompt).messages or first.has_links or prompt.started or prompt.ended):
            yield prompt
            continue
        with closing(sqlite3.connect("", check_same_thread=False)) as database:
            yield from _Log(database, chain([first], records)).requests()
