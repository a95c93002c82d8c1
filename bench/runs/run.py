"""A run in memory."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from typing import Any, TypeVar

from bench.runs.records import B, Block, Header, Study

S = TypeVar("S", bound=Study[Any])
T = TypeVar("T")


class Run:
    def __init__(self, header: Header[Study[Any]], blocks: Iterable[Block] = ()) -> None:
        self.header, self.name, self.studies, self.conditions = header, header.name, header.studies, header.conditions
        self.sets = header.conditions.sets
        self.blocks: list[Block] = []
        self.locations: Mapping[str, str] = {}  # of local files by their names. Known only while it is measured
        self.worked_out: dict[object, Any] = {}
        self._by_study: defaultdict[str, list[Any]] = defaultdict(list)
        for block in blocks:
            self.add(block)

    def add(self, block: Block) -> None:
        self.blocks.append(block)
        self._by_study[block.study].append(block)
        self.worked_out.clear()

    def blocks_of(self, study: Study[B]) -> list[B]:
        return self._by_study[study.name]

    def planned(self, kind: type[S]) -> list[S]:
        return [study for study in self.studies if isinstance(study, kind)]

    def measured(self, kind: type[S]) -> list[S]:
        """The studies of a kind that have results, without those that only serve another."""
        return [study for study in self.planned(kind) if self.blocks_of(study) and not study.builds_on]

    @property
    def gpu(self) -> str | None:
        """What its models ran on, unless that was the CPU."""
        return next((facts.gpu or "a GPU" for facts in self.conditions.models.values() if facts.device != "cpu"), None)

    def role_of(self, model: str) -> str:
        """So that runs on different models still line up side by side."""
        return "main model" if model == next(iter(self.conditions.models)) else model.rstrip("/").rpartition("/")[2]

    def is_realistic(self, prompt_set: str) -> bool:
        return not self.sets[prompt_set].looks_synthetic


def once(analyse: Callable[[Run], T]) -> Callable[[Run], T]:
    """Work something out once for a run's blocks."""

    @wraps(analyse)
    def remembered(run: Run) -> T:
        if analyse not in run.worked_out:
            run.worked_out[analyse] = analyse(run)
        found: T = run.worked_out[analyse]
        return found

    return remembered


def grouped(items: Iterable[T], key: Callable[[T], Any]) -> dict[Any, list[T]]:
    """In the order in which each key is first met."""
    groups: dict[Any, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
