"""A drafter with no model, which remembers its earlier answers and learns how far to trust each kind of match."""

import threading
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from decoder._checks import refuse, whole_number
from decoder._state import State
from decoder.models.base import Model
from decoder.sampling.base import Sampler
from decoder.strategies.base import Round, Strategy
from decoder.strategies.verify import Draft, Drafter

if TYPE_CHECKING:  # it needs numba, which `import decoder` doesn't
    from decoder.strategies.suffix.memory import Memory

MOST_MEMORY_TOKENS = 2**28


@dataclass(frozen=True, eq=False)
class SuffixLookup(Strategy):
    """Gives plain decoding's tokens. It drafts from the prompt, and from the answers that this object has finished.

    `length` is the draft's; None drafts as far as it pays. The oldest of `memory_tokens` are forgotten first.
    """

    length: int | None = None
    memory_tokens: int = 1_000_000
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False, repr=False)

    def __post_init__(self) -> None:
        if self.length is not None:
            whole_number("length", self.length, 1)
        if whole_number("memory_tokens", self.memory_tokens, 0) > MOST_MEMORY_TOKENS:
            refuse("memory_tokens", self.memory_tokens, f"at most {MOST_MEMORY_TOKENS:,}")

    @cached_property
    def _memory(self) -> "Memory":
        from decoder.strategies.suffix.memory import Memory

        return Memory(int(self.memory_tokens))

    def _check(self, model: Model, sampler: Sampler) -> None:
        self._require_rollback(model)

    def _start(self, state: State) -> Round:
        return _SuffixDrafter(state, self).round


class _SuffixDrafter(Drafter):
    def __init__(self, state: State, strategy: SuffixLookup) -> None:
        super().__init__(state)
        self._length, self._lock, self._seen = strategy.length, strategy._lock, len(state.tokens)
        with self._lock:
            self._request = strategy._memory.begin(state.tokens, state.room, state.eos)

    def _catch_up(self) -> None:
        self._request.add(self.state.tokens[self._seen :])
        self._seen = len(self.state.tokens)

    def propose(self, most: int) -> Draft:
        costs = self.costs
        with self._lock:
            self._catch_up()
            if self._length:
                tokens = self._request.draft(min(most, self._length))
            else:
                tokens = [] if costs.needs_single_step else self._request.draft(most, costs.relative)
        # The object may have been passed to a model with a larger vocabulary.
        size = self.state.prefill.logits.vocab_size
        return Draft(tokens[: next((at for at, token in enumerate(tokens) if token >= size), len(tokens))])

    def learn(self, draft: Draft, accepted: int) -> None:
        if self.state.stop_reason:
            with self._lock:
                self._catch_up()
                self._request.finish()
