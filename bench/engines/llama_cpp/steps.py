"""What only llama-server offers: its tokenizer, and one step of a chosen width."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any

import msgspec

from bench.engines.base import Ask
from bench.engines.records import WidthMethod
from bench.engines.structure import at
from bench.fields import Amount, Count

_KEY_TOKENS, _DRAFT_TOKENS = 16, 66  # enough for ngram-simple's default key, and for the widest step
_ONE_IN = 4
_WORD = " the"  # one token in any vocabulary
_GREEDY = {"temperature": 0.0, "samplers": ["temperature"], "cache_prompt": True, "response_fields": ["timings"]}


class LlamaTimings(msgspec.Struct):
    cache_n: int = 0
    prompt_n: int = 0
    prompt_ms: float = 0.0
    predicted_n: Count | None = None
    predicted_ms: Amount | None = None
    draft_n: Count = 0  # absent when nothing was drafted
    draft_n_accepted: Count = 0


def tokenize(ask: Ask, text: Any, add_special: bool = False) -> list[int] | None:
    tokens = at(ask("/tokenize", {"content": text, "add_special": add_special}), "tokens")
    return tokens if isinstance(tokens, list) else None


def rolls_back(ask: Ask) -> bool:
    """Whether its cache can drop its last few tokens. A hybrid or recurrent model's goes back to a checkpoint."""
    prompt, kept = (tokenize(ask, _WORD) or [0])[-1:] * 24, 17
    for tokens in (prompt, [*prompt[:kept], prompt[0] + 1]):
        result = ask("/completion", _GREEDY | {"prompt": tokens, "n_predict": 1, "id_slot": 0})
    return bool(at(result, "timings", "cache_n") == kept)


@dataclass(frozen=True)
class LlamaStepper:
    """Makes the server take one step of a chosen width, for `copies` requests together.

    The prompt is a key, a word, more text and the key again, and the model is made to say only that word. So the
    drafter offers the text, cut to the tokens left. That is verified and rejected, and the word said twice is a stop.
    """

    ask: Ask
    method: WidthMethod
    copies: int
    word: int
    prompt: list[int]

    @property
    def _drafting_slots(self) -> range:
        """An n-gram drafter finds a match for few of a step's requests, and those are seldom neighbours.

        That matters without --kv-unified. One pass through the model then holds only neighbouring slots with equally
        many tokens (`split_equal`, in llama-batch.cpp), so each draft costs a pass of its own.
        """
        if self.method != "drafts":
            return range(self.copies)
        return range(0, max(1, self.copies - _ONE_IN + 1), _ONE_IN)

    @property
    def drafting(self) -> int:
        return len(self._drafting_slots)

    def _in_slot(self, slot: int, prompt: list[int]) -> list[int]:
        """A request goes to the slot whose cache begins as it does, so each slot has a first token of its own."""
        last = prompt[-1] if slot in self._drafting_slots else prompt[-1] + 1  # which then matches nothing
        return [self.word + 1 + slot, *prompt[1:-1], last]

    def _complete(self, prompt: list[int], new_tokens: int) -> list[LlamaTimings]:
        """The prompts of one request enter the same step, which separate requests wouldn't."""
        forced = {"logit_bias": [[self.word, 1000.0]], "stop": [(2 * _WORD).strip()], "n_predict": new_tokens}
        prompts = [self._in_slot(slot, prompt) for slot in range(self.copies)]
        results = self.ask("/completion", _GREEDY | forced | {"prompt": prompts})
        try:
            timings = [at(result, "timings") for result in (results if isinstance(results, list) else [results])]
            return msgspec.convert(timings, list[LlamaTimings])
        except msgspec.ValidationError:
            return []

    def fill_cache(self) -> None:
        for slot in range(self.copies):
            prompt = self._in_slot(slot, self.prompt)
            self.ask("/completion", _GREEDY | {"prompt": prompt, "n_predict": 1, "id_slot": slot})

    def seconds(self, width: int) -> float | None:
        """By the server's own clock. None if its counts show anything but one step of this width."""
        if self.method != "prompt":
            timings = self._complete(self.prompt, width + 1)  # the prompt's own step gives one token
            expected = [(2, width - 1 if slot in self._drafting_slots else 0) for slot in range(self.copies)]
            is_one_step = [(timing.predicted_n, timing.draft_n) for timing in timings] == expected
            times = [timing.predicted_ms or 0 for timing in timings]
        else:
            self._complete(self.prompt, 1)  # so that the cache ends with the prompt
            timings = self._complete(self.prompt + self.prompt[_KEY_TOKENS + 1 :][:width], 1)
            is_one_step = {timing.prompt_n for timing in timings} == {width}
            times = [timing.prompt_ms for timing in timings]
        return max(times) / 1e3 if is_one_step and min(times) > 0 else None


def stepper_for(ask: Ask, method: WidthMethod, copies: int, texts: Sequence[str], context_tokens: int) -> LlamaStepper:
    word = (tokenize(ask, _WORD) or [0])[-1]
    ids = [token for token in tokenize(ask, "\n\n".join(texts)) or () if token != word] or [word + 1]
    text = list(islice(cycle(ids), max(context_tokens - _KEY_TOKENS - 1, _KEY_TOKENS + _DRAFT_TOKENS)))
    key, rest = text[:_KEY_TOKENS], text[_KEY_TOKENS:]
    return LlamaStepper(ask, method, copies, word, [*key, word, *rest, *key])
