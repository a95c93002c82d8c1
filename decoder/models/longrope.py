"""`longrope`: one set of rotary frequencies within the model's original context, and another past it."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from decoder.models.step import BlockingCache, Deferred, Overlap, Pending, Step

# Past the boundary, transformers' `generate` runs these models' whole sequence again. Others keep their old keys.
RECOMPUTING_FAMILIES = ("phi3", "phimoe", "phi4_multimodal")


def _stacked(first: Any, second: Any) -> Any:
    if isinstance(first, np.ndarray):
        return np.concatenate([first, second])
    import torch

    return torch.cat([first, second])


class LongropeCache(BlockingCache):
    """Gives every row the logits that plain decoding would, whichever side of `boundary` a step or a rollback ends.

    `new_cache(is_long)` makes the backend's cache for one side. With `recomputes`, each side has its own.
    """

    def __init__(
        self, threads: int, boundary: int, new_cache: Callable[[bool], BlockingCache], recomputes: bool
    ) -> None:
        super().__init__(threads)
        self._boundary, self._new_cache, self._recomputes = boundary, new_cache, recomputes
        self._tokens: list[int] = []
        self._sides: dict[bool, BlockingCache] = {}
        self._held: dict[bool, int] = {}  # how many of the tokens each side has right
        self._planned = 0

    def reserve(self, length: int) -> None:
        self._planned = length

    def _side_for(self, position: int, end: int) -> tuple[bool, BlockingCache]:
        """Rolls back to `position`, and finds the side of a sequence of `end` tokens."""
        is_long = self._recomputes and end > self._boundary
        if is_long and position > self._boundary and False in self._sides:  # a rollback that far is rare
            self._sides.pop(False).close()
        if is_long not in self._sides:
            self._sides[is_long], self._held[is_long] = self._new_cache(is_long), 0
            self._sides[is_long].reserve(max(end, self._planned if is_long else min(self._planned, self._boundary)))
        self._held = {side: min(held, position) for side, held in self._held.items()}
        self._sides[is_long].threads, self.device = self.threads, self._sides[is_long].device
        return is_long, self._sides[is_long]

    def step(self, tokens: Sequence[int], position: int, rows: int = 1) -> Any:
        end = position + len(tokens)
        long_rows = end - self._boundary
        if 0 < long_rows < rows:
            short = self.step(tokens[:-long_rows], position, rows - long_rows)
            return _stacked(short, self.step(tokens[-long_rows:], self._boundary, long_rows))
        is_long, cache = self._side_for(position, end)
        self._tokens[position:] = tokens
        start = self._held[is_long]
        logits = cache.step(self._tokens[start:], start, rows)
        self._held[is_long] = end
        return logits

    def step_rivals(self, tokens: Sequence[int], position: int) -> Any:
        is_long, cache = self._side_for(position, position + 1)
        if self._held[is_long] < position:  # only a step that reaches this position gets its side's frequencies
            self.step(tokens[:1], position)
        return cache.step_rivals(tokens, position)

    def keep(self, step: Step, row: int) -> None:
        is_long, cache = self._side_for(step.position, step.end)
        cache.keep(step, row)
        self._tokens[step.position :], self._held[is_long] = [step.tokens[row]], step.end

    def launch(self, step: Step, overlap: Overlap | None = None) -> Pending:
        if overlap is None:
            return super().launch(step)
        is_long, cache = self._side_for(step.position, step.end)
        if self._held[is_long] < step.position:  # this step runs the whole sequence again
            return Deferred(lambda: self.launch(step))
        if not step.rivals:
            self._tokens[step.position :] = step.tokens
            self._held[is_long] = step.end  # after a miss, the next step starts here again
        return cache.launch(step, overlap)

    def fork(self) -> "LongropeCache":
        twin = LongropeCache(self.threads, self._boundary, self._new_cache, self._recomputes)
        twin._tokens, twin._held, twin._planned = list(self._tokens), dict(self._held), self._planned
        twin._sides = {side: cast(BlockingCache, cache.fork()) for side, cache in self._sides.items()}
        return twin

    def close(self) -> None:
        for cache in self._sides.values():
            cache.close()
