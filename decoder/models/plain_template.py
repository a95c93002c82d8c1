"""Render a simple chat template without transformers, whose import would be a third of a small model's start."""

import datetime
import json
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any, NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

# transformers adds the first as a tag, and guards the others more closely than jinja's sandbox does.
_SPECIAL_NAMES = {"generation", "namespace", "dict"}
# transformers acts on these itself.
_SPECIAL_OPTIONS = {"continue_final_message", "documents"}
_SPECIAL_FIELDS = {"reasoning_content", "thinking", "reasoning"}


def _is_json(value: Any) -> bool:
    """By exact type, since a template could call the methods of any other."""
    if type(value) is dict:
        return all(map(_is_json, [*value, *value.values()]))
    if type(value) is list:
        return all(map(_is_json, value))
    return value is None or type(value) in (str, int, float, bool)


def is_plain(names: Collection[str], variables: dict[str, Any]) -> bool:
    """Whether `render_plain` gives what transformers would. `names` are those in the template's code."""
    return (
        _SPECIAL_NAMES.isdisjoint(names)
        and _SPECIAL_OPTIONS.isdisjoint(variables)
        and all(_SPECIAL_FIELDS.isdisjoint(turn) for turn in variables["messages"])
        and _is_json(variables)
    )


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """jinja's own filter escapes HTML and sorts keys."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


@lru_cache
def _compiled(template: str) -> jinja2.Template:
    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    sandbox.filters["tojson"] = _to_json
    functions = {"raise_exception": _refuse, "strftime_now": lambda format: datetime.datetime.now().strftime(format)}
    return sandbox.from_string(template, functions)


def render_plain(template: str, variables: Mapping[str, Any]) -> str:
    return _compiled(template).render(variables, documents=None)
