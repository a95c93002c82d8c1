"""Hit rates and acceptance by temperature, which need no clock and so hold on any hardware."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from bench.experiments.lab import Lab, Task, sampling_of
from bench.experiments.text import describe_text
from bench.plan import Arm, Study
from decoder import _harness

_PLAIN = Arm("plain", "plain", "fused", "all")


def tasks(lab: Lab, study: Study, pair: int) -> Iterator[Task]:
    for name in study.sets:
        for temperature in study.temperatures:
            cell = {"set": name, "temperature": temperature, "pair": pair}
            yield Task(cell, partial(_measure, lab, study, name, temperature, pair))


def _measure(lab: Lab, study: Study, name: str, temperature: float, pair: int) -> dict[str, Any]:
    prompt, category = lab.prompt(study.model, name, pair)
    prefill, sampling = lab.prefill(study.model, prompt, study.max_new_tokens), sampling_of(study, temperature, pair)
    generation = lab.generation(study, _PLAIN, prompt, sampling)
    state = generation.start(prefill)
    rows, answer = [], []
    while state.stop_reason is None:
        rows.append(state.next_row().copy())
        answer += generation.advance(1)
    draft_rows = _harness.draft_rows(prefill, lab.models[study.draft_model], answer) if study.draft_model else None
    text = describe_text(prompt, answer, sampling, rows, draft_rows)
    text |= {"cut_off": state.stop_reason != "eos", "lookup_runs": _harness.lookup_runs(prompt, answer)}
    return {"category": category, "text": text}
