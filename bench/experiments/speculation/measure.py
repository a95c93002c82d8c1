"""Arms that share a prompt, a prefill and a seed, timed in alternating slices."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median

from msgspec.structs import replace

import decoder
from bench.engines.local.samplers import BUILT_IN
from bench.engines.local.strategies import Arm
from bench.experiments.speculation import answering
from bench.experiments.speculation.drafting import added_up, drafter_after, drafts_of
from bench.experiments.speculation.placement import places_to_time
from bench.experiments.speculation.spec import (
    CONTROL,
    PAIRS_APART,
    Counted,
    StepsBlock,
    StepTime,
    StepTimes,
    Timed,
    TimedBlock,
)
from bench.lab.lab import Lab, sampling_of, timings
from bench.lab.pairing import alternate, steps_on_one_core
from bench.lab.records import Text
from bench.lab.seeds import seed_numbers
from bench.lab.text import describe_text
from bench.runs.records import ModelFacts
from bench.runs.schedule import Task
from decoder import _harness

_WIDTHS, _BATCH_WIDTHS = (1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 17), (1, 2, 3, 5, 9, 17)
_WORTH_RESIZING = 1.5  # times the model's own vocabulary


def _model_of(lab: Lab, study: Timed) -> decoder.Model | None:
    """None where its head can't be resized, or is near that size already."""
    model = lab.models[study.model]
    if study.vocabulary is None:
        return model
    if study.vocabulary < _WORTH_RESIZING * (model.vocab_size or 0):
        return None
    return lab.heads(study.model, [study.vocabulary]).get(study.vocabulary)


def tasks(lab: Lab, study: Timed | StepTimes | Counted, round_: int) -> Iterator[Task]:
    if isinstance(study, Counted):
        yield from answering.tasks(lab, study, round_)
        return
    if isinstance(study, StepTimes):
        yield Task((round_,), partial(_time_steps, lab, study, round_))
        return
    pair = round_ + PAIRS_APART * (2 if study.calibrates else 1)
    places = list(places_to_time(lab.store.run, study, pair)) if _model_of(lab, study) else []
    # The control falls on other cells each round.
    for number, (name, temperature) in enumerate(places, round_ * len(places) if study.is_sparse else round_):
        arms = [arm for arm in study.arms if arm.name != CONTROL or number % study.control_every == 0]
        yield Task((name, temperature, pair), partial(_measure, lab, study, arms, name, temperature, pair))


def _time_steps(lab: Lab, study: StepTimes, pair: int) -> StepsBlock:
    model, prompt = lab.models[study.model], lab.prompt(study.model, study.sets[0], pair)[0]
    (prefill,) = lab.prefills(model, [prompt], study.max_new_tokens)
    caches, widths = [prefill.cache() for _ in range(study.batch)], _WIDTHS if study.batch == 1 else _BATCH_WIDTHS
    steps = {str(width): partial(_harness.step_seconds, model, caches, [0] * width, len(prompt)) for width in widths}
    if study.draft_model:
        drafting = lab.models[study.draft_model]
        caches = [*caches, prefill.through(drafting, _harness.readable(drafting, prompt)).cache()]
        steps["draft"] = partial(_harness.step_seconds, drafting, caches[-1:], [0], len(prompt))
    for cache in caches:
        cache.threads = lab.threads(study.model, "best")
    steps[str(widths[-1])]()  # buffers grow now, off the clock
    seconds: dict[str, list[float]] = {name: [] for name in steps}
    order = [*steps, "1", "1"]  # every width is divided by the narrowest
    for name in random.Random(pair).sample(order, len(order)):
        seconds[name].append(steps[name]())
    for cache in caches:
        cache.close()
    return StepsBlock(pair=pair, arms={name: StepTime(median(taken)) for name, taken in seconds.items()})


def _answers(batch: _harness.Batch) -> list[list[int]]:
    return [state.tokens[state.prompt_length :].tolist() for state in batch.states]


def _check(arms: Sequence[Arm], runs: Mapping[str, _harness.Batch], facts: ModelFacts, shares_noise: bool) -> None:
    """A comparison of different work would look just as plausible, so stop rather than store it.

    With `shares_noise`, one sampler draws for several sequences, and drafts change which ones.
    """
    answers: dict[tuple[str, int], tuple[str, list[list[int]]]] = {}
    for arm in arms:
        state = runs[arm.name].states[0]
        if arm.traits.is_optimistic and state.new_tokens > 8 and not state.stats.guesses:
            raise RuntimeError(f"arm {arm.name!r} never guessed, though its gate was forced open")
        may_differ = (
            (arm.traits.drafts and (shares_noise or not facts.same_logits_at_any_width))
            or (arm.traits.is_optimistic and not facts.same_logits_on_any_threads)
            or (arm.traits.needs_draft_model and state.sampling.temperature > 0)
        )
        if not may_differ:
            group = arm.sampler, 0 if facts.same_logits_on_any_threads else state.cache.threads
            first, expected = answers.setdefault(group, (arm.name, _answers(runs[arm.name])))
            if _answers(runs[arm.name]) != expected:
                raise RuntimeError(f"arms {first!r} and {arm.name!r} must give the same tokens, and did not")


def _text(lab: Lab, study: Timed, prefill: _harness.Prefill, state: _harness.State) -> Text:
    """An answer is scored again only where its projection needs that."""
    answer, rows, draft_rows = state.tokens[state.prompt_length :].tolist(), None, None
    if study.draft_model or any(arm.traits.is_optimistic and arm.sampler not in BUILT_IN for arm in study.arms):
        rows = _harness.rows_along(prefill, answer)
        draft_rows = _harness.draft_rows(prefill, lab.models[study.draft_model], answer) if study.draft_model else None
    text = describe_text(prefill.prompt, answer, state.sampling, rows, draft_rows)
    text.drafts = drafts_of(lab.store.run, study, state.model, prefill.prompt, answer, text)
    is_thinking = _harness.is_thinking(state.model, [*prefill.prompt, *answer], len(prefill.prompt))
    return replace(text, cut_off_thinking=is_thinking and state.stop_reason != "eos")


@dataclass
class _Cell:
    """One prompt set at one temperature."""

    lab: Lab
    study: Timed
    name: str
    temperature: float

    @property
    def model(self) -> decoder.Model:
        return _model_of(self.lab, self.study) or self.lab.models[self.study.model]

    def seeds(self, pair: int) -> list[int]:
        samplers = [arm.sampler for arm in self.study.arms]
        return seed_numbers(self.lab, samplers, sampling_of(self.study, self.temperature), self._members(pair))

    @property
    def known_answers(self) -> dict[int, list[list[int]]]:
        """By pair. They are never stored, so a resumed run writes them again."""
        key = f"answers of {self.study.name} {self.name} {self.temperature}", self.study.model
        answers: dict[int, list[list[int]]] = self.lab.kept.setdefault(key, {})
        return answers

    def _members(self, pair: int) -> range:
        return range(pair * self.study.batch, (pair + 1) * self.study.batch)

    def prompts(self, pair: int) -> list[list[int]]:
        return [self.lab.prompt(self.study.model, self.name, member)[0] for member in self._members(pair)]

    def batch(self, arm: Arm, pair: int) -> _harness.Batch:
        strategy = None
        if arm.traits.remembers:
            stored = self.lab.store.run.blocks_of(self.study)
            earlier = [b.pair for b in stored if (b.set, b.temperature) == (self.name, self.temperature)]
            strategy = drafter_after(arm, earlier, self.prompts, self._answers_of, pair)
        return _harness.Batch(
            [
                self.lab.generation(
                    self.study, arm, prompt, sampling_of(self.study, self.temperature, seed), self.model, strategy
                )
                for prompt, seed in zip(self.prompts(pair), self.seeds(pair), strict=True)
            ]
        )

    def _answers_of(self, pair: int) -> list[list[int]]:
        if pair not in self.known_answers:
            batch = self.batch(_remembered_arm(self.study), pair)
            batch.finish()
            self.known_answers[pair] = _answers(batch)
        return self.known_answers[pair]


def _remembered_arm(study: Timed) -> Arm:
    """The baseline of the drafter that remembers, whose tokens are that drafter's own."""
    return next(study.arm(baseline) for arm, baseline in study.comparisons if study.arm(arm).traits.remembers)


def _measure(lab: Lab, study: Timed, arms: Sequence[Arm], name: str, temperature: float, pair: int) -> TimedBlock:
    cell = _Cell(lab, study, name, temperature)
    model, prompts = cell.model, cell.prompts(pair)
    prefills = lab.prefills(model, prompts, study.max_new_tokens)

    def started(arm: Arm) -> _harness.Batch:
        batch = cell.batch(arm, pair)
        batch.start(prefills, lab.threads(study.model, arm.threads))
        return batch

    runs = {arm.name: started(arm) for arm in arms}
    try:
        if forced := [arm for arm in arms if arm.forced]:
            coming = started(arms[0]).finish()[0].tokens[len(prompts[0]) :]
            for arm in forced:
                _harness.force_guesses(runs[arm.name].generations[0], coming, right=arm.forced == "right")
        order = random.Random(f"{study.name} {name} {temperature} {pair}")
        placing = steps_on_one_core(
            {arm.name for arm in arms if arm.strategy == "wait" and not _harness.is_on_gpu(model)}
        )
        seconds = alternate(runs, study.slice_tokens, order, {arm.name: arm.delay for arm in arms}, before_turn=placing)
    finally:
        for batch in runs.values():
            batch.close()
    _check(arms, runs, lab.store.run.conditions.models[study.model], len({*cell.seeds(pair)}) < study.batch)
    if any(arm.traits.remembers for arm in arms):
        cell.known_answers[pair] = _answers(runs[_remembered_arm(study).name])
    category = lab.prompt(study.model, name, pair)[1] if study.batch == 1 else None
    texts = [_text(lab, study, *member) for member in zip(prefills, runs[arms[0].name].states, strict=True)]
    text, timed = replace(texts[0], drafts=added_up([text.drafts for text in texts])), timings(runs, seconds)
    return TimedBlock(pair=pair, set=name, temperature=temperature, category=category, text=text, arms=timed)
