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

_LARGEST_BATCH = 64
LONGEST_MS = 10**9  # a bound on typed times, far above any real one, that keeps the arithmetic finite


@dataclass(frozen=True, kw_only=True)
class Saving(Options):
    """The run"""

    name: str | None = flag(None, "the run's name (default: the date and time); reuse it to resume a stopped run")
    overwrite: bool = flag(False, "replace an earlier run with the same name")
    json: bool = flag(False, "print the findings as JSON, and nothing else")
    out: Path = flag(Path(), "the folder that holds results/ and reports/ (default: here)", "DIR", type=Path)

    @cached_property
    def folder(self) -> Path:
        name = self.name or datetime.now().strftime("%Y-%m-%d-%H%M%S")
        if not re.fullmatch(r"\w[\w.+ -]{0,99}", name):
            raise InputError(f"--name must be up to 100 letters, digits, spaces, '.', '+', '_' or '-', not {name!r}")
        return self.out / "results" / name


@dataclass(frozen=True, kw_only=True)
class Length(Options):
    """The run"""

    preset: str = flag("default", "how many settings to measure, and for how long", choices=PRESETS)
    minutes: float | None = flag(
        None, "the time limit. More time gives narrower intervals", "M", type=number(float, 0, True, 10**6)
    )
    pairs: int | None = flag(
        None,
        "paired timings of each setting, with no time limit",
        "N",
        type=number(int, 1),
    )
    started: float = field(default_factory=time.monotonic, init=False, compare=False)

    def seconds_left(self) -> float | None:
        """What is left of --minutes. At least half of it is left for measuring, however slow the start was."""
        return self.minutes and max(60 * self.minutes - (time.monotonic() - self.started), 30 * self.minutes)


@dataclass(frozen=True, kw_only=True)
class Loading(Options):
    """The model"""

    model: tuple[str, ...] = flag((), f"a hub id, folder or .gguf file (default: {SMALL})", names="model")
    backend: str = flag(
        "auto",
        "the engine that runs the model",
        choices=("auto", "native", "transformers", "llama.cpp"),
    )
    device: str = flag("cpu", "where the model runs, such as cuda (default: cpu)", type=device_name)
    dtype: str | None = flag(None, "the weights' type (default: as stored)", choices=("float32", "float16", "bfloat16"))
    threads: int | None = flag(None, "how many cores to use in all, including the sampler's", "N", type=number(int, 1))
    context_length: int | None = flag(None, "in tokens (default: the model's limit)", "N", type=number(int, 2))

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

    weights: str | None = flag(None, "quantise the weights on loading (native backend, CPU only)", choices=("q8_0",))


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

    temperatures: tuple[float, ...] = flag(
        (), "the temperatures to measure, such as 0.2,0.7,1", "T", type=numbers(float, 0), nargs="+"
    )


@dataclass(frozen=True, kw_only=True)
class Batching(Options):
    """Sampling"""

    batch: tuple[int, ...] = flag(
        (), "sequences decoded together, such as 1,8 (default: 1)", "N", type=numbers(int, 1, _LARGEST_BATCH)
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

    defaults: str | None = flag(
        None,
        "start from that engine's settings and filter order",
        choices=ENGINE_DEFAULTS,
    )
    top_k: int | None = flag(None, "keep the K likeliest tokens (0 is off)", "K", type=int)
    top_p: float | None = flag(None, "keep the likeliest tokens until they sum to P (1 is off)", "P", type=float)
    min_p: float | None = flag(None, "drop tokens under P times the top probability (0 is off)", "P", type=float)
    repetition_penalty: float | None = flag(None, "scale down the logits of earlier tokens (1 is off)", "X", type=float)
    presence_penalty: float | None = flag(None, "subtract X once from tokens in the answer (0 is off)", "X", type=float)
    frequency_penalty: float | None = flag(None, "subtract X for each use in the answer (0 is off)", "X", type=float)
    temperature_last: bool = flag(False, ORDERS["temperature_last"])
    min_p_first: bool = flag(False, ORDERS["min_p_first"])
    max_new_tokens: int | None = flag(None, "the most tokens in an answer", "N", type=number(int, 2))

    def settings(self) -> dict[str, Any]:
        """The sampling settings that flags or --defaults give, including those that turn something off."""
        from decoder import Sampling

        engine = ENGINES.get(self.defaults or "")
        found = SETTINGS | {**engine.defaults, **engine.order} if engine else {}
        found |= {option.name: value for option, value in self.given() if option.name in (*SETTINGS, "temperature")}
        Sampling(**found)  # so that bad values are refused before a model is loaded
        return found


@dataclass(frozen=True, kw_only=True)
class Serving(Filtering):
    """Sampling"""

    temperature: float | None = flag(
        None,
        "default: the model's, as for the other settings",
        "T",
        type=number(float, 0),
    )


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
        models = self.model if isinstance(self, Loading) else ()
        return Choices(
            preset=self.preset,
            models=tuple(dict.fromkeys(name_of(self, model) for model in models)),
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
    """The options of a command that measures models in this process."""
