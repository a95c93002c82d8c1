"""Records from rows of cells, whatever stands above their header, and rows from CSV. Every cell stays text."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice, zip_longest
from typing import Any, NamedTuple

from bench.prompts.files.fields import is_prompt_name, missing, plain, quoted
from bench.prompts.files.reading import MAX_RECORD_CHARS, TOO_LARGE, BadInput, Reading, Records

HEADER_ROWS = 30  # how far down the header is looked for
_DELIMITERS = {",": "CSV", "\t": "TSV", ";": "CSV with semicolons", "|": "CSV with bars"}
_TOTAL = re.compile(r"\s*(grand |sub)?totals?:?[\d\s.,'%$€£-]*", re.IGNORECASE)
_NO_DELIMITER = "\uffff"  # a noncharacter, so no text holds it


class Row(NamedTuple):
    number: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell.strip()]


def delimited_records(lines: Iterator[str], head: str, field: str | None, reading: Reading) -> Records:
    """The delimiter is the one under which a header names the prompt."""
    csv.field_size_limit(MAX_RECORD_CHARS)
    starts = {mark: _rows(head.split("\n"), 0, delimiter=mark, skipinitialspace=mark != "\t") for mark in _DELIMITERS}
    delimiter, header = next(iter(find_headers(starts, field, "line").items()))
    reading.container = _DELIMITERS[delimiter]
    above = [Row(0, [line.strip(delimiter)]) for line in islice(lines, header.number - 1)]
    names = next(lines)
    # Indentation belongs to a prompt, unless the header shows that a space follows every delimiter.
    padded = names.count(delimiter) == names.count(delimiter + " ") > 0
    # With one column a comma separates nothing, and people and spreadsheets leave it unquoted.
    delimiter = delimiter if len(header.cells) > 1 else _NO_DELIMITER
    rows = _rows(chain([names], lines), len(above), delimiter=delimiter, skipinitialspace=padded, strict=True)
    if head.startswith("```"):  # pasted from a chat, and the closing fence would be a prompt
        rows = (row for row in rows if row.cells != ["```"])
    return table_records(chain(above, rows), header, field, reading, "line")


def _rows(lines: Iterable[str], lines_before: int, **dialect: Any) -> Iterator[Row]:
    reader, start = csv.reader((line + "\n" for line in lines), **dialect), lines_before + 1
    try:
        for cells in reader:
            yield Row(start, cells)
            start = lines_before + reader.line_num + 1
    except csv.Error as error:
        quotes = 'a quote is misplaced or never closed. Put the whole cell in quotes, with "" for each quote inside it.'
        raise BadInput(TOO_LARGE if "limit" in str(error) else quotes, f"line {start}") from error


def find_headers(tables: Mapping[str, Iterable[Row]], field: str | None, unit: str) -> dict[str, Row]:
    """The header of each table that has one, the likeliest first."""
    found, firsts = [], []
    for key, table in tables.items():
        rows = list(islice(table, HEADER_ROWS))
        firsts += [row for row in rows if row.filled][:3]
        for place, row in enumerate(rows):
            # Right below a row that is as full as its own, a cell such as "text" is data and not a header.
            is_value = field is None and place and len(rows[place - 1].filled) >= max(len(row.filled), 2)
            if any(is_prompt_name(cell, field) for cell in row.cells) and not is_value:
                below = next((later.cells for later in rows[place + 1 :] if later.filled), [])
                is_doubtful = min(len(row.filled), len(below)) < 2  # one word alone may be a title, or a prompt
                found.append((is_doubtful, place, key, row))
    if not firsts:
        raise BadInput("the table is empty. Add a header row with 'prompt', and one prompt a row.")
    if not found:
        widest = max(firsts, key=lambda row: (all(len(cell.split()) <= 3 for cell in row.cells), len(row.filled)))
        problem = missing(widest.filled, field, "column")
        raise BadInput(f"{problem} If there is no header row, add one.", f"{unit} {widest.number}")
    found.sort(key=lambda entry: entry[:2])
    return {key: next(row for *_, other, row in found if other == key) for *_, key, _ in found}


def table_records(rows: Iterator[Row], header: Row, field: str | None, reading: Reading, unit: str) -> Records:
    names = [cell.strip() for cell in header.cells]
    if twice := [name for name in names if is_prompt_name(name, field) and names.count(name) > 1]:
        raise BadInput(f"more than one column is named {quoted(twice[0])}. Rename one.", f"{unit} {header.number}")
    width = max(place for place, name in enumerate(names, 1) if name)  # headers may end in commas
    names = [name if name and name not in names[:at] else f"column {at + 1}" for at, name in enumerate(names[:width])]
    for row in (row for row in rows if (filled := row.filled) and row.number != header.number):
        if row.number < header.number:
            reading.skipped["above the header"] += 1
        elif len(filled) > 1 and all(plain(a) == plain(b) for a, b in zip(row.cells, header.cells, strict=False)):
            reading.skipped["repeated header"] += 1
        elif _TOTAL.fullmatch(" ".join(filled)):
            reading.skipped["a row of totals"] += 1
        elif unit == "line" and "".join(row.cells[width:]).strip():  # an unquoted delimiter would cut a prompt short
            problem = f"the row has {len(row.cells)} cells and the header has {width}."
            remedy = "Put quotes around text that holds the separator, or name every column."
            raise BadInput(f"{problem} {remedy}", f"line {row.number}")
        else:
            unnamed = [f"column {at + 1}" for at in range(width, len(row.cells))]
            yield f"{unit} {row.number}", dict(zip_longest(names + unnamed, row.cells, fillvalue=""))
