"""A report's elements on the terminal."""

import textwrap
from collections.abc import Iterable

import rich.box
import rich.table
from rich.console import Console
from rich.text import Text

from bench.printable import printable
from bench.render.document import Code, Element, Heading, Plot, Point, Table

_PROSE_COLUMNS, _TABLE_COLUMNS = 80, 200
_FEW_CELLS = 3  # a table with no more in a row is kept as narrow as prose


def _paragraph(console: Console, text: str, lead: str = "", bullet: str = "") -> None:
    width, whole = min(console.width, _PROSE_COLUMNS), printable(f"{lead} {text}".strip())
    indents = {"initial_indent": bullet, "subsequent_indent": " " * len(bullet)}
    filled = Text(textwrap.fill(whole, width, **indents, break_long_words=False, break_on_hyphens=False))  # type: ignore[arg-type]
    filled.stylize("bold", 0, len(bullet + printable(lead)))
    console.print(filled, soft_wrap=True)


def _needs_a_gap(before: Element | None, element: Element) -> bool:
    """A blank line parts all but a heading from its text, a list's items, and code from what introduces it."""
    is_list = isinstance(before, Point) and isinstance(element, Point)
    return not (before is None or isinstance(before, Heading) or isinstance(element, Code) or is_list)


def show(elements: Iterable[Element]) -> None:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = _TABLE_COLUMNS
    before: Element | None = None
    for element in elements:
        if isinstance(element, Plot) or (isinstance(element, Table) and not (element.shown and element.rows)):
            continue
        if _needs_a_gap(before, element):
            console.line()
        before = element
        if isinstance(element, Heading):
            console.print(Text(printable(element.text), "bold underline"))
        elif isinstance(element, Point):
            _paragraph(console, element.text, element.lead, "• ")
        elif isinstance(element, Code):
            console.print(
                Text("\n".join(f"    {printable(line)}" for line in element.text.split("\n"))), soft_wrap=True
            )
        elif isinstance(element, Table):
            table = rich.table.Table(
                title=Text(printable(element.title)), box=rich.box.SIMPLE_HEAD, padding=(0, 1, 0, 0), show_edge=False
            )
            for column in element.columns:
                table.add_column(Text(printable(column.name)), overflow="fold")
            for row in element.rows:
                table.add_row(*(Text(printable(c.show(value))) for c, value in zip(element.columns, row, strict=True)))
            console.print(table, width=_PROSE_COLUMNS if len(element.columns) <= _FEW_CELLS else None)
        elif isinstance(element, str):
            _paragraph(console, element)
