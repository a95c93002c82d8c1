"""Conversations as the text that a chat template makes of them, for every kind of tokenizer."""

import datetime
import json
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from decoder._checks import refuse
from decoder._errors import InputError

Conversation = Sequence[Mapping[str, Any]]
Tools = Sequence[Mapping[str, Any]] | None
TemplateOptions = Mapping[str, Any] | None

TODAY = "today"  # the one option that is ours: an ISO date, which the template's clock then shows
_RESERVED_OPTIONS = ("messages", "tools", "conversations", "chat_template", "return_assistant_tokens_mask")
_CONTINUE = "continue_final_message"  # transformers acts on this one, not the template


def _is_list_of_mappings(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str) and all(isinstance(v, Mapping) for v in value)


def check_chat(messages: Conversation, tools: Tools, options: TemplateOptions) -> None:
    is_list = _is_list_of_mappings(messages) and len(messages) > 0
    if not (is_list and all("role" in turn and ("content" in turn or "tool_calls" in turn) for turn in messages)):
        refuse("text", messages, "a string or, with chat=True, a list of messages with 'role' and 'content'")
    for turn in messages:
        if not _is_list_of_mappings(turn.get("tool_calls") or ()):
            refuse("tool_calls", turn["tool_calls"], "a list of calls, each a dict")
    if tools is not None and not _is_list_of_mappings(tools):
        refuse("tools", tools, "a list of JSON schemas, each a dict")
    if options is not None and not (isinstance(options, Mapping) and all(isinstance(name, str) for name in options)):
        refuse("template_options", options, "a dict of names and values, such as {'enable_thinking': False}")
    for name in _RESERVED_OPTIONS:
        if name in (options or ()):
            raise InputError(f"template_options can't set {name!r}, which is not an option")


def _with_parsed_arguments(call: Mapping[str, Any]) -> Mapping[str, Any]:
    """The OpenAI format holds a call's arguments as JSON text, and templates expect the object."""
    function = call.get("function")
    if isinstance(function, Mapping) and isinstance(function.get("arguments"), str):
        with suppress(ValueError):  # a model may have written broken JSON, which stays as it was written
            return {**call, "function": {**function, "arguments": json.loads(function["arguments"] or "{}")}}
    return call


@cache
def _names_in(template: str) -> frozenset[str]:
    """Those in its code. Its text and its strings don't count: Qwen3's template prints "<think>"."""
    import jinja2

    return frozenset(value for _, kind, value in jinja2.Environment().lex(template) if kind == "name")


def _is_text_part(part: Mapping[str, Any]) -> bool:
    return str(part.get("type")).endswith("text") and isinstance(part.get("text"), str)


def _as_one_text(content: Any) -> Any:
    """The OpenAI format may split content into parts, and many templates would print the list, drop it or fail."""
    if not (_is_list_of_mappings(content) and all(_is_text_part(part) for part in content)):
        return content  # text already, or a tool's result, which may be any JSON
    return "\n".join(part["text"] for part in content)


def _as_templates_expect(turn: Mapping[str, Any]) -> dict[str, Any]:
    """Templates test whether a field is there, and would print a None or fail on it."""
    message = {name: value for name, value in turn.items() if value is not None}
    message["content"] = _as_one_text(message.get("content", ""))
    if calls := message.pop("tool_calls", None):
        return message | {"tool_calls": [_with_parsed_arguments(call) for call in calls]}
    return message


def _stopped_clock(today: object) -> str:
    """A macro that hides transformers' `strftime_now`, since no function can be passed to a template."""
    try:
        day = datetime.date.fromisoformat(str(today))
    except ValueError:
        refuse(f"template option {TODAY!r}", today, "a date such as '2025-01-31'")
    fields = {f"%{letter}": day.strftime(f"%{letter}") for letter in "aAbBcdDeFHIjmMpSTxXyYzZ"}
    fields |= {"%-d": str(day.day), "%-m": str(day.month)}
    filters = "".join(f" | replace({code!r}, {text!r})" for code, text in fields.items())
    return "{% macro strftime_now(format) %}{{ format" + filters + " }}{% endmacro %}\n"


def _render(template: str, variables: dict[str, Any]) -> str:
    from decoder.models.plain_template import is_plain, render_plain

    if is_plain(_names_in(template), variables):
        return render_plain(template, variables)
    from transformers.utils.chat_template_utils import render_jinja_template

    others = {name: value for name, value in variables.items() if name != "messages"}
    rendered: Any = render_jinja_template([variables["messages"]], chat_template=template, **others)
    return str(rendered[0][0])


def render_chat(
    template: str, markers: Mapping[str, Any], messages: Conversation, tools: Tools, options: TemplateOptions
) -> str:
    """`markers` are the tokenizer's `bos_token`, `eos_token` and the like."""
    import jinja2

    options = dict(options or {})
    clock = _stopped_clock(options.pop(TODAY)) if TODAY in options else ""
    variables = {
        "messages": [_as_templates_expect(turn) for turn in messages],
        "tools": [dict(tool) for tool in tools] if tools else None,
        "add_generation_prompt": not options.get(_CONTINUE),
    }
    try:
        unread = {*options, *(["tools"] if tools else [])} - _names_in(template) - {_CONTINUE}
        text = _render(clock + template, {**variables, **markers, **options})
    except (jinja2.TemplateError, TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
        raise InputError(f"the model's chat template refuses this conversation: {error}") from error
    for name in sorted(unread):
        warnings.warn(f"the model's chat template never reads {name!r}, so the prompt is without it", stacklevel=4)
    return text
