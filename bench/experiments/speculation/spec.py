"""Timed studies, with the arms and baselines that the method allows each strategy."""

from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import replace

from bench.engines.local.strategies import Arm
from bench.errors import InputError
from bench.fields import NOT_EMPTY, Record, Seconds, Size
from bench.lab.records import AnswerBlock, Timing
from bench.runs.records import Block, Study

CONTROL = "control"  # the arm that repeats a baseline, to show the noise floor
_ON_A_GPU = {"best": "plain", "reserved": "plain"}  # thread counts mean nothing there, so the baselines are one
_CALIBRATION_TOKENS, _WIDEST_STEP = 12, 17
# The stages, in order. The last one's studies take turns, so that each one's pairs are spread over all of its time.
FIRST_LOOK, COSTS, ESTIMATING = STAGES = (
    "counting a few answers",
    "timing the costs",
    "counting answers and timing pairs",
)


class TimedBlock(AnswerBlock, kw_only=True):
    """`text` is the first arm's."""

    arms: dict[str, Timing]


class Timed(Study[TimedBlock], kw_only=True, tag="timed"):
    block_type, needs_best_threads = TimedBlock, True
    models: Annotated[tuple[str, ...], NOT_EMPTY]
    arms: tuple[Arm, ...]
    comparisons: Annotated[tuple[tuple[str, str], ...], NOT_EMPTY]  # candidate and baseline; the first is the main one
    # A curve by temperature, a point on one by batch size, advice at one setting, or a part of the self-check.
    purpose: Literal["curve", "batch", "advice", "delay", "wrong guesses", "slices", "wholes"] = "curve"
    slice_tokens: Size = 8
    batch: Size = 1  # sequences decoded together
    control_every: Size = 1  # the control arm runs in every nth block
    vocabulary: Size | None = None  # of a resized output head
    is_sparse: bool = False  # each round times only a few cells, since counted answers cover the rest
    focuses: str | None = None  # more pairs for another study
    calibrates: str | None = None  # hits and misses timed apart, for another study's cost model

    def __post_init__(self) -> None:
        super().__post_init__()
        if missing := {name for pair in self.comparisons for name in pair} - {arm.name for arm in self.arms}:
            raise ValueError(f"a comparison needs the arm {missing.pop()!r}")

    @property
    def builds_on(self) -> str | None:
        return self.focuses or self.calibrates

    def arm(self, name: str) -> Arm:
        return next(arm for arm in self.arms if arm.name == name)

    def allows(self, block: TimedBlock) -> bool:
        has_its_arms = {*block.arms, CONTROL} == {*(arm.name for arm in self.arms), CONTROL}
        return has_its_arms and block.set in self.sets and block.temperature in self.temperatures

    def describe(self, block: TimedBlock, arm: str | None) -> dict[str, Any]:
        own = self.arm(str(arm))
        controls = {"forced_guesses": own.guesses, "delay": own.delay}
        return {
            "strategy": own.strategy,
            "sampler": own.sampler,
            "batch": self.batch,
            "resized_to": self.vocabulary,
        } | controls

    def _with_only(self, arms: Iterable[Arm], comparisons: Iterable[tuple[str, str]]) -> "Timed | None":
        """Of `comparisons`, those between two of `arms`."""
        kept = {arm.name: arm for arm in arms}
        if not (pairs := tuple(dict.fromkeys(pair for pair in comparisons if set(pair) <= set(kept)))):
            return None
        if CONTROL in kept:
            kept[CONTROL] = replace(kept[pairs[0][1]], name=CONTROL)
        return replace(self, arms=tuple(kept.values()), comparisons=pairs)

    def without_rollback(self) -> "Timed | None":
        left = self._with_only(
            (arm for arm in self.arms if not (arm.traits.is_optimistic or arm.traits.drafts)), self.comparisons
        )
        return left and replace(left, draft_model=None)

    def on_gpu(self, samples_there: Callable[[str], bool]) -> "Timed | None":
        """Optimistic forward has nothing to hide unless the sampler stays on the host."""
        arms = [
            replace(arm, name=_ON_A_GPU.get(arm.name, arm.name), threads="all")
            for arm in self.arms
            if not (arm.traits.is_optimistic and samples_there(arm.sampler))
        ]
        return self._with_only(arms, ((arm, _ON_A_GPU.get(baseline, baseline)) for arm, baseline in self.comparisons))


class StepTime(Record):
    seconds: Seconds


class StepsBlock(Block, kw_only=True):
    arms: dict[Annotated[str, Meta(pattern=r"^([1-9]\d*|draft)$")], StepTime]  # by width, and a draft model's step


class StepTimes(Study[StepsBlock], kw_only=True, tag="steps"):
    """One step, by the tokens that each sequence has in it."""

    block_type, needs_best_threads = StepsBlock, True
    models: Annotated[tuple[str, ...], NOT_EMPTY]
    sets: Annotated[tuple[str, ...], NOT_EMPTY]
    batch: Size = 1

    def allows(self, block: StepsBlock) -> bool:
        return "1" in block.arms and ("draft" in block.arms) == bool(self.draft_model)

    def without_rollback(self) -> None:
        return None


def plain(threads: Any, sampler: str) -> Arm:
    return Arm(threads, "plain", sampler, threads)


def timed(name: str, model: str, arms: Sequence[Arm], pairs: Sequence[tuple[str, str]], **fields: Any) -> Timed:
    """`arms`, and a control that repeats the first comparison's baseline."""
    control = replace(next(arm for arm in arms if arm.name == pairs[0][1]), name=CONTROL)
    fields = {"stage": ESTIMATING, "models": (model,), "arms": (*arms, control), "comparisons": tuple(pairs)} | fields
    return Timed(name=name, **fields)


def optimistic(name: str, model: str, sampler: str, modes: list[str], **fields: Any) -> Timed:
    """A cancelled step gives the sampler's core back, so it would beat `reserved` without a hit: it meets `best` only.

    The mode "original" is "wait" against `reserved` alone, as goinfer measured it.
    The mode "fused" adds plain decoding with that sampler, which is the other way to be rid of a sampler's cost.
    """
    # The gate is never open for greedy decoding, where the sampler's work is the guess itself.
    fields["temperatures"] = tuple(rung for rung in fields["temperatures"] if rung > 0)
    if not fields["temperatures"]:
        raise InputError("--temperatures needs one above 0: optimistic forward doesn't guess when greedy")
    arms, pairs = [] if modes == ["original"] else [plain("best", sampler)], []
    if "wait" in modes or "original" in modes:
        arms += [plain("reserved", sampler), Arm("wait", "wait", sampler, "all")]
        pairs.append(("wait", "reserved"))
    if "wait" in modes:
        pairs.append(("wait", "best"))
    if "cancel" in modes:
        arms.append(Arm("cancel", "cancel", sampler, "all"))
        pairs.append(("cancel", "best"))
    if "fused" in modes and sampler != "fused":
        arms.append(Arm("fused", "plain", "fused", "best"))
        pairs.append(("fused", "best"))
    return timed(name, model, arms, pairs, **{"control_every": 3} | fields)


def calibration(study: Timed, seconds: float) -> Timed:
    """Each arm that guesses, with every guess forced right and forced wrong."""
    forced = [
        (replace(study.arm(candidate), name=f"{candidate}, all {way}", guesses=way), baseline)
        for candidate, baseline in study.comparisons
        for way in ("right", "wrong")
        if study.arm(candidate).traits.is_optimistic
    ]
    arms = {baseline: study.arm(baseline) for _, baseline in forced} | {arm.name: arm for arm, _ in forced}
    return replace(
        study,
        name=f"{study.name} calibration",
        stage=COSTS,
        calibrates=study.name,
        is_sparse=False,
        max_new_tokens=min(study.max_new_tokens, _CALIBRATION_TOKENS),
        sets=study.sets[-1:],
        temperatures=(study.temperatures[len(study.temperatures) // 2],),
        seconds=seconds,
        draft_model=None,
        arms=tuple(arms.values()),
        comparisons=tuple((arm.name, baseline) for arm, baseline in forced),
    )


def step_times(study: Timed, seconds: float) -> StepTimes:
    return StepTimes(
        name=f"{study.name} steps",
        stage=COSTS,
        models=study.models,
        draft_model=study.draft_model,
        sets=study.sets[-1:],
        batch=study.batch,
        seconds=seconds,
        least_pairs=2,
        most_pairs=12,
        max_new_tokens=_WIDEST_STEP,
    )
