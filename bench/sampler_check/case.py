"""One row of logits with its settings, and how to draw from it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np
from numpy.typing import NDArray

from decoder import InputError, Sampling, _harness, make_sampler
from decoder.sampling.base import Row, Sampler
from decoder.sampling.custom import Factory, SamplerError

Ids = NDArray[np.int64]

_SEED_SPACING = 1_000_003  # many samplers seed with `seed + step`, so near seeds share their noise
_BATCH_ROWS = 8
_SEEDS = 2**31  # every random number generator accepts seeds below this


class Drawing(Enum):
    STEPS = "one sampler, at steps 0, 1, 2 and so on"
    SEEDS = "a new sampler and seed for each draw, at step 0"
    ROTATING = "the row is rotated by one place at each step, and the id rotated back"
    PAIRS = "each count is of one step's id less the next one's, modulo the row's length"
    BATCH = "eight rows a call, each rotated and raised by its place in the batch, and the id rotated back"
    BATCH_PAIRS = "two rows a call, and each count is of the first's id less the second's, modulo the row's length"


@dataclass(frozen=True, eq=False)
class Case:
    sampling: Sampling
    logits: Row
    draws: int
    history: tuple[int, ...] = ()
    prompt_length: int = 0
    drawing: Drawing = Drawing.STEPS
    recipe: str = ""  # the row in words, where it is too long to print


def seeded(sampling: Sampling, number: int) -> Sampling:
    return replace(sampling, seed=(sampling.seed + number * _SEED_SPACING) % _SEEDS)


def _in_batches(made: Sampler, case: Case, device: str) -> list[int]:
    row, history, ids = case.logits, _harness.History(), list[int]()
    if case.drawing is Drawing.BATCH_PAIRS:
        pairs = (_harness.draw_batch(made, np.stack([row, row]), step, history, device) for step in range(case.draws))
        return [(first - second) % len(row) for first, second in pairs]
    rows = np.stack([np.roll(row, place) + place for place in range(_BATCH_ROWS)])
    while len(ids) < case.draws:
        drawn = _harness.draw_batch(made, rows, len(ids) // _BATCH_ROWS, history, device)
        ids += [(token - place) % len(row) for place, token in enumerate(drawn)]
    return ids[: case.draws]


def draw(sampler: str | Factory, case: Case, device: str = "cpu") -> Ids:
    """Outcomes that are independent, and follow the row's distribution, if the sampler is right."""
    row, size, made = case.logits.copy(), len(case.logits), make_sampler(sampler, case.sampling)

    def call(drawing: Sampler, logits: Row, step: int) -> int:
        if device == "cpu":
            return drawing(logits, step, case.history, prompt_length=case.prompt_length)
        history = _harness.History(case.history, case.prompt_length)
        return _harness.draw_batch(drawing, logits[None], step, history, device)[0]

    try:
        if case.drawing is Drawing.SEEDS:
            samplers = (make_sampler(sampler, seeded(case.sampling, number)) for number in range(case.draws))
            ids = [call(fresh, row, 0) for fresh in samplers]
        elif case.drawing is Drawing.ROTATING:
            ids, rotated = [], row.copy()
            for step in range(case.draws):
                rotated[:] = np.roll(row, step)  # the same memory each time, as engines have it
                ids.append((call(made, rotated, step) - step) % size)
        elif case.drawing is Drawing.PAIRS:
            ids = [(call(made, row, 2 * pair) - call(made, row, 2 * pair + 1)) % size for pair in range(case.draws)]
        elif case.drawing is Drawing.STEPS:
            ids = [call(made, row, step) for step in range(case.draws)]
        else:
            ids = _in_batches(made, case, device)
    except InputError as error:  # the sampler accepted these settings when it was made, so this is a bug in it
        raise SamplerError(str(error)) from error
    if not np.array_equal(row, case.logits):
        raise SamplerError("it wrote into its row of logits: copy it first")
    return np.array(ids, np.int64)


def draws_batches(sampler: str | Factory, samplings: Iterable[Sampling], device: str) -> bool:
    """Whether the sampler takes several rows in a call. Raises if it runs on the host and `device` is another."""
    for sampling in samplings:
        try:
            made = make_sampler(sampler, sampling)
        except InputError:  # the checks will say why
            continue
        if device == "cpu":
            return _harness.takes_tensors(made)
        if not _harness.runs_on(made, device):
            raise InputError(f"--device would do nothing, since this sampler runs on the host even beside {device}")
        return True
    return False
