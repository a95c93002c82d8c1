"""Records from plain text, and from a folder of it."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from bench.prompts.files.reading import MAX_RECORD_CHARS, TOO_LARGE, BadInput, Located, Reading, Split
from bench.prompts.files.source import NOT_TEXT, text_lines


def text_records(path: Path, split: Split, reading: Reading) -> Iterator[Located]:
    lines = enumerate(text_lines(path, reading), start=1)
    if split == "file":
        yield _joined(lines)
    elif split == "paragraph":
        yield from (_joined(run) for filled, run in groupby(lines, lambda pair: bool(pair[1].strip())) if filled)
    else:
        # Nobody sees a space at the end of a line, and it would become a token of its own.
        yield from ((f"line {number}", line.rstrip()) for number, line in lines if line.strip())


def _joined(lines: Iterator[tuple[int, str]]) -> Located:
    text, where = "", ""
    for number, line in lines:
        text += line + "\n"
        where = where or f"line {number}"
        if len(text) > MAX_RECORD_CHARS + 1:
            raise BadInput(TOO_LARGE, where)
    return where, text.strip("\n")  # editors add final line ends unasked


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("desktop.ini", "Thumbs.db", "__MACOSX")


def folder_records(folder: Path, split: Split, reading: Reading, within: str = "") -> Iterator[Located]:
    """Files before folders and in name order, so that a seed picks the same ones on every machine."""
    for path in sorted(folder.iterdir(), key=lambda path: (path.is_dir(), path.name)):
        if is_hidden(path.name) or not (path.is_file() or (path.is_dir() and not path.is_symlink())):
            reading.skipped["hidden or special file"] += 1
        elif path.is_dir():
            yield from folder_records(path, split, reading, f"{within}{path.name}/")
        else:
            if path.suffix.lower() in (".json", ".jsonl", ".csv", ".tsv"):
                reading.notes.add("JSON and CSV files among texts count as plain text. Name one to read its records.")
            try:
                yield from ((within + path.name, text) for _, text in text_records(path, split, reading))
            except BadInput as error:
                # Once some lines of a file have gone out, it is too late to skip it whole.
                if (str(error), split) != (NOT_TEXT, "file"):
                    raise BadInput(str(error), f"{within}{path.name}, {error.where}") from error
                reading.skipped["not a text file"] += 1
