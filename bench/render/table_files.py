"""A table as a file of its own: CSV for programs, and LaTeX for papers."""

import csv
import io
import math
import re
from typing import Any

import jinja2

from bench.printable import printable
from bench.render.document import Table
from bench.stats.bootstrap import Estimate

_LATEX_SIGNS = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "`": r"\textasciigrave{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"[": "{[}", "*": "{*}"}  # at the start of a row, they would be read as part of the line break before it
    | {"×": r"$\times$", "−": "$-$", "±": r"$\pm$", "→": r"$\rightarrow$", "≤": r"$\leq$", "≥": r"$\geq$"}
)


def _latex_text(text: str) -> str:
    return re.sub("-(?=-)", "-{}", printable(text).translate(_LATEX_SIGNS))  # or a flag's "--" would become a dash


_LATEX = jinja2.Environment(
    *("<%", "%>", "<<", ">>"),  # LaTeX has its own use for braces
    loader=jinja2.PackageLoader("bench.render", "."),
    trim_blocks=True,
    keep_trailing_newline=True,
    finalize=_latex_text,
)


def latex_text(table: Table) -> str:
    """With its cells as the page shows them."""
    is_text = [any(isinstance(value, str | bool) for value in values) for values in zip(*table.rows, strict=True)]
    lines = [[column.name for column in table.columns]]
    lines += [[column.show(value) for column, value in zip(table.columns, row, strict=True)] for row in table.rows]
    alignments = "".join("l" if text else "r" for text in is_text)
    return _LATEX.get_template("table.tex").render(table=table, alignments=alignments, lines=lines)


def _csv_cell(value: Any) -> Any:
    if isinstance(value, str):
        is_formula = printable(value).lstrip().startswith(("=", "+", "-", "@"))  # to a spreadsheet
        return "'" * is_formula + printable(value)
    return (f"{value:.5g}" if math.isfinite(value) else None) if isinstance(value, float) else value


def csv_text(table: Table) -> str:
    """An estimate takes three columns. A bound that the data don't set is left empty."""
    columns = []
    for column, values in zip(table.columns, zip(*table.rows, strict=True), strict=True):
        columns.append([column.name, *(value.value if isinstance(value, Estimate) else value for value in values)])
        for end in ("low", "high") if any(isinstance(value, Estimate) for value in values) else ():
            columns.append([f"{column.name} {end}", *(getattr(value, end, None) for value in values)])
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_csv_cell, line) for line in zip(*columns, strict=True))
    return text.getvalue()
