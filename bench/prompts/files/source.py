"""From bytes on disk to text, and to the prompts of a plain text file, in bounded memory."""

import codecs
import gzip
import io
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import IO, cast

from bench.prompts.files.reading import MAX_RECORD_CHARS, TOO_LARGE, BadInput, Reading, Records, Split

CHUNK_CHARS, JUDGED_BYTES = 1 << 18, 1 << 22
NOT_TEXT = "there is a NUL, binary data, or text in a mixed or unknown encoding. Save the file as UTF-8 text."
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
# No text holds a NUL, so one search finds both binary data and bytes that don't decode, with their line.
codecs.register_error("bench.nul", lambda error: ("\0", cast(UnicodeDecodeError, error).end))


def open_bytes(path: Path) -> IO[bytes]:
    with path.open("rb") as stream:
        return cast(IO[bytes], gzip.open(path)) if stream.read(2) == b"\x1f\x8b" else path.open("rb")


def text_chunks(path: Path, reading: Reading) -> Iterator[str]:
    """The file's text in pieces, with every line end as a line feed."""
    import chardet  # too slow to import for --help

    with open_bytes(path) as stream:
        head = stream.read(JUDGED_BYTES)
    found = chardet.detect(head, max_bytes=JUDGED_BYTES, include_encodings=_ENCODINGS, no_match_encoding=None)
    encoding, line = (found["encoding"] or "ascii").replace("ascii", "utf-8"), 1  # UTF-8 may begin as ASCII
    if encoding in ("Windows-1252", "utf-16-le", "utf-16-be"):
        reading.notes.add(f"Text that is not UTF-8 was read as {encoding}, a guess. Check its accents and quotes.")
    with io.TextIOWrapper(open_bytes(path), encoding, "bench.nul") as text:
        while chunk := text.read(CHUNK_CHARS):
            clean, nul, _ = chunk.partition("\0")
            line += clean.count("\n")
            if nul:
                raise BadInput(NOT_TEXT, f"line {line}")
            yield chunk


def text_lines(path: Path, reading: Reading) -> Iterator[str]:
    """Lines without their ends. Only a line feed ends one: U+2028 and the like are part of a prompt."""
    rest, number = "", 1
    for chunk in text_chunks(path, reading):
        *lines, rest = (rest + chunk).split("\n")
        if len(lines[0] if lines else rest) > MAX_RECORD_CHARS:
            raise BadInput(TOO_LARGE, f"line {number}")
        number += len(lines)
        yield from lines
    yield from [rest] if rest else []


def text_records(path: Path, split: Split, reading: Reading) -> Records:
    lines = enumerate(text_lines(path, reading), start=1)
    if split == "line":  # a trailing space is invisible, and would become an extra token
        return ((f"line {number}", line.rstrip()) for number, line in lines if line.strip())
    paragraphs = (run for is_filled, run in groupby(lines, lambda pair: bool(pair[1].strip())) if is_filled)
    return map(_joined, paragraphs if split == "paragraph" else [lines])


def _joined(lines: Iterator[tuple[int, str]]) -> tuple[str, str]:
    text, where = "", ""
    for number, line in lines:
        text += line + "\n"
        where = where or f"line {number}"
        if len(text) > MAX_RECORD_CHARS + 1:
            raise BadInput(TOO_LARGE, where)
    return where, text.strip("\n")  # editors add a final line end
