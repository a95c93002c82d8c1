"""Put a response that was logged as its stream of events back together, as the body that it would have had."""

import re
from typing import Any

from bench.prompts.files.fields import Fields, parsed
from bench.prompts.files.reading import CUT, Skip

_UNREADABLE = "a streamed response that can't be read"
_EVENT_STREAM = re.compile(r"\s*(?:(?:event|id|retry|):[^\r\n]*\s+)*data: ?[{\[]")
_LAST_EVENT = r"response\.(completed|incomplete|failed)"
_ENDED = re.compile(rf'\[DONE\]|_reason":\s*"|"error"|"stop":\s*true|"{_LAST_EVENT}')
_JSON_LINES = re.compile(r'\s*\{[^\n]*"(?:choices|done|delta|type)":[^\n]*\}\s*\n\s*\{')
_GROWING = re.compile("content|text|response|reasoning(_content)?|thinking|arguments|partial_json|token_ids")


def _events(response: Any) -> list[Any]:
    """Empty if the response is not a stream."""
    if isinstance(response, list) and response and all(isinstance(line, str) for line in response):
        response = "\n".join(response)
    if isinstance(response, str) and _EVENT_STREAM.match(response):
        if not _ENDED.search(response):
            raise Skip(CUT)
        return [*map(parsed, re.findall(r"(?:^|[\r\n])data: ?(\{(?!\})[^\r\n]*)", response.lstrip()))] or [{}]
    if isinstance(response, str) and _JSON_LINES.match(response):
        response = [parsed(line) for line in response.split("\n") if line.strip()]
    first = Fields(response[0]) if isinstance(response, list) and response else None
    is_event = first and (first.has("choices", "done") or re.match(r"message_start|response\.", str(first.get("type"))))
    return response if is_event else []


def _merge(whole: dict[str, Any], part: dict[str, Any]) -> None:
    """Text and ids are appended, a list's items are matched by their index, and any other value is replaced."""
    for name, value in part.items():
        if isinstance(value, dict):
            whole[name] = whole[name] if isinstance(whole.get(name), dict) else {}
            _merge(whole[name], value)
        elif name in ("choices", "tool_calls") and isinstance(value, list):
            for item in (item for item in value if isinstance(item, dict)):
                same = [known for known in whole.setdefault(name, []) if known.get("index") == item.get("index")]
                if not same or (item.get("id") and item["id"] != same[-1].get("id")):
                    whole[name] += (same := [{}])
                _merge(same[-1], item)
        elif _GROWING.fullmatch(name) and isinstance(value, str | list) and type(whole.get(name)) is type(value):
            whole[name] += value
        elif value not in (None, "") and name not in ("choices", "tool_calls"):
            whole[name] = value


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
    return body | {"content": blocks}


def whole_response(response: object) -> dict[str, Any] | None:
    """From the events of OpenAI's chat, completions and Responses APIs, Anthropic's or Ollama's."""
    if not (events := _events(response)):
        return None
    if not all(isinstance(event, dict) for event in events):
        raise Skip(_UNREADABLE)
    if any(event.get("type") == "message_start" for event in events):
        return _anthropic(events)
    if ends := [event for event in events if re.fullmatch(_LAST_EVENT, str(event.get("type")))]:
        return Fields(ends[-1]).get("response", kind=dict) or {}
    body: dict[str, Any] = {}
    for event in events:
        _merge(body, event)
    if not body.keys() & {"choices", "done", "content", "error"}:
        raise Skip(_UNREADABLE)
    for choice in body.get("choices", ()):
        choice["message"] = choice.pop("delta", choice.get("message"))
    return body
