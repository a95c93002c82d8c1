"""Records that belong together: a batch's input and output, and the turns of a log that has one a line.

They come in any order, so they wait in a temporary database on disk.
"""

import json
import sqlite3
from collections.abc import Generator, Iterable
from contextlib import closing
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import Any

from bench.prompts.files.conversations import role_of
from bench.prompts.files.fields import Fields
from bench.prompts.files.reading import FAILED, MAX_RECORD_CHARS, BadInput, Located, Reading
from bench.prompts.files.settings import CONVERSATION_IDS, STARTS

_JUDGED = 50  # records, for whether a file has a turn in each


def is_output(record: object) -> bool:
    keys = record.keys() if isinstance(record, dict) else set()
    return "custom_id" in keys and keys <= {"id", "custom_id", "response", "result", "error"}


def with_answers(
    records: Iterable[Located], outputs: Iterable[Located], reading: Reading
) -> Generator[Located, None, None]:
    """By `custom_id`. Only a batch reads the outputs."""
    with closing(sqlite3.connect("", check_same_thread=False)) as waiting:
        waiting.execute("CREATE TABLE outputs (id PRIMARY KEY, json)")
        rows = ((ascii(own["custom_id"]), json.dumps(own, default=str)) for _, own in outputs if is_output(own))
        for where, record in records:
            if isinstance(record, dict) and "custom_id" in record:
                if is_output(record):
                    continue
                waiting.executemany("REPLACE INTO outputs VALUES (?, ?)", rows)  # all of them, the first time
                key = [ascii(record["custom_id"])]
                if output := waiting.execute("SELECT json FROM outputs WHERE id = ?", key).fetchone():
                    record |= json.loads(output[0])
                elif waiting.total_changes:
                    reading.remarks["No output has the request's custom_id"] += 1
            yield where, record
        reading.is_joined = waiting.total_changes > 0


def _turn_in(record: object) -> dict[str, Any] | None:
    candidates = Fields(record).get("message", "payload", kind=dict), record
    return next((own for own in candidates if isinstance(own, dict) and role_of(own)), None)


def _turn_rows(records: Iterable[Located], reading: Reading) -> Generator[tuple[int, str, str, str], None, None]:
    numbers: dict[tuple[object, ...], int] = {}
    starts = 0  # with no ids, a system turn begins another conversation
    for where, record in records:
        fields, turn = Fields(record), _turn_in(record)
        if turn is None or fields.get("is_api_error_message"):
            reading.skipped[FAILED if turn else "not a turn"] += 1
            continue
        name = str(fields.get(*CONVERSATION_IDS) or "")
        starts += role_of(turn) == "system"
        number = numbers.setdefault((name or starts, str(fields.get("agent_id"))), len(numbers))
        yield number, ascii(name)[1:-1], where, json.dumps(turn | {"started": fields.get(*STARTS)}, default=str)


def with_turns_joined(records: Iterable[Located], reading: Reading) -> Generator[Located, None, None]:
    """Only where both sides speak: a list of prompts may call each a user's."""
    first = [*islice(records := iter(records), _JUDGED)]
    if not {"user", "assistant"} <= {role_of(_turn_in(record)) for _, record in first}:
        yield from chain(first, records)
        return
    reading.tool = "one turn a record"
    with closing(sqlite3.connect("", check_same_thread=False)) as waiting:
        waiting.execute("CREATE TABLE turns (number, name, place, json)")
        waiting.executemany("INSERT INTO turns VALUES (?, ?, ?, ?)", _turn_rows(chain(first, records), reading))
        for _, group in groupby(waiting.execute("SELECT * FROM turns ORDER BY number, rowid"), itemgetter(0)):
            _, names, places, turns = zip(*group, strict=True)
            if sum(map(len, turns)) > 4 * MAX_RECORD_CHARS:
                raise BadInput("these turns are too many for one conversation. Give each a conversation_id.", places[0])
            yield places[0], {"messages": [*map(json.loads, turns)], "conversation_id": names[0]}
