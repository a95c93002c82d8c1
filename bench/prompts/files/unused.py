"""Text is used, or it is named: find where a record has text, and the prose that did not reach a prompt."""

import re
import shlex
from collections import Counter
from collections.abc import Container, Iterator
from enum import IntEnum
from functools import lru_cache
from typing import Any

from bench.prompts.files.conversations import is_conversation
from bench.prompts.files.fields import PROMPT_FIELDS, parsed, quoted, root
from bench.prompts.files.paths import paths_in

_MAY_HOLD_TEXT = (str, dict, list, tuple)
_NAMES = {
    "silent": r"answers?|outputs?|response(_body)?|completion|headers|error",
    # Under these names even one word or a number is part of the prompt.
    "part": r"[a-e]|(option|choice|ending)(s|_?\w)|context|passage|hint|" + "|".join(PROMPT_FIELDS),
    "label": r"(.*[_-])?(id|date|label|category|type|subject|topic|tag|name|model|source|level|difficulty)s?",
}
_MONTH_OR_DAY = r"(jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec|mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}\b"
_DATE = rf"(?=.*\d)([\d\s,./:+-]|{_MONTH_OR_DAY}|[ap]m|utc|gmt|[tz]){{1,60}}"
# From U+0E00 on lie the scripts that put no space between words.
_WORD_OR_DATE = re.compile(rf"[^\s\u0e00-\U0010ffff]*(?<![.?!])|\w{{1,6}}|(?i:{_DATE})")
_MOST_COUNTED, _LONGEST_NOTE = 20, 230  # which is three lines


class Kind(IntEnum):
    CONVERSATION, PROSE, WORD = range(3)


@lru_cache(maxsize=1024)
def _sort_of(name: str) -> str:
    name = "_".join(name.casefold().split())
    return next((sort for sort, names in _NAMES.items() if re.fullmatch(names, name)), "unknown")


def _is_prose(text: str, sort: str) -> bool:
    is_short = len(text) < 40 and text.count(" ") < 3 and not text.endswith((".", "?", "!", "。", "？"))
    return not (sort == "label" and is_short) and (sort == "part" or not _WORD_OR_DATE.fullmatch(text))


def text_paths(
    value: Any, used: Container[str] | None = None, path: str = "", sort: str = ""
) -> Iterator[tuple[str, Kind]]:
    """With `used`, only what is left beside those texts, and as a template can spell it."""
    if used is None and is_conversation(value := parsed(value)):
        yield path, Kind.CONVERSATION
    elif isinstance(value, dict):
        for key, item in value.items():
            # A key that is a sentence, as some quizzes' choices are, is text itself.
            if used is not None and path and key.count(" ") > 2 and key not in used:
                yield path, Kind.PROSE
            elif isinstance(item, _MAY_HOLD_TEXT) and (used is None or _sort_of(key) != "silent"):
                inner = text_paths(item, used, f"{path}.{key}" if path else key, _sort_of(key))
                is_spelt = used is None or not (path and re.search(r'[{}"]', key))
                yield from inner if is_spelt else ((path, kind) for _, kind in inner)
    elif isinstance(value, list | tuple):
        for item in (item for item in value if isinstance(item, _MAY_HOLD_TEXT)):
            yield from text_paths(item, used, path if isinstance(item, str) else f"{path}[*]", sort)
    elif isinstance(value, str) and value.strip() and value not in (used or ()):
        yield path, Kind.PROSE if _is_prose(value.strip(), sort) else Kind.WORD


def prose_paths(value: Any, used: Container[str] = ()) -> list[str]:
    return [*{path: None for path, kind in text_paths(value, used) if kind == Kind.PROSE}]


class Unused:
    """In how many records each field held such prose, and a template that would include them."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._leading: set[str] = set()  # those that stand before the prompt in their record
        self._template = ""

    def add(self, record: dict[str, Any], used: Container[str], template: str) -> None:
        for path in prose_paths(record, used):
            if path not in self._counts:
                if len(self._counts) > _MOST_COUNTED:
                    continue
                self._template = max(self._template, template, key=len)
                roots = (root(path), root((paths_in(template) or [""])[0]))
                if next((root(name) for name in record if root(name) in roots), None) != roots[1]:
                    self._leading.add(path)
            self._counts[path] += 1

    def _note(self, named: list[str], records: int) -> str:
        more = " and more fields" * (len(self._counts) > len(named))
        own = [] if self._template.removesuffix("[0]}")[1:] in named else [self._template]
        before, after = ([f"{{{path}}}" for path in named if (path in self._leading) == side] for side in (True, False))
        template, times = shlex.quote(r"\n\n".join([*before, *own, *after])), max(map(self._counts.__getitem__, named))
        where = f"{', '.join(map(quoted, named))}{more} ({times:,} of {records:,} records)"
        return f"Text in {where} is not in the prompts. --template {template} includes it."

    def notes(self, records: int) -> list[str]:
        notes = [self._note([*self._counts][:count], records) for count in range(len(self._counts), 0, -1)]
        return [note for note in notes if len(note) <= _LONGEST_NOTE][:1] or notes[-1:]
