"""The sampler's time behind a real step, by vocabulary, model, batch size, filter and sampler."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import decoder
from bench.engines.local.samplers import resolve
from bench.experiments.share import isolated
from bench.experiments.share.declined import declined_arms
from bench.experiments.share.spec import InPlace, Isolated, ShareBlock
from bench.experiments.share.stalls import TokenByToken, without_stalls
from bench.lab.lab import Lab, seed_of, timings
from bench.lab.pairing import alternate
from bench.lab.records import Timing
from bench.lab.rows import prompt_for
from bench.lab.seeds import seed_numbers
from bench.runs.run import grouped
from bench.runs.schedule import Task
from decoder import _harness

_SLICE_TOKENS = 8


def tasks(lab: Lab, study: InPlace | Isolated, pair: int) -> Iterator[Task]:
    if isinstance(study, Isolated):
        yield from isolated.tasks(lab, study)
        return
    cells = [
        (name, size, batch)
        for name in study.models
        for size in lab.heads(name, study.vocabularies)
        for batch in study.batches
    ]
    random.Random(pair).shuffle(cells)
    for name, size, batch in cells:
        cell = (name, size, pair) if batch == 1 else (name, size, pair, batch)
        yield Task(cell, partial(_measure, lab, study, name, size, batch, pair))


def _started(
    lab: Lab, study: InPlace, arm: str, prefills: Sequence[_harness.Prefill], first: int, threads: int
) -> _harness.Batch:
    """`first` numbers the first sequence's seed."""
    sampler, label = study.arms_by_name()[arm]
    make, sampling = resolve(lab.located(sampler)), decoder.Sampling(**study.settings(label))
    numbers = seed_numbers(lab, [sampler], sampling, range(first, first + len(prefills)))
    generations, tokens = [], study.max_new_tokens + 1
    for number, prefill in zip(numbers, prefills, strict=True):
        seeded = replace(sampling, seed=seed_of(number))
        generations.append(_harness.Generation(prefill.model, prefill.prompt, seeded, tokens, (), make))
    batch = _harness.Batch(generations)
    states = batch.start(prefills, threads)
    batch.advance(1)  # the first token has no step before it
    for state in states:
        state.stats.sampler_seconds = state.stats.copy_seconds = 0.0
    return batch


def _measure(lab: Lab, study: InPlace, name: str, size: int, batch: int, pair: int) -> ShareBlock:
    model, first = lab.heads(name, study.vocabularies)[size], pair * batch
    prompts = [prompt_for(lab, study, name, number) for number in range(first, first + batch)]
    prefills = [_harness.shared_prefill(model, prompt, study.max_new_tokens) for prompt in prompts]
    declined, order = declined_arms(study, lab.locations), random.Random(f"{name} {size} {pair}")
    timed = {arm: label for arm, (_, label) in study.arms_by_name().items() if arm not in declined}

    def take(together: Sequence[str]) -> tuple[dict[str, Timing], dict[str, TokenByToken]]:
        runs = {arm: _started(lab, study, arm, prefills, first, lab.threads(name, "best")) for arm in together}
        watched = {arm: TokenByToken(run) for arm, run in runs.items()}
        return timings(runs, alternate(watched, _SLICE_TOKENS, order)), watched

    arms: dict[str, Timing] = {}
    stalls = 0
    # Each sequence of each arm has a cache, so batches take one filter at a time.
    for together in grouped(timed, lambda arm: timed[arm] if batch > 1 else "all").values():
        found, retakes = without_stalls(partial(take, together))
        arms, stalls = arms | found, stalls + retakes
    return ShareBlock(
        pair=pair,
        model=name,
        vocabulary=size,
        resized=model is not lab.models[name],
        batch=batch,
        stalls=stalls,
        arms=arms,
        declined=declined,
    )
