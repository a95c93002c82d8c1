"""A record's fields: their names, and the JSON that they may hold."""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from typing import Any

from bench.prompts.files.reading import MAX_DEPTH, TOO_DEEP, BadInput

TEXT_FIELDS = ("prompt", "text", "question", "instruction", "input", "content")
LIST_FIELDS = ("messages", "conversations", "conversation", "turns")
PROMPT_FIELDS = frozenset(TEXT_FIELDS + LIST_FIELDS)
_COLUMNS = PROMPT_FIELDS | {"request", "requestbody", "proxyserverrequest", "prompttokenids"}
_MOST_LISTED, _EMPTY = 20, (None, "", list[Any](), dict[str, Any]())
_JSON_TEXT = re.compile(r'\s*[\[{]\s*[\[{"\d]')


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """One spelling for " Max Tokens", `max_tokens` and `maxTokens`."""
    return re.sub(r"[\s\ufeff\u200b]|(?<=\w)_", "", name).casefold()


@lru_cache(maxsize=1024)
def plain_names(names: str | tuple[str, ...]) -> frozenset[str]:
    return frozenset(map(plain, names.split() if isinstance(names, str) else names))


def has_broken_unicode(text: str) -> bool:
    """JSON can hold a lone surrogate, such as half of an emoji, which no tokenizer accepts."""
    return not text.isascii() and text.encode(errors="ignore").decode() != text


@lru_cache(maxsize=1024)
def root(path: str) -> str:
    return plain(re.split(r"[.\[]", path)[0])


def is_prompt_name(name: str, field: str | None) -> bool:
    return plain(name) in ((plain(field), root(field)) if field else _COLUMNS)


def parsed(value: Any) -> Any:
    """Parses a string that holds JSON, and returns any other value as it is."""
    if isinstance(value, str) and _JSON_TEXT.match(value):
        with suppress(BadInput):
            return loads(value)
    return value


class Fields:
    """Looks up fields in several objects at once, by their `plain` names. Where names clash, the first object wins.

    Taking a field empties it in its object, so the text that is left in a record at the end is what was not used.
    """

    def __init__(self, *objects: object) -> None:
        self.objects = objects
        self.places = {plain(key): (held, key) for held in objects[::-1] if isinstance(held, dict) for key in held}

    def has(self, *names: str) -> bool:
        return not self.places.keys().isdisjoint(plain_names(names))

    def get(self, *names: str, kind: Any = object, take: bool = False) -> Any:
        """The first non-empty value of this type. If a list or dict is wanted, a string of JSON is parsed."""
        if plain_names(names).isdisjoint(self.places):
            return None
        for name in filter(self.places.__contains__, map(plain, names)):
            holder, key = self.places[name]
            if kind in (list, dict) and isinstance(holder[key], str) and _JSON_TEXT.match(holder[key]):
                holder[key] = loads(holder[key]) if name in LIST_FIELDS else parsed(holder[key])
            if isinstance(value := holder[key], kind) and value not in _EMPTY:
                holder[key] = None if take else value
                return value
        return None

    def take(self, *names: str, kind: Any = str) -> Any:
        return self.get(*names, kind=kind, take=True)


def check_depth(value: Any, text: str, where: str) -> None:
    level, depth = [value] if text.count("[") + text.count("{") > MAX_DEPTH else [], 0
    while level := level and [item for item in level if isinstance(item, (dict, list))]:
        if (depth := depth + 1) > MAX_DEPTH:
            raise BadInput(TOO_DEEP, where)
        level = [item for holder in level for item in (holder.values() if isinstance(holder, dict) else holder)]


def loads(text: str, where: str = "") -> Any:
    """Uses the standard parser, since it accepts NaN and lone surrogates, which Python programs write."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise invalid_json(error, where) from None
    check_depth(value, text, where)
    return value


def invalid_json(error: object, where: str) -> BadInput:
    problem = re.sub(r"line \d+ | \(char.*|Exceeds.*", "", str(error)) or "too many digits"
    message = f"this is not valid JSON ({problem}). Fix or remove the record, and any comment or code fence."
    return BadInput(TOO_DEEP if isinstance(error, RecursionError) else message, where)


def quoted(name: object) -> str:
    """A user's name for a message: short, and with control characters escaped."""
    return repr(str(name) if len(str(name)) <= 100 else str(name)[:100] + "...")


def listed(names: Collection[object]) -> str:
    shown = ", ".join([quoted(name) for name in names][:_MOST_LISTED]) or "none"
    return shown if len(names) <= _MOST_LISTED else f"{shown} and {len(names) - _MOST_LISTED} more"


def missing(names: Collection[str], field: str | None, noun: str = "field", problem: str = "") -> BadInput:
    wanted = quoted(field) if field else ", ".join(TEXT_FIELDS) + ", messages, conversations or turns"
    remedy = f"Found: {listed(names)}. Pick with --field or --template." if names else "Fix or remove the record."
    return BadInput(f"{problem or f'no {noun} is named {wanted}'}. {remedy}")
