"""Whether an answer has the structure that its request demands."""

import json
from collections.abc import Mapping
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import UnknownType
from referencing import Registry
from referencing.exceptions import Unresolvable

from bench.engines.structure import at, requires_a_tool, schema_of

# The keywords that every engine's grammar enforces. Formats, ranges and uniqueness are often left to the model.
_ENFORCED = ("type", "required", "enum", "const", "additionalProperties", "anyOf")


def can_be_judged(extra: Mapping[str, Any]) -> bool:
    return requires_a_tool(extra) or schema_of(extra) is not None


def _fits(text: Any, schema: Any) -> bool | None:
    try:
        value = json.loads(text)
    except (ValueError, TypeError, RecursionError):
        return False
    try:
        # An empty registry, so that no $ref is ever fetched.
        validator = Draft202012Validator(json.loads(schema) if isinstance(schema, str) else schema, registry=Registry())
        return not any(error.validator in _ENFORCED for error in validator.iter_errors(value))
    except (Unresolvable, UnknownType, ValueError, TypeError, AttributeError):
        return None


def is_valid(extra: Mapping[str, Any], response: Any) -> bool | None:
    """None if it can't be told: the answer began well but hit its token limit, or the schema can't be read."""
    choice = at(response, "choices", 0)
    text, calls = at(choice, "message", "content") or at(choice, "text") or "", at(choice, "message", "tool_calls")
    if at(choice, "finish_reason") == "length":
        return None if requires_a_tool(extra) or str(text).lstrip()[:1] in ("", "{", "[", '"') else False
    if requires_a_tool(extra) or calls:
        return bool(calls) and all(_fits(at(call, "function", "arguments"), {}) for call in calls)
    return _fits(text, schema_of(extra))
