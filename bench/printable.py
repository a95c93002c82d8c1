"""Escape users' text so that it is safe to print in a terminal."""

import sys
import unicodedata

# Controls, direction overrides, stray surrogates and line separators: all can rewrite or break a line.
_UNSAFE_CATEGORIES = ("Cc", "Cf", "Cs", "Zl", "Zp")


def printable(text: str) -> str:
    return "".join(ascii(char)[1:-1] if unicodedata.category(char) in _UNSAFE_CATEGORIES else char for char in text)


def note(message: str) -> None:
    print(printable(message), file=sys.stderr)
