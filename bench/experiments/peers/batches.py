"""Several sequences at once: against our own one at a time, and against llama.cpp's batch."""

from collections.abc import Iterator
from functools import partial

from bench.experiments.peers import engines
from bench.experiments.peers.engines import GREEDY, WARMING_TOKENS
from bench.experiments.peers.llama_batch import LlamaBatch
from bench.experiments.peers.loaded import SIXTEEN_BITS, Engine, Engines, engines_of
from bench.experiments.peers.rounds import Arm, clocked, timed_round
from bench.experiments.peers.spec import BATCH, BATCH_SIZE, DEPTH, ONE_AT_A_TIME, Q8, STORED, Peers, work_at
from bench.lab.lab import Lab
from bench.runs.schedule import Task
from decoder import _harness

_SAME_PRECISION = {STORED: SIXTEEN_BITS, Q8: ("Q8_0",)}


def _ours(loaded: Engines, engine: Engine, prompt: list[int], tokens: int) -> tuple[float, int]:
    length, sequences = WARMING_TOKENS + tokens, range(BATCH_SIZE)
    batch = _harness.Batch([_harness.Generation(engine.model, prompt, GREEDY, length, ()) for _ in sequences])
    batch.start([loaded.prefill(engine, prompt, length, sequence) for sequence in sequences])
    batch.advance(WARMING_TOKENS)
    return clocked(lambda: batch.advance(tokens), BATCH_SIZE * tokens)


def _theirs(loaded: Engines, engine: Engine, prompt: list[int], tokens: int) -> tuple[float, int]:
    batch = loaded.once(("batch", engine.name), lambda: LlamaBatch(engine.model, prompt, BATCH_SIZE, tokens + 1))
    batch.rewind()
    chosen = batch.advance(prompt[:BATCH_SIZE], 1)
    return clocked(lambda: batch.advance(chosen, tokens), BATCH_SIZE * tokens)


def _arms(lab: Lab, study: Peers, precision: str) -> dict[str, Arm]:
    loaded, work = engines_of(lab, study.model), (engines.text(lab, study, DEPTH), study.max_new_tokens)
    alone = {ONE_AT_A_TIME: Arm(partial(engines.decode, loaded, loaded.at(precision)[0], *work))}
    theirs = engines.arms_of(loaded, _SAME_PRECISION[precision], _theirs, *work)
    return engines.arms_of(loaded, [precision], _ours, *work) | alone | theirs


def tasks(lab: Lab, study: Peers, pair: int) -> Iterator[Task]:
    loaded = engines_of(lab, study.model)
    for precision in loaded.our_precisions if _harness.truly_batches(loaded.ours) else ():
        yield timed_round(lab, study, work_at(BATCH, precision), "token", pair, partial(_arms, lab, study, precision))
