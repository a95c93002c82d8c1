"""The studies that plans are made of, with the arms and baselines that the method allows each strategy."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from bench.plan import CONTROL, Arm, Study

LADDER = (0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1.0, 1.5)
DRAFT_LADDER = (0.0, 0.7, 1.0, 1.5)
WHOLE_ANSWER = 256
HEADLINE_SAMPLER = "reference"


def plain(threads: Any, sampler: str) -> Arm:
    return Arm(threads, "plain", sampler, threads)


def timed(name: str, model: str, arms: Sequence[Arm], pairs: Sequence[tuple[str, str]], **fields: Any) -> Study:
    """`arms`, and a control that repeats the first comparison's baseline."""
    baseline = next(arm for arm in arms if arm.name == pairs[0][1])
    arms = (*arms, replace(baseline, name=CONTROL))
    return Study(name, "timed", fields.pop("stage", name), (model,), arms=arms, comparisons=tuple(pairs), **fields)


def optimistic(name: str, model: str, sampler: str, modes: Sequence[str], **fields: Any) -> Study:
    """ "cancel" takes the sampler's core back, so against `reserved` it would win without a hit: it meets `best` only.

    The mode "fused" adds plain decoding with that sampler, which is the other way to be rid of a sampler's cost.
    """
    arms, pairs = [plain("best", sampler)], []
    if "wait" in modes:
        arms += [plain("reserved", sampler), Arm("wait", "wait", sampler, "all")]
        pairs += [("wait", "reserved"), ("wait", "best")]
    if "cancel" in modes:
        arms.append(Arm("cancel", "cancel", sampler, "all"))
        pairs.append(("cancel", "best"))
    if "fused" in modes and sampler != "fused":
        arms.append(Arm("fused", "plain", "fused", "best"))
        pairs.append(("fused", "best"))
    return timed(name, model, arms, pairs, **{"temperatures": LADDER} | fields)


def drafting(name: str, model: str, sampler: str, draft_model: str | None = None, **fields: Any) -> Study:
    """Prompt lookup or, given one, a draft model, on whole answers."""
    arm = Arm("draft", "draft", sampler, "best") if draft_model else Arm("lookup", "lookup", sampler, "best")
    fields = {"temperatures": DRAFT_LADDER, "max_new_tokens": WHOLE_ANSWER, "control_every": 4} | fields
    return timed(name, model, [plain("best", sampler), arm], [(arm.name, "best")], draft_model=draft_model, **fields)


def focus(study: Study, prompt_set: str, seconds: float) -> Study:
    main = {*study.comparisons[0], CONTROL}
    return replace(
        study,
        name=f"{study.name} near the crossover on {prompt_set}",
        stage=f"{study.stage}, near the crossover",
        focuses=study.name,
        sets=(prompt_set,),
        seconds=seconds,
        least_pairs=1,
        control_every=1,
        arms=tuple(arm for arm in study.arms if arm.name in main),
        comparisons=study.comparisons[:1],
    )


def forced(study: Study, candidate: str, guesses: Any) -> Arm:
    return replace(study.arm(candidate), name=f"{candidate}, all {guesses}", guesses=guesses)


def calibration(study: Study, seconds: float, stage: str | None = None) -> Study:
    candidate, baseline = study.comparisons[0]
    arms = [forced(study, candidate, "right"), forced(study, candidate, "wrong")]
    return replace(
        study,
        name=f"{study.name} calibration",
        stage=stage or study.stage,
        calibrates=study.name,
        sets=study.sets[-1:],
        temperatures=(study.temperatures[len(study.temperatures) // 2],),
        seconds=seconds,
        arms=(study.arm(baseline), *arms),
        comparisons=tuple((arm.name, baseline) for arm in arms),
    )


def curves(name: str, model: str, **fields: Any) -> Study:
    return Study(name, "curves", fields.pop("stage", name), (model,), **fields)


def with_thread_search(studies: Sequence[Study]) -> list[Study]:
    """`studies`, after a search for the best thread count of each model that they time."""
    models = dict.fromkeys(model for study in studies if study.kind in ("timed", "share") for model in study.models)
    searches = [
        Study(
            f"threads for {model}",
            "threads",
            "best thread count",
            (model,),
            3,
            least_pairs=2,
            most_pairs=6,
            max_new_tokens=9,
        )
        for model in models
    ]
    return [*searches, *studies]
