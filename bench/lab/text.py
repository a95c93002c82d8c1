"""Describe a generated text, without a clock."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

import decoder
from bench.engines.local.lookup import lookup_runs
from bench.lab.records import MOST_GUESSES, Text
from bench.prompts import texture
from decoder import _harness
from decoder._harness import Row

_MARK_EVERY = 16  # tokens
_NEGLIGIBLE = 1e-6  # of a token's probability


def _entropy_bits(probabilities: Row) -> float:
    return float(-(probabilities * np.log2(np.maximum(probabilities, 1e-30))).sum())


def _largest(probabilities: Row) -> Row:
    # Padding serves a vocabulary that is smaller than the number of guesses. Most of a real one is too rare to matter.
    common = np.append(probabilities[probabilities > _NEGLIGIBLE], np.zeros(MOST_GUESSES, np.float32))
    largest: Row = np.sort(np.partition(common, -MOST_GUESSES)[-MOST_GUESSES:])[::-1]
    return largest


def _texture(prompt: Sequence[int], answer: Sequence[int]) -> Text:
    return Text(tokens=len(answer), repetition=texture.repetition(answer), copied=texture.copied(prompt, answer))


class Scorer:
    """Takes an answer token by token, so that its rows of logits need not be kept."""

    def __init__(self, prompt: Sequence[int], sampling: decoder.Sampling) -> None:
        self.answer: list[int] = []
        self._prompt, self._sequence = prompt, list(prompt)
        self._filtered = _harness.distribution_of(sampling, len(prompt))
        self._unfiltered = _harness.distribution_of(decoder.Sampling(), len(prompt))
        self._likeliest: list[Row] = []  # at each place, the largest probabilities, in falling order
        self._chances: list[float] = []  # of the token that came out
        self._entropies: list[float] = []

    def add(self, row: Row, token: int) -> None:
        """`token` was drawn from the logits `row`."""
        target = self._filtered(row, self._sequence)
        self._likeliest.append(_largest(target))
        self._chances.append(float(target[token]))
        self._entropies.append(_entropy_bits(self._unfiltered(row, self._sequence)))
        self.answer.append(token)
        self._sequence.append(token)

    def _acceptance(self, draft_rows: Iterable[Row]) -> Iterator[float]:
        """The chance of acceptance given the token that came out, which averages to the sum of min(target, draft)."""
        sequence = list(self._prompt)
        for chance, token, row in zip(self._chances, self.answer, draft_rows, strict=False):
            yield round(min(1.0, float(self._filtered(row, sequence)[token]) / max(chance, 1e-30)), 3)
            sequence.append(token)

    def text(self, draft_rows: Iterable[Row] | None = None) -> Text:
        """`draft_rows` are a draft model's logits along the answer."""
        likeliest = np.array(self._likeliest, float)
        tops = likeliest[:, 0]
        text = _texture(self._prompt, self.answer)
        text.hit_rate, text.entropy_bits = float(np.mean(tops)), float(np.mean(self._entropies))
        marks = [*range(_MARK_EVERY, len(tops), _MARK_EVERY), len(tops)]
        text.hit_rate_so_far = [(count, round(float(np.mean(tops[:count])), 4)) for count in marks]
        text.hit_rate_by_guesses = likeliest.mean(axis=0).cumsum()[1:].round(4).tolist()
        text.lookup_runs = lookup_runs(self._prompt, self.answer)
        text.draft_acceptance = list(self._acceptance(draft_rows or ()))
        return text


def describe_text(
    prompt: Sequence[int],
    answer: Sequence[int],
    sampling: decoder.Sampling,
    rows: Iterable[Row] | None = None,
    draft_rows: Iterable[Row] | None = None,
) -> Text:
    """`rows` are the logits that each token of `answer` was drawn from, and `draft_rows` a draft model's."""
    if rows is None:
        return _texture(prompt, answer)
    scorer = Scorer(prompt, sampling)
    for token, row in zip(answer, rows, strict=True):
        scorer.add(row, token)
    return scorer.text(draft_rows)
