"""Several sequences decoded together."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from time import perf_counter
from typing import Any

from decoder._checks import refuse
from decoder._errors import InputError
from decoder._generation import DEFAULT_SAMPLING, PLAIN, Generation, Output, checked_prompt, decode
from decoder._state import Prefill, State, Stats
from decoder.models.base import Model
from decoder.sampling.settings import Sampling
from decoder.strategies.base import Strategy

# More would take memory for their caches, and gain nothing: by then a step is bound by arithmetic.
_MOST_TOGETHER = 64


class Batch:
    """Generations of one model, none of them started yet, that advance together."""

    def __init__(self, generations: Sequence[Generation]) -> None:
        if len({generation.model for generation in generations}) != 1:
            raise InputError("a batch needs at least one generation, and all of the same model")
        self.generations = list(generations)
        self.is_batched = generations[0].model._capabilities.batches
        self._groups = [self.generations] if self.is_batched else [[generation] for generation in generations]
        for group in self._groups:
            for generation in group:
                generation.batch_size = len(group)
        self._decode_seconds = 0.0

    def start(self, prefills: Sequence[Prefill] | None = None, threads: int | None = None) -> list[State]:
        """Prefill each sequence, or begin each from a shared prefill of its prompt."""
        starts: Sequence[Prefill | None] = prefills or [None] * len(self.generations)
        return [each.start(prefill, threads) for each, prefill in zip(self.generations, starts, strict=True)]

    @property
    def states(self) -> list[State]:
        return [generation.state for generation in self.generations]

    @property
    def stop_reason(self) -> str | None:
        """None while any sequence goes on, and then the first one's reason."""
        reasons = [generation.stop_reason for generation in self.generations]
        return None if None in reasons else reasons[0]

    @property
    def new_tokens(self) -> int:
        return sum(state.new_tokens for state in self.states)

    @property
    def stats(self) -> Stats:
        """Totals over the sequences, in which a shared step and its time count once."""
        states = self.states
        total = Stats(*(sum(getattr(state.stats, field.name) for state in states) for field in fields(Stats)))
        total.steps -= sum(state.joined_steps for state in states)
        total.step_seconds -= sum(state.joined_seconds for state in states)
        total.decode_seconds = self._decode_seconds
        return total

    def advance(self, count: int) -> range:
        """Until each sequence has `count` more tokens, or has stopped. None waits for another.

        The result is as long as the least progress of those that go on.
        """
        before = [(state, state.new_tokens) for state in self.states]
        started = perf_counter()
        for group in self._groups:
            decode(group, count)
        self._decode_seconds += perf_counter() - started
        progress = [state.new_tokens - had for state, had in before if state.stop_reason is None]
        return range(min(progress, default=count))

    def close(self) -> None:
        for generation in self.generations:
            generation.close()

    def finish(self) -> list[Output]:
        try:
            while self.stop_reason is None:
                self.advance(max(generation.max_new_tokens for generation in self.generations))
        finally:
            self.close()
        return [generation.finish() for generation in self.generations]


def _is_several(values: object) -> bool:
    return isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping | set | frozenset)


def _for_each(name: str, values: Any, count: int) -> list[Any]:
    if not _is_several(values) or getattr(values, "ndim", 1) == 0:
        return [values] * count
    if len(values := list(values)) != count:
        raise InputError(f"{name} must be one for all prompts or one for each, not {len(values)} for {count}")
    return list(values)


def generate_batch(
    model: Model,
    prompts: Any,
    sampling: Sampling | Sequence[Sampling] = DEFAULT_SAMPLING,
    max_new_tokens: int | Sequence[int] = 64,
    eos: Any = None,
    sampler: Any = "fused",
    strategy: Strategy = PLAIN,
) -> list[Output]:
    """What `generate` gives for each of `prompts`. `sampling` and `max_new_tokens` are one, or one for each.

    On `native` the sequences share their steps. Other backends run them one after another.
    """
    if not _is_several(prompts):
        refuse("prompts", prompts, "a list of prompts, each a sequence of token ids (see model.encode)")
    prompts = [checked_prompt(model, prompt, f"prompts[{index}]") for index, prompt in enumerate(prompts)]
    samplings = _for_each("sampling", sampling, len(prompts))
    lengths = _for_each("max_new_tokens", max_new_tokens, len(prompts))
    waiting = [
        Generation(model, *request, eos, sampler, strategy) for request in zip(prompts, samplings, lengths, strict=True)
    ]
    size = _MOST_TOGETHER if model._capabilities.batches else 1
    outputs: list[Output] = []
    while waiting:
        outputs += Batch(waiting[:size]).finish()
        del waiting[:size]  # which frees their caches
    return outputs
