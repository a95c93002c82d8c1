"""A draw's random bits, hashed from the seed and the step. A generator takes longer to seed than we take to draw."""

from functools import lru_cache

_WORD = 2**64 - 1
_GOLDEN = 0x9E3779B97F4A7C15


def _mix(word: int) -> int:
    """SplitMix64's output function."""
    word = (word + _GOLDEN) & _WORD
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 & _WORD
    word = (word ^ word >> 27) * 0x94D049BB133111EB & _WORD
    return word ^ word >> 31


_stream_of = lru_cache(256)(_mix)


def noise_word(seed: int, step: int) -> int:
    return _mix(_stream_of(seed) + step * _GOLDEN)
