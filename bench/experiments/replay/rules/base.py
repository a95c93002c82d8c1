"""What a rule is. Its fields are its settings, under the names that `--rule` takes."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import ClassVar, NamedTuple, Self

from bench.experiments.replay.rules.request import Ints, Request
from bench.experiments.replay.spec import Setting

# The releases that the rules were checked against. An engine's drafts differ between them.
LLAMA, OLD_LLAMA = "llama-server f5e6915", "llama-server b9222"
VLLM, OLD_VLLM = "vLLM 0.35", "vLLM 0.11"

# What a build calls itself. conda-forge's gives its commit and no number, and llama-cpp-python its own version.
_LLAMA_BUILDS = {LLAMA: ("f5e6915", "llama-cpp-python 0.3.38"), OLD_LLAMA: ("b9222-", "3c585b3")}

LONGEST_VLLM_MATCH = 128  # each length up to it costs a pass over the request


class Steps(NamedTuple):
    """The steps after an answer's first token, which the prompt's own step gives."""

    by_draft: Ints  # how many steps verified a draft of each length, from 0
    accepted: int


# A freshly started server with one slot. It is given a log's requests in order, and may remember them.
Server = Callable[[Request], Steps]


@dataclass(frozen=True)
class Rule(ABC):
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

    def as_setting(self) -> Setting:
        return Setting(
            name=str(self),
            rule=self.name,
            settings=self.settings,
            flags=self.flags,
            releases=self.releases,
            is_default=self == type(self)(),
            remembers=self.remembers,
        )

    def _require(self, setting: str, least: int, most: int) -> None:
        if not least <= self.settings[setting] <= most:
            raise ValueError(f"{self.name}: {setting} must be from {least} to {most}, not {self.settings[setting]}")

    @property
    @abstractmethod
    def flags(self) -> str:
        """What switches it on, ready to paste."""

    @abstractmethod
    def start(self) -> Server: ...


def llama_release(build: str) -> str:
    known = (release for release, marks in _LLAMA_BUILDS.items() if any(mark in f"{build}-" for mark in marks))
    return next(known, f"llama-server {build or 'of an unknown build'}")


def llama_flags(kind: str, options: dict[str, int]) -> str:
    return " ".join([f"--spec-type {kind}", *(f"--spec-{kind}-{name} {value}" for name, value in options.items())])


def vllm_flags(**config: str | int) -> str:
    return f"--speculative-config '{json.dumps(config)}'"
