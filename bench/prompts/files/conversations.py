"""Convert the turns of each API and agent into `Message`s."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from bench.prompts.files.fields import Fields, loads, parsed, plain, plain_names, quoted
from bench.prompts.files.paths import as_text
from bench.prompts.files.reading import BadInput, Skip
from bench.prompts.files.settings import STARTS, time_of
from bench.prompts.prompt import Message, ToolCall, joined

_NAMES = {
    "user": "user human prompter",
    "assistant": "assistant gpt chatgpt bing bard gemini claude copilot bot chatbot model ai agent function_call",
    "system": "system developer",
    "tool": "tool function observation ipython tool_result tool_response tool_output",
}
ROLES = {name: role for role, names in _NAMES.items() for name in plain_names(names)}
CONTENT, _NOT_TEXT = ("content", "value", "text", "parts", "message"), "has a part that is not text"
_TEXTS = plain_names("text input_text output_text refusal summary_text reasoning_text")
_THOUGHTS = plain_names("thinking reasoning reasoning_content")
_CALLS = plain_names("tool_use tool_call function_call custom_tool_call function")
_RESULTS = plain_names("tool_result tool_call_response function_call_output function_response custom_tool_call_output")
_ITEMS = (_THOUGHTS | _CALLS | _RESULTS) - {"function"}  # parts that the Responses API writes as turns
_PAYLOADS = dict.fromkeys(_TEXTS | _THOUGHTS, ("text", "value", "content", "thinking"))  # fields, by part type
_PAYLOADS |= dict.fromkeys(_CALLS, ("function", "arguments", "input", "args"))
_SERVERS_PART = re.compile("call|search|tooluse|toolresult|redacted|step|cachepoint")  # added by a server


def speaker(turn: object) -> str:
    """A turn's role, as the log spells it. `type` and `source` have other uses, so they must name a known role."""
    if name := (fields := Fields(turn)).get("role", "from", "speaker", "sender", kind=str):
        return plain(name)
    source = fields.get("source", kind=str) if fields.has("message", "content") else None
    hints = fields.get("type", kind=str), source, "tool" if fields.has("tool_call_id") else None
    return next((plain(hint) for hint in hints if hint and plain(hint) in ROLES), "")


def kind_of(part: object) -> str:
    return plain(Fields(part).get("type", kind=str) or "").replace("-", "")


def role_of(turn: object) -> str | None:
    """None if it is not a turn, or its role is unknown. The Responses API's items have a type and no role."""
    if not (fields := Fields(turn)).has("role") and (kind := kind_of(turn)) in _ITEMS:
        return "tool" if kind in _RESULTS else "assistant"
    return ROLES.get(speaker(turn)) if fields.has(*CONTENT, "tool_calls") else None


def is_conversation(value: Any) -> bool:
    """Whether it is a list of turns with roles, known or not, of which one is the user's."""
    has_roles = isinstance(value, list) and all(speaker(turn) or kind_of(turn) for turn in value[:2])
    return has_roles and any(role_of(turn) == "user" for turn in value)


def are_parts(value: Any) -> bool:
    """Whether it is a list of content parts, as opposed to JSON that a model wrote as its answer."""
    parts = value if isinstance(value, list) else []
    return bool(parts) and all(Fields(part).has(*_PAYLOADS.get(kind_of(part), ())) for part in parts)


def conversation(turns: Iterable[object]) -> list[Message]:
    messages, has_text_after_a_call = list[Message](), False
    for message in (message for turn in turns for message in messages_of(turn)):
        # The Responses API writes the reasoning, the text and each call of one turn as separate items.
        if message.role == "assistant" and messages and (last := messages[-1]).role == "assistant":
            has_text_after_a_call |= bool(last.tool_calls and message.content)
            if not last.content or last.tool_calls or message.tool_calls:
                message = joined([messages.pop(), message])
        messages.append(message)
    if has_text_after_a_call and not any(message.role == "tool" for message in messages):
        raise Skip("the result of a tool's call is missing")
    return messages


def messages_of(turn: object) -> list[Message]:
    """A turn gives one message, and one more for each tool result in it."""
    if not isinstance(turn, dict):
        raise BadInput("a turn is not an object with a 'role' and 'content'. Fix or remove the record.")
    if len(turn) == 2 and isinstance(turn.get("content"), str) and turn.get("role") in tuple(_NAMES):
        return with_parts(turn.pop("role"), turn.pop("content"))  # a fast path for the usual turn
    fields, name = Fields(turn), speaker(turn)
    kind = "" if "role" in turn else kind_of(turn)
    if kind in _ITEMS or (not name and "call" in kind):
        return with_parts("assistant", [turn])
    if not (role := ROLES.get(name or ("user" if kind in _TEXTS or len(turn) == 1 else ""))):
        problem = f"the role {quoted(name or kind)} is unknown" if name or kind else "a turn has no 'role'"
        error = BadInput(f"{problem}. Give it one of system, user, assistant or tool.")
        raise Skip(_NOT_TEXT) if kind and not (name or fields.has(*CONTENT)) else error
    if role == "user" and not fields.has(*CONTENT):
        raise BadInput("a user turn has no 'content'. Fix or remove it.")
    content = fields.take(*CONTENT, "refusal") or fields.get(*CONTENT)
    calls = fields.take("tool_calls", "function_call", kind=list | dict)
    calls = calls or Fields(fields.get("additional_kwargs")).take("tool_calls", "function_call", kind=list | dict)
    if name == plain("function_call") and isinstance(content, str):
        calls, content = loads(content), None
    if role == "tool" and not isinstance(content, str | list | None):
        content = as_text(fields.take(*CONTENT, kind=object))
    calls = [call for call in (calls if isinstance(calls, list) else [calls]) if call]
    # Some agents store a tool's result beside its call.
    outputs = [
        Fields(holder).take("result", "results", kind=str | list) for holder in (*calls, turn.get("observation"))
    ]
    *results, message = with_parts(role, content)
    reasoning = fields.take("reasoning_content", "reasoning", "thinking") if role == "assistant" else None
    names, time = (message.tool_call_id or fields.take("tool_call_id"), fields.take("name")), fields.get(*STARTS)
    calls, time = message.tool_calls + tuple(map(_call, calls)), time and time_of(time)
    message = Message(message.role, message.content, calls, *names, reasoning or message.reasoning, time)
    return [*results, message, *(result for output in outputs if output for result in with_parts("tool", output))]


def _typed(part: object) -> tuple[str, Any]:
    """Bedrock and Gemini give a part no type, and keep it under its type's name."""
    fields = Fields(part := {"text": part} if isinstance(part, str) else part)
    for name in fields.places.keys() & (_ITEMS | {"cachepoint"}):
        if not fields.has("type") and (inner := fields.get(name, kind=dict)):
            return name, Fields(inner).get("reasoning_text", kind=dict) or inner
    return "thinking" if fields.get("thought") is True else kind_of(part) or "text", part


def with_parts(role: str, content: object) -> list[Message]:
    """A turn, after any results of tools among its parts. Tracers write an assistant's parts as JSON text."""
    if isinstance(content, str) and not (content[:1] == "[" and role == "assistant" and are_parts(parsed(content))):
        return [Message(role, content)]
    if not isinstance(content := [] if content is None else parsed(content), list):
        raise BadInput("a turn's content is neither text nor a list of parts. Fix or remove the record.")
    texts, thoughts, calls, results = [], [], [], []
    for place, (kind, part) in enumerate(map(_typed, content)):
        fields = Fields(Fields(part).get("text"), part)  # text may be an object itself
        text = fields.take("text", "value", "refusal", "content") or as_text(fields.take("json", kind=object))
        if kind in _TEXTS and (text or any(holder[key] == "" for holder, key in fields.places.values())):
            texts.append(text)
        elif kind in _THOUGHTS:
            thoughts.append(text or text_of(fields.take("thinking", "content", "summary", kind=str | list)))
        elif kind in _CALLS:
            calls.append(_call(part if fields.has("name", "function") else text or part))  # the text may be its JSON
        elif kind in _RESULTS:
            text = text or text_of(fields.take("content", "output", kind=str | list))
            text = text or as_text(fields.take("response", "result", "output", kind=object))
            results.append(Message("tool", text, (), fields.take("tool_use_id", "call_id", "tool_call_id", "id")))
        elif not (kind == "cachepoint" or (role == "assistant" and _SERVERS_PART.search(kind))):
            raise Skip(_NOT_TEXT)  # without its image, it would be a different prompt
        content[place] = None
    turn = Message(role, "\n".join(texts), tuple(calls), reasoning="\n".join(thoughts))
    return results if results and not texts else [*results, turn]


def text_of(content: object) -> str:
    return with_parts("user", content)[-1].content


def _call(call: object) -> ToolCall:
    outer = Fields(call := parsed(call))
    fields = Fields(outer.get("function", "custom", kind=dict), call)
    if not (name := fields.take("name", "function_name", "tool_name")):
        raise BadInput("a tool call has no 'name'. Fix or remove the record.")
    given = fields.take("arguments", "partial_json", "input", "args", kind=object) or {}
    arguments = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False, default=str)
    return ToolCall(name, arguments, outer.take("call_id", "tool_use_id", "tool_call_id", "id"))


def tools_of(entries: Iterable[object]) -> Iterator[dict[str, Any]]:
    """Tool definitions in OpenAI's format. A server's built-in tools, such as web search, have none."""
    for entry in entries:
        function = Fields(entry).get("function", "tool_spec", kind=dict) or entry
        if isinstance(function, dict) and isinstance(function.get("name"), str):
            kept = {key: value for key, value in function.items() if key not in ("type", "cache_control")}
            schema = kept.pop("input_schema", None) or Fields(kept.pop("inputSchema", None)).get("json")
            schema = parsed(schema or kept.get("parameters"))
            yield {"type": "function", "function": kept | ({"parameters": schema} if schema else {})}
