"""Records from JSON Lines, a JSON array, or an array wrapped in an object."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from bench.prompts.files.conversations import is_conversation, role_of
from bench.prompts.files.fields import check_depth, invalid_json, is_prompt_name, listed, loads, plain
from bench.prompts.files.reading import MAX_RECORD_CHARS, TOO_LARGE, BadInput, Reading, Records
from bench.prompts.files.source import text_chunks, text_lines
from bench.prompts.files.unused import prose_paths

WRAPPERS = ("prompts", "data", "questions", "requests", "examples", "records", "rows", "items")
_PARSER, _SPACE = json.JSONDecoder(), re.compile(r"[\s\ufeff]*")
_HAR = re.compile(r'\{\s*"log"\s*:\s*\{\s*"(version|creator|browser|pages|entries|comment|_\w+)"')
_LONGEST_WORD = len("-Infinity")  # an error this near the buffer's end may only mean that more must be read


class _Cursor:
    """Hands a file's values to the parser one at a time, so that memory holds only one."""

    def __init__(self, path: Path, reading: Reading) -> None:
        self._chunks, self._text, self._at = text_chunks(path, reading), "", 0
        self._line, self.where = 1, "line 1"

    def _read_more(self) -> bool:
        rest, more = self._text[self._at :], ""
        while len(more) <= len(rest) and (chunk := next(self._chunks, "")):
            more += chunk
        self._text, self._at = rest + more, 0
        return bool(more)

    def _move_to(self, end: int) -> None:
        self._line, self._at = self._line + self._text.count("\n", self._at, end), end
        self.where = f"line {self._line}"

    def peek(self) -> str:
        while True:
            self._move_to(space.end() if (space := _SPACE.match(self._text, self._at)) else self._at)
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def take(self, marks: str) -> str:
        if not (found := self.peek()) or found not in marks:
            raise invalid_json(f"expecting {' or '.join(map(repr, marks))}" if found else "it ends early", self.where)
        self._at += 1
        return found

    def value(self) -> Any:
        if self.peek() in ("]", "}"):
            raise invalid_json("a comma with nothing after it", self.where)
        while True:
            size = len(self._text) - self._at
            try:
                value, end = _PARSER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                may_be_cut = error.msg.startswith("Unterminated") or len(self._text) - error.pos <= _LONGEST_WORD
                if may_be_cut and size > MAX_RECORD_CHARS:
                    raise BadInput(TOO_LARGE, self.where) from None
                line = self._line + self._text.count("\n", self._at, error.pos)
                if not (may_be_cut and self._read_more()):
                    raise invalid_json(error.msg.removesuffix(" at"), f"line {line}") from None
            except (ValueError, RecursionError) as error:
                raise invalid_json(error, self.where) from None
            else:
                if len(text := self._text[self._at : end]) > MAX_RECORD_CHARS:
                    raise BadInput(TOO_LARGE, self.where)
                if size - len(text) > _LONGEST_WORD or not self._read_more():  # a number may continue in the next chunk
                    check_depth(value, text, self.where)
                    self._move_to(self._at + len(text))
                    return value

    def members(self, brackets: str) -> Iterator[str]:
        """Stops before each item of an array, or each value of an object with its name. The caller reads it."""
        self.take(brackets[0])
        mark = self.take(brackets[1]) if self.peek() == brackets[1] else ","
        while mark == ",":
            name = str(self.value()) if brackets == "{}" else ""
            if brackets == "{}":
                self.take(":")
            self.peek()
            yield name
            mark = self.take("," + brackets[1])


def json_records(path: Path, field: str | None, reading: Reading) -> Records:
    """The shape is judged by content, since .json and .jsonl are often given to each other's files."""
    chunks, head = text_chunks(path, Reading()), ""
    while "\n" not in head.strip() and len(head) <= MAX_RECORD_CHARS and (chunk := next(chunks, "")):
        head += chunk
    head, first, end, cursor = head.lstrip(), cast(Any, []), 0, _Cursor(path, reading)
    with suppress(ValueError, RecursionError):  # the head may be incomplete, and a real error is raised again below
        first, end = _PARSER.raw_decode(head)
    following = head[end:].lstrip()[:1] if end else ""
    if head.startswith("[") and following != "[" and not (is_conversation(first) and len({*map(role_of, first)}) > 1):
        return _array(cursor, [], reading)
    if _HAR.match(head) and not (field or "").startswith("log"):
        return _array(cursor, ["log", "entries"], reading)
    is_alone = isinstance(first, dict) and not following and not any(is_prompt_name(name, field) for name in first)
    wrappers = [name for name in first if plain(name) in WRAPPERS and isinstance(first[name], list)] if is_alone else []
    for name in cursor.members("{}") if head.startswith("{") and not end else ():  # it is too long to look at whole
        if plain(name) in WRAPPERS and cursor.peek() == "[":
            return _array(_Cursor(path, reading), [name], reading)
        cursor.value()
    if len(wrappers) > 1:
        raise BadInput(f"{listed(wrappers)} could each hold the prompts. Keep one.")
    if wrappers:
        return _array(cursor, wrappers, reading)
    reading.container = "JSON Lines"
    if end != len(head.partition("\n")[0].rstrip()):  # records of several lines, or several on a line
        cursor = _Cursor(path, reading)
        return ((cursor.where, cursor.value()) for _ in iter(cursor.peek, ""))
    lines = (line.strip(" \t\ufeff") for line in text_lines(path, reading))  # `cat` leaves byte-order marks inside
    return ((f"line {number}", loads(line, f"line {number}")) for number, line in enumerate(lines, start=1) if line)


def _array(cursor: _Cursor, names: list[str], reading: Reading) -> Records:
    """The items of the array that lies under these names."""
    reading.container = "JSON array" + (f" under {'.'.join(names)!r}" if names else "")
    yield from _items(cursor, names, beside := dict[str, Any]())
    if cursor.peek():
        raise invalid_json("more text after its end", cursor.where)
    if len(names) == 1 and (paths := prose_paths(beside)):
        reading.notes.add(f"Text in {listed(paths)} was not used. To use it, move it into the records.")


def _items(cursor: _Cursor, names: list[str], beside: dict[str, Any]) -> Records:
    # Text that stands before the array belongs to every record.
    shared = {key: value for key, value in beside.items() if prose_paths({key: value})}
    for name in cursor.members("{}" if names else "[]"):
        if not names:
            where, record = cursor.where, cursor.value()
            if shared and isinstance(record, dict):
                record = {"file": shared} | record
                beside |= dict.fromkeys(shared)
            yield where, record
        elif name == names[0]:
            yield from _items(cursor, names[1:], beside)
        else:
            beside[name] = cursor.value()
