"""Decoding and prefill of one sequence, engine against engine."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, count, islice
from typing import Any

import decoder
from bench.experiments.peers.field import LLAMA_CPP, SIXTEEN_BITS, Entrant, Field, field_of
from bench.experiments.peers.floor import ReadFloor
from bench.experiments.peers.race import Contestant, clocked, race
from bench.experiments.peers.spec import DECODING, DEPTH, FLOOR, PREFILL, Q8, STORED, Peers, work_at
from bench.lab.lab import Lab
from bench.runs.schedule import Task
from decoder import _harness

DEEP = 2048
GREEDY = decoder.Sampling(temperature=0)
WARMING_TOKENS = 2  # the prefill gives the first, and the step for the second wakes the threads

# For each of our precisions, whom it meets. Ours comes first.
_DECODERS = {STORED: (STORED, *SIXTEEN_BITS, "Q8_0"), Q8: (Q8, STORED, "Q8_0", "Q4_0")}
_PREFILLERS = {STORED: _DECODERS[STORED], Q8: (Q8, *LLAMA_CPP)}


def text(lab: Lab, study: Peers, tokens: int) -> list[int]:
    prompts = (lab.prompt(study.model, study.sets[0], index)[0] for index in count())
    return list(islice(chain.from_iterable(prompts), tokens))


def decode(field: Field, engine: Entrant, prompt: list[int], tokens: int) -> tuple[float, int]:
    generation = _harness.Generation(engine.model, prompt, GREEDY, WARMING_TOKENS + tokens, ())
    generation.start(field.prefill(engine, prompt, WARMING_TOKENS + tokens))
    generation.advance(WARMING_TOKENS)
    return clocked(lambda: generation.advance(tokens), tokens)


def prefill(field: Field, engine: Entrant, prompt: list[int]) -> tuple[float, int]:
    cache = field.prefill(engine, prompt[:DEPTH], len(prompt)).cache()
    _harness.step(engine.model, cache, prompt[:1], 0)
    return clocked(lambda: _harness.step(engine.model, cache, prompt, 0), len(prompt))


def entered(
    field: Field, precisions: Sequence[str], run: Callable[..., tuple[float, int]], *work: Any
) -> dict[str, Contestant]:
    engines = field.engines(*precisions)
    return {own.name: Contestant(partial(run, field, own, *work), own.family, own.is_peer) for own in engines}


def _decoders(lab: Lab, study: Peers, precision: str, depth: int) -> dict[str, Contestant]:
    field = field_of(lab, study.model)
    contestants = entered(field, _DECODERS[precision], decode, text(lab, study, depth), study.max_new_tokens)
    if depth == DEPTH and not _harness.is_on_gpu(field.ours):  # the floor is that of the host's memory
        ours = field.engines(precision)[0].model
        floor = field.once(("floor", precision), lambda: ReadFloor(_harness.facts(ours)["weight_bytes"], ours.threads))
        contestants["reading the weights"] = Contestant(floor, FLOOR)
    return contestants


def prefillers(lab: Lab, study: Peers, precision: str, depth: int) -> dict[str, Contestant]:
    return entered(field_of(lab, study.model), _PREFILLERS[precision], prefill, text(lab, study, depth))


def shallow(lab: Lab, study: Peers, pair: int) -> Iterator[Task]:
    for own in field_of(lab, study.model).own_precisions:
        yield race(lab, study, work_at(DECODING, own), "token", pair, partial(_decoders, lab, study, own, DEPTH))


def short_prefill(lab: Lab, study: Peers, pair: int) -> Iterator[Task]:
    for own in field_of(lab, study.model).own_precisions:
        yield race(lab, study, work_at(PREFILL, own), "token", pair, partial(prefillers, lab, study, own, DEPTH))


def has_room(lab: Lab, study: Peers) -> bool:
    longest = lab.models[study.model].context_length
    return longest is None or longest > DEEP + study.max_new_tokens + WARMING_TOKENS


def deep(lab: Lab, study: Peers, pair: int) -> Iterator[Task]:
    if has_room(lab, study):
        enter = partial(_decoders, lab, study, STORED, DEEP)
        yield race(lab, study, f"decoding at depth {DEEP:,}", "token", pair, enter)
