"""Records from the formats that keep their index at the end: Parquet and xlsx."""

import gzip
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import openpyxl
import pyarrow.parquet

from bench.prompts.files.fields import is_prompt_name, listed, plain, quoted
from bench.prompts.files.reading import MAX_UNPACKED_BYTES, BadInput, Reading, Records
from bench.prompts.files.source import open_bytes
from bench.prompts.files.tables import Row, find_headers, table_records

_BULK = re.compile(r"^(large_)?binary|struct<bytes|list<\w+: (float|double)")  # images, sound and embeddings
_MAX_ROWS = 1_048_576  # Excel's own limit; openpyxl would pad its way to any row number a file claims
_TOO_PACKED = f"the file unpacks to over the limit of {MAX_UNPACKED_BYTES // 10**6} MB. Unpack it, or save it as CSV."


def packed_records(path: Path, field: str | None, reading: Reading) -> Records:
    with open_bytes(path) as stream, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions, never values
        seekable = io.BytesIO(stream.read(MAX_UNPACKED_BYTES)) if isinstance(stream, gzip.GzipFile) else stream
        if seekable is not stream and stream.read(1):
            raise BadInput(_TOO_PACKED)
        try:
            yield from (_workbook if reading.container == "xlsx" else _parquet)(seekable, field, reading)
        except BadInput:
            raise
        except Exception as error:  # openpyxl raises all kinds of errors for a damaged file
            raise BadInput(f"the {reading.container} data is damaged ({quoted(error)}). Save it again.") from error


def _parquet(stream: IO[bytes], field: str | None, reading: Reading) -> Records:
    table = pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)  # or it loads whole row groups
    types = {column.name: str(column.type) for column in table.schema_arrow}
    names = [name for name in types if is_prompt_name(name, field) or not _BULK.search(types[name])]
    rows = (row for batch in table.iter_batches(128, columns=names, use_threads=False) for row in batch.to_pylist())
    for number, row in enumerate(rows, start=1):
        # Older writers store text as plain bytes.
        texts = {name: cell.decode(errors="surrogateescape") for name, cell in row.items() if isinstance(cell, bytes)}
        yield f"row {number}", dict.fromkeys(types) | row | texts


def _workbook(stream: IO[bytes], field: str | None, reading: Reading) -> Records:
    entries = zipfile.ZipFile(stream).infolist()
    if not any(entry.filename.startswith("xl/") for entry in entries):
        raise BadInput("this is a zip archive but not an xlsx workbook. Unpack it, or save it as xlsx.")
    if sum(entry.file_size for entry in entries) > MAX_UNPACKED_BYTES:  # openpyxl holds every string in memory
        raise BadInput(_TOO_PACKED)
    wanted, _, column = (field or "").rpartition("!")
    book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
    if not (sheets := {tab.title: _rows(tab) for tab in book.worksheets if plain(wanted) in ("", plain(tab.title))}):
        raise BadInput(f"no sheet is named {quoted(wanted)}. Found: {listed(book.sheetnames)}. Check --field.")
    if len(headers := find_headers(sheets, column or None, "row")) > 1:
        example = quoted(f"{next(iter(headers))}!{column}")
        raise BadInput(f"the sheets {listed(headers)} all hold prompts. Pick one, as in --field {example}.")
    [(title, header)] = headers.items()
    if len(sheets) > 1:
        reading.notes.add(f"Only the sheet {quoted(title)} has a prompt column, so only it was read.")
    return table_records(_rows(book[title]), header, column or None, reading, f"sheet {quoted(title)}, row")


def _rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # some writers state a size smaller than the data, which would cut it short
    for number, cells in enumerate(sheet.iter_rows(), start=1):
        if number > _MAX_ROWS:
            raise BadInput(f"the sheet {quoted(sheet.title)} has more rows than Excel allows. Save it as CSV.")
        yield Row(number, [_text(cell) for cell in cells])


def _text(cell: Any) -> str:
    if isinstance(cell.value, bool):
        return str(cell.value).upper()
    if isinstance(cell.value, int) and re.fullmatch("0+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))  # 007 is stored as 7 with the format 000
    return "" if cell.value is None else re.sub(r"(?:_x000D_|\r)\n?", "\n", str(cell.value))  # Excel's carriage return
