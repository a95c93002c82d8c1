"""What every format's reader shares: the options, the state of one pass over a file, limits and errors."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from bench.errors import InputError

MAX_RECORD_CHARS = 8_000_000  # about two million tokens, so past any model's context
MAX_DEPTH = 64
MAX_UNPACKED_BYTES = 256_000_000  # for the formats that cannot be read as a stream
TOO_LARGE = f"the record is over the limit of {MAX_RECORD_CHARS:,} characters. Shorten it, or close its quotes."
TOO_DEEP = f"the record nests past the limit of {MAX_DEPTH} levels. Flatten or remove it."
FAILED, CUT, NO_GENERATION = "a request that failed", "cut short in the log", "not a generation"
UNLOGGED = "its text was not logged"

Split = Literal["line", "paragraph", "file"]
Records = Iterator[tuple[str, Any]]  # each with where it is, such as "line 3"


@dataclass(frozen=True)
class ReadOptions:
    field: str | None = None
    split: Split | None = None
    template: str | None = None
    answers: tuple[Path, ...] = ()  # a batch's output files
    template_options: dict[str, Any] | None = None  # for the model's chat template
    answer_field: str | None = None
    settings_field: str | None = None


@dataclass
class Reading:
    """What was learnt about a file on the way through it."""

    container: str = ""  # the file's format, such as "JSON Lines"
    tool: str = ""  # the program that wrote the log
    remedy: str = "Add some."  # what to do if it has no prompts
    is_joined: bool = False  # whether a batch's output was matched to it
    skipped: Counter[str] = field(default_factory=Counter)
    notes: set[str] = field(default_factory=set)
    remarks: Counter[str] = field(default_factory=Counter)  # notes that hold for some of the records
    # For each path that a flag names, the error to raise at the end. It is None once any record has that path.
    refusals: dict[str, "BadInput | None"] = field(default_factory=dict)


class BadInput(InputError):
    """A problem and its remedy. The reader adds the file's name."""

    def __init__(self, problem: str, where: str = "") -> None:
        super().__init__(problem)
        self.where = where


class Skip(Exception):
    """A well-formed record that holds no usable prompt. The argument is the reason it is counted under."""
