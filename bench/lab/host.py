"""Where the sampler ran, said beside each share and each piece of advice that rests on it."""

from bench.render.document import Point
from bench.runs.run import Run

_ELSEWHERE = "vLLM and SGLang sample on the GPU, and llama.cpp can"


def _copying(run: Run) -> str:
    on_a_device = any(facts.device != "cpu" for facts in run.conditions.models.values())
    return ", and its time includes copying the logits there" if on_a_device else ""


def shares(run: Run) -> Point:
    return Point("The sampler ran on the host CPU" + _copying(run) + ".", f"{_ELSEWHERE}: shares there differ.")


def advice(run: Run) -> Point:
    text = f"{_ELSEWHERE}. There, no host sampler is left to speed up or to hide with optimistic forward."
    return Point("This is for a sampler on the host CPU" + _copying(run) + ".", text)
