"""Answers that are scored and not timed, so several can share their steps."""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial

from bench.engines.local.strategies import Arm
from bench.experiments.speculation.drafting import drafts_of
from bench.experiments.speculation.placement import places_to_count
from bench.experiments.speculation.spec import Counted
from bench.lab.lab import Lab, sampling_of
from bench.lab.records import AnswerBlock
from bench.lab.text import Scorer
from bench.runs.schedule import Task
from decoder import _harness

_PLAIN = Arm("plain", "plain", "fused", "all")
_MOST_TOGETHER, _MOST_CACHED_TOKENS = 18, 6_500
_NARROWING_PAIRS_FROM = 4_800  # other seeds than the first look's

Wanted = tuple[str, float, int]  # a prompt set, a temperature and a pair


def _batches(lab: Lab, study: Counted, wanted: list[Wanted]) -> list[list[Wanted]]:
    """As few as memory allows, of even sizes."""
    most = _MOST_TOGETHER if _harness.truly_batches(lab.models[study.model]) else 1
    tokens = sum(len(lab.prompt(study.model, name, pair)[0]) + study.max_new_tokens for name, _, pair in wanted)
    count = max(math.ceil(len(wanted) / most), math.ceil(tokens / _MOST_CACHED_TOKENS), 1)
    size = math.ceil(len(wanted) / count) or 1
    return [wanted[start : start + size] for start in range(0, len(wanted), size)]


def _pick(answers: Callable[[], list[AnswerBlock]], place: int) -> AnswerBlock:
    return answers()[place]


def tasks(lab: Lab, study: Counted, round_: int) -> Iterator[Task]:
    first = _NARROWING_PAIRS_FROM if study.narrows else 0
    pairs = [first + number for number in range(study.most_pairs)[round_ * study.together :][: study.together]]
    places = places_to_count(lab.store.run, study, pairs[0])
    for batch in _batches(lab, study, [(*place, pair) for pair in pairs for place in places]):
        answers = cache(partial(_measure, lab, study, batch))  # the first that is wanted decodes them all
        yield from (Task(cell, partial(_pick, answers, place)) for place, cell in enumerate(batch))


def _measure(lab: Lab, study: Counted, wanted: list[Wanted]) -> list[AnswerBlock]:
    prompts = [lab.prompt(study.model, name, pair)[0] for name, _, pair in wanted]
    samplings = [sampling_of(study, temperature, pair) for _, temperature, pair in wanted]
    prefills = lab.prefills(lab.models[study.model], prompts, study.max_new_tokens)
    batch = _harness.Batch([lab.generation(study, _PLAIN, *member) for member in zip(prompts, samplings, strict=True)])
    batch.start(prefills)
    scorers = [*map(Scorer, prompts, samplings)]
    for generation, scorer in zip(batch.generations, scorers, strict=True):
        _harness.watch_draws(generation, scorer.add)
    stop_reasons = [output.stop_reason for output in batch.finish()]
    return [_answer(lab, study, *member) for member in zip(wanted, prefills, scorers, stop_reasons, strict=True)]


def _answer(
    lab: Lab, study: Counted, wanted: Wanted, prefill: _harness.Prefill, scorer: Scorer, stop_reason: str
) -> AnswerBlock:
    (name, temperature, pair), prompt, answer = wanted, prefill.prompt, scorer.answer
    text = scorer.text(
        _harness.draft_rows(prefill, lab.models[study.draft_model], answer) if study.draft_model else None
    )
    text.drafts = {} if study.narrows else drafts_of(lab.store.run, study, prefill.model, prompt, answer, text)
    text.cut_off = stop_reason != "eos"
    text.cut_off_thinking = text.cut_off and _harness.is_thinking(prefill.model, [*prompt, *answer], len(prompt))
    category = lab.prompt(study.model, name, pair)[1]
    return AnswerBlock(pair=pair, set=name, temperature=temperature, category=category, text=text)
