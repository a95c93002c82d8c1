"""Say what to switch on, for one model, prompt file and serving setting.

  decoder-bench advise --prompts my_prompts.jsonl --temperature 0.7 --top-p 0.9
  decoder-bench advise --model BIG --draft-model SMALL --sampler transformers --minutes 15

--sampler is the one that you serve with today (default: reference). With no --temperature, a log's
commonest settings are used.
"""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import decoder
from bench.commands import loading, measuring
from bench.commands.options import (
    Batching,
    Guessing,
    InProcess,
    Quantising,
    Serving,
    WithDraftModel,
    WithSampler,
    switched_on,
)
from bench.errors import InputError
from bench.experiments.speculation import plans
from bench.printable import note
from bench.prompts.encoded import Source
from bench.prompts.mix import commonest
from bench.runs.run import Run
from decoder import _harness


@dataclass(frozen=True, kw_only=True)
class AdviseOptions(InProcess, Serving, Quantising, WithDraftModel, WithSampler, Batching, Guessing):
    first = "prompts", "temperature", "model", "sampler", "minutes"


def _logged_settings(sources: dict[str, Source]) -> tuple[dict[str, Any], str]:
    """The commonest over all the logs, and a sentence that says how far they hold."""
    files = [source.file for source in sources.values() if source.file and any(source.file.mix.settings)]
    if not files:
        return {}, ""
    settings, words = commonest(
        sum((file.mix.settings for file in files), Counter()), sum(file.total for file in files)
    )
    return settings, f"The log's commonest settings are used, unless a flag sets another. They are {words}."


def advise(options: AdviseOptions) -> Run:
    choices, name = options.choices(), options.one_model()
    if len(choices.batches) > 1:
        raise InputError("advise takes one --batch: `crossover --batch` compares several")
    sources = measuring.read_sources(options, choices.sets or ("chat",))
    logged, coverage = _logged_settings(sources) if options.temperature is None else ({}, "")
    if coverage:
        note(coverage)
        for set_name, source in sources.items():
            if source.file and any(source.file.mix.settings):
                sources[set_name] = replace(source, file=replace(source.file, notes=(*source.file.notes, coverage)))
    try:
        decoder.Sampling(**logged | options.settings())
    except decoder.InputError as error:
        raise InputError(f"the log's settings can't be used ({error}): give your own, with --temperature") from error
    model = loading.load_model(options, name)
    settings = loading.served_settings(options, model, logged)
    if settings["temperature"] == 0 or choices.batches not in ((), (1,)):
        options.refuse("guesses", since="optimistic forward doesn't guess when greedy, or in a batch")
    overlaps = options.on_gpu or min(model.threads, _harness.usable_cores()) > 1
    if not overlaps:
        note("warning: optimistic forward needs two cores, so it is left out")
    studies = plans.advise(replace(choices, sampling=switched_on(settings)), float(settings["temperature"]), overlaps)
    return measuring.measure(options, studies, {name: model}, sources)
