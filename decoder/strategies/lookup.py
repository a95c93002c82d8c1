"""Prompt lookup: draft what followed the last few tokens when they came before."""

from collections.abc import Sequence
from dataclasses import dataclass

from decoder._checks import whole_number
from decoder._state import State
from decoder.models.base import Model
from decoder.sampling.base import Sampler
from decoder.strategies.base import Round, Strategy
from decoder.strategies.costs import MAX_DRAFT, Rate, best_length
from decoder.strategies.verify import Draft, Drafter

# The lengths looked up, each with how often its match is assumed to go on until the text itself shows.
_PRIORS = {12: 0.9, 6: 0.75, 4: 0.6, 3: 0.5, 2: 0.35, 1: 0.2}
_LONGEST = max(_PRIORS)
_LOOKED_UP_AS = [max((size for size in _PRIORS if size <= length), default=1) for length in range(_LONGEST + 1)]
_MIN_SPEEDUP = 1.03  # a smaller expected gain is within the error of the estimates


@dataclass(frozen=True)
class PromptLookup(Strategy):
    """Gives plain decoding's tokens from the same logits. `length` is the draft's; None adapts it."""

    length: int | None = None

    def __post_init__(self) -> None:
        if self.length is not None:
            whole_number("length", self.length, 1)

    def _check(self, model: Model, sampler: Sampler) -> None:
        self._require_rollback(model)

    def _start(self, state: State) -> Round:
        return _LookupDrafter(state, self.length).round


class NgramIndex:
    """Where each short run of tokens last ended. Adding a token costs the same however many there are."""

    def __init__(self, tokens: Sequence[int]) -> None:
        self.tokens: list[int] = []
        self._ends: dict[tuple[int, ...], int] = {}
        self.matched = 0  # the longest looked-up length at which the sequence's end came before
        self._source = 0
        for token in tokens:
            self.add(token)

    def add(self, token: int) -> None:
        self.tokens.append(token)
        end, recent = len(self.tokens), tuple(self.tokens[-_LONGEST:])
        self.matched = 0
        for size in _PRIORS:
            if size <= end:
                run = recent[-size:]
                if not self.matched and run in self._ends:
                    self.matched, self._source = size, self._ends[run]
                self._ends[run] = end

    def continuation(self, count: int) -> list[int]:
        """What followed the match. One that reaches the sequence's end is a loop, and goes round again."""
        if not self.matched:
            return []
        period = self.tokens[self._source : self._source + count]
        return [period[index % len(period)] for index in range(count)]


class _LookupDrafter(Drafter):
    def __init__(self, state: State, length: int | None) -> None:
        super().__init__(state)
        self._length, self._index = length, NgramIndex(state.tokens)
        self._rates = {size: Rate(prior) for size, prior in _PRIORS.items()}

    def _catch_up(self) -> None:
        """Every token shows whether a look-up would have been right, so the rates recover without drafting."""
        index = self._index
        for token in self.state.tokens[len(index.tokens) :]:
            if index.matched:
                self._rates[index.matched].add(index.continuation(1) == [token])
            index.add(token)

    def _adaptive_length(self, most: int) -> int:
        if self.costs.needs_single_step:
            return 0
        # Each accepted token makes the match one longer.
        lengths = range(self._index.matched, self._index.matched + min(most, MAX_DRAFT))
        acceptance_rates = [self._rates[_LOOKED_UP_AS[min(length, _LONGEST)]].value for length in lengths]
        length, speedup = best_length(acceptance_rates, self.costs.relative)
        return length if speedup >= _MIN_SPEEDUP else 0

    def propose(self, most: int) -> Draft:
        self._catch_up()
        if not self._index.matched:
            return Draft()
        tokens = self._index.continuation(min(most, self._length) if self._length else self._adaptive_length(most))
        for index, token in enumerate(tokens):
            if token in self.state.eos:
                return Draft(tokens[: index + 1])
        return Draft(tokens)
