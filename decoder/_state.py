"""A generation in progress: what every strategy reads and advances. The stop rules live here."""

from array import array
from collections.abc import Callable, Collection, Generator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from decoder._logits import Logits, Rows
from decoder.models.base import Model
from decoder.models.step import Cache, Step
from decoder.sampling.base import History, Row, Sampler
from decoder.sampling.batch import Draw, draw_together
from decoder.strategies.costs import StepCosts


@dataclass
class Stats:
    """Where a generation's time went. Steps and the sampler overlap under `Optimistic`.

    `steps` counts the target model's steps after the prefill, wasted ones included. `step_seconds` includes
    a draft model's. `guesses` counts optimistic steps, however many tokens each guessed, and `hits` those where one
    of them was drawn. In a batch, a sequence counts the whole of each step that it shares, and its `decode_seconds`
    run until it ends. `copy_seconds` is the part of `sampler_seconds` that went to fetching logits from a GPU.
    """

    prefill_seconds: float = 0.0
    decode_seconds: float = 0.0
    step_seconds: float = 0.0
    sampler_seconds: float = 0.0
    steps: int = 0
    guesses: int = 0
    hits: int = 0
    drafted: int = 0
    accepted: int = 0
    copy_seconds: float = 0.0


class Verification(NamedTuple):
    """One step of a drafting strategy, `position` tokens into the answer."""

    position: int
    drafted: int
    accepted: int


class Wanted(NamedTuple):
    """A step that a strategy asks for: logits after the last token, and after each token of `draft`."""

    draft: Sequence[int] = ()
    costs: StepCosts | None = None  # to be told how long the step took


_PLAIN_STEP = Wanted()

# A strategy's round asks for at most one step, and is sent its logits. Then it asks for at most one draw, and is sent
# the tokens. So the sequences of a batch can share both.
Asking = Generator[Wanted | Draw, Any, None]


@dataclass
class Controls:
    """How a benchmark steers and watches a generation."""

    guesses: Callable[[list[int]], list[int]] | None = None  # given the honest guesses, those to step on
    on_draw: Callable[[Row, int], None] | None = None  # given each row of logits, and the token drawn from it


class Prefill:
    """A prompt run through a model once, from which any number of generations can start."""

    def __init__(self, model: Model, prompt: Sequence[int], length: int, shared: bool = False) -> None:
        self.model, self.prompt, self.length, self._shared = model, prompt, length, shared
        self._cache = model._new_cache()
        self._cache.reserve(length)
        pending = model._launch([Step(self._cache, prompt, 0)])
        self.logits = pending.wait()[0].kept()
        self.seconds = pending.seconds  # which also waits for a GPU, so that no decoding clock pays for the prompt
        self._others: dict[Model, Prefill] = {}

    def cache(self) -> Cache:
        return self._cache.fork() if self._shared else self._cache

    def through(self, model: Model, prompt: Sequence[int]) -> "Prefill":
        """The same start for a draft model."""
        if model not in self._others:
            self._others[model] = Prefill(
                model, prompt, min(self.length, model.context_length or self.length), self._shared
            )
        return self._others[model]


def is_ended(model: Model, prompt: Sequence[int], eos: Collection[int]) -> bool:
    """Phi-3's template ends with one of the model's end tokens, and there it opens the answer."""
    return prompt[-1] in eos and not (model._tokenizer and model._tokenizer.awaits_answer(prompt))


def stop_reason(ended: bool, length: int, new_tokens_left: int, model: Model) -> str | None:
    if ended:
        return "eos"
    if new_tokens_left <= 0:
        return "max_new_tokens"
    return "context_length" if length == model.context_length else None


class State:
    def __init__(self, prefill: Prefill, sampler: Sampler, max_new_tokens: int, eos: Collection[int]) -> None:
        self.prefill, self.model, self.cache = prefill, prefill.model, prefill.cache()
        self.sampler, self.sampling, self.eos = sampler, sampler._sampling, eos
        self.tokens = array("q", prefill.prompt)
        self.prompt_length = len(self.tokens)
        self.history = History(self.tokens, self.prompt_length)
        self._end = self.prompt_length + max_new_tokens
        # The logits of the next token, if they are known. The cache holds every token but the last, at least.
        self.logits: Logits | None = prefill.logits
        self.stats, self.controls = Stats(), Controls()
        self.batch_size = 1  # how many sequences are decoded together just now
        self.joined_steps, self.joined_seconds = 0, 0.0  # the part of `stats` that a batch counts for another sequence
        self.verifications: list[Verification] = []
        ended = is_ended(self.model, self.tokens, eos)
        self.stop_reason = stop_reason(ended, self.prompt_length, max_new_tokens, self.model)

    @property
    def new_tokens(self) -> int:
        return len(self.tokens) - self.prompt_length

    @property
    def room(self) -> int:
        """How many more tokens there can be."""
        return min(self._end, self.model.context_length or self._end) - len(self.tokens)

    def step(self, draft: Sequence[int] = ()) -> Step:
        """On the last token, and on each token of `draft`."""
        return Step(self.cache, [self.tokens[-1], *draft], len(self.tokens) - 1, 1 + len(draft))

    def count_step(self, seconds: float) -> None:
        self.stats.step_seconds += seconds
        self.stats.steps += 1

    def on_host(self, logits: Logits) -> Rows:
        rows, seconds = logits.to_host()
        self.stats.sampler_seconds += seconds
        self.stats.copy_seconds += seconds
        return rows

    def draw(self, logits: Logits, draft: Sequence[int] = ()) -> Draw:
        return Draw(self.sampler, logits, len(self.tokens) - self.prompt_length, self.history, draft)

    def count_draw(self, draw: Draw) -> None:
        self.stats.sampler_seconds += draw.seconds + draw.copy_seconds
        self.stats.copy_seconds += draw.copy_seconds
        if self.controls.on_draw:
            for row, token in zip(draw.logits.to_host()[0], draw.tokens, strict=False):
                self.controls.on_draw(row, token)

    def sample(self, logits: Logits) -> int:
        """Draw from one row now, without waiting for the rest of a batch."""
        draw_together([draw := self.draw(logits)])
        self.count_draw(draw)
        return draw.tokens[0]

    def emit(self, token: int) -> None:
        self.tokens.append(token)
        self.logits = None
        self.stop_reason = stop_reason(token in self.eos, len(self.tokens), self._end - len(self.tokens), self.model)

    def plain_round(self) -> Asking:
        logits = (yield _PLAIN_STEP) if self.logits is None else self.logits
        (token,) = yield self.draw(logits)
        self.emit(token)
