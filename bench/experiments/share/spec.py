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
_LEAST_GATE_PAIRS = 8  # with fewer, intervals that hold for every setting at once are too wide to show much


class ShareBlock(Block, kw_only=True):
    model: str
    vocabulary: Size
    resized: bool
    batch: Size = 1  # sequences that share each step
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
    stretches: Size = 1  # while the gate is unresolved, its time is doubled, up to this many stretches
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
            arms |= {self.compared_arms(label)[1]: (self.against, label) for label in self.filters}
        return arms

    def compared_arms(self, label: str) -> tuple[str, str]:
        """The arm of the sampler, and that of `against`."""
        again = ", again" if self.against == self.samplers[0] else ""
        return f"{self.samplers[0]}/{label}", f"{self.against}/{label}{again}"

    @property
    def largest_batch(self) -> int:
        return max(self.batches)

    def allows(self, block: ShareBlock) -> bool:
        is_timed = all(arm.steps and arm.sampler_seconds and block.calls(name) > 0 for name, arm in block.arms.items())
        is_planned = block.model in self.models and block.batch in self.batches
        return is_planned and {*block.arms, *block.declined} == set(self.arms_by_name()) and is_timed

    def describe(self, block: ShareBlock, arm: str | None) -> dict[str, Any]:
        return self.columns(*self.arms_by_name()[str(arm)]) | {"work": block.calls(str(arm))}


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


def _beside_ours(choices: Choices) -> tuple[str, ...]:
    return tuple(dict.fromkeys((choices.sampler or USUAL_SAMPLER, "fused")))


def _in_place(choices: Choices, purpose: str, **changes: Any) -> InPlace:
    fields: dict[str, Any] = {"stage": "sampler in place", "models": choices.sizes, "samplers": _beside_ours(choices)}
    fields |= changes
    samplers = [*fields["samplers"], fields.get("against")]
    return InPlace(name="share", **fields, **sweep_cells(_PRESETS[purpose][choices.preset], choices, priced=samplers))


def _by_batch(choices: Choices) -> dict[str, Any]:
    """One sequence is always measured, since the other batch sizes are read against it."""
    return {"models": choices.models or (choices.model,), "batches": tuple(sorted({1, *choices.batches}))}


def plan(choices: Choices) -> list[InPlace | Isolated]:
    if max(choices.batches, default=1) > 1:
        return [_in_place(choices, "batches", stage="sampler in a batch", **_by_batch(choices))]
    samplers = _beside_ours(choices)
    cells = sweep_cells(_PRESETS["isolated"][choices.preset], choices, with_given=False, priced=samplers)
    cells |= {"least_pairs": 1, "most_pairs": 1}
    alone = Isolated(name="isolated", stage="sampler in isolation", models=(choices.model,), samplers=samplers, **cells)
    return [_in_place(choices, "in place"), alone]


def in_a_run(choices: Choices) -> list[InPlace]:
    """Fewer filters, and no pyperf."""
    return [_in_place(choices, "in a run")]


def gate(choices: Choices, against: str, max_slowdown: float | None) -> InPlace:
    """Without pyperf, which would time all of one sampler and then all of the other."""
    return _in_place(
        choices,
        "against",
        stage="two samplers in turns",
        samplers=(choices.sampler or USUAL_SAMPLER,),
        against=against,
        max_slowdown=max_slowdown,
        least_pairs=_LEAST_GATE_PAIRS,
        most_pairs=100_000,
        stretches=_GATE_STRETCHES if max_slowdown is not None and not (choices.minutes or choices.pairs) else 1,
        **_by_batch(choices),
    )
