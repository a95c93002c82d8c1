"""Measures of how natural a text is, which need no model."""

import re
import zlib
from collections.abc import Sequence
from itertools import islice

_WORDS_COUNTED = 100  # the ratio falls with length in any text, so long prompts are judged in windows
_WINDOWS, _WINDOW_CHARS, _LEAST_CHARS = 10, 1500, 500
_RUN, _WORD = 4, re.compile(r"\w+")
# About a token each, with or without spaces: a Chinese or Japanese character, a few letters, or any other sign.
_PIECE = re.compile(r"[\u2e80-\U0010ffff]|[^\W\d_]{1,5}|\S|\s(?=\s{8})")


def _first_words(text: str) -> list[str]:
    return [word[0].lower() for word in islice(_WORD.finditer(text), _WORDS_COUNTED)]


def distinct_word_ratio(text: str) -> float:
    return len(set(words)) / len(words) if (words := _first_words(text)) else 0.0


def compressibility(text: str) -> float:
    """The share of its bytes that deflate removes."""
    raw = text.encode(errors="replace")
    return max(0.0, 1 - len(zlib.compress(raw, 9, wbits=-15)) / len(raw)) if raw else 0.0


def _is_repeating(words: Sequence[object]) -> bool:
    return len(words) >= 20 and len(set(words)) < 0.2 * len(words)


def ids_look_synthetic(ids: Sequence[int]) -> bool:
    """For a prompt with no text: whether at least half of it repeats a few tokens."""
    starts = range(0, max(len(ids) - _WORDS_COUNTED // 2, 1), max(len(ids) // _WINDOWS, 1))
    return 2 * sum(_is_repeating(ids[start : start + _WORDS_COUNTED]) for start in starts) >= len(starts)


def looks_synthetic(text: str) -> bool:
    """Whether at least half of it repeats a few words, or hardly ever repeats one, as random tokens do."""
    starts = range(0, max(len(text) - _LEAST_CHARS, 1), max(len(text) // _WINDOWS, 1))
    windows = [_first_words(text[start : start + _WINDOW_CHARS]) for start in starts]
    repeating = sum(map(_is_repeating, windows))
    random = sum(len(words) >= 60 and len(set(words)) > 0.96 * len(words) for words in windows)
    return 2 * (repeating + random) >= len(windows)


def _ngrams(tokens: Sequence[int]) -> list[tuple[int, ...]]:
    return [tuple(tokens[start : start + _RUN]) for start in range(len(tokens) - _RUN + 1)]


def repetition(answer: Sequence[int]) -> float:
    """The share of the answer's 4-grams that came earlier in it."""
    runs = _ngrams(answer)
    return 1 - len(set(runs)) / len(runs) if runs else 0.0


def text_repetition(text: str) -> float:
    """`repetition`, where there is no tokenizer."""
    return repetition([*map(hash, _PIECE.findall(text))])


def copied(prompt: Sequence[int], answer: Sequence[int]) -> float:
    """The share of the answer's 4-grams that are in the prompt."""
    runs, known = _ngrams(answer), set(_ngrams(prompt))
    return sum(run in known for run in runs) / len(runs) if runs else 0.0
