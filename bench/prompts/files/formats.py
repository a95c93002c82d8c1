"""Tell a file's format from its first bytes and its name, and open its records."""

import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from bench.prompts.files.conversations import ROLES
from bench.prompts.files.engine_logs import engine_records, has_requests, is_program_log
from bench.prompts.files.fields import is_prompt_name
from bench.prompts.files.json_files import json_records
from bench.prompts.files.reading import BadInput, Located, Reading, Split
from bench.prompts.files.source import open_bytes, text_chunks, text_lines
from bench.prompts.files.tables import delimited_records
from bench.prompts.files.text import folder_records, is_hidden, text_records

_FOREIGN: dict[bytes | tuple[bytes, ...], str] = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Office file. Save it as plain .xlsx or CSV.",
    b"%PDF-": "a PDF. Save its text as a .txt file.",
    (b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh91AY"): "compressed with zstd, xz or bzip2. Unpack it first.",
    b"version https://git-lfs": "a Git LFS pointer. Fetch the real file with `git lfs pull`.",
}
_OF_RECORDS = re.compile(r"\.(json|jsonl|ndjson|har|csv|tsv|parquet)(\.gz)?$", re.IGNORECASE)
_BESIDE_RECORDS = re.compile(r"licen[cs]e|readme", re.IGNORECASE)
_SPEAKER = re.compile(r"^(?=[#*>_\[]|[\w ]+:)[#*>_\[ ]*(?:github )?([a-z]+)(?: said)?[*_\]]*(?::|\s*$)", re.I | re.M)
_SPEAKERS = ROLES | {"you": "user", "me": "user", "q": "user", "a": "assistant", "cursor": "assistant"}
_MARKUP = re.compile(r"^(?:(# )|(#{2,6} )|(> )|(```)|(\*\*|_\*)|([⏺●] ))", re.MULTILINE)
# Narrow on purpose: a prompt may well begin with "[INST]" or "{name}".
_JSON_START = re.compile(r'\s*(?:\[\s*)?\{\s*"[^"\n]*"\s*:|\s*\[\s*"(?:[^"\\\n]|\\.)*+"\s*,')


def _is_beside_records(name: str) -> bool:
    return is_hidden(name) or bool(_BESIDE_RECORDS.match(name))


def _files_of_records(folder: Path, reading: Reading) -> list[Path]:
    """Exports are folders of them. Any other file among them, but a licence or a README, makes it a folder of texts."""
    every = sorted(path for path in folder.rglob("*") if path.is_file())
    files = [path for path in every if not any(map(_is_beside_records, path.relative_to(folder).parts))]
    if not files or not all(_OF_RECORDS.search(path.name) for path in files):
        return []
    reading.skipped.update(["a licence, README or hidden file"] * (len(every) - len(files)))
    return files


def _records_of_each(folder: Path, files: list[Path], field: str | None, reading: Reading) -> Iterator[Located]:
    for path in files:
        name = path.relative_to(folder).as_posix()
        try:
            yield from ((f"{name}, {where}", record) for where, record in open_records(path, field, None, reading))
        except BadInput as error:
            raise BadInput(str(error), ", ".join(filter(None, (name, error.where)))) from error
    reading.container = f"folder of {reading.container}"


def open_records(path: Path, field: str | None, split: Split | None, reading: Reading) -> Iterator[Located]:
    """`field` tells a table's header from the other rows, and may begin with a sheet's name."""
    if path.is_dir():
        if not split and (files := _files_of_records(path, reading)):
            return _records_of_each(path, files, field, reading)
        reading.container = f"folder, one prompt a {split or 'file'}"
        return folder_records(path, split or "file", reading)
    if not path.is_file():
        problem = "this is a pipe or a device. Save the prompts to a file first."
        raise BadInput(problem if path.exists() else "there is no such file or folder. Check the path.")
    with open_bytes(path) as stream:
        magic = stream.read(32)
    if foreign := [what for start, what in _FOREIGN.items() if magic.startswith(start)]:
        raise BadInput(f"this is {foreign[0]}")
    if magic.startswith((b"PK\x03\x04", b"PAR1\x15")):  # the fifth byte tells Parquet from a word
        from bench.prompts.files.packed import packed_records  # slower to import than a small file is to read

        reading.container = "xlsx" if magic.startswith(b"PK") else "Parquet"
        return packed_records(path, field, reading)
    if not (head := next(text_chunks(path, reading), "")):
        raise BadInput("the file is empty. Add at least one prompt.")
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".xlsx", ".xls", ".parquet"):
        raise BadInput(f"the name ends in {suffix}, but the file holds text. Rename it to match its content.")
    # Excel saves "Unicode text" as a tab-separated .txt. In a sentence, a space follows a comma.
    first_line = head.lstrip().partition("\n")[0]
    cells = re.split(r"[\t,;]" if field or " " not in first_line else r"\t", first_line)
    is_table = len(cells) > 1 and any(is_prompt_name(cell.strip('"'), field) for cell in cells)
    is_json = suffix in (".json", ".jsonl", ".ndjson") or (not split and _JSON_START.match(head))
    if not is_json and (suffix in (".csv", ".tsv", ".tab") or (not split and is_table)):
        return delimited_records(text_lines(path, reading), head, field, reading)
    if not split and (has_requests(head) or (not is_json and is_program_log(head))):
        return engine_records(text_lines(path, reading), datetime.fromtimestamp(path.stat().st_mtime).year, reading)
    if is_json:
        return json_records(path, field, reading)
    if suffix in (".yaml", ".yml", ".toml", ".ini", ".xml", ".html") and not split:
        raise BadInput(
            f"{suffix} files are not parsed. Save the prompts as JSON, or read it as text with --split line."
        )
    if not split and _is_document(head, suffix):
        remedy = "Save it as JSON turns. To take each line as a prompt, give --split line"
        raise BadInput(f"this is a chat transcript or a document, not a list of prompts. {remedy}.")
    reading.container = f"text, one prompt a {split or 'line'}"
    return text_records(path, split or "line", reading)


def _is_document(head: str, suffix: str) -> bool:
    """Both sides speak in it, or it has Markdown's structure. A list of prompts may have one sort of mark."""
    marks = len({found.lastindex for found in _MARKUP.finditer(head)}) + (suffix in (".md", ".markdown", ".mdx"))
    return marks > 1 or {"user", "assistant"} <= {_SPEAKERS.get(name.casefold()) for name in _SPEAKER.findall(head)}
