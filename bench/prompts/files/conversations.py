"""Turns as each API writes them, as our messages."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from bench.prompts.files.fields import Fields, loads, parsed, plain, plain_names, quoted
from bench.prompts.files.paths import as_text
from bench.prompts.files.reading import BadInput, Skip
from bench.prompts.files.settings import STARTS, time_of
from bench.prompts.prompt import Message, ToolCall, joined

_NAMES = {
    "user": "user human prompter",
    "assistant": "assistant gpt chatgpt bing bard bot model ai function_call",
    "system": "system developer",
    "tool": "tool function observation ipython",
}
ROLES = {name: role for role, names in _NAMES.items() for name in plain_names(names)}
_NOT_TEXT = "has a part that is not text"
_CONTENT = ("content", "value", "text", "parts")
_TEXTS = plain_names("text input_text output_text refusal summary_text reasoning_text")
_THOUGHTS = plain_names("thinking reasoning reasoning_content")
_CALLS = plain_names("tool_use tool_call function_call custom_tool_call")
_RESULTS = plain_names("tool_result tool_call_response function_call_output function_response custom_tool_call_output")


def speaker(turn: object) -> str:
    return plain(Fields(turn).get("role", "from", "speaker", kind=str) or "")


def role_of(turn: object) -> str | None:
    """None for what is no turn. The Responses API's items have a type and no role."""
    fields, name = Fields(turn), speaker(turn)
    kind = plain(fields.get("type", kind=str) or "")
    if not name and kind in _THOUGHTS | _CALLS | _RESULTS:
        return "tool" if kind in _RESULTS else "assistant"
    return ROLES.get(name or kind) if fields.has(*_CONTENT, "tool_calls") else None


def is_conversation(value: object) -> bool:
    """By its shape. An agent's may close with a turn of its own kind."""
    if not (isinstance(value, list) and value and role_of(value[0])):
        return False
    roles = [role_of(turn) for turn in value]
    return "user" in roles and None not in roles[:-1]


def conversation(turns: Sequence[object]) -> list[Message]:
    messages: list[Message] = []
    for message in (message for turn in turns for message in _turn(turn)):
        # The Responses API writes the reasoning, the text and each call of one turn as separate items.
        last = messages[-1] if messages else Message("", "")
        if last.role == message.role == "assistant" and (not last.content or last.tool_calls or message.tool_calls):
            message = joined([messages.pop(), message])
        messages.append(message)
    return messages


def _turn(turn: object) -> list[Message]:
    if not isinstance(turn, dict):
        raise BadInput("a turn is not an object with a 'role' and 'content'. Mend or remove the record.")
    if len(turn) == 2 and isinstance(turn.get("content"), str) and turn.get("role") in tuple(_NAMES):
        return [Message(turn["role"], turn.pop("content"))]  # most are, and a log sends each again and again
    fields = Fields(turn)
    name, kind = speaker(turn), plain(fields.get("type", kind=str) or "")
    if not name and (kind == "reasoning" or "call" in kind):
        return with_parts("assistant", [turn])
    if (role := ROLES.get(name) if name else ROLES.get(kind, "user")) is None:
        raise BadInput(f"the role {quoted(name)} is unknown. Rename it to system, user, assistant or tool.")
    if role == "user" and not fields.has(*_CONTENT):
        raise Skip(_NOT_TEXT) if kind and not name else BadInput("a user turn has no 'content'. Mend or remove it.")
    content = fields.take(*_CONTENT, "refusal") or fields.get(*_CONTENT)
    calls = fields.take("tool_calls", "function_call", kind=list | dict)
    if name == plain("function_call") and isinstance(content, str):
        calls, content = loads(content), None
    if role == "tool" and not isinstance(content, str | list | None):
        content = as_text(fields.take(*_CONTENT, kind=object))
    *results, own = with_parts(role, content)
    if own.role == role:
        calls = own.tool_calls + tuple(_call(call) for call in (calls if isinstance(calls, list) else [calls]) if call)
        reasoning = fields.take("reasoning_content", "reasoning", "thinking") if role == "assistant" else None
        call_id, author = own.tool_call_id or fields.take("tool_call_id"), fields.take("name")
        own = Message(role, own.content, calls, call_id, author, reasoning or own.reasoning)
    return [*results, replace(own, time=time_of(fields.get(*STARTS))) if fields.has(*STARTS) else own]


def _typed(part: object) -> tuple[str, Any]:
    """Bedrock and Gemini give a part no type, and keep it under its type's name."""
    fields = Fields(part := {"text": part} if isinstance(part, str) else part)
    for name in fields.places.keys() & (_THOUGHTS | _CALLS | _RESULTS | {"cachepoint"}):
        if not fields.has("type") and (inner := fields.get(name, kind=dict)):
            return name, Fields(inner).get("reasoning_text", kind=dict) or inner
    return plain(fields.get("type", kind=str) or "text"), part


def with_parts(role: str, content: object) -> list[Message]:
    """A turn, after any results of tools among its parts."""
    if isinstance(content, str | None):
        return [Message(role, content or "")]
    if not isinstance(content, list):
        raise BadInput("a turn's content is neither text nor a list of parts. Mend or remove the record.")
    texts, thoughts, calls, results = [], [], [], []
    for place, (kind, part) in enumerate(map(_typed, content)):
        fields = Fields(part)
        if kind in _TEXTS and fields.has("text", "refusal", "content", "json"):
            texts.append(as_text(fields.take("text", "refusal", "content", "json", kind=object)))
        elif kind in _THOUGHTS:
            thoughts.append(text_of(fields.take("thinking", "text", "content", "summary", kind=str | list)))
        elif kind in _CALLS:
            calls.append(_call(part))
        elif kind in _RESULTS:
            text = text_of(fields.take("content", "output", kind=str | list))
            text = text or as_text(fields.take("response", "result", "output", kind=object))
            results.append(Message("tool", text, tool_call_id=fields.take("tool_use_id", "call_id", "id")))
        elif role == "assistant" or kind == "cachepoint":
            continue  # such as a search that the server made itself
        else:
            raise Skip(_NOT_TEXT)  # without its image, it is a prompt that nobody sent
        content[place] = None
    own = Message(role, "\n".join(texts), tuple(calls), reasoning="\n".join(thoughts))
    return results if results and not texts else [*results, own]


def text_of(content: object) -> str:
    return with_parts("user", content)[-1].content


def _call(call: object) -> ToolCall:
    outer = Fields(call := parsed(call))
    fields = Fields(outer.get("function", "custom", kind=dict), call)
    if not (name := fields.take("name")):
        raise BadInput("a tool call has no 'name'. Mend or remove the record.")
    given = fields.take("arguments", "input", "args", kind=object) or {}
    arguments = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False, default=str)
    return ToolCall(name, arguments, outer.take("call_id", "tool_use_id", "id"))


def tools_of(entries: Sequence[object]) -> Iterator[dict[str, Any]]:
    """Those that a server has built in, such as web search, have no definition to pass on."""
    for entry in entries:
        function = Fields(entry).get("function", "tool_spec", kind=dict) or entry
        if isinstance(function, dict) and isinstance(function.get("name"), str):
            own = {key: value for key, value in function.items() if key not in ("type", "cache_control")}
            if schema := own.pop("input_schema", None) or Fields(own.pop("inputSchema", None)).get("json"):
                own["parameters"] = schema
            yield {"type": "function", "function": own}
