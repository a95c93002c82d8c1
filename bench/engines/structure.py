"""The fields by which a request asks for JSON, a grammar or a tool call, in each engine's spelling."""

from collections.abc import Mapping
from typing import Any

_SCHEMA_PATHS = (
    ("response_format", "json_schema", "schema"),
    ("response_format", "schema"),
    ("structured_outputs", "json"),
    ("json_schema",),
    ("guided_json",),
)
STRUCTURE_FIELDS = (
    *dict.fromkeys(path[0] for path in _SCHEMA_PATHS),
    *("grammar", "ebnf", "regex", "guided_grammar", "guided_regex", "guided_choice"),
)


def at(value: Any, *path: str | int) -> Any:
    """What lies at `path` in some JSON, or None."""
    try:
        for key in path:
            value = value[key]
    except (LookupError, TypeError):
        return None
    return value


def schema_of(extra: Mapping[str, Any]) -> Any:
    """None where no JSON is asked for, and an empty schema where any JSON will do."""
    if schemas := [schema for path in _SCHEMA_PATHS if (schema := at(extra, *path))]:
        return schemas[0]
    return {} if at(extra, "response_format", "type") in ("json_object", "json_schema") else None


def requires_a_tool(extra: Mapping[str, Any]) -> bool:
    return extra.get("tool_choice") == "required" or bool(at(extra, "tool_choice", "function"))


def is_structured(extra: Mapping[str, Any]) -> bool:
    has_grammar = any(extra.get(name) for name in STRUCTURE_FIELDS if name != "response_format")
    return has_grammar or schema_of(extra) is not None or requires_a_tool(extra)
