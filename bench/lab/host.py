"""Where the sampler ran, said beside each share and each piece of advice that rests on it."""

from bench.render.document import Point
from bench.runs.run import Run

_ELSEWHERE = "vLLM and SGLang sample on the GPU, and llama.cpp can too"
_COPYING = "On the host, a sampler's time includes copying the logits there."


def shares(run: Run) -> Point:
    if run.gpu:
        text = f"Unless stated otherwise, a sampler ran on the host CPU. {_COPYING}"
        return Point(f"The model ran on {run.gpu}.", f"{text} On the GPU, it includes fetching the token.")
    return Point("The sampler ran on the host CPU.", f"{_ELSEWHERE}, so these shares don't apply there.")


def advice(run: Run) -> Point:
    if run.gpu:
        text = f"{_COPYING} Optimistic forward can hide only a sampler that runs there."
        return Point(f"The model ran on {run.gpu}.", text)
    text = f"{_ELSEWHERE}. There, no host sampler is left to speed up or to hide with optimistic forward."
    return Point("This is for a sampler on the host CPU.", text)
