"""Arms that share a prompt, a prefill and a seed, timed in alternating slices."""

import random
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

import decoder
from bench.engines.local.strategies import Arm
from bench.experiments.speculation.placement import rungs_to_time, sets_to_time
from bench.experiments.speculation.spec import CONTROL, Timed, TimedBlock
from bench.lab.lab import Lab, sampling_of, timings
from bench.lab.pairing import alternate, steps_on_one_core
from bench.lab.records import Text
from bench.lab.text import describe_text
from bench.runs.records import ModelFacts
from bench.runs.schedule import Task
from decoder import _harness

# Pairs that are added to another study take other seeds than its own.
_FOCUS_PAIRS_FROM, _CALIBRATION_PAIRS_FROM = 1_000, 2_000
_WORTH_RESIZING = 1.5  # times the model's own vocabulary


def _model_of(lab: Lab, study: Timed) -> decoder.Model | None:
    """None where its head can't be resized, or is near that size already."""
    model = lab.models[study.model]
    if study.vocabulary is None:
        return model
    if study.vocabulary < _WORTH_RESIZING * (model.vocab_size or 0):
        return None
    return lab.heads(study.model, [study.vocabulary]).get(study.vocabulary)


def tasks(lab: Lab, study: Timed, round_: int) -> Iterator[Task]:
    pair = round_ + (_FOCUS_PAIRS_FROM if study.focuses else _CALIBRATION_PAIRS_FROM if study.calibrates else 0)
    block = round_  # so that the control falls on other cells each round
    for name in sets_to_time(lab.store.run, study, round_) if _model_of(lab, study) else ():
        for temperature in rungs_to_time(lab.store.run, study, name):
            arms = [arm for arm in study.arms if arm.name != CONTROL or block % study.control_every == 0]
            yield Task((name, temperature, pair), partial(_measure, lab, study, arms, name, temperature, pair))
            block += 1


def _answers(batch: _harness.Batch) -> list[list[int]]:
    return [state.tokens[state.prompt_length :].tolist() for state in batch.states]


def _check(arms: Sequence[Arm], runs: Mapping[str, _harness.Batch], facts: ModelFacts) -> None:
    """A comparison of different work would look just as plausible, so stop rather than store it."""
    answers: dict[tuple[str, int], tuple[str, list[list[int]]]] = {}
    for arm in arms:
        state = runs[arm.name].states[0]
        if arm.way.guesses and state.new_tokens > 8 and not state.stats.guesses:
            raise RuntimeError(f"arm {arm.name!r} never guessed, though its gate was forced open")
        may_differ = (
            (arm.way.drafts and not facts.same_logits_at_any_width)
            or (arm.way.guesses and not facts.same_logits_on_any_threads)
            or (arm.way.needs_draft_model and state.sampling.temperature > 0)
        )
        if not may_differ:
            group = arm.sampler, 0 if facts.same_logits_on_any_threads else state.cache.threads
            first, expected = answers.setdefault(group, (arm.name, _answers(runs[arm.name])))
            if _answers(runs[arm.name]) != expected:
                raise RuntimeError(f"arms {first!r} and {arm.name!r} must give the same tokens, and did not")


def _text(lab: Lab, study: Timed, prefill: _harness.Prefill, batch: _harness.Batch) -> Text:
    """Of a batch's first answer. Scoring it again gives a hit rate on the very text that was timed."""
    state, answer, rows, draft_rows = batch.states[0], _answers(batch)[0], None, None
    is_calibrated = (study.focuses or study.name) in (other.calibrates for other in lab.store.run.planned(Timed))
    if is_calibrated or study.purpose in ("advice", "batch"):
        rows = _harness.rows_along(prefill, answer)
        draft_rows = _harness.draft_rows(prefill, lab.models[study.draft_model], answer) if study.draft_model else None
    text = describe_text(prefill.prompt, answer, state.sampling, rows, draft_rows)
    is_thinking = _harness.is_thinking(state.model, [*prefill.prompt, *answer], len(prefill.prompt))
    return replace(text, cut_off_thinking=is_thinking and state.stop_reason != "eos")


def _measure(lab: Lab, study: Timed, arms: Sequence[Arm], name: str, temperature: float, pair: int) -> TimedBlock:
    model, members = (
        _model_of(lab, study) or lab.models[study.model],
        range(pair * study.batch, (pair + 1) * study.batch),
    )
    prompts = [lab.prompt(study.model, name, member)[0] for member in members]
    samplings = [sampling_of(study, temperature, member) for member in members]
    prefills = lab.prefills(model, prompts, study.max_new_tokens)

    def started(arm: Arm) -> _harness.Batch:
        batch = _harness.Batch(
            [lab.generation(study, arm, *own, model) for own in zip(prompts, samplings, strict=True)]
        )
        batch.start(prefills, lab.threads(study.model, arm.threads))
        return batch

    runs = {arm.name: started(arm) for arm in arms}
    try:
        if forced := [arm for arm in arms if arm.guesses]:
            coming = started(arms[0]).finish()[0].tokens[len(prompts[0]) :]
            for arm in forced:
                _harness.force_guesses(runs[arm.name].generations[0], coming, right=arm.guesses == "right")
        order = random.Random(f"{study.name} {name} {temperature} {pair}")
        placing = steps_on_one_core({arm.name for arm in arms if arm.strategy == "wait"})
        seconds = alternate(runs, study.slice_tokens, order, {arm.name: arm.delay for arm in arms}, before_turn=placing)
    finally:
        for batch in runs.values():
            batch.close()
    _check(arms, runs, lab.store.run.conditions.models[study.model])
    category = lab.prompt(study.model, name, pair)[1] if study.batch == 1 else None
    text, timed = _text(lab, study, prefills[0], runs[arms[0].name]), timings(runs, seconds)
    return TimedBlock(pair=pair, set=name, temperature=temperature, category=category, text=text, arms=timed)
