"""The options that several measuring commands share. A command inherits those that change its result."""

import re
import time
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from bench.commands.flags import Options, device_name, flag, number, numbers
from bench.commands.locations import locations_of, name_of
from bench.commands.reading import PromptReading
from bench.engines import ENGINES
from bench.engines.filters import ENGINE_DEFAULTS
from bench.engines.local import samplers
from bench.engines.settings import ORDERS, SETTINGS
from bench.errors import InputError
from bench.lab.records import MOST_GUESSES
from bench.prompts.catalogue import SET_HELP, set_names
from bench.runs.plan import PRESETS, SMALL, Choices

_MOST_TOGETHER = 64
LONGEST_MS = 10**9  # far past any engine, and far short of overflow


@dataclass(frozen=True, kw_only=True)
class Saving(Options):
    """The run"""

    name: str | None = flag(None, "the run's name (default: the date and time); repeat it to resume")
    overwrite: bool = flag(False, "replace a run of that name")
    json: bool = flag(False, "print the findings as JSON, and nothing else")
    out: Path = flag(Path(), "the root of results/ and reports/ (default: here)", "DIR", type=Path)

    @cached_property
    def folder(self) -> Path:
        name = self.name or datetime.now().strftime("%Y-%m-%d-%H%M%S")
        if not re.fullmatch(r"\w[\w.+ -]{0,99}", name):
            raise InputError(f"--name must be up to 100 letters, digits, spaces, '.', '+', '_' or '-', not {name!r}")
        return self.out / "results" / name


@dataclass(frozen=True, kw_only=True)
class Length(Options):
    """The run"""

    preset: str = flag("default", "which cells are measured, and for how long", choices=PRESETS)
    minutes: float | None = flag(
        None, "time to spend: more narrows the intervals", "M", type=number(float, 0, True, 10**6)
    )
    pairs: int | None = flag(None, "(prompt, seed) pairs a cell, however long they take", "N", type=number(int, 1))
    started: float = field(default_factory=time.monotonic, init=False, compare=False)

    def seconds_left(self) -> float | None:
        """Of --minutes. A slow start takes no more than half."""
        return self.minutes and max(60 * self.minutes - (time.monotonic() - self.started), 30 * self.minutes)


@dataclass(frozen=True, kw_only=True)
class Loading(Options):
    """The model"""

    model: tuple[str, ...] = flag((), f"a hub id, folder or .gguf file (default: {SMALL})", names="model")
    backend: str = flag("auto", "the engine that runs it", choices=("auto", "native", "transformers", "llama.cpp"))
    device: str = flag("cpu", "such as cuda (default: cpu)", type=device_name)
    dtype: str | None = flag(None, "default: as stored", choices=("float32", "float16", "bfloat16"))
    threads: int | None = flag(None, "all the cores to use, the sampler's included", "N", type=number(int, 1))
    context_length: int | None = flag(None, "default: the model's", "N", type=number(int, 2))

    @property
    def on_gpu(self) -> bool:
        return not self.device.startswith("cpu")

    def one_model(self) -> str:
        if len(self.model) > 1:
            raise InputError(f"this command takes one --model, not {len(self.model)}")
        return name_of(self, self.model[0]) if self.model else SMALL


@dataclass(frozen=True, kw_only=True)
class Quantising(Options):
    """The model"""

    weights: str | None = flag(None, "quantise the weights at load, on backend native on a CPU", choices=("q8_0",))


@dataclass(frozen=True, kw_only=True)
class WithDraftModel(Options):
    """The model"""

    draft_model: str | None = flag(None, "a smaller model with the same tokenizer", "MODEL", "model")


@dataclass(frozen=True, kw_only=True)
class WithSampler(Options):
    """Sampling"""

    sampler: str | None = flag(None, samplers.HELP, names="sampler")


@dataclass(frozen=True, kw_only=True)
class Temperatures(Options):
    """Sampling"""

    temperatures: tuple[float, ...] = flag((), "such as 0.2,0.7,1", "T", type=numbers(float, 0), nargs="+")


@dataclass(frozen=True, kw_only=True)
class Batching(Options):
    """Sampling"""

    batch: tuple[int, ...] = flag(
        (), "sequences decoded together, such as 1,8 (default: 1)", "N", type=numbers(int, 1, _MOST_TOGETHER)
    )


@dataclass(frozen=True, kw_only=True)
class Guessing(Options):
    """The strategy"""

    guesses: tuple[int, ...] = flag(
        (), "tokens that optimistic forward steps on at once, such as 1,2,4,8", "N", type=numbers(int, 1, MOST_GUESSES)
    )


@dataclass(frozen=True, kw_only=True)
class Filtering(Options):
    """Sampling"""

    defaults: str | None = flag(None, "that engine's settings and order, under any flags", choices=ENGINE_DEFAULTS)
    top_k: int | None = flag(None, "0 turns it off", "X", type=int)
    top_p: float | None = flag(None, "1 turns it off", "X", type=float)
    min_p: float | None = flag(None, "0 turns it off", "X", type=float)
    repetition_penalty: float | None = flag(None, "1 turns it off", "X", type=float)
    presence_penalty: float | None = flag(None, "0 turns it off", "X", type=float)
    frequency_penalty: float | None = flag(None, "0 turns it off", "X", type=float)
    temperature_last: bool = flag(False, ORDERS["temperature_last"])
    min_p_first: bool = flag(False, ORDERS["min_p_first"])
    max_new_tokens: int | None = flag(None, "the longest answer", "N", type=number(int, 2))

    def settings(self) -> dict[str, Any]:
        """Those that were given, with any that turn something off."""
        from decoder import Sampling

        engine = ENGINES.get(self.defaults or "")
        found = SETTINGS | {**engine.defaults, **engine.order} if engine else {}
        found |= {own.name: value for own, value in self.given() if own.name in (*SETTINGS, "temperature")}
        Sampling(**found)  # refused before a model is loaded
        return found


@dataclass(frozen=True, kw_only=True)
class Serving(Filtering):
    """Sampling"""

    temperature: float | None = flag(None, "unset values are the checkpoint's", "T", type=number(float, 0))


def switched_on(settings: dict[str, Any]) -> dict[str, Any]:
    found = {name: value for name, value in settings.items() if name in SETTINGS and value != SETTINGS[name]}
    if not {"min_p", "top_p"} <= found.keys():  # then their order makes no difference
        found.pop("min_p_first", None)
    return found


@dataclass(frozen=True, kw_only=True)
class Measuring(Saving, Length, Filtering, PromptReading):
    """Reading prompts"""

    prompts: tuple[str, ...] = flag((), SET_HELP, "SET", "file", nargs="+")

    def choices(self) -> Choices:
        if self.minutes and self.pairs:
            raise InputError("--minutes and --pairs both say how long to measure: give one of them")
        draft_model = self.draft_model if isinstance(self, WithDraftModel) else None
        sampler = self.sampler if isinstance(self, WithSampler) else None
        return Choices(
            preset=self.preset,
            models=tuple(dict.fromkeys(name_of(self, own) for own in self.model)) if isinstance(self, Loading) else (),
            draft_model=draft_model and name_of(self, draft_model),
            sampler=sampler and name_of(self, sampler),
            defaults=self.defaults,
            sampling=switched_on(self.settings()),
            temperatures=tuple(sorted(set(self.temperatures))) if isinstance(self, Temperatures) else (),
            sets=tuple(set_names(self.prompts)),
            max_new_tokens=self.max_new_tokens,
            batches=tuple(sorted(set(self.batch))) if isinstance(self, Batching) else (),
            guesses=tuple(sorted(set(self.guesses))) if isinstance(self, Guessing) else (),
            minutes=self.minutes,
            pairs=self.pairs,
            on_gpu=isinstance(self, Loading) and self.on_gpu,
            locations=locations_of(self),
        )

    def one_cell(self) -> Choices:
        """For a command that measures one prompt set at one temperature."""
        choices = self.choices()
        for name, values in (("--prompts", choices.sets), ("--temperatures", choices.temperatures)):
            if len(values) > 1:
                raise InputError(f"this command takes one of {name}, not {len(values)}: run it once for each")
        return choices


@dataclass(frozen=True, kw_only=True)
class InProcess(Measuring, Loading):
    """Of a command that measures models in this process."""
