"""What a drafter that remembers knows at the start of a pair.

That follows from the cell's stored pairs alone, so it is the same when a block is repeated or a run is resumed.
"""

from collections.abc import Callable, Sequence
from typing import Any

from bench.engines.local.strategies import Arm
from decoder import _harness

Prompts = Sequence[list[int]]


def drafter_after(
    arm: Arm,
    earlier: Sequence[int],
    prompts_of: Callable[[int], Prompts],
    answers_of: Callable[[int], Prompts],
    pair: int,
) -> Any:
    """It has seen the `earlier` pairs' answers, but starts again rather than meet a prompt a second time."""
    known: list[int] = []
    answered: set[tuple[int, ...]] = set()
    for number in (*earlier, pair):
        coming = {tuple(prompt) for prompt in prompts_of(number)}
        if answered & coming:
            known, answered = [], set()
        known.append(number)
        answered |= coming
    drafter = arm.traits.build()
    for number in known[:-1]:
        for prompt, answer in zip(prompts_of(number), answers_of(number), strict=True):
            _harness.teach(drafter, prompt, answer)
    return drafter
