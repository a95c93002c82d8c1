"""Text in a figure: measured, wrapped and made drawable before anything is laid out. Lengths are in inches."""

import textwrap
from functools import lru_cache
from itertools import groupby

from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.textpath import text_to_path

from bench.printable import printable

FONT, POINTS = "DejaVu Sans", 9.0  # matplotlib ships this font, so a figure is the same on every machine
_LINE_SPACING = 1.25
_LONGEST_NAME = 100  # characters


@lru_cache(4096)
def _line_width(line: str) -> float:
    font = FontProperties(family=[FONT], size=POINTS)
    return float(text_to_path.get_text_width_height_descent(line, font, ismath=False)[0]) / 72


def width(text: str, points: float = POINTS) -> float:
    return max(map(_line_width, text.split("\n"))) * points / POINTS


def height(text: str, points: float = POINTS) -> float:
    return len(text.splitlines()) * _LINE_SPACING * points / 72


def wrap(text: str, inches: float, points: float = POINTS) -> str:
    wrapped, columns = text, len(text)
    while columns > 1 and (widest := width(wrapped, points)) > inches:
        columns = min(columns - 1, int(columns * inches / widest) + 1)
        wrapped = textwrap.fill(text, columns)
    return wrapped


class Lettering:
    """Puts a numbered mark for text that can't be drawn, so that names stay distinct. The page explains the marks."""

    def __init__(self) -> None:
        self.marks: dict[str, str] = {}
        self._font = get_font(findfont(FontProperties(family=[FONT])))

    def _mark(self, text: str) -> str:
        return self.marks.setdefault(text, f"[{len(self.marks) + 1}]")

    def drawable(self, text: str) -> str:
        """Characters that the font lacks would come out as boxes."""
        runs = groupby(printable(text), lambda char: bool(self._font.get_char_index(ord(char))))
        return "".join("".join(run) if is_known else self._mark("".join(run)) for is_known, run in runs)

    def name(self, text: str) -> str:
        """A very long one keeps both of its ends, since a path ends with the name of its file."""
        if len(text) <= _LONGEST_NAME:
            return self.drawable(text)
        kept = _LONGEST_NAME // 2 - 5
        return f"{self.drawable(text[:kept])}…{self.drawable(text[-kept:])} {self._mark(text)}"
