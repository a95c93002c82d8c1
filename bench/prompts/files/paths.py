"""Reach into a record by a path such as `a.b[0]`, `a[*].b` or `*.b`, and fill a template from such paths."""

import json
import math
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from bench.prompts.files.fields import Fields, parsed, plain

_SPECIAL = re.compile(r'\{\{|\}\}|\\[nt\\]|\{([^{}"\s][^{}"\n]*)\}')
_ESCAPES = {"{{": "{", "}}": "}", r"\n": "\n", r"\t": "\t", "\\\\": "\\"}
_QUESTIONS = re.compile(r".*\[\*\].*\b(question|prompt|query|instruction)|.*\b(question|prompt|querie)s\[\*\]", re.I)
_INDEX = re.compile(r"\[(-?[0-9]{1,9}|\*)\]")


class Place(NamedTuple):
    holder: Any
    key: Any
    value: Any
    around: tuple[dict[str, Any], ...]  # the objects that enclose it, the innermost first


def _first_steps(value: Any, path: str) -> tuple[list[Any], str]:
    """The keys that the path begins with, and its rest. A name may hold dots itself, so the longest is tried first."""
    if isinstance(value, list) and (index := _INDEX.match(path)):
        wanted = range(len(value)) if index[1] == "*" else [int(index[1])]
        return [at for at in wanted if -len(value) <= at < len(value)], path[index.end() :]
    if fields := isinstance(value, dict) and Fields(value):
        for cut in reversed([found.start() for found in re.finditer(r"[.\[]|\Z", path)]):
            if (name := path[:cut]) in value or fields.has(name):
                return [name if name in value else fields.places[plain(name)][1]], path[cut:]
            if name == "*":
                return list(value), path[cut:]
    return [], ""


def places(value: Any, path: str, around: tuple[dict[str, Any], ...] = ()) -> Iterator[Place]:
    """Everywhere that the path leads. Strings that hold JSON are parsed along it."""
    keys, rest = _first_steps(value, path)
    around = (value, *around) if isinstance(value, dict) else around
    for key in keys:
        if rest:
            value[key] = parsed(value[key])
            yield from places(value[key], rest.removeprefix("."), around)
        else:
            yield Place(value, key, value[key], around)


def paths_in(template: str) -> list[str]:
    return [path for path in _SPECIAL.findall(template) if path]


def each_of(template: str) -> str:
    """The template's path whose items each get a prompt, or "".

    That is the deepest path if all go through one list, and otherwise any that leads to a list of questions.
    """
    paths = sorted(paths_in(template), key=lambda path: -path.count("[*]"))
    is_one_list = len(paths) > 1 and len({path.partition("[*]")[:2] for path in paths}) == 1
    return next((path for path in paths if is_one_list or _QUESTIONS.fullmatch(path)), "")


def for_each(record: object, each: str, template: str) -> Iterator[tuple[str, tuple[dict[str, Any], ...]]]:
    """For each item that `each` leads to: the template with [*] replaced by its index, and the enclosing objects."""
    head, star, rest = each.partition("[*]")
    if not star:
        yield template, next((place.around for place in places(record, each)), ())
    for item in (f"{head}[{place.key}]" for place in places(record, head + star) if star):
        yield from for_each(record, item + rest, template.replace("{" + head + star, "{" + item))


def fill(template: str, text_at: Callable[[str], str]) -> str:
    """In one pass, so that braces in the data stay as they are."""
    return _SPECIAL.sub(lambda found: text_at(found[1]) if found[1] else _ESCAPES[found[0]], template)


def as_text(value: object) -> str:
    """A list has one item a line, and an object is JSON."""
    if isinstance(value, list):
        return "\n".join(as_text(item) for item in value)
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None or (isinstance(value, float) and not math.isfinite(value)) else str(value)


def strings_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from strings_in(item)
