"""Put a response that was logged as its stream of events back together, as the body that it would have had."""

import re
from collections.abc import Iterable
from typing import Any

from bench.prompts.files.fields import Fields, loads
from bench.prompts.files.reading import CUT, BadInput, Skip

_UNREADABLE = "a streamed response that can't be read"
_EVENT_STREAM = re.compile(r"\s*(?:(?:event|id|retry|):[^\r\n]*\s+)*data: ?[{\[]")
_ENDED = re.compile(r'\[DONE\]|_reason":\s*"|"error"|"stop":\s*true|"response\.(completed|incomplete|failed)')
_JSON_LINES = re.compile(r'\s*\{[^\n]*"(?:choices|done|delta|type)":[^\n]*\}\s*\n\s*\{')
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_GROWING = re.compile("content|text|response|reasoning(_content)?|thinking|arguments|partial_json|token_ids")


def _is_event(value: object) -> bool:
    kind = (fields := Fields(value)).get("type", kind=str) or ""
    return fields.has("choices", "done") or kind == "message_start" or kind.startswith("response.")


def _events(response: object) -> list[Any]:
    """None for a response that is no stream."""
    if isinstance(response, list) and response and all(isinstance(line, str) for line in response):
        response = "\n".join(response)
    if isinstance(response, str) and _EVENT_STREAM.match(response):
        if not _ENDED.search(response):
            raise Skip(CUT)
        try:
            return [loads(data) for data in re.findall(r"(?:^|[\r\n])data: ?(\{[^\r\n]*)", response.lstrip())] or [{}]
        except BadInput:
            raise Skip(_UNREADABLE) from None
    if isinstance(response, str) and _JSON_LINES.match(response):
        try:
            response = [loads(line) for line in response.split("\n") if line.strip()]
        except BadInput:
            return []  # an answer that only looks like one
    return response if isinstance(response, list) and response and _is_event(response[0]) else []


def _merge(whole: dict[str, Any], part: dict[str, Any]) -> None:
    """Text and ids grow, a list's items are matched by their index, and any other value is replaced."""
    for name, value in part.items():
        if isinstance(value, dict):
            whole[name] = whole[name] if isinstance(whole.get(name), dict) else {}
            _merge(whole[name], value)
        elif name in ("choices", "tool_calls") and isinstance(value, list):
            _merge_items(whole.setdefault(name, []), (item for item in value if isinstance(item, dict)))
        elif _GROWING.fullmatch(name) and isinstance(value, str | list) and type(whole.get(name)) is type(value):
            whole[name] += value
        elif value not in (None, "") and name not in ("choices", "tool_calls"):
            whole[name] = value


def _merge_items(items: list[dict[str, Any]], parts: Iterable[dict[str, Any]]) -> None:
    for part in parts:
        same = [item for item in items if item.get("index") == part.get("index")]
        if not same or (part.get("id") and part["id"] != same[-1].get("id")):
            items.append({})
            same = items[-1:]
        _merge(same[-1], part)


def _anthropic(events: list[dict[str, Any]]) -> dict[str, Any]:
    body, blocks = dict[str, Any](), list[dict[str, Any]]()
    for event in map(Fields, events):
        delta = event.get("delta", kind=dict) or {}
        if (block := event.get("content_block", kind=dict)) is not None:
            blocks.append(block)
        elif event.get("type") == "content_block_delta" and blocks:
            _merge(blocks[-1], {name: value for name, value in delta.items() if name != "type"})
        else:
            _merge(body, delta | {name: event.get(name) for name in ("usage", "error")})
    for block in blocks:
        if "partial_json" in block:
            block["input"] = block.pop("partial_json")
    return body | {"content": blocks}


def whole_response(response: object) -> dict[str, Any] | None:
    """From the events of OpenAI's chat, completions and Responses APIs, Anthropic's or Ollama's."""
    if not (events := _events(response)):
        return None
    if not all(isinstance(event, dict) for event in events):
        raise Skip(_UNREADABLE)
    kinds = [str(event.get("type")) for event in events]
    if "message_start" in kinds:
        return _anthropic(events)
    if ends := [event for event, kind in zip(events, kinds, strict=True) if kind in _LAST_EVENTS]:
        return Fields(ends[-1]).get("response", kind=dict) or {}
    body: dict[str, Any] = {}
    for event in events:
        _merge(body, event)
    if not body.keys() & {"choices", "done", "content", "error"}:
        raise Skip(_UNREADABLE)
    for choice in body.get("choices", ()):
        if "delta" in choice:
            choice["message"] = choice.pop("delta")
    return body
