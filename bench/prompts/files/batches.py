"""Join a batch's output to its input by `custom_id`."""

import json
import sqlite3
from collections.abc import Generator, Iterable
from contextlib import closing

from bench.prompts.files.reading import Located, Reading


def is_output(record: object) -> bool:
    keys = record.keys() if isinstance(record, dict) else set()
    return "custom_id" in keys and keys <= {"id", "custom_id", "response", "result", "error"}


def with_answers(
    records: Iterable[Located], outputs: Iterable[Located], reading: Reading
) -> Generator[Located, None, None]:
    """Outputs come in any order, so they wait in a temporary database on disk. Only a batch reads them."""
    with closing(sqlite3.connect("")) as waiting:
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
