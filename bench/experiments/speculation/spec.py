"""The studies of speculation: counted answers, timed pairs, and the cost of a step by its width."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import replace

from bench.costs import StepCosts
from bench.engines.local.strategies import Arm
from bench.errors import InputError
from bench.fields import NOT_EMPTY, Record, Seconds, Size
from bench.lab.records import AnswerBlock, Timing
from bench.runs.records import Block, Study

CONTROL = "control"  # the arm that repeats a baseline, to show the noise floor
GPU_BASELINE = "plain"  # thread counts mean nothing on a GPU, so it stands for both "best" and "reserved"
FEW_PROMPTS = 8  # under this, a comparison of sets says little
PAIRS_APART = 1_000  # timed pairs and calibrations are numbered from different multiples, so that their seeds differ
_CALIBRATION_TOKENS, _WIDEST_STEP = 12, 17
# The stages, in order. The last one's studies take turns, so that each one's pairs are spread over all of its time.
FIRST_LOOK, COSTS, ESTIMATING = STAGES = (
    "counting a few answers",
    "timing the costs",
    "counting answers and timing pairs",
)


class Counted(Study[AnswerBlock], kw_only=True, tag="curves"):
    """Answers that are decoded plainly and scored, with no clock."""

    block_type, uses_the_clock = AnswerBlock, False
    models: Annotated[tuple[str, ...], NOT_EMPTY]
    compares: bool = False  # the last set is the real one, and the others stand in for it
    for_drafts: bool = False  # it serves only the estimates of drafts
    narrows: str | None = None  # more answers for another study, at the temperatures around each crossover
    together: Size = 1  # pairs in a round, which share their steps
    costs: StepCosts | None = None  # of an engine to project for
    guesses: tuple[Size, ...] = (1,)  # the numbers of guesses to project for

    @property
    def builds_on(self) -> str | None:
        return self.narrows

    def pairs_a_round(self) -> int:
        return self.together

    def without_rollback(self) -> "Counted | None":
        return None if self.for_drafts or self.narrows else replace(self, draft_model=None)

    def allows(self, block: AnswerBlock) -> bool:
        text, is_its_cell = block.text, block.set in self.sets and block.temperature in self.temperatures
        is_scored = math.isfinite(text.hit_rate + text.entropy_bits) and bool(text.lookup_runs)
        return is_its_cell and is_scored and bool(text.draft_acceptance) == bool(self.draft_model)

    def describe(self, block: AnswerBlock, arm: str | None) -> dict[str, Any]:
        return {"strategy": "plain", "sampler": "fused"}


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
    calibrates: str | None = None  # hits and misses timed apart, for another study's cost model

    def __post_init__(self) -> None:
        super().__post_init__()
        if missing := {name for pair in self.comparisons for name in pair} - {arm.name for arm in self.arms}:
            raise ValueError(f"a comparison needs the arm {missing.pop()!r}")

    @property
    def builds_on(self) -> str | None:
        return self.calibrates

    @property
    def decodes_with(self) -> tuple[Arm, ...]:
        return self.arms

    @property
    def largest_batch(self) -> int:
        return self.batch

    def arm(self, name: str) -> Arm:
        return next(arm for arm in self.arms if arm.name == name)

    def allows(self, block: TimedBlock) -> bool:
        has_its_arms = {*self.comparisons[0]} <= {*block.arms} <= {arm.name for arm in self.arms}
        return has_its_arms and block.set in self.sets and block.temperature in self.temperatures

    def describe(self, block: TimedBlock, arm: str | None) -> dict[str, Any]:
        ran = self.arm(str(arm))
        return {
            "strategy": ran.strategy,
            "sampler": ran.sampler,
            "guesses_per_step": ran.guesses if ran.traits.is_optimistic else None,
            "batch": self.batch,
            "resized_to": self.vocabulary,
            "forced_guesses": ran.forced,
            "delay": ran.delay,
            "work": block.arms[ran.name].tokens - 1,  # the first token is the prefill's
            "unit": (f"{self.name} {block.pair // PAIRS_APART}", block.pair),
        }

    def _with_only(self, arms: Iterable[Arm], comparisons: Iterable[tuple[str, str]]) -> "Timed | None":
        """Of `comparisons`, those between two of `arms`."""
        kept = {arm.name: arm for arm in arms}
        if not (pairs := tuple(dict.fromkeys(pair for pair in comparisons if set(pair) <= set(kept)))):
            return None
        if CONTROL in kept:
            kept[CONTROL] = replace(kept[pairs[0][1]], name=CONTROL)
        return replace(self, arms=tuple(kept.values()), comparisons=pairs)

    def without_rollback(self) -> "Timed | None":
        left = self._with_only((arm for arm in self.arms if arm.strategy == "plain"), self.comparisons)
        return left and replace(left, draft_model=None)

    def with_one_guess(self) -> "Timed | None":
        return self._with_only((arm for arm in self.arms if arm.guesses == 1), self.comparisons)

    def on_gpu(self, samples_there: Callable[[str], bool]) -> "Timed | None":
        """Optimistic forward has nothing to hide unless the sampler stays on the host."""

        def renamed(name: str) -> str:
            return GPU_BASELINE if name in ("best", "reserved") else name

        arms = [
            replace(arm, name=renamed(arm.name), threads="all")
            for arm in self.arms
            if not (arm.traits.is_optimistic and samples_there(arm.sampler))
        ]
        return self._with_only(arms, ((candidate, renamed(baseline)) for candidate, baseline in self.comparisons))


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


def guessing(on_miss: str, sampler: str, guesses: int) -> Arm:
    return Arm(on_miss if guesses == 1 else f"{on_miss}, {guesses} guesses", on_miss, sampler, "all", guesses)


def timed(name: str, model: str, contests: Sequence[tuple[Arm, Arm]], **fields: Any) -> Timed:
    """Each candidate against its baseline, and a control that repeats the first baseline."""
    arms = {arm.name: arm for candidate, baseline in contests for arm in (baseline, candidate)}
    return Timed(
        name=name,
        models=(model,),
        arms=(*arms.values(), replace(contests[0][1], name=CONTROL)),
        comparisons=tuple((candidate.name, baseline.name) for candidate, baseline in contests),
        stage=fields.pop("stage", ESTIMATING),
        **fields,
    )


# Each mode's arms: what optimistic forward does on a miss, and its baseline's threads. A cancelled step gives the
# sampler's core back, so it would beat "reserved" without a hit. "original" is how goinfer measured it.
_MODES = {
    "original": [("wait", "reserved")],
    "wait": [("wait", "reserved"), ("wait", "best")],
    "cancel": [("cancel", "best")],
    "fused": [],
}


def optimistic(
    name: str, model: str, sampler: str, modes: list[str], guesses: Sequence[int] = (1,), **fields: Any
) -> Timed:
    """The mode "fused" adds plain decoding with that sampler, which is the other cure for a slow one."""
    # The gate is never open for greedy decoding, where the sampler's work is the guess itself.
    fields["temperatures"] = tuple(temperature for temperature in fields["temperatures"] if temperature > 0)
    if not fields["temperatures"]:
        raise InputError("--temperatures needs one above 0: optimistic forward doesn't guess when greedy")
    contests = [
        (guessing(on_miss, sampler, count), plain(threads, sampler))
        for mode in modes
        for on_miss, threads in _MODES[mode]
        for count in guesses
    ]
    if "fused" in modes and sampler != "fused":
        contests.append((Arm("fused", "plain", "fused", "best"), plain("best", sampler)))
    return timed(name, model, contests, **{"control_every": 3} | fields)


def forced_name(candidate: str, outcome: str) -> str:
    return f"{candidate}, all {outcome}"


def calibration(study: Timed, seconds: float) -> Timed:
    """Each arm that guesses, with every guess forced right and forced wrong."""
    forced = [
        (replace(study.arm(candidate), name=forced_name(candidate, outcome), forced=outcome), baseline)
        for candidate, baseline in study.comparisons
        for outcome in ("right", "wrong")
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
        least_pairs=2,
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
