"""Write a report's elements as Markdown with PNG figures and CSV tables, and as one self-contained page."""

import base64
import math
import re
import zlib
from collections.abc import Sequence
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from bench.printable import printable
from bench.render.document import APPENDIX, Code, Element, Heading, Link, Plot, Point, Table
from bench.render.style import render_png
from bench.runs.store import writing_in
from bench.stats.bootstrap import Estimate

_WRITTEN = ".written"


def escape(text: str) -> str:
    text = re.sub(r"[\\`*\[\]<>|&$~#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))
    return re.sub(r"^\s*(\d*)([-+.)])(?=\s|$)", r"\1\\\2", text)  # or it would start a list


def _markdown_table(table: Table) -> str:
    caption = f"**{escape(table.title)}** ([CSV](tables/{table.name}.csv))"
    if not table.shown:
        return caption
    lines = [[escape(column.name) for column in table.columns], ["---"] * len(table.columns)]
    lines += [
        [escape(column.show(value)) for column, value in zip(table.columns, row, strict=True)] for row in table.rows
    ]
    return caption + "\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _markdown_element(element: Element) -> str:
    if isinstance(element, Link):
        return f"[{escape(element.text)}]({element.page}.md)"
    if isinstance(element, Heading):
        return f"{'#' * element.level} {escape(element.text)}"
    if isinstance(element, Point):
        return f"- **{escape(element.lead)}** {escape(element.text)}"
    if isinstance(element, Code):
        fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", element.text)))
        return "\n".join([fence, *map(printable, element.text.split("\n")), fence])
    if isinstance(element, Table):
        return _markdown_table(element)
    if isinstance(element, Plot):
        return f"![{escape(element.question)}](figures/{element.name}.png)"
    return escape(element)


def markdown(elements: Sequence[Element]) -> str:
    text = _markdown_element(elements[0])
    for before, element in pairwise(elements):
        text += "\n" if isinstance(before, Point) and isinstance(element, Point) else "\n\n"
        text += _markdown_element(element)
    return text + "\n"


def _csv_cell(value: Any) -> Any:
    if isinstance(value, str):
        is_formula = printable(value).lstrip().startswith(("=", "+", "-", "@"))  # to a spreadsheet
        return "'" * is_formula + printable(value)
    return (f"{value:.5g}" if math.isfinite(value) else None) if isinstance(value, float) else value


def csv_text(table: Table) -> str:
    """An estimate takes three columns. A bound that the data don't set is left empty."""
    names, cells = [], []
    for column, values in zip(table.columns, zip(*table.rows, strict=True), strict=True):
        names.append(column.name)
        cells.append([value.value if isinstance(value, Estimate) else value for value in values])
        for end in ("low", "high") if any(isinstance(value, Estimate) for value in values) else ():
            names.append(f"{column.name} {end}")
            cells.append([getattr(value, end, None) for value in values])
    frame = pd.DataFrame([[*map(_csv_cell, column)] for column in cells], [*map(_csv_cell, names)], dtype=object)
    return frame.T.to_csv(index=False, lineterminator="\n")


def _with_files(elements: Sequence[Element]) -> tuple[list[Element], dict[str, bytes]]:
    kept, files = list[Element](), {}
    for element in elements:
        if isinstance(element, Table):
            if not element.rows:
                continue
            files[f"tables/{element.name}.csv"] = csv_text(element).encode()
        kept.append(element)
        if isinstance(element, Plot):
            files[f"figures/{element.name}.png"], marks = render_png(element)
            kept += [f"In the figure, {mark} stands for {text}." for text, mark in marks.items()]
    return kept, files


def _html(title: str, elements: Sequence[Element], files: dict[str, bytes]) -> str:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("bench.render", "."),
        autoescape=True,
        trim_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,  # a macro's output is not a plain str
    )
    pages.filters["embedded"] = lambda content, kind: f"data:{kind};base64,{base64.b64encode(content).decode()}"
    groups = [(kind.__name__, [*own]) for kind, own in groupby(elements, type)]
    return pages.get_template("page.html").render(title=title, groups=groups, files=files)


def _receipt(name: str, content: bytes) -> str:
    return f"{zlib.crc32(content):08x} {name}"


def _replace_files(folder: Path, files: dict[str, bytes]) -> None:
    """An earlier report's file is removed only if it is listed as ours, and is still as we wrote it."""
    listing = folder / _WRITTEN
    ours = set(listing.read_text(encoding="utf-8", errors="replace").splitlines()) if listing.exists() else set()
    for path in (*folder.glob("tables/*.csv"), *folder.glob("figures/*.png"), *folder.glob(f"{APPENDIX}.*")):
        if path.is_file() and _receipt(path.relative_to(folder).as_posix(), path.read_bytes()) in ours:
            path.unlink()
    receipts = "".join(f"{_receipt(name, content)}\n" for name, content in files.items())
    for name, content in (files | {_WRITTEN: receipts.encode()}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def write_report(elements: Sequence[Element], folder: Path, appendix: Sequence[Element] = ()) -> None:
    files: dict[str, bytes] = {}
    for page, text_name, page_name in ((elements, "README", "index"), (appendix, APPENDIX, APPENDIX)):
        if page:
            kept, own = _with_files(page)
            title = kept[0].text if isinstance(kept[0], Heading) else folder.name
            files |= own | {
                f"{text_name}.md": markdown(kept).encode(),
                f"{page_name}.html": _html(title, kept, own).encode(),
            }
    with writing_in(folder):
        _replace_files(folder, files)
