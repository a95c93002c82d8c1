"""Intervals from blocks. The unit is the pair, so that all of a pair's blocks stay together."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from bench.stats.bootstrap import Bootstrap, Samples, Unit


class Paired(Protocol):
    """Each study numbers its own pairs."""

    @property
    def study(self) -> str: ...

    @property
    def pair(self) -> int: ...


P = TypeVar("P", bound=Paired)


def _units(blocks: Sequence[Paired]) -> list[Unit]:
    return [(block.study, block.pair) for block in blocks]


class Resampler:
    def __init__(self, blocks: Sequence[Paired], key: str) -> None:
        self._draws = Bootstrap(_units(blocks), key)

    def ratio(
        self, blocks: Sequence[P], above: Callable[[P], float], below: Callable[[P], float], most: float | None = None
    ) -> Samples:
        return self._draws.ratio(_units(blocks), [*map(above, blocks)], [*map(below, blocks)], most)
