from collections.abc import Sequence
from typing import Annotated, Any

from bench.engine_defaults import ENGINE_DEFAULTS
from bench.experiments.records import Timing
from bench.runs.plan import USUAL_SAMPLER, Presets, Request
from bench.runs.records import NOT_EMPTY, Amount, B, Block, Seconds, Size, Study

_PRESETS = Presets("""
study    | preset  | seconds | tokens | sets  | filters                                                   | vocabularies
in place | quick   | 8       | 4      | prose | temperature only, top-p 0.9                               | 151936
in place | default | 80      | 8      | prose | greedy, temperature only, top-k 40, top-p 0.9, min-p 0.05 | 32064, 128256, 151936, 262144
in place | full    | 250     | 8      | prose | greedy, temperature only, top-k 40, top-p 0.9, min-p 0.05 | 32064, 128256, 151936, 262144
isolated | quick   | 4       | 4      | prose | top-p 0.9                                                 |
isolated | default | 20      | 8      | prose | top-p 0.9                                                 |
isolated | full    | 50      | 8      | prose | temperature only, top-p 0.9                               | 151936
batches  | quick   | 20      | 8      | prose | temperature only, top-p 0.9                               |
batches  | default | 120     | 8      | prose | temperature only, top-k 40, top-p 0.9                     |
batches  | full    | 300     | 8      | prose | temperature only, top-k 40, top-p 0.9                     | 151936
against  | quick   | 20      | 8      | prose | temperature only, top-p 0.9                               |
against  | default | 90      | 8      | prose | greedy, temperature only, top-k 40, top-p 0.9, min-p 0.05 |
against  | full    | 300     | 8      | prose | greedy, temperature only, top-k 40, top-p 0.9, min-p 0.05 | 151936
""")  # noqa: E501

_SERVED = 0.8  # a temperature that people serve
_GATE_STRETCHES = 3
_LEAST_CONTEST_PAIRS = 8  # with fewer, intervals that hold for every cell at once are too wide to show much
GIVEN_SETTINGS = "your settings"
DEFAULTS_LABELS = {engine: f"{engine} defaults" for engine in ENGINE_DEFAULTS}
FILTERS: dict[str, dict[str, Any]] = {
    "greedy": {"temperature": 0.0},
    "temperature only": {"temperature": _SERVED},
    "top-k 40": {"temperature": _SERVED, "top_k": 40},
    "top-p 0.9": {"temperature": _SERVED, "top_p": 0.9},
    "min-p 0.05": {"temperature": _SERVED, "min_p": 0.05},
    "all three filters": {"temperature": _SERVED, "top_k": 40, "top_p": 0.95, "min_p": 0.05},
    **{DEFAULTS_LABELS[engine]: settings for engine, settings in ENGINE_DEFAULTS.items()},
}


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
        return FILTERS.get(label) or given | {"temperature": self.temperatures[0] if self.temperatures else _SERVED}

    def columns(self, sampler: str, label: str) -> dict[str, Any]:
        temperature = self.settings(label)["temperature"]
        return {"strategy": "plain", "sampler": sampler, "filters": label, "temperature": temperature}


def sweep_cells(
    presets: Presets, row: str, request: Request, with_given: bool = True, priced: Sequence[str] = ()
) -> dict[str, Any]:
    """One prompt set, and the user's own settings as one more filter.

    The settings that an engine really runs with come first: those of `--defaults`, or of each peer that is `priced`.
    """
    cells = presets.cells(row, request)
    cells |= {"sets": cells["sets"][-1:], "temperatures": request.temperatures[-1:]}
    is_given = bool(request.sampling or request.temperatures)
    engines = [name for name in priced if name in ENGINE_DEFAULTS]
    if request.defaults and priced:
        engines, own = [request.defaults], ENGINE_DEFAULTS[request.defaults]
        cells["temperatures"] = cells["temperatures"] or (own["temperature"],)
        is_given = request.sampling | {"temperature": cells["temperatures"][0]} != own
    given = [GIVEN_SETTINGS] if with_given and is_given else []
    cells["filters"] = (*(DEFAULTS_LABELS[name] for name in dict.fromkeys(engines)), *cells["filters"], *given)
    return cells


class ShareBlock(Block, kw_only=True):
    model: str
    vocabulary: Size
    resized: bool
    batch: Size = 1  # sequences that share each step
    batches_left_out: bool = False  # since the backend can't share one
    arms: dict[str, Timing]  # named SAMPLER/FILTER
    declined: dict[str, str] = {}  # the other arms, each with its sampler's reason

    def calls(self, arm: str) -> int:
        """Of the sampler, on the clock. Each sequence's first token is drawn before that starts."""
        return self.arms[arm].tokens - self.batch


class InPlace(Sweep[ShareBlock], kw_only=True, tag="share"):
    block_type, needs_best_threads = ShareBlock, True
    samplers: Annotated[tuple[str, ...], NOT_EMPTY]
    against: str | None = None  # what the first of `samplers` is compared with, which may be itself
    max_slowdown: Amount | None = None
    stretches: Size = 1  # while the gate is unresolved, it goes on for as long again, up to this many stretches
    batches: Annotated[tuple[Size, ...], NOT_EMPTY] = (1,)

    def most_stretches(self) -> int:
        return self.stretches

    def arms_by_name(self) -> dict[str, tuple[str, str]]:
        arms = {f"{sampler}/{label}": (sampler, label) for sampler in self.samplers for label in self.filters}
        if self.against:
            arms |= {self.contest(label)[1]: (self.against, label) for label in self.filters}
        return arms

    def contest(self, label: str) -> tuple[str, str]:
        """The names of the two arms that are compared."""
        again = ", again" if self.against == self.samplers[0] else ""
        return f"{self.samplers[0]}/{label}", f"{self.against}/{label}{again}"

    def allows(self, block: ShareBlock) -> bool:
        is_timed = all(arm.steps and arm.sampler_seconds and block.calls(name) > 0 for name, arm in block.arms.items())
        is_planned = block.model in self.models and block.batch in self.batches
        return is_planned and {*block.arms, *block.declined} == set(self.arms_by_name()) and is_timed

    def describe(self, block: ShareBlock, arm: str | None) -> dict[str, Any]:
        return self.columns(*self.arms_by_name()[str(arm)])


class IsolatedBlock(Block, kw_only=True):
    model: str
    vocabulary: Size
    sampler: str
    filter: str
    seconds: Annotated[list[Seconds], NOT_EMPTY]  # pyperf's values


class Isolated(Sweep[IsolatedBlock], kw_only=True, tag="isolated"):
    block_type = IsolatedBlock
    samplers: tuple[str, ...]

    def allows(self, block: IsolatedBlock) -> bool:
        return block.model in self.models and block.sampler in self.samplers and block.filter in self.filters

    def describe(self, block: IsolatedBlock, arm: str | None) -> dict[str, Any]:
        mean = sum(block.seconds) / len(block.seconds)
        return self.columns(block.sampler, block.filter) | {"seconds": mean, "values": block.seconds}


STUDIES = InPlace, Isolated


def _beside_ours(request: Request) -> tuple[str, ...]:
    return tuple(dict.fromkeys((request.sampler or USUAL_SAMPLER, "fused")))


def _batches(request: Request) -> tuple[int, ...]:
    """One sequence is always measured, since the others are read against it."""
    return tuple(sorted({1, *request.batches}))


def plan(request: Request) -> tuple[InPlace, Isolated]:
    samplers = _beside_ours(request)
    in_place = sweep_cells(_PRESETS, "in place", request, priced=samplers)
    alone = sweep_cells(_PRESETS, "isolated", request, with_given=False, priced=samplers)
    alone |= {"least_pairs": 1, "most_pairs": 1}
    return (
        InPlace(name="share", stage="sampler in place", models=request.sizes, samplers=samplers, **in_place),
        Isolated(name="isolated", stage="sampler in isolation", models=(request.model,), samplers=samplers, **alone),
    )


def by_batch(request: Request) -> InPlace:
    samplers, models = _beside_ours(request), request.models or (request.model,)
    cells = sweep_cells(_PRESETS, "batches", request, priced=samplers)
    return InPlace(
        name="share", stage="sampler in a batch", models=models, samplers=samplers, batches=_batches(request), **cells
    )


def contest(request: Request, against: str, max_slowdown: float | None) -> InPlace:
    """Without pyperf, which would time all of one sampler and then all of the other."""
    samplers = (request.sampler or USUAL_SAMPLER, against)
    return InPlace(
        name="share",
        stage="two samplers in turns",
        models=request.models or (request.model,),
        samplers=samplers[:1],
        against=against,
        max_slowdown=max_slowdown,
        batches=_batches(request),
        least_pairs=_LEAST_CONTEST_PAIRS,
        most_pairs=100_000,
        stretches=_GATE_STRETCHES if max_slowdown is not None and not (request.minutes or request.pairs) else 1,
        **sweep_cells(_PRESETS, "against", request, priced=samplers),
    )
