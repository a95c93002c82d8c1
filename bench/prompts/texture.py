"""Measures of how natural a text is, which need no model."""

import re
import zlib
from collections.abc import Sequence

_WORDS_COUNTED = 100  # the ratio falls with length in any text, so long prompts are judged in windows
_WINDOWS, _WINDOW_CHARS, _LEAST_CHARS = 16, 1500, 500
_RUN = 4
# About a token each, with or without spaces: a Chinese or Japanese character, a few letters, or any other sign.
_PIECE = re.compile(r"[\u2e80-\U0010ffff]|[^\W\d_]{1,5}|\S|\s(?=\s{8})")


def distinct_word_ratio(text: str) -> float:
    words = re.findall(r"\w+", text.lower())[:_WORDS_COUNTED]
    return len(set(words)) / len(words) if words else 0.0


def compressibility(text: str) -> float:
    """The share of its bytes that deflate removes."""
    raw = text.encode(errors="replace")
    return max(0.0, 1 - len(zlib.compress(raw, 9, wbits=-15)) / len(raw)) if raw else 0.0


def _is_synthetic(window: str) -> bool:
    words, ratio = len(re.findall(r"\w+", window)), distinct_word_ratio(window)
    return (words >= 20 and ratio < 0.2) or (words >= 60 and ratio > 0.96)


def looks_synthetic(text: str) -> bool:
    """Whether half of it is a few words over and over, or many words with hardly a repeat, as random tokens give."""
    starts = range(0, max(len(text) - _LEAST_CHARS, 1), max(len(text) // _WINDOWS, 1))
    return 2 * sum(_is_synthetic(text[start : start + _WINDOW_CHARS]) for start in starts) >= len(starts)


def _runs(tokens: Sequence[int]) -> list[tuple[int, ...]]:
    return [tuple(tokens[start : start + _RUN]) for start in range(len(tokens) - _RUN + 1)]


def repetition(answer: Sequence[int]) -> float:
    """The share of the answer's four-token runs that came earlier in it."""
    runs = _runs(answer)
    return 1 - len(set(runs)) / len(runs) if runs else 0.0


def text_repetition(text: str) -> float:
    """`repetition`, where there is no tokenizer."""
    return repetition([*map(hash, _PIECE.findall(text))])


def copied(prompt: Sequence[int], answer: Sequence[int]) -> float:
    """The share of the answer's four-token runs that are in the prompt."""
    runs, known = _runs(answer), set(_runs(prompt))
    return sum(run in known for run in runs) / len(runs) if runs else 0.0
