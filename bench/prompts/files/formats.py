"""Tell a file's format from its first bytes and its name, and open its records."""

import re
from datetime import datetime
from pathlib import Path

from bench.prompts.files.conversations import ROLES
from bench.prompts.files.engine_logs import engine_records, is_program_log
from bench.prompts.files.fields import is_prompt_name
from bench.prompts.files.json_files import json_records
from bench.prompts.files.reading import BadInput, Reading, Records, Split
from bench.prompts.files.source import NOT_TEXT, open_bytes, text_chunks, text_lines, text_records
from bench.prompts.files.tables import delimited_records

_UNSUPPORTED: dict[bytes | tuple[bytes, ...], str] = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Office file. Save it as plain .xlsx or CSV.",
    b"%PDF-": "a PDF. Save its text as a .txt file.",
    (b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh91AY"): "compressed with zstd, xz or bzip2. Unpack it first.",
    b"version https://git-lfs": "a Git LFS pointer. Fetch the real file with `git lfs pull`.",
}
_UNPARSED = (".yaml", ".yml", ".toml", ".ini", ".xml", ".html")
_RECORD_FILE = re.compile(r"\.(json|jsonl|ndjson|har|csv|tsv|parquet)(\.gz)?$", re.IGNORECASE)
_HIDDEN = re.compile(r"(^|/)(\.|(desktop\.ini|Thumbs\.db|__MACOSX)(/|$))")
_BESIDE_RECORDS = re.compile(r"(^|/)(licen[cs]e|readme)", re.IGNORECASE)
_SPEAKER = re.compile(r"^(?=[#*>_\[]|[\w ]+:)[#*>_\[ ]*(?:github )?([a-z]+)(?: said)?[*_\]]*(?::|\s*$)", re.I | re.M)
_SPEAKERS = ROLES | {"you": "user", "me": "user", "q": "user", "a": "assistant", "cursor": "assistant"}
_MARKUP = re.compile(r"^(?:(# )|(#{2,6} )|(> )|(```)|(\*\*|_\*)|([⏺●] ))", re.MULTILINE)
# Narrow on purpose: a prompt may well begin with "[INST]" or "{name}".
_JSON_START = re.compile(r'\s*(?:\[\s*)?\{\s*"[^"\n]*"\s*:|\s*\[\s*"(?:[^"\\\n]|\\.)*+"\s*,')


def _folder_records(folder: Path, field: str | None, split: Split | None, reading: Reading) -> Records:
    """Files before folders and in name order, so that a seed picks the same ones on every machine."""
    found = sorted((path for path in folder.rglob("*") if not path.is_dir()), key=lambda path: (path.parent, path.name))
    every = [path.relative_to(folder).as_posix() for path in found]
    texts = [name for name in every if (folder / name).is_file() and not _HIDDEN.search(name)]
    # A folder is read as records if it holds only JSON, CSV and the like, apart from a licence or a README.
    records = [name for name in texts if not _BESIDE_RECORDS.search(name)]
    is_export = records and not split and all(map(_RECORD_FILE.search, records))
    names = records if is_export else texts
    unit: Split = split or "file"
    left_out = "a licence, README or hidden file" if is_export else "hidden or special file"
    reading.skipped.update([left_out] * (len(every) - len(names)))
    if not is_export and any(map(_RECORD_FILE.search, names)):
        reading.notes.add("JSON and CSV files among texts count as plain text. Name one to read its records.")
    for name, path in ((name, folder / name) for name in names):
        try:
            file = open_records(path, field, None, reading) if is_export else text_records(path, unit, reading)
            yield from ((f"{name}, {where}", record) for where, record in file)
        except BadInput as error:
            # A binary file can be skipped only when it is one prompt, since none of it has been yielded then.
            if is_export or (str(error), unit) != (NOT_TEXT, "file"):
                raise BadInput(str(error), ", ".join(filter(None, (name, error.where)))) from error
            reading.skipped["not a text file"] += 1
    reading.container = f"folder of {reading.container}" if is_export else f"folder, one prompt a {unit}"


def open_records(path: Path, field: str | None, split: Split | None, reading: Reading) -> Records:
    """`field` tells a table's header from the other rows, and may begin with a sheet's name."""
    if path.is_dir():
        return _folder_records(path, field, split, reading)
    if not path.is_file():
        problem = "this is a pipe or a device. Save the prompts to a file first."
        raise BadInput(problem if path.exists() else "there is no such file or folder. Check the path.")
    with open_bytes(path) as stream:
        magic = stream.read(32)
    if unsupported := [what for start, what in _UNSUPPORTED.items() if magic.startswith(start)]:
        raise BadInput(f"this is {unsupported[0]}")
    if magic.startswith((b"PK\x03\x04", b"PAR1\x15")):  # the fifth byte tells Parquet from a word
        from bench.prompts.files.packed import packed_records  # pyarrow and openpyxl are slow to import

        reading.container = "xlsx" if magic.startswith(b"PK") else "Parquet"
        return packed_records(path, field, reading)
    if not (head := next(text_chunks(path, reading), "")):
        raise BadInput("the file is empty. Add at least one prompt.")
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".xlsx", ".xls", ".parquet"):
        raise BadInput(f"the name ends in {suffix}, but the file holds text. Rename it to match its content.")
    # Excel saves "Unicode text" as a tab-separated .txt. A line with spaces is prose, so only tabs split it.
    first_line = head.lstrip().partition("\n")[0]
    cells = re.split(r"[\t,;]" if field or " " not in first_line else r"\t", first_line)
    is_table = len(cells) > 1 and any(is_prompt_name(cell.strip('"'), field) for cell in cells)
    is_json = suffix in (".json", ".jsonl", ".ndjson") or bool(not split and _JSON_START.match(head))
    if not is_json and (suffix in (".csv", ".tsv", ".tab") or (not split and is_table)):
        return delimited_records(text_lines(path, reading), head, field, reading)
    if not split and is_program_log(head, is_json):
        return engine_records(text_lines(path, reading), datetime.fromtimestamp(path.stat().st_mtime).year, reading)
    if is_json:
        return json_records(path, field, reading)
    # A list of prompts may use one kind of Markdown markup, or one speaker's name. More means a document or a chat.
    marks = len({found.lastindex for found in _MARKUP.finditer(head)}) + (suffix in (".md", ".markdown", ".mdx"))
    is_chat = {"user", "assistant"} <= {_SPEAKERS.get(name.casefold()) for name in _SPEAKER.findall(head)}
    if not split and (is_chat or marks > 1 or suffix in _UNPARSED):
        what = f"{suffix} files are not parsed" if suffix in _UNPARSED else "this is a chat transcript or a document"
        raise BadInput(f"{what}. Save it as JSON. To take each line as a prompt, give --split line.")
    reading.container = f"text, one prompt a {split or 'line'}"
    return text_records(path, split or "line", reading)
