"""The sampler's time behind a real step, by vocabulary, model, filter and sampler."""

import random
from collections.abc import Iterator
from functools import partial
from typing import Any

import decoder
from bench.experiments.lab import Lab, Task, seed_of
from bench.experiments.pairing import alternate
from bench.experiments.timed import arm_record
from bench.plan import Study
from decoder import _harness


def heads(lab: Lab, study: Study, name: str) -> dict[int, decoder.Model]:
    """The model at each vocabulary of the study. Only its own, on a backend that can't resize a head."""
    model = lab.models[name]
    known = lab.resized.setdefault(name, {model.vocab_size or 0: model})
    if missing := [size for size in study.vocabularies if size not in known]:
        known |= zip(missing, _harness.with_head_sizes(model, missing), strict=False)
    return {size: known[size] for size in sorted(known) if size in study.vocabularies or known[size] is model}


def prompt_for(lab: Lab, study: Study, name: str, pair: int) -> list[int]:
    """Without the ids that the smallest head lacks, so that every vocabulary gets the same prompt."""
    smallest = min(heads(lab, study, name))
    return [token for token in lab.prompt(name, study.sets[0], pair)[0] if token < smallest] or [0]


def tasks(lab: Lab, study: Study, pair: int) -> Iterator[Task]:
    cells = [(name, size) for name in study.models for size in heads(lab, study, name)]
    random.Random(pair).shuffle(cells)
    for name, size in cells:
        yield Task({"model": name, "vocabulary": size, "pair": pair}, partial(_measure, lab, study, name, size, pair))


def _measure(lab: Lab, study: Study, name: str, size: int, pair: int) -> dict[str, Any]:
    model, prompt = heads(lab, study, name)[size], prompt_for(lab, study, name, pair)
    prefill = _harness.shared_prefill(model, prompt, study.max_new_tokens)
    runs = {}
    for sampler in study.samplers:
        for label in study.filters:
            sampling = decoder.Sampling(**study.settings(label), seed=seed_of(pair))
            generation = _harness.Generation(model, prompt, sampling, study.max_new_tokens + 1, (), sampler)
            state = generation.start(prefill, lab.threads(name, "best"))
            generation.advance(1)  # the first token has no step before it
            state.stats.sampler_seconds = 0.0
            runs[f"{sampler}/{label}"] = generation
    seconds = alternate(runs, study.slice_tokens, random.Random(f"{name} {size} {pair}"))
    arms = {arm: arm_record(generation, seconds[arm]) for arm, generation in runs.items()}
    return {"resized": model is not lab.models[name], "arms": arms}
