"""The one decoding loop, which `generate`, `stream`, `generate_batch` and the benchmarks all run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from decoder._checks import refuse, token_ids, whole_number
from decoder._state import Prefill, State, Stats, is_ended, stop_reason, take_step
from decoder.models.base import Model, end_tokens
from decoder.sampling import make_sampler
from decoder.sampling.custom import Factory
from decoder.sampling.settings import Sampling
from decoder.strategies.base import Round, Strategy
from decoder.strategies.plain import Plain

_RESERVED_TOKENS = 1024  # a cache starts with room for at most this many new tokens, and grows past it
DEFAULT_SAMPLING, PLAIN = Sampling(), Plain()


@dataclass(frozen=True)
class Output:
    """`tokens` is the prompt, then the new tokens. `stop_reason` is "eos", "max_new_tokens" or "context_length"."""

    tokens: list[int]
    stats: Stats
    stop_reason: str


def checked_prompt(model: Model, prompt: Any, name: str = "prompt") -> list[int]:
    if not isinstance(model, Model):
        refuse("model", model, "a model from decoder.load, a BigramModel or a FunctionModel")
    ids = token_ids(name, prompt, model.vocab_size)
    if not ids:
        raise ValueError(f"{name} is empty: it must have at least one token")
    if model.context_length is not None and len(ids) > model.context_length:
        raise ValueError(f"{name} has {len(ids)} tokens, more than the model's context of {model.context_length}")
    return ids


def shared_prefill(model: Model, prompt: list[int], max_new_tokens: int) -> Prefill:
    return Prefill(model, prompt, _planned_length(model, prompt, max_new_tokens), shared=True)


def _planned_length(model: Model, prompt: list[int], max_new_tokens: int) -> int:
    length = len(prompt) + min(max_new_tokens, _RESERVED_TOKENS)
    return min(length, model.context_length or length)


class Generation:
    """Checks its arguments at once, and does no work until it is advanced. Between calls nothing is in flight."""

    def __init__(
        self,
        model: Model,
        prompt: Any,
        sampling: Sampling,
        max_new_tokens: int,
        eos: Any = None,
        sampler: str | Factory = "fused",
        strategy: Strategy = PLAIN,
    ) -> None:
        self.model, self._prompt = model, checked_prompt(model, prompt)
        self.max_new_tokens = whole_number("max_new_tokens", max_new_tokens, 0)
        self._eos = frozenset(model.eos if eos is None else end_tokens(eos, model.vocab_size))
        self._sampler = make_sampler(sampler, sampling)
        if not isinstance(strategy, Strategy):
            refuse("strategy", strategy, "Plain(), Optimistic(), PromptLookup(), SuffixLookup() or DraftModel(draft)")
        strategy._check(model, self._sampler)
        self._strategy = strategy
        self._state: State | None = None
        self.batch_size = 1  # a batch sets it before the start

    def start(self, prefill: Prefill | None = None, threads: int | None = None) -> State:
        """Prefill, or begin from a shared prefill of the same prompt."""
        started = perf_counter()
        if prefill is None:
            prefill = Prefill(self.model, self._prompt, _planned_length(self.model, self._prompt, self.max_new_tokens))
        self._state = state = State(prefill, self._sampler, self.max_new_tokens, self._eos)
        state.cache.threads = threads or self.model.threads
        state.batch_size = self.batch_size
        self._round = self._strategy._start(state)
        self._sampler._warm_up(prefill.row, state.history)
        state.stats.prefill_seconds = perf_counter() - started
        return state

    @property
    def state(self) -> State:
        return self._state or self.start()

    @property
    def stop_reason(self) -> str | None:
        if self._state is None:
            ended = is_ended(self.model, self._prompt, self._eos)
            return stop_reason(ended, len(self._prompt), self.max_new_tokens, self.model)
        return self._state.stop_reason

    def advance(self, count: int) -> list[int]:
        """At least `count` more tokens, unless the generation stops first. A draft may overshoot."""
        state = self.state
        begin = len(state.tokens)
        decode([self], count)
        return state.tokens[begin:].tolist()

    def close(self) -> None:
        if self._state is not None:
            self._state.cache.close()

    def __iter__(self) -> Iterator[int]:
        try:
            while self.stop_reason is None:
                yield from self.advance(1)
        finally:
            self.close()

    def finish(self) -> Output:
        try:
            while (reason := self.stop_reason) is None:
                self.advance(self.max_new_tokens)
        finally:
            self.close()
        if self._state is None:
            return Output(self._prompt, Stats(), reason)
        return Output(self._state.tokens.tolist(), self._state.stats, reason)


def _round_together(running: Mapping[State, Round]) -> None:
    """A round of each sequence. The steps that they ask for are taken as one."""
    states, rounds, wanted = [], [], []
    for state, begin in running.items():
        state.batch_size = len(running)
        own = begin()
        if step := next(own, None):
            states.append(state)
            rounds.append(own)
            wanted.append(step)
    for index, rows in enumerate(take_step(states, wanted) if states else ()):
        try:
            rounds[index].send(rows)
        except StopIteration:
            continue
        raise RuntimeError("a strategy asked for two steps in one round")


def decode(generations: Sequence[Generation], count: int) -> None:
    """Until each has `count` more tokens or has stopped. One that is ahead goes on while the others catch up."""
    running = {each.state: each._round for each in generations if each.state.stop_reason is None}
    behind = {state: len(state.tokens) + count for state in running if count > 0}
    last = perf_counter()
    while behind:
        _round_together(running)
        now = perf_counter()
        for state in list(running):
            state.stats.decode_seconds += now - last
            if state.stop_reason:
                del running[state]
            if state.stop_reason or len(state.tokens) >= behind.get(state, 0):
                behind.pop(state, None)
        last = now


def generate(
    model: Model,
    prompt: Any,
    sampling: Sampling = DEFAULT_SAMPLING,
    max_new_tokens: int = 64,
    eos: Any = None,
    sampler: str | Factory = "fused",
    strategy: Strategy = PLAIN,
) -> Output:
    """Continue the token ids `prompt`. `eos` is None for the model's own end tokens, an id, several, or `()`."""
    return Generation(model, prompt, sampling, max_new_tokens, eos, sampler, strategy).finish()


def stream(
    model: Model,
    prompt: Any,
    sampling: Sampling = DEFAULT_SAMPLING,
    max_new_tokens: int = 64,
    eos: Any = None,
    sampler: str | Factory = "fused",
    strategy: Strategy = PLAIN,
) -> Iterator[int]:
    """As `generate`, but yields each new id. No work runs while the caller holds one."""
    return iter(Generation(model, prompt, sampling, max_new_tokens, eos, sampler, strategy))
