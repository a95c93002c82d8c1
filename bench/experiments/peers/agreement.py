"""How far each engine's logits are from transformers' in float32."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax

import decoder
from bench.experiments.peers import engines
from bench.experiments.peers.loaded import LLAMA_CPP, Engine, Engines, engines_of
from bench.experiments.peers.spec import Q8, STORED, Agreement, Peers, PeersBlock
from bench.lab.lab import Lab, sampling_of
from bench.runs.schedule import Task
from decoder import _harness

_COMPARED_ROWS = 64
_TEMPERATURE = 0.7  # of the answers along which quality is scored

Rows = NDArray[np.float32]


def compared(rows: Rows, exact: Rows) -> Agreement:
    ours, theirs = (log_softmax(logits.astype(np.float64), axis=1) for logits in (rows, exact))
    divergence = max(0.0, float((np.exp(theirs) * (theirs - ours)).sum(axis=1).mean()))
    same_top = float((rows.argmax(1) == exact.argmax(1)).mean())
    return Agreement(float(np.abs(rows - exact).max()), same_top, divergence, len(rows))


def _along(loaded: Engines, scored: Sequence[Engine], prompt: list[int], answer: list[int]) -> dict[str, Agreement]:
    import torch

    network, found = loaded.network("float32"), {}
    with _harness.torch_threads(loaded.ours.threads), torch.inference_mode():
        ids = torch.tensor([prompt + answer[:-1]], device=network.device)
        exact = network(ids).logits[0, -len(answer) :].cpu().numpy()
    for engine in scored:
        prefill = _harness.Prefill(engine.model, prompt, len(prompt) + len(answer))
        found[engine.name] = compared(np.stack([row.copy() for row in _harness.rows_along(prefill, answer)]), exact)
    return found


def _of_every_engine(lab: Lab, study: Peers, pair: int) -> PeersBlock:
    loaded, text = engines_of(lab, study.model), engines.text(lab, study, _COMPARED_ROWS + 1)
    found = _along(loaded, loaded.at(STORED, Q8, *LLAMA_CPP), text[:1], text[1:])
    return PeersBlock(pair=pair, model=study.model, work="agreement", agreement=found)


def every_engine(lab: Lab, study: Peers, pair: int) -> Iterator[Task]:
    yield Task((pair,), partial(_of_every_engine, lab, study, pair))


def _of_quantised(lab: Lab, study: Peers, pair: int) -> PeersBlock:
    """The sets take turns. llama.cpp runs without flash attention, which would round more."""
    loaded, (index, which) = engines_of(lab, study.model), divmod(pair, len(study.sets))
    prompt = lab.prompt(study.model, study.sets[which], index)[0]
    out = decoder.generate(loaded.ours, prompt, sampling_of(study, _TEMPERATURE, pair), study.max_new_tokens)
    scored = [engine for engine in loaded.at(Q8, "Q8_0", "Q4_0") if not engine.flash]
    found = _along(loaded, scored, prompt, out.tokens[len(prompt) :])
    return PeersBlock(pair=pair, model=study.model, work="quality", agreement=found)


def quality(lab: Lab, study: Peers, pair: int) -> Iterator[Task]:
    if Q8 in engines_of(lab, study.model).our_precisions:
        yield Task((pair,), partial(_of_quantised, lab, study, pair))
