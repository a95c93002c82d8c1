"""What a report is made of. All text is plain: each output format escapes it, so users' names stay text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from bench.stats.bootstrap import Estimate

if TYPE_CHECKING:
    from bench.render.charts import Panel


APPENDIX = "appendix"


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2


@dataclass(frozen=True)
class Point:
    """A finding, after a few words that say what it is about."""

    lead: str
    text: str
    code: str = ""  # which finding or warning it is, for programs

    def __str__(self) -> str:
        return f"{self.lead} {self.text}"


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Column:
    key: str  # in JSON
    name: str
    format: str = "{}"
    shows: str = ""  # a quantity or a column of the estimates, if that isn't `key`
    read: Callable[[Any], Any] | None = None  # or else a label, made from a row of the estimates

    @property
    def source(self) -> str:
        return self.shows or self.key

    def of(self, row: Any) -> Any:
        return self.read(row) if self.read else getattr(row, self.source)

    def show(self, value: Any) -> str:
        if isinstance(value, Estimate):
            return value.show(self.format)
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
    name: str  # of its files
    question: str
    panels: Sequence["Panel"]


@dataclass(frozen=True)
class Link:
    text: str
    page: str  # another of the report's pages, without its extension


Element = Heading | Point | Code | Table | Plot | Link | str


@dataclass(frozen=True)
class Headline:
    """One of the three questions, answered for a reader who has met none of our words."""

    question: str
    answer: Point
    actions: Sequence[str]
    shown: Sequence[Element] = ()


@dataclass(frozen=True)
class Findings:
    """What one experiment adds to each part of a report."""

    headlines: Sequence[Headline] = ()
    verdict: Sequence[Element] = ()  # findings that answer none of the three questions
    advice: Sequence[Element] = ()
    holds_for: Sequence[Point] = ()  # where that is not a model in this process
    overview: Sequence[Element] = ()  # details that the terminal and the first page show too
    details: Sequence[Element] = ()
    cautions: Sequence[Point] = ()
    checks: Sequence[Element] = ()  # how far to trust the run
    data: dict[str, Any] = field(default_factory=dict)  # keys for --json

    def __add__(self, other: "Findings") -> "Findings":
        parts = {name: [*part, *getattr(other, name)] for name, part in vars(self).items() if name != "data"}
        return Findings(**parts, data=self.data | other.data)
