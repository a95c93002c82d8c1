"""A logged response: whether a model wrote it, and its answers."""

import re
from collections.abc import Sequence
from typing import Any

from bench.prompts.files.conversations import conversation, role_of
from bench.prompts.files.fields import Fields, is_broken, parsed, plain, plain_names
from bench.prompts.files.reading import CUT, FAILED, NO_GENERATION, Reading, Skip
from bench.prompts.files.settings import token_ids
from bench.prompts.files.streams import whole_response
from bench.prompts.prompt import Answer, Message, joined

_RESPONSES, _TEXTS = ("response", "response_body", "result"), ("output", "completion", "answer")
ANSWERS = (*_RESPONSES, *_TEXTS, "choices", "token_ids")
_INNER = ("body", "message", "output", "content", "text")
_FINISH_REASONS = {
    **dict.fromkeys(plain_names("end_turn stop_sequence eos word completed"), "stop"),
    **dict.fromkeys(plain_names("max_tokens max_output_tokens limit model_context_window_exceeded"), "length"),
    **dict.fromkeys(plain_names("tool_use tool_call"), "tool_calls"),
}
_BODY_AS_TEXT = re.compile(
    r'\s*\[?\s*\{(.*"(choices|usage)":|.*"role":\s*"assistant"|\s*"error":\s*\{\s*"(message|type|code)")', re.DOTALL
)
_STATUSES = ("status", "status_code", "http_status", "response_status", "response_code")
_FAILED = re.compile(r"[45]\d\d(\.0| \D+)?|fail(ed|ure)|error(ed)?|abort", re.IGNORECASE)
_ERROR_PAGE = re.compile(r"\s*<(!doctype|html).{0,2000}?<(title|h1)>[^<]*\b(50[0234]|429)\b", re.IGNORECASE | re.DOTALL)
_OTHER_CALLS = re.compile(r"/(v1|api)/(embed|rerank|moderation|image|audio|model|tokenize|messages/count)")
_REDACTED = re.compile(r"\s*([\[<]redacted[\]>]|redacted.by.litell?m)\s*", re.IGNORECASE)
_CUT_MARKS = ("(litellm_truncated ", "<truncated due to size")
_TOKEN_COUNTS = ("completion_tokens", "output_tokens", "eval_count", "tokens_predicted")


def _body(value: Any) -> Any:
    """An object, if it was kept as text or as a stream of events."""
    if (whole := whole_response(value)) is not None:
        return whole
    value = parsed(value) if isinstance(value, str) and _BODY_AS_TEXT.match(value) else value
    if isinstance(value, list) and value and all(role_of(turn) == "assistant" for turn in value):
        are_choices = all(Fields(turn).has("finish_reason") for turn in value)
        return {"choices": value} if are_choices else {"output": value}
    return value


def _inwards(layer: Any) -> list[Any]:
    """It and the objects that it wraps, the innermost first."""
    fields = Fields(layer)
    for own, key in (fields.places[name] for name in ("body", "text", "content") if name in fields.places):
        own[key] = own[key] if role_of(layer) or fields.has("index", "finish_reason") else _body(own[key])
    inner = fields.get(*_INNER, kind=dict | None)
    return [*_inwards(inner), layer] if inner else [layer]


def response_of(around: Fields) -> list[Any]:
    """The objects that make up the response, the innermost first."""
    for own, key in (around.places[name] for name in map(plain, (*_RESPONSES, *_TEXTS)) if name in around.places):
        own[key] = own[key] if isinstance(own[key], list) and key in _TEXTS else _body(own[key])
    response = around.get(*_RESPONSES) or around.get(*_TEXTS)
    if isinstance(response, dict) and (around.get(*_RESPONSES) or Fields(response).has("choices", *_INNER[1:4])):
        return _inwards(response)
    choices = around.get("choices", kind=list) or [None]
    return [{"choices": choices}] if Fields(choices[0]).has("message", "finish_reason") else []  # not a quiz


def check_is_traffic(around: Fields, response: list[Any], is_log: bool) -> None:
    """A data set may have an `error` or a `url` of another kind."""
    for layer in [around, *map(Fields, response)] if is_log or around.has(*ANSWERS) else []:
        statuses = (str(layer.get(name)) for name in (*_STATUSES, "finish_reason"))
        page = layer.get(*_RESPONSES, "body", kind=str) or ""
        error = layer.get("error", "error_code", kind=object if is_log or layer is not around else dict)
        if any(map(_FAILED.fullmatch, statuses)) or _ERROR_PAGE.match(page) or error:
            raise Skip(FAILED)
        if str(layer.get("cache_hit", "cached", "from_cache")).casefold() in ("true", "1", "disk", "memory"):
            raise Skip("served from a cache")
    if is_log and _OTHER_CALLS.search(around.get("url", "endpoint", "path", kind=str) or ""):
        raise Skip(NO_GENERATION)


def check_is_whole(texts: list[str]) -> None:
    if any(map(_REDACTED.fullmatch, texts)):
        raise Skip("redacted in the log")
    if any(mark in text for text in texts for mark in _CUT_MARKS):
        raise Skip(CUT)


def choices_of(response: list[Any]) -> list[list[Any]]:
    """The response as each of its choices sees it."""
    choices = Fields(*response).get("choices", "candidates", kind=list) or []
    return [[*_inwards(choice), *response] for choice in choices] or [response]


def answer_of(response: list[Any], around: Sequence[Any], reading: Reading) -> Answer | None:
    inner, fields = Fields(*response), Fields(*response, *around)
    turn = {name: fields.take(name, kind=list | dict) for name in ("tool_calls", "function_call")}
    turn["content"] = inner.take("content", "parts", "text", "generation", "refusal", kind=str | list)
    turn["content"] = turn["content"] or fields.take("response", *_TEXTS)
    turn |= {"role": "assistant", "reasoning": fields.take("reasoning_content", "reasoning", "thinking")}
    items = [item for item in fields.get("output", kind=list) or () if role_of(item) == "assistant"]
    said = joined(conversation([turn, *items]))
    if is_broken(said.all_text()):
        reading.remarks["The answer holds broken Unicode, and was left out"] += 1
        said = Message("assistant", "")
    ids = token_ids(
        fields.take("token_ids", "output_ids", kind=list) or (inner.get("stop_type") and inner.get("tokens"))
    )
    reason = Fields(inner.get("incomplete_details", kind=dict)).take("reason")
    reason = reason or fields.take("finish_reason", "stop_reason", "done_reason", "stop_type") or inner.take("status")
    usage = Fields(fields.get("usage", kind=dict), *response)
    details = Fields(usage.get("completion_tokens_details", "output_tokens_details", kind=dict))
    is_its_own = len(inner.get("choices", kind=list) or ()) < 2 and not details.get("reasoning_tokens")
    answer = Answer(
        *(said.content, said.reasoning, said.tool_calls, ids, _FINISH_REASONS.get(plain(reason or ""), reason)),
        counted_tokens=usage.get(*_TOKEN_COUNTS, kind=int) if is_its_own else None,
        retokenised=fields.get("retokenised") is True,
    )
    return answer if ids or said.all_text() else None
