"""Write a report's elements as Markdown with PNG figures and CSV tables, and as one self-contained page."""

import base64
import html
import math
import re
import zlib
from collections.abc import Sequence
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

import pandas as pd
from markdown_it import MarkdownIt

from bench.printable import printable
from bench.render.document import Code, Element, Heading, Plot, Point, Reply, Table
from bench.render.style import render_png
from bench.stats.bootstrap import Estimate

_render = MarkdownIt("commonmark", {"html": False}).enable("table").render
_UNFOLDED_ROWS = 10
_WRITTEN = ".written"
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
body {{ max-width: 62rem; margin: 1.2rem auto; padding: 0 1rem; font: 16px/1.45 system-ui, sans-serif; }}
h1 {{ font-size: 1.5rem; }} h2 {{ margin-top: 1.8rem; font-size: 1.3rem; border-bottom: 1px solid #ddd; }}
li {{ margin: .25rem 0; }} img {{ max-width: 100%; }} h1, li, p {{ overflow-wrap: anywhere; }}
table {{ display: block; overflow-x: auto; border-collapse: collapse; font-size: .85rem; }}
th, td {{ padding: .25rem .6rem; border-bottom: 1px solid #e4e4e4; text-align: left; vertical-align: top; }}
pre {{ padding: .7rem; background: #f5f5f5; overflow-x: auto; }}
details {{ margin: 1rem 0; }} summary {{ cursor: pointer; font-weight: bold; }}
.replies {{ display: grid; gap: 0 1.6rem; grid-template-columns: repeat(auto-fit, minmax(17rem, 1fr)); }}
.replies section {{ display: grid; grid-row: span 4; grid-template-rows: subgrid; font-size: .95rem; }}
.replies h2 {{ margin: .6rem 0 0; font-size: 1.1rem; }} .replies p {{ margin: .4rem 0; }}
</style>
{body}</html>
"""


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
    if isinstance(element, Reply):
        figure = [_markdown_element(element.plot)] if element.plot else []
        answer, action = _markdown_element(element.answer).removeprefix("- "), escape(element.action)
        return "\n\n".join([f"## {escape(element.question)}", answer, *figure, f"**What to do.** {action}"])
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
        if isinstance(plot := element.plot if isinstance(element, Reply) else element, Plot):
            files[f"figures/{plot.name}.png"], marks = render_png(plot)
            kept += [f"In the figure, {mark} stands for {text}." for text, mark in marks.items()]
    return kept, files


def _folded(table: Table) -> str:
    text: str = _render(markdown([table]))
    if not table.shown or len(table.rows) <= _UNFOLDED_ROWS:
        return text
    return f"<details><summary>{html.escape(printable(table.title))} ({len(table.rows)} rows)</summary>{text}</details>"


def _html(elements: Sequence[Element]) -> str:
    """The replies stand side by side, and long tables fold away."""
    parts = list[str]()
    for kind, group in groupby(elements, type):
        own: list[Any] = list(group)
        if kind is Reply:
            parts += ['<div class="replies">', *(f"<section>{_render(markdown([e]))}</section>" for e in own), "</div>"]
        else:
            parts += map(_folded, own) if kind is Table else [_render(markdown(own))]
    return "\n".join(parts)


def _receipt(name: str, content: bytes) -> str:
    return f"{zlib.crc32(content):08x} {name}"


def _replace_files(folder: Path, files: dict[str, bytes]) -> None:
    """An earlier report's file is removed only if it is listed as ours, and is still as we wrote it."""
    listing = folder / _WRITTEN
    ours = set(listing.read_text(encoding="utf-8", errors="replace").splitlines()) if listing.exists() else set()
    for path in (*folder.glob("tables/*.csv"), *folder.glob("figures/*.png")):
        if path.is_file() and _receipt(path.relative_to(folder).as_posix(), path.read_bytes()) in ours:
            path.unlink()
    receipts = "".join(f"{_receipt(name, content)}\n" for name, content in files.items() if "/" in name)
    for name, content in (files | {_WRITTEN: receipts.encode()}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def write_report(elements: Sequence[Element], folder: Path) -> None:
    elements, files = _with_files(elements)

    def embedded(path: str) -> str:
        kind = "image/png" if path.endswith(".png") else "text/csv"
        return f"data:{kind};base64,{base64.b64encode(files[path]).decode()}"

    body = _html(elements)
    body = re.sub(r'<img src="(figures/[\w-]+\.png)"', lambda found: f'<img src="{embedded(found[1])}"', body)
    body = re.sub(
        r'<a href="(tables/([\w-]+\.csv))"', lambda found: f'<a download="{found[2]}" href="{embedded(found[1])}"', body
    )
    title = elements[0].text if isinstance(elements[0], Heading) else folder.name
    files |= {
        "README.md": markdown(elements).encode(),
        "index.html": _PAGE.format(title=html.escape(title), body=body).encode(),
    }
    _replace_files(folder, files)
