"""Several sequences at once: against our own one at a time, and against llama.cpp's batch."""

from collections.abc import Iterator
from functools import partial

from bench.experiments.peers import engines
from bench.experiments.peers.engines import GREEDY, WARMING_TOKENS
from bench.experiments.peers.field import SIXTEEN_BITS, Entrant, Field, field_of
from bench.experiments.peers.llama_batch import LlamaBatch
from bench.experiments.peers.race import Contestant, clocked, race
from bench.experiments.peers.spec import BATCH, BATCH_SIZE, DEPTH, ONE_AT_A_TIME, Q8, STORED, Peers, work_at
from bench.lab.lab import Lab
from bench.runs.schedule import Task
from decoder import _harness

_SAME_PRECISION = {STORED: SIXTEEN_BITS, Q8: ("Q8_0",)}


def _ours(field: Field, engine: Entrant, prompt: list[int], tokens: int) -> tuple[float, int]:
    length, sequences = WARMING_TOKENS + tokens, range(BATCH_SIZE)
    batch = _harness.Batch([_harness.Generation(engine.model, prompt, GREEDY, length, ()) for _ in sequences])
    batch.start([field.prefill(engine, prompt, length, sequence) for sequence in sequences])
    batch.advance(WARMING_TOKENS)
    return clocked(lambda: batch.advance(tokens), BATCH_SIZE * tokens)


def _theirs(field: Field, engine: Entrant, prompt: list[int], tokens: int) -> tuple[float, int]:
    batch = field.once(("batch", engine.name), lambda: LlamaBatch(engine.model, prompt, BATCH_SIZE, tokens + 1))
    batch.rewind()
    chosen = batch.advance(prompt[:BATCH_SIZE], 1)
    return clocked(lambda: batch.advance(chosen, tokens), BATCH_SIZE * tokens)


def _contestants(lab: Lab, study: Peers, precision: str) -> dict[str, Contestant]:
    field, work = field_of(lab, study.model), (engines.text(lab, study, DEPTH), study.max_new_tokens)
    alone = {ONE_AT_A_TIME: Contestant(partial(engines.decode, field, field.engines(precision)[0], *work))}
    theirs = engines.entered(field, _SAME_PRECISION[precision], _theirs, *work)
    return engines.entered(field, [precision], _ours, *work) | alone | theirs


def tasks(lab: Lab, study: Peers, pair: int) -> Iterator[Task]:
    field = field_of(lab, study.model)
    for own in field.own_precisions if _harness.truly_batches(field.ours) else ():
        yield race(lab, study, work_at(BATCH, own), "token", pair, partial(_contestants, lab, study, own))
