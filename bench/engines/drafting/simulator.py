"""A simulator of one engine's drafter. Its fields are its settings, under the names that `--rule` takes."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import ClassVar, NamedTuple, Self

from bench.costs import StepCosts
from bench.engines.drafting.index import Ints
from bench.engines.drafting.transcript import Transcript
from bench.errors import InputError


class Steps(NamedTuple):
    """The steps after an answer's first token, which the prompt's own step gives."""

    by_draft: Ints  # how many steps verified a draft of each length, from 0
    accepted: int


# A freshly started server with one slot. It is given a log's requests in order, and may remember them.
Drafting = Callable[[Transcript], Steps]


@dataclass(frozen=True)
class DrafterSimulator(ABC):
    name: ClassVar[str]
    releases: ClassVar[tuple[str, ...]]  # those that draft this way
    remembers: ClassVar[bool] = False  # whether it drafts from other requests' text

    @classmethod
    def of(cls, given: dict[str, int]) -> Self:
        """With the engine's defaults for the settings left out."""
        return cls(**given)

    @property
    def engine(self) -> str:
        return self.name.partition("/")[0]

    @property
    def settings(self) -> dict[str, int]:
        return asdict(self)

    def __str__(self) -> str:
        return f"{self.name}:{','.join(f'{key}={value}' for key, value in self.settings.items())}"

    def _require(self, setting: str, least: int, most: int) -> None:
        if not least <= self.settings[setting] <= most:
            raise InputError(f"{self.name}: {setting} must be from {least} to {most}, not {self.settings[setting]}")

    @property
    @abstractmethod
    def flags(self) -> str:
        """What switches it on, ready to paste."""

    @abstractmethod
    def start(self) -> Drafting: ...

    def start_at(self, costs: StepCosts | None) -> Drafting:
        """For a drafter whose lengths follow what its steps cost."""
        return self.start()
