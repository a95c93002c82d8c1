from collections.abc import Callable
from typing import Annotated, Any

from msgspec.structs import replace

from bench.fields import NOT_EMPTY, Amount, Count, Seconds, Size
from bench.lab.records import Timing
from bench.lab.sweep import Sweep, sweep_cells
from bench.runs.plan import USUAL_SAMPLER, Choices, Preset, Presets
from bench.runs.records import Block

_PROSE, _TWO = ("prose",), ("temperature only", "top-p 0.9")
_EVERY = "greedy", "temperature only", "top-k 40", "top-p 0.9", "min-p 0.05"
_PRESETS: Presets = {
    "in place": {
        "quick": Preset(8, 4, _PROSE, filters=_TWO, vocabularies=(151936,)),
        "default": Preset(80, 8, _PROSE, filters=_EVERY, vocabularies=(32064, 128256, 151936, 262144)),
        "full": Preset(250, 8, _PROSE, filters=_EVERY, vocabularies=(32064, 128256, 151936, 262144)),
    },
    "in a run": {
        "quick": Preset(8, 4, _PROSE, filters=_TWO, vocabularies=(151936,)),
        "default": Preset(42, 6, _PROSE, filters=_TWO, vocabularies=(32064, 128256, 151936, 262144)),
        "full": Preset(150, 6, _PROSE, filters=_TWO, vocabularies=(32064, 128256, 151936, 262144)),
    },
    "isolated": {
        "quick": Preset(4, 4, _PROSE, filters=("top-p 0.9",)),
        "default": Preset(20, 8, _PROSE, filters=("top-p 0.9",)),
        "full": Preset(50, 8, _PROSE, filters=_TWO, vocabularies=(151936,)),
    },
    "batches": {
        "quick": Preset(20, 8, _PROSE, filters=_TWO),
        "default": Preset(120, 8, _PROSE, filters=("temperature only", "top-k 40", "top-p 0.9")),
        "full": Preset(300, 8, _PROSE, filters=("temperature only", "top-k 40", "top-p 0.9"), vocabularies=(151936,)),
    },
    "against": {
        "quick": Preset(20, 8, _PROSE, filters=_TWO),
        "default": Preset(90, 8, _PROSE, filters=_EVERY),
        "full": Preset(300, 8, _PROSE, filters=_EVERY, vocabularies=(151936,)),
    },
}

_GATE_STRETCHES = 3
_LEAST_CONTEST_PAIRS = 8  # with fewer, intervals that hold for every cell at once are too wide to show much


class ShareBlock(Block, kw_only=True):
    model: str
    vocabulary: Size
    resized: bool
    batch: Size = 1  # sequences that share each step
    batches_left_out: bool = False  # up to format 3, for a backend that can't share one
    stalls: Count = 0  # takes that were dropped for one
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

    def on_gpu(self, samples_there: Callable[[str], bool]) -> "InPlace":
        """Ours are timed on both sides, unless two samplers are being compared."""
        if self.against:
            return self
        sides = {"reference": ("reference", "reference-device")}
        sides |= {"fused": ("fused", "fused-host")} if samples_there("fused") else {}
        both = [side for sampler in self.samplers for side in sides.get(sampler, (sampler,))]
        return replace(self, samplers=tuple(dict.fromkeys(both))) if samples_there("reference-device") else self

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

    def on_gpu(self, samples_there: Callable[[str], bool]) -> "Isolated":
        """pyperf's loop is for samplers on the host."""
        hosted = ("fused-host" if name == "fused" and samples_there(name) else name for name in self.samplers)
        return replace(self, samplers=tuple(dict.fromkeys(name for name in hosted if not samples_there(name))))

    def allows(self, block: IsolatedBlock) -> bool:
        return block.model in self.models and block.sampler in self.samplers and block.filter in self.filters

    def describe(self, block: IsolatedBlock, arm: str | None) -> dict[str, Any]:
        mean = sum(block.seconds) / len(block.seconds)
        return self.columns(block.sampler, block.filter) | {"seconds": mean, "values": block.seconds}


def _beside_ours(request: Choices) -> tuple[str, ...]:
    return tuple(dict.fromkeys((request.sampler or USUAL_SAMPLER, "fused")))


def _batches(request: Choices) -> tuple[int, ...]:
    """One sequence is always measured, since the others are read against it."""
    return tuple(sorted({1, *request.batches}))


def plan(request: Choices) -> tuple[InPlace, Isolated]:
    samplers = _beside_ours(request)
    in_place = sweep_cells(_PRESETS["in place"][request.preset], request, priced=samplers)
    alone = sweep_cells(_PRESETS["isolated"][request.preset], request, with_given=False, priced=samplers)
    alone |= {"least_pairs": 1, "most_pairs": 1}
    return (
        InPlace(name="share", stage="sampler in place", models=request.sizes, samplers=samplers, **in_place),
        Isolated(name="isolated", stage="sampler in isolation", models=(request.model,), samplers=samplers, **alone),
    )


def in_a_run(request: Choices) -> list[InPlace]:
    """Fewer filters, and no pyperf."""
    samplers = _beside_ours(request)
    cells = sweep_cells(_PRESETS["in a run"][request.preset], request, priced=samplers)
    return [InPlace(name="share", stage="sampler in place", models=request.sizes, samplers=samplers, **cells)]


def by_batch(request: Choices) -> InPlace:
    samplers, models = _beside_ours(request), request.models or (request.model,)
    cells = sweep_cells(_PRESETS["batches"][request.preset], request, priced=samplers)
    return InPlace(
        name="share", stage="sampler in a batch", models=models, samplers=samplers, batches=_batches(request), **cells
    )


def contest(request: Choices, against: str, max_slowdown: float | None) -> InPlace:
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
        **sweep_cells(_PRESETS["against"][request.preset], request, priced=samplers),
    )
