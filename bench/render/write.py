"""Write a report's elements as Markdown with a file for each figure and table, and as one self-contained page."""

import base64
import re
import zlib
from collections.abc import Sequence
from itertools import groupby, pairwise
from pathlib import Path

import jinja2

from bench.printable import printable
from bench.render.document import APPENDIX, Code, Element, Heading, Link, Plot, Point, Table
from bench.render.table_files import csv_text, latex_text
from bench.runs.store import writing_in

FIGURE_FORMATS: Sequence[str] = "png", "svg", "pdf"
_WRITTEN = ".written"
_PAGES = jinja2.Environment(
    loader=jinja2.PackageLoader("bench.render", "."),
    autoescape=True,
    trim_blocks=True,
    finalize=lambda value: printable(value) if type(value) is str else value,  # a macro's output is not a plain str
)
_PAGES.filters["base64"] = lambda content: base64.b64encode(content).decode()


def escape(text: str) -> str:
    text = re.sub(r"[\\`*\[\]<>|&$~#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))
    return re.sub(r"^\s*(\d*)([-+.)])(?=\s|$)", r"\1\\\2", text)  # or it would start a list


def _markdown_table(table: Table) -> str:
    caption = f"**{escape(table.title)}** ([CSV](tables/{table.name}.csv), [LaTeX](tables/{table.name}.tex))"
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
        path = f"figures/{element.name}"
        return f"![{escape(element.question)}]({path}.png)\n([SVG]({path}.svg), [PDF]({path}.pdf))"
    return escape(element)


def markdown(elements: Sequence[Element]) -> str:
    text = _markdown_element(elements[0])
    for before, element in pairwise(elements):
        text += "\n" if isinstance(before, Point) and isinstance(element, Point) else "\n\n"
        text += _markdown_element(element)
    return text + "\n"


def _table_files(tables: Sequence[Table]) -> dict[str, bytes]:
    writers = {"csv": csv_text, "tex": latex_text}
    return {f"tables/{table.name}.{kind}": text(table).encode() for table in tables for kind, text in writers.items()}


def _figure_files(plots: Sequence[Plot]) -> tuple[dict[str, bytes], dict[str, list[str]]]:
    """With the notes that go under each figure, by its name."""
    if not (plots and FIGURE_FORMATS):
        return {}, {}
    from bench.render.figures import layout, looks  # matplotlib is slow to import, and most commands draw nothing

    files, notes, colours = dict[str, bytes](), {}, looks.named_colours(plots)
    for plot in plots:
        drawn = layout.draw(plot, colours, FIGURE_FORMATS)
        files |= {f"figures/{plot.name}.{kind}": content for kind, content in drawn.files.items()}
        notes[plot.name] = [f"In the figure, {mark} stands for {text}." for text, mark in drawn.marks.items()]
    return files, notes


def _as_shown(elements: Sequence[Element], notes: dict[str, list[str]]) -> list[Element]:
    shown = list[Element]()
    for element in elements:
        if isinstance(element, Plot):
            shown += [element, *notes.get(element.name, ())]
        elif not isinstance(element, Table) or element.rows:
            shown.append(element)
    return shown


def _html(title: str, elements: Sequence[Element], files: dict[str, bytes]) -> str:
    groups = [(kind.__name__, [*group]) for kind, group in groupby(elements, type)]
    return _PAGES.get_template("page.html").render(title=title, groups=groups, files=files)


def _receipt(name: str, content: bytes) -> str:
    return f"{zlib.crc32(content):08x} {name}"


def _replace_files(folder: Path, files: dict[str, bytes]) -> None:
    """An earlier report's file is removed only if it is listed as ours, and is still as we wrote it."""
    listing = folder / _WRITTEN
    ours = set(listing.read_text(encoding="utf-8", errors="replace").splitlines()) if listing.exists() else set()
    for path in (*folder.glob("tables/*"), *folder.glob("figures/*"), *folder.glob(f"{APPENDIX}.*")):
        if path.is_file() and _receipt(path.relative_to(folder).as_posix(), path.read_bytes()) in ours:
            path.unlink()
    receipts = "".join(f"{_receipt(name, content)}\n" for name, content in files.items())
    for name, content in (files | {_WRITTEN: receipts.encode()}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def write_report(
    elements: Sequence[Element], folder: Path, appendix: Sequence[Element] = (), estimates: Table | None = None
) -> None:
    everything = [*elements, *appendix]
    files, notes = _figure_files([*{plot.name: plot for plot in everything if isinstance(plot, Plot)}.values()])
    files |= _table_files([table for table in everything if isinstance(table, Table) and table.rows])
    if estimates and estimates.rows:
        files[f"{estimates.name}.csv"] = csv_text(estimates).encode()
    for page, text_name, page_name in ((elements, "README", "index"), (appendix, APPENDIX, APPENDIX)):
        if shown := _as_shown(page, notes):
            title = shown[0].text if isinstance(shown[0], Heading) else folder.name
            files[f"{text_name}.md"] = markdown(shown).encode()
            files[f"{page_name}.html"] = _html(title, shown, files).encode()
    with writing_in(folder):
        _replace_files(folder, files)
