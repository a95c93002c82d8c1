"""Studies of samplers, by filter and vocabulary."""

from collections.abc import Sequence
from typing import Annotated, Any

from bench.engines.filters import DEFAULTS_LABELS, ENGINE_DEFAULTS, FILTERS, GIVEN_SETTINGS, SERVED_TEMPERATURE
from bench.fields import NOT_EMPTY, Size
from bench.runs.plan import Choices, Preset
from bench.runs.records import B, Study


class Sweep(Study[B], kw_only=True):
    """A study of samplers, by filter and vocabulary. Each model's own vocabulary is always added."""

    models: Annotated[tuple[str, ...], NOT_EMPTY]
    sets: Annotated[tuple[str, ...], NOT_EMPTY]
    filters: tuple[str, ...] = ()
    vocabularies: tuple[Size, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if unknown := set(self.filters) - {*FILTERS, GIVEN_SETTINGS}:
            raise ValueError(f"unknown filter {unknown.pop()!r}")

    def settings(self, label: str) -> dict[str, Any]:
        """The arguments of `Sampling` for one of `filters`."""
        given: dict[Any, Any] = self.sampling
        return FILTERS.get(label) or given | {
            "temperature": self.temperatures[0] if self.temperatures else SERVED_TEMPERATURE
        }

    def columns(self, sampler: str, label: str) -> dict[str, Any]:
        temperature = self.settings(label)["temperature"]
        return {"strategy": "plain", "sampler": sampler, "filters": label, "temperature": temperature}


def sweep_cells(
    preset: Preset, choices: Choices, with_given: bool = True, priced: Sequence[str | None] = ()
) -> dict[str, Any]:
    """One prompt set, and the user's own settings as one more filter.

    The settings that an engine really runs with come first: those of `--defaults`, or of each peer that is `priced`.
    """
    cells = preset.cells(choices)
    cells |= {"sets": cells["sets"][-1:], "temperatures": choices.temperatures[-1:]}
    is_given = bool(choices.sampling or choices.temperatures)
    engines = [name for name in priced if name in ENGINE_DEFAULTS]
    if choices.defaults and priced:
        engines, defaults = [choices.defaults], ENGINE_DEFAULTS[choices.defaults]
        cells["temperatures"] = cells["temperatures"] or (defaults["temperature"],)
        is_given = choices.sampling | {"temperature": cells["temperatures"][0]} != defaults
    given = [GIVEN_SETTINGS] if with_given and is_given else []
    cells["filters"] = (*(DEFAULTS_LABELS[name] for name in dict.fromkeys(engines)), *preset.filters, *given)
    return cells
