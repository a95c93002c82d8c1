"""From the user's choices and a table of presets to the cells of a study."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from bench.runs.records import Study

SMALL, MEDIUM, LARGE = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M", "1.7B"))
PRESETS = ("quick", "default", "full")
WHOLE_ANSWER = 256
QUANTISED = ":q8_0"  # after a model's name, so that one run can hold it at two precisions
_GPU_TIME = 0.45  # of a preset's, since a GPU measures several times as many tokens in it
USUAL_SAMPLER = "reference"  # what a user is taken to serve with, unless they say


@dataclass(frozen=True)
class Choices:
    """The user's choices. Whatever is empty is left to the preset."""

    preset: str = "default"
    models: tuple[str, ...] = ()
    draft_model: str | None = None
    sampler: str | None = None
    defaults: str | None = None  # the engine whose settings lie under `sampling`
    sampling: dict[Any, Any] = field(default_factory=dict)
    temperatures: tuple[float, ...] = ()
    sets: tuple[str, ...] = ()
    max_new_tokens: int | None = None
    batches: tuple[int, ...] = ()
    guesses: tuple[int, ...] = ()
    minutes: float | None = None
    pairs: int | None = None
    on_gpu: bool = False
    locations: Mapping[str, str] = field(default_factory=dict)  # what was typed for each local model and sampler

    @property
    def model(self) -> str:
        return self.models[0] if self.models else SMALL

    @property
    def compared_models(self) -> tuple[str, ...]:
        return self.models or (SMALL, MEDIUM)

    @property
    def sizes(self) -> tuple[str, ...]:
        return self.models or ((SMALL, MEDIUM, LARGE) if self.preset == "full" else (SMALL, MEDIUM))

    def fit(self, studies: Sequence[Study[Any]]) -> list[Study[Any]]:
        """`studies`, stretched to the minutes or the pairs that were asked for."""
        scale = _GPU_TIME if self.on_gpu else 1
        if self.minutes is not None:
            scale = 60 * self.minutes / sum(study.seconds for study in studies)
        fitted = [replace(study, seconds=round(study.seconds * scale, 1)) for study in studies]
        for study in fitted:
            if self.pairs and study.most_pairs > 1:
                study.least_pairs = study.most_pairs = self.pairs
            elif self.preset == "quick":
                study.least_pairs = min(study.least_pairs, 2)
        return fitted


@dataclass(frozen=True)
class Preset:
    """A study's time and cells, where the user doesn't choose them."""

    seconds: float
    tokens: int
    sets: tuple[str, ...] = ()
    temperatures: tuple[float, ...] = ()
    filters: tuple[str, ...] = ()
    vocabularies: tuple[int, ...] = ()

    def cells(self, choices: Choices) -> dict[str, Any]:
        """Fields for a `Study`."""
        swept = {"filters": self.filters, "vocabularies": self.vocabularies}
        return {name: value for name, value in swept.items() if value} | {
            "seconds": float(self.seconds),
            "max_new_tokens": choices.max_new_tokens or self.tokens,
            "sets": choices.sets or self.sets,
            "temperatures": choices.temperatures or self.temperatures,
            "sampling": choices.sampling,
        }


def by_preset(
    seconds: tuple[float, float, float], tokens: int, *cells: Any, quick_tokens: int = 16
) -> dict[str, Preset]:
    """For a study whose presets differ only in their time, and in the length of the quick one's answers."""
    lengths = quick_tokens, tokens, tokens
    return {name: Preset(seconds[place], lengths[place], *cells) for place, name in enumerate(PRESETS)}


Presets = Mapping[str, Mapping[str, Preset]]  # by study, then by --preset. A study with no entry is left out of it
