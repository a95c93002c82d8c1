"""Which seeds the sequences of a batch get."""

from collections.abc import Iterable, Sequence

import decoder
from bench.engines.local.samplers import resolve
from bench.lab.lab import Lab
from decoder import _harness


def seed_numbers(lab: Lab, samplers: Iterable[str], sampling: decoder.Sampling, numbers: Sequence[int]) -> list[int]:
    """Each sequence has its own, unless one of `samplers` takes tensors: that draws for a whole batch in one call
    only if the batch has one seed.
    """
    made = (decoder.make_sampler(resolve(lab.located(name)), sampling) for name in samplers)
    if len(numbers) > 1 and any(map(_harness.takes_tensors, made)):
        return [numbers[0]] * len(numbers)
    return [*numbers]
