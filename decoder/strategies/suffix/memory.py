"""What outlives a request, and one request's drafting. Each change is one kernel call, which no interrupt cuts."""

from collections.abc import Collection, Sequence

import numpy as np

from decoder._jit.compile import kernel
from decoder.strategies.suffix.guess import Floats, Learnt, Scratch, guess, learn, new_learnt, new_scratch
from decoder.strategies.suffix.text import CONTEXT, Ints, Text, append, new_text

_LONGEST_ANSWER = 2**16  # past it, a request forgets its own oldest tokens
_LEAST_SPEEDUP = 1.02  # a smaller gain is within the error of the probabilities


@kernel
def _add(
    request: Text,
    memory: Text,
    answer_start: int,
    tokens: Ints,
    start: int,
    end: int,
    hits: int,
    learnt: Learnt,
    scratch: Scratch,
) -> int:
    for place in range(start, end):
        scored, best = guess(request, memory, answer_start, tokens, place, hits, learnt, scratch)
        hits = (2 * hits + (scored > 0 and scratch.tokens[best] == tokens[place])) & 255
        learn(scratch, scored, tokens[place], learnt)
        append(request, tokens, place, place + 1, end > start)
    return hits


@kernel
def _draft(
    request: Text,
    memory: Text,
    answer_start: int,
    tokens: Ints,
    end: int,
    hits: int,
    learnt: Learnt,
    scratch: Scratch,
    costs: Floats,
    stops: Ints,
) -> int:
    """Writes a draft after `tokens[:end]`, and returns the length that gives the most tokens for its cost."""
    reached = expected = 1.0
    best_length, best_speedup = 0, _LEAST_SPEEDUP
    for length in range(1, len(costs)):
        scored, best = guess(request, memory, answer_start, tokens, end + length - 1, hits, learnt, scratch)
        if not scored:
            break
        tokens[end + length - 1], hits = scratch.tokens[best], (2 * hits + 1) & 255
        reached *= scratch.probabilities[best]
        expected += reached
        if expected >= best_speedup * costs[length]:
            best_length, best_speedup = length, expected / max(costs[length], 1)
        # Costs rise unevenly, so it looks on while the rest might repay a quarter of theirs.
        is_over = 4 * reached * (len(costs) - 1 - length) < best_speedup * (costs[-1] - costs[length])
        for stop in stops:
            is_over |= stop == scratch.tokens[best]
        if is_over:
            break
    return best_length


@kernel
def _remember(memory: Text, tokens: Ints, start: int, end: int) -> None:
    """An answer, after the end of its prompt."""
    for is_answer in (False, True):
        append(memory, tokens, start if is_answer else start - CONTEXT, end if is_answer else start, is_answer)


class Memory:
    def __init__(self, most_tokens: int) -> None:
        self.text, self.learnt = new_text(most_tokens), new_learnt()

    def begin(self, prompt: Sequence[int] | Ints, room: int, stops: Collection[int]) -> "Request":
        return Request(self, prompt, room, stops)


class Request:
    def __init__(self, memory: Memory, prompt: Sequence[int] | Ints, room: int, stops: Collection[int]) -> None:
        self._memory, self._stops, self._scratch = memory, np.array([*stops], np.int64), new_scratch()
        self._tokens = np.concatenate([np.full(CONTEXT, -1), np.asarray(prompt, np.int64)])
        self._start = self._end = len(self._tokens)
        self._text, self._hits = new_text(len(prompt) + min(room, _LONGEST_ANSWER)), 0
        append(self._text, self._tokens, CONTEXT, self._end, True)
        # So that the kernels load now, off the decoding clock.
        self.add(())
        self.draft(0)
        _remember(new_text(0), self._tokens, self._end, self._end)

    def _make_room(self, count: int) -> None:
        if self._end + count > len(self._tokens):
            self._tokens = np.resize(self._tokens, 2 * (self._end + count))

    def add(self, tokens: Sequence[int] | Ints) -> None:
        self._make_room(len(tokens))
        start, end, memory = self._end, self._end + len(tokens), self._memory
        self._tokens[start:end] = tokens
        known = self._text, memory.text, self._start, self._tokens
        self._hits, self._end = _add(*known, start, end, self._hits, memory.learnt, self._scratch), end

    def draft(self, most: int, costs: Sequence[float] | Floats | None = None) -> list[int]:
        """`costs` are a step's for each length from 0, in plain steps. Without them it drafts all that it can."""
        priced = np.zeros(most + 1) if costs is None else np.array(costs[: most + 1], np.float64)
        self._make_room(len(priced))
        known = self._text, self._memory.text, self._start, self._tokens
        length = _draft(*known, self._end, self._hits, self._memory.learnt, self._scratch, priced, self._stops)
        drafted: list[int] = self._tokens[self._end : self._end + length].tolist()
        return drafted

    def finish(self) -> None:
        _remember(self._memory.text, self._tokens, self._start, self._end)
