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
    preset: Preset, request: Choices, with_given: bool = True, priced: Sequence[str] = ()
) -> dict[str, Any]:
    """One prompt set, and the user's own settings as one more filter.

    The settings that an engine really runs with come first: those of `--defaults`, or of each peer that is `priced`.
    """
    cells = preset.cells(request)
    cells |= {"sets": cells["sets"][-1:], "temperatures": request.temperatures[-1:]}
    is_given = bool(request.sampling or request.temperatures)
    engines = [name for name in priced if name in ENGINE_DEFAULTS]
    if request.defaults and priced:
        engines, own = [request.defaults], ENGINE_DEFAULTS[request.defaults]
        cells["temperatures"] = cells["temperatures"] or (own["temperature"],)
        is_given = request.sampling | {"temperature": cells["temperatures"][0]} != own
    given = [GIVEN_SETTINGS] if with_given and is_given else []
    cells["filters"] = (*(DEFAULTS_LABELS[name] for name in dict.fromkeys(engines)), *preset.filters, *given)
    return cells
