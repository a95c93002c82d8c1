"""Answers that are scored and not timed, so several can share their steps."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import product

from msgspec.structs import replace

from bench.engines.local.strategies import Arm
from bench.experiments.speculation.counted.spec import LENGTHS, Curves
from bench.lab.lab import Lab, sampling_of
from bench.lab.records import AnswerBlock
from bench.lab.text import Scorer
from bench.runs.schedule import Task
from decoder import _harness

_PLAIN = Arm("plain", "plain", "fused", "all")
_MOST_TOGETHER, _MOST_CACHED_TOKENS = 16, 6_000

Place = tuple[str, float]  # a prompt set and a temperature


def _length(study: Curves, name: str) -> int:
    return max(study.max_new_tokens, LENGTHS[-1] if name in study.followed else 0)


def _batches(lab: Lab, study: Curves, pair: int) -> Iterator[list[Place]]:
    most = _MOST_TOGETHER if _harness.truly_batches(lab.models[study.model]) else 1
    batch: list[Place] = []
    cached = 0
    for name, temperature in product(study.sets, study.temperatures):
        tokens = len(lab.prompt(study.model, name, pair)[0]) + _length(study, name)
        if batch and (len(batch) == most or cached + tokens > _MOST_CACHED_TOKENS):
            yield batch
            batch, cached = [], 0
        batch.append((name, temperature))
        cached += tokens
    yield batch


def _pick(answers: Callable[[], dict[Place, AnswerBlock]], cell: Place) -> AnswerBlock:
    return answers()[cell]


def tasks(lab: Lab, study: Curves, pair: int) -> Iterator[Task]:
    for batch in _batches(lab, study, pair):
        answers = cache(partial(_measure, lab, study, batch, pair))  # the first cell that is wanted decodes them all
        for cell in batch:
            yield Task((*cell, pair), partial(_pick, answers, cell))


def _measure(lab: Lab, study: Curves, cells: list[Place], pair: int) -> dict[Place, AnswerBlock]:
    model, prompts = lab.models[study.model], {name: lab.prompt(study.model, name, pair)[0] for name, _ in cells}
    longest = max(_length(study, name) for name in prompts)
    prefills = dict(zip(prompts, lab.prefills(model, list(prompts.values()), longest), strict=True))
    generations, scorers = [], []
    for name, temperature in cells:
        sampling, own = sampling_of(study, temperature, pair), replace(study, max_new_tokens=_length(study, name))
        generations.append(lab.generation(own, _PLAIN, prompts[name], sampling))
        scorers.append(Scorer(prompts[name], sampling, study.max_new_tokens))
    batch = _harness.Batch(generations)
    batch.start([prefills[name] for name, _ in cells])
    for generation, scorer in zip(generations, scorers, strict=True):
        _harness.watch_draws(generation, scorer.add)
    return {
        cell: _answer(lab, study, cell, pair, prefills[cell[0]], scorer, output.stop_reason)
        for cell, scorer, output in zip(cells, scorers, batch.finish(), strict=True)
    }


def _answer(
    lab: Lab, study: Curves, cell: Place, pair: int, prefill: _harness.Prefill, scorer: Scorer, stop_reason: str
) -> AnswerBlock:
    (name, temperature), prompt, start = cell, prefill.prompt, scorer.answer[: study.max_new_tokens]
    draft_rows = _harness.draft_rows(prefill, lab.models[study.draft_model], start) if study.draft_model else None
    text = scorer.text(draft_rows)
    text.cut_off = stop_reason != "eos" or len(scorer.answer) > text.tokens
    text.cut_off_thinking = text.cut_off and _harness.is_thinking(prefill.model, [*prompt, *start], len(prompt))
    category = lab.prompt(study.model, name, pair)[1]
    return AnswerBlock(pair=pair, set=name, temperature=temperature, category=category, text=text)
