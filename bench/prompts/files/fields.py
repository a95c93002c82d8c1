"""A record's fields: their names, and the JSON that they may hold."""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate
from typing import Any

from bench.prompts.files.reading import MAX_DEPTH, TOO_DEEP, BadInput

TEXT_FIELDS = ("prompt", "text", "question", "instruction", "input", "content")
LIST_FIELDS = ("messages", "conversations", "conversation", "turns")
PROMPT_FIELDS = frozenset(TEXT_FIELDS + LIST_FIELDS)
_MOST_LISTED = 20
_BRACKETS = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?|([\[\]{}])')  # those outside strings
_JSON_TEXT = re.compile(r'\s*[\[{]\s*[\[{"\d]')


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """One spelling for " Max Tokens", `max_tokens` and `maxTokens`."""
    return re.sub(r"[\s\ufeff\u200b]|(?<=\w)_", "", name).casefold()


def plain_names(names: str) -> frozenset[str]:
    return frozenset(map(plain, names.split()))


def is_broken(text: str) -> bool:
    """JSON can spell half an emoji, which no tokenizer accepts."""
    return not text.isascii() and bool(re.search(r"[\ud800-\udfff]", text))


def root(path: str) -> str:
    return plain(re.split(r"[.\[]", path)[0])


def is_prompt_name(name: str, field: str | None) -> bool:
    if field:
        return plain(name) in (plain(field), root(field))
    return plain(name) in PROMPT_FIELDS | plain_names("request request_body proxy_server_request prompt_token_ids")


def parsed(value: Any) -> Any:
    """Text that is JSON, as what it spells. Any other value as it is."""
    if isinstance(value, str) and _JSON_TEXT.match(value):
        with suppress(BadInput):
            return loads(value)
    return value


class Fields:
    """The fields of some objects, by plain name; the first object's win.

    Taking a field empties it in its object, so the text that is left in a record at the end is what was not used.
    """

    def __init__(self, *objects: object) -> None:
        self.places = {plain(key): (own, key) for own in reversed(objects) if isinstance(own, dict) for key in own}

    def has(self, *names: str) -> bool:
        return any(plain(name) in self.places for name in names)

    def get(self, *names: str, kind: Any = object, take: bool = False) -> Any:
        """The first value of this type under these names. Where no text is wanted, text may be JSON."""
        for name in map(plain, names):
            if name in self.places:
                own, key = self.places[name]
                if kind in (list, dict) and isinstance(own[key], str) and _JSON_TEXT.match(own[key]):
                    own[key] = loads(own[key]) if name in LIST_FIELDS else parsed(own[key])
                if (value := own[key]) not in (None, "", [], {}) and isinstance(value, kind):
                    own[key] = None if take else value
                    return value
        return None

    def take(self, *names: str, kind: Any = str) -> Any:
        return self.get(*names, kind=kind, take=True)


def check_depth(text: str, where: str) -> None:
    if text.count("[") + text.count("{") > MAX_DEPTH:
        steps = (1 if bracket in "[{" else -1 for bracket in _BRACKETS.findall(text) if bracket)
        if any(depth > MAX_DEPTH for depth in accumulate(steps)):
            raise BadInput(TOO_DEEP, where)


def loads(text: str, where: str = "") -> Any:
    """Python's parser also takes NaN and half of a surrogate pair, which Python programs write."""
    check_depth(text, where)
    try:
        return json.loads(text)
    except ValueError as error:
        raise invalid_json(re.sub(r"line 1 | \(char.*|: value has.*", "", str(error)), where) from None


def invalid_json(problem: str, where: str) -> BadInput:
    remedy = "Mend or remove the record, and any comment or code fence."
    return BadInput(f"this is not valid JSON ({problem.rstrip('.')}). {remedy}", where)


def quoted(name: object) -> str:
    """A user's name for a message: short, and with control characters escaped."""
    return repr(str(name) if len(str(name)) <= 100 else str(name)[:100] + "...")


def listed(names: Collection[object]) -> str:
    shown = ", ".join([quoted(name) for name in names][:_MOST_LISTED]) or "none"
    return shown if len(names) <= _MOST_LISTED else f"{shown} and {len(names) - _MOST_LISTED} more"


def missing(names: Collection[str], field: str | None, noun: str = "field") -> BadInput:
    wanted = quoted(field) if field else ", ".join(TEXT_FIELDS) + ", messages, conversations or turns"
    return BadInput(f"no {noun} is named {wanted}. Found: {listed(names)}. Pick with --field or --template.")
