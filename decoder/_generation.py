"""The one decoding loop, which `generate`, `stream`, `generate_batch` and the benchmarks all run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from decoder._checks import refuse, token_ids, whole_number
from decoder._errors import InputError
from decoder._state import Asking, Prefill, State, Stats, Wanted, is_ended, stop_reason
from decoder.models.base import Model, end_tokens
from decoder.sampling import make_sampler
from decoder.sampling.batch import Draw, draw_together, warm_up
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
        raise InputError(f"{name} is empty: it must have at least one token")
    if model.context_length is not None and len(ids) > model.context_length:
        raise InputError(f"{name} has {len(ids)} tokens, more than the model's context of {model.context_length}")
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
        warm_up(self._sampler, prefill.logits, state.history)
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


def _count_shared_step(stepping: Mapping[State, Wanted], seconds: float) -> None:
    for index, state in enumerate(stepping):
        state.count_step(seconds)
        if index:
            state.joined_seconds += seconds
            state.joined_steps += 1
    for wanted in stepping.values():
        if wanted.costs:  # the same for all that have any
            wanted.costs.record(sum(1 + len(each.draft) for each in stepping.values()), seconds)
            return


def _resume(asking: Asking, answer: object) -> Wanted | Draw | None:
    try:
        return asking.send(answer)
    except StopIteration:
        return None


def _round_together(running: Mapping[State, Round]) -> None:
    """A round of each sequence. The steps that they ask for are taken as one, and so are their draws."""
    for state in running:
        state.batch_size = len(running)
    rounds = {state: begin() for state, begin in running.items()}
    asked = {state: next(asking, None) for state, asking in rounds.items()}
    stepping = {state: wanted for state, wanted in asked.items() if isinstance(wanted, Wanted)}
    if stepping:
        pending = next(iter(stepping)).model._launch([state.step(wanted.draft) for state, wanted in stepping.items()])
        for state, logits in zip(stepping, pending.wait(), strict=True):
            asked[state] = _resume(rounds[state], logits)
    drawing = {state: draw for state, draw in asked.items() if isinstance(draw, Draw)}
    draw_together(list(drawing.values()))
    if stepping:  # only now, since on a GPU asking for its time would wait for it
        _count_shared_step(stepping, pending.seconds)
    for state, draw in drawing.items():
        state.count_draw(draw)
        asked[state] = _resume(rounds[state], draw.tokens)
    if any(asked.values()):
        raise RuntimeError("a strategy asked for more than one step and one draw in a round")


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
