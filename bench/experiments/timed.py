"""Arms that share a prompt, a prefill and a seed, timed in alternating slices."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from bench.analysis.speedup import rungs_near_crossover
from bench.experiments.lab import Lab, Task, sampling_of
from bench.experiments.pairing import alternate
from bench.experiments.text import describe_text
from bench.plan import CONTROL, Arm, Study
from decoder import _harness

# Pairs that are added to another study take other seeds than its own.
_FOCUS_PAIRS_FROM, _CALIBRATION_PAIRS_FROM = 1_000, 2_000


def tasks(lab: Lab, study: Study, round_: int) -> Iterator[Task]:
    pair = round_ + (_FOCUS_PAIRS_FROM if study.focuses else _CALIBRATION_PAIRS_FROM if study.calibrates else 0)
    block = round_  # so that the control falls on other cells each round
    for name in study.sets:
        rungs = list(rungs_near_crossover(lab.store.run, study, name) if study.focuses else study.temperatures)
        for temperature in rungs:
            arms = [arm for arm in study.arms if arm.name != CONTROL or block % study.control_every == 0]
            cell = {"set": name, "temperature": temperature, "pair": pair}
            yield Task(cell, partial(_measure, lab, study, arms, name, temperature, pair))
            block += 1


def arm_record(generation: _harness.Generation, seconds: float) -> dict[str, Any]:
    state = generation.state
    record = {"seconds": seconds, "tokens": state.new_tokens, "threads": state.cache.threads} | asdict(state.stats)
    del record["prefill_seconds"], record["decode_seconds"]
    record["cut_off"] = state.stop_reason != "eos"
    if state.verifications:
        record["drafts"] = [list(step) for step in state.verifications if step.drafted]
    return record


def _answer(generation: _harness.Generation) -> list[int]:
    return generation.state.tokens[generation.state.prompt_length :].tolist()


def _check(arms: Sequence[Arm], runs: Mapping[str, _harness.Generation], facts: Mapping[str, Any]) -> None:
    """A comparison of different work would look just as plausible, so stop rather than store it."""
    answers: dict[tuple[str, int], tuple[str, list[int]]] = {}
    for arm in arms:
        state = runs[arm.name].state
        guesses = arm.strategy in ("wait", "cancel")
        if guesses and state.new_tokens > 8 and not state.stats.guesses:
            raise RuntimeError(f"arm {arm.name!r} never guessed, though its gate was forced open")
        exact = facts["same_logits_at_any_width"] if arm.strategy in ("lookup", "draft") else True
        exact &= facts["same_logits_on_any_threads"] or not guesses
        if exact and not (arm.strategy == "draft" and state.sampling.temperature > 0):
            group = arm.sampler, 0 if facts["same_logits_on_any_threads"] else state.cache.threads
            first, expected = answers.setdefault(group, (arm.name, _answer(runs[arm.name])))
            if _answer(runs[arm.name]) != expected:
                raise RuntimeError(f"arms {first!r} and {arm.name!r} must give the same tokens, and did not")


def _measure(lab: Lab, study: Study, arms: Sequence[Arm], name: str, temperature: float, pair: int) -> dict[str, Any]:
    prompt, category = lab.prompt(study.model, name, pair)
    prefill, sampling = lab.prefill(study.model, prompt, study.max_new_tokens), sampling_of(study, temperature, pair)

    def started(arm: Arm) -> _harness.Generation:
        generation = lab.generation(study, arm, prompt, sampling)
        generation.start(prefill, lab.threads(study.model, arm.threads))
        return generation

    runs = {arm.name: started(arm) for arm in arms}
    try:
        if forced := [arm for arm in arms if arm.guesses]:
            coming = started(arms[0]).finish().tokens[len(prompt) :]
            for arm in forced:
                _harness.force_guesses(runs[arm.name], coming, right=arm.guesses == "right")
        order = random.Random(f"{study.name} {name} {temperature} {pair}")
        seconds = alternate(runs, study.slice_tokens, order, {arm.name: arm.delay for arm in arms})
    finally:
        for generation in runs.values():
            generation.close()
    _check(arms, runs, _harness.facts(prefill.model))
    answer = _answer(runs[arms[0].name])
    # Scoring the text again is cheap for a short one, and gives the cost model a hit rate on the same text.
    needs_hit_rate = any(
        other.calibrates in (study.name, study.focuses or study.name) for other in lab.store.run.studies
    )
    rows = _harness.rows_along(prefill, answer) if needs_hit_rate else None
    return {
        "category": category,
        "arms": {arm: arm_record(generation, seconds[arm]) for arm, generation in runs.items()},
        "text": describe_text(prompt, answer, sampling, rows),
    }
