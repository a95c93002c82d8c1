"""What a report is made of. All text is plain: each output format escapes it, so users' names stay text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from bench.analysis.bootstrap import Estimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2


@dataclass(frozen=True)
class Point:
    """A finding, after a few words that say what it is about."""

    lead: str
    text: str

    def __str__(self) -> str:
        return f"{self.lead} {self.text}"


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Column:
    name: str
    format: str = "{}"

    def show(self, value: Any) -> str:
        if isinstance(value, Estimate):
            return show_estimate(value, self.format)
        if isinstance(value, bool):
            return "yes" if value else "no"
        return (
            "–" if value is None or value != value else value if isinstance(value, str) else self.format.format(value)
        )


@dataclass(frozen=True)
class Table:
    name: str  # of its CSV file
    title: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[Any]]
    shown: bool = True  # otherwise the report only links to it


@dataclass(frozen=True)
class Plot:
    name: str  # of its PNG file
    question: str
    draw: Callable[["Figure"], None]
    inches: tuple[float, float]


Element = Heading | Point | Code | Table | Plot | str


def show_estimate(estimate: Estimate, pattern: str) -> str:
    if estimate.value != estimate.value:
        return "–"
    if not estimate.is_bounded:
        return f"{pattern.format(estimate.value)} (no interval)"
    bare = pattern.removesuffix("×")
    return f"{pattern.format(estimate.value)} ({bare.format(estimate.low)} to {bare.format(estimate.high)})"
