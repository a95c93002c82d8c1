"""Records that belong together: a batch's input and output, and the turns of a log that has one a line.

They come in any order, so they wait in a temporary database on disk.
"""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import Any, cast

from bench.prompts.files.conversations import CONTENT, role_of, speaker
from bench.prompts.files.fields import Fields
from bench.prompts.files.paths import places
from bench.prompts.files.reading import FAILED, MAX_RECORD_CHARS, BadInput, Reading, Records
from bench.prompts.files.settings import CONVERSATION_IDS, STARTS, time_of

_JUDGED = 50  # how many records are examined to decide whether a file has one turn a record
# Sorts turns by time. If times mostly fall, the file has the newest first, so turns with equal times are reversed too.
_IN_ORDER = """SELECT number, sum(opens) OVER (PARTITION BY number ORDER BY time, tie), name, place, json FROM
    (SELECT *, rowid * iif((SELECT sum(rise) FROM turns) < 0, -1, 1) AS tie FROM turns) ORDER BY number, time, tie"""
_OUTPUT_FIELDS = {"id", "custom_id", "response", "result", "error"}


def is_output(record: object) -> bool:
    return isinstance(record, dict) and "custom_id" in record and record.keys() <= _OUTPUT_FIELDS


def with_answers(records: Records, outputs: Records, reading: Reading) -> Records:
    """Adds each batch request's output, by `custom_id`. The outputs are read only if a record has such an id."""
    with closing(sqlite3.connect("", check_same_thread=False)) as database:
        database.execute("CREATE TABLE outputs (id PRIMARY KEY, json)")
        rows = ((ascii(line["custom_id"]), json.dumps(line, default=str)) for _, line in outputs if is_output(line))
        for where, record in records:
            if isinstance(record, dict) and "custom_id" in record:
                if is_output(record):
                    continue
                database.executemany("REPLACE INTO outputs VALUES (?, ?)", rows)  # all of them, the first time
                key = [ascii(record["custom_id"])]
                if output := database.execute("SELECT json FROM outputs WHERE id = ?", key).fetchone():
                    record |= json.loads(output[0])
                elif database.total_changes:
                    reading.remarks["No output has the request's custom_id"] += 1
            yield where, record
        reading.is_joined = database.total_changes > 0


def _turn_in(record: object, has_answers: bool) -> dict[str, Any] | None:
    """The turn that a record holds, or None for an event such as a summary.

    Text with no known speaker is an event if the log has assistant turns. Otherwise it is taken as a turn.
    """
    for turn in (Fields(record).get("message", "payload", kind=dict), record):
        if role_of(turn) or (Fields(turn).has(*CONTENT) and (speaker(turn) or not has_answers)):
            return cast(dict[str, Any], turn)
    return None


def _turn_rows(records: Records, has_answers: bool, reading: Reading) -> Iterator[tuple[object, ...]]:
    numbers, time = dict[tuple[str, str], int](), 0.0
    for where, record in records:
        fields, turn = Fields(record), _turn_in(record, has_answers)
        if turn is None or fields.get("is_api_error_message"):
            reading.skipped[FAILED if turn else "not a turn"] += 1
            continue
        name, started = str(fields.get(*CONVERSATION_IDS) or ""), Fields(record, turn).get(*STARTS)
        # With no ids, a system turn or another file begins another conversation.
        number = numbers.setdefault((name or where.rpartition(", ")[0], str(fields.get("agent_id"))), len(numbers))
        opens = not name and role_of(turn) == "system"
        before, time = time, time_of(started) or time
        rise = before and (time > before) - (time < before)
        text = json.dumps(turn | {"started": started}, default=str)
        yield number, time, rise, opens, ascii(name)[1:-1], ascii(where)[1:-1], text


def with_turns_joined(records: Records, field: str, reading: Reading) -> Records:
    """Joins turns into conversations. A file with only user turns is a list of prompts, and passes through."""
    first = [*islice(records, _JUDGED)]
    turns = [turn for _, record in first if (turn := _turn_in(record, has_answers=False))]
    roles = {role_of(turn) for turn in turns}
    is_log = ("user" in roles and len(roles) > 1) or any(turn.get("role") == "assistant" for turn in turns)
    if not is_log or (field and any(any(places(record, field)) for _, record in first)):
        yield from chain(first, records)
        return
    reading.tool, rows = "one turn a record", _turn_rows(chain(first, records), "assistant" in roles, reading)
    with closing(sqlite3.connect("", check_same_thread=False)) as database:
        database.execute("CREATE TABLE turns (number, time, rise, opens, name, place, json)")
        database.executemany("INSERT INTO turns VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
        for _, group in groupby(database.execute(_IN_ORDER), itemgetter(0, 1)):
            _, _, names, wheres, texts = zip(*group, strict=True)
            if sum(map(len, texts)) > 4 * MAX_RECORD_CHARS:
                raise BadInput("these turns are too many for one conversation. Give each a conversation_id.", wheres[0])
            yield wheres[0], {"messages": [*map(json.loads, texts)], "conversation_id": names[0]}
