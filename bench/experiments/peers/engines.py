"""Decoding and prefill of one sequence, engine against engine."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, count, islice
from typing import Any

import decoder
from bench.experiments.peers.floor import ReadFloor
from bench.experiments.peers.loaded import LLAMA_CPP, SIXTEEN_BITS, Engine, Engines, engines_of
from bench.experiments.peers.rounds import Arm, clocked, timed_round
from bench.experiments.peers.spec import DECODING, DEPTH, FLOOR, PREFILL, Q8, STORED, Peers, work_at
from bench.lab.lab import Lab
from bench.runs.schedule import Task
from decoder import _harness

DEEP = 2048
GREEDY = decoder.Sampling(temperature=0)
WARMING_TOKENS = 2  # the prefill gives the first, and the step for the second wakes the threads

# For each of our precisions, what it is compared with. Ours comes first.
_DECODERS = {STORED: (STORED, *SIXTEEN_BITS, "Q8_0"), Q8: (Q8, STORED, "Q8_0", "Q4_0")}
_PREFILLERS = {STORED: _DECODERS[STORED], Q8: (Q8, *LLAMA_CPP)}


def text(lab: Lab, study: Peers, tokens: int) -> list[int]:
    prompts = (lab.prompt(study.model, study.sets[0], index)[0] for index in count())
    return list(islice(chain.from_iterable(prompts), tokens))


def decode(loaded: Engines, engine: Engine, prompt: list[int], tokens: int) -> tuple[float, int]:
    generation = _harness.Generation(engine.model, prompt, GREEDY, WARMING_TOKENS + tokens, ())
    generation.start(loaded.prefill(engine, prompt, WARMING_TOKENS + tokens))
    generation.advance(WARMING_TOKENS)
    return clocked(lambda: generation.advance(tokens), tokens)


def prefill(loaded: Engines, engine: Engine, prompt: list[int]) -> tuple[float, int]:
    cache = loaded.prefill(engine, prompt[:DEPTH], len(prompt)).cache()
    _harness.step(engine.model, cache, prompt[:1], 0)
    return clocked(lambda: _harness.step(engine.model, cache, prompt, 0), len(prompt))


def arms_of(
    loaded: Engines, precisions: Sequence[str], run: Callable[..., tuple[float, int]], *work: Any
) -> dict[str, Arm]:
    engines = loaded.at(*precisions)
    return {engine.name: Arm(partial(run, loaded, engine, *work), engine.family, engine.is_peer) for engine in engines}


def _decoders(lab: Lab, study: Peers, precision: str, depth: int) -> dict[str, Arm]:
    loaded = engines_of(lab, study.model)
    arms = arms_of(loaded, _DECODERS[precision], decode, text(lab, study, depth), study.max_new_tokens)
    if depth == DEPTH and not _harness.is_on_gpu(loaded.ours):  # the floor is that of the host's memory
        ours = loaded.at(precision)[0].model
        floor = loaded.once(("floor", precision), lambda: ReadFloor(_harness.facts(ours)["weight_bytes"], ours.threads))
        arms["reading the weights"] = Arm(floor, FLOOR)
    return arms


def prefillers(lab: Lab, study: Peers, precision: str, depth: int) -> dict[str, Arm]:
    return arms_of(engines_of(lab, study.model), _PREFILLERS[precision], prefill, text(lab, study, depth))


def shallow(lab: Lab, study: Peers, pair: int) -> Iterator[Task]:
    for precision in engines_of(lab, study.model).our_precisions:
        make_arms = partial(_decoders, lab, study, precision, DEPTH)
        yield timed_round(lab, study, work_at(DECODING, precision), "token", pair, make_arms)


def short_prefill(lab: Lab, study: Peers, pair: int) -> Iterator[Task]:
    for precision in engines_of(lab, study.model).our_precisions:
        make_arms = partial(prefillers, lab, study, precision, DEPTH)
        yield timed_round(lab, study, work_at(PREFILL, precision), "token", pair, make_arms)


def has_room(lab: Lab, study: Peers) -> bool:
    longest = lab.models[study.model].context_length
    return longest is None or longest > DEEP + study.max_new_tokens + WARMING_TOKENS


def deep(lab: Lab, study: Peers, pair: int) -> Iterator[Task]:
    if has_room(lab, study):
        make_arms = partial(_decoders, lab, study, STORED, DEEP)
        yield timed_round(lab, study, f"decoding at depth {DEEP:,}", "token", pair, make_arms)
