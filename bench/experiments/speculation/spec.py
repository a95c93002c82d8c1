"""Timed studies, with the arms and baselines that the method allows each strategy."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from msgspec.structs import replace

from bench.engines.local.strategies import Arm
from bench.fields import NOT_EMPTY, Amount, Size
from bench.lab.records import AnswerBlock, Timing
from bench.runs.records import Study

CONTROL = "control"  # the arm that repeats a baseline, to show the noise floor
_CALIBRATION_TOKENS = 16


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
    ends: tuple[Amount, ...] = ()  # with these, only they are timed, and a focus takes the rungs between
    focuses: str | None = None  # more pairs for another study, at the two rungs nearest its crossover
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

    def without_rollback(self) -> "Timed | None":
        plain_arms = {arm.name: arm for arm in self.arms if not (arm.way.guesses or arm.way.drafts)}
        if not (pairs := tuple(pair for pair in self.comparisons if set(pair) <= set(plain_arms))):
            return None
        plain_arms[CONTROL] = replace(plain_arms[pairs[0][1]], name=CONTROL)
        return replace(self, arms=tuple(plain_arms.values()), comparisons=pairs, draft_model=None)


def plain(threads: Any, sampler: str) -> Arm:
    return Arm(threads, "plain", sampler, threads)


def timed(name: str, model: str, arms: Sequence[Arm], pairs: Sequence[tuple[str, str]], **fields: Any) -> Timed:
    """`arms`, and a control that repeats the first comparison's baseline."""
    control = replace(next(arm for arm in arms if arm.name == pairs[0][1]), name=CONTROL)
    fields = {"stage": name, "models": (model,), "arms": (*arms, control), "comparisons": tuple(pairs)} | fields
    return Timed(name=name, **fields)


def optimistic(name: str, model: str, sampler: str, modes: list[str], **fields: Any) -> Timed:
    """A cancelled step gives the sampler's core back, so it would beat `reserved` without a hit: it meets `best` only.

    The mode "original" is "wait" against `reserved` alone, as goinfer measured it.
    The mode "fused" adds plain decoding with that sampler, which is the other way to be rid of a sampler's cost.
    """
    # The gate is never open for greedy decoding, where the sampler's work is the guess itself.
    fields["temperatures"] = tuple(rung for rung in fields["temperatures"] if rung > 0)
    if not fields["temperatures"]:
        raise ValueError("--temperatures needs one above 0: optimistic forward doesn't guess when greedy")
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


def drafting(strategy: str, model: str, sampler: str, name: str = "", **fields: Any) -> Timed:
    arms = plain("best", sampler), Arm(strategy, strategy, sampler, "best")
    return timed(name or strategy, model, arms, [(strategy, "best")], control_every=4, **fields)


def focus(study: Timed, prompt_set: str, seconds: float) -> Timed:
    return replace(
        study,
        name=f"{study.name} near the crossover on {prompt_set}",
        stage="near the crossover",
        focuses=study.name,
        sets=(prompt_set,),
        seconds=seconds,
        least_pairs=1,
        arms=tuple(arm for arm in study.arms if arm.name in (*study.comparisons[0], CONTROL)),
        comparisons=study.comparisons[:1],
    )


def calibration(study: Timed, seconds: float) -> Timed:
    candidate, baseline = study.comparisons[0]
    arms = [replace(study.arm(candidate), name=f"{candidate}, all {way}", guesses=way) for way in ("right", "wrong")]
    return replace(
        study,
        name=f"{study.name} calibration",
        stage="what a hit and a miss cost",
        calibrates=study.name,
        ends=(),
        max_new_tokens=min(study.max_new_tokens, _CALIBRATION_TOKENS),
        sets=study.sets[-1:],
        temperatures=(study.temperatures[len(study.temperatures) // 2],),
        seconds=seconds,
        arms=(study.arm(baseline), *arms),
        comparisons=tuple((arm.name, baseline) for arm in arms),
    )
