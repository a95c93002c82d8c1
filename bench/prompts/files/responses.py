"""Read the answers in a logged response, and skip calls that failed, were cached or generated no text."""

import re
import zlib
from base64 import b64decode
from typing import Any

from bench.prompts.files.conversations import are_parts, messages_of, role_of, speaker, with_parts
from bench.prompts.files.fields import Fields, parsed, plain, plain_names
from bench.prompts.files.reading import FAILED, MAX_RECORD_CHARS, NO_GENERATION, Reading, Skip
from bench.prompts.files.settings import token_ids
from bench.prompts.files.streams import whole_response
from bench.prompts.prompt import Answer, joined

_RESPONSES, _TEXTS = ("response", "response_body", "result"), ("output", "completion", "answer")
_PLAIN, NAMES = plain_names((*_RESPONSES, *_TEXTS)), plain_names((*_RESPONSES, *_TEXTS, "choices", "token_ids"))
_DETAILS = plain_names("""tool_calls function_call reasoning_content reasoning thinking token_ids output_ids usage
    finish_reason stop_reason done_reason stop_type retokenised""")  # which a record may have beside an answer's text
_INNER = ("body", "message", "output", "content", "text")
_FINISH_REASONS = dict.fromkeys(plain_names("stop end_turn stop_sequence eos word completed"), "stop")
_FINISH_REASONS |= dict.fromkeys(plain_names("max_tokens max_output_tokens limit"), "length")
_FINISH_REASONS |= {"modelcontextwindowexceeded": "length", "tooluse": "tool_calls", "toolcall": "tool_calls"}
# A model's answer may be JSON too, so a response body is recognised by the API's keys, in JSON or in Python's repr.
_BODY_AS_TEXT = re.compile(
    r"""[\s\[]*(\{|\w+\((?=\w+=))(.*?["' ])?((choices|candidates|generations)\W+[\s\[]*(\{|\w+\()|usage\w*["']: ?\{"""
    r"""|(role|type)["']?[:=]\s*["'](assistant|model|ai)["']|(finish|stop|done)_?reason["']|additional_kwargs"""
    r"""|generated_text["']|eval_count["']|error":\s*\{\s*"(message|type|code)")""",
    re.DOTALL | re.IGNORECASE,
)
_STATUSES = plain_names("status status_code http_status response_status response_code finish_reason")
_FAILED = re.compile(r"[45]\d\d(\.0| \D+)?|fail(ed|ure)|error(ed)?|abort", re.IGNORECASE)
_ERROR_PAGE = re.compile(r"\s*<(!doctype|html).{0,2000}?<(title|h1)>[^<]*\b(50[0234]|429)\b", re.IGNORECASE | re.DOTALL)
_KINDS, _LOG_KINDS = plain_names("call_type run_type model object"), plain_names("url endpoint path type operation")
_OTHER_CALLS = re.compile(  # matched against "name value"
    r"^(url|endpoint|path) .*/(v1|api)/(embed|rerank|moderation|image|audio|model|tokenize|messages/count)"
    r"|^calltype a?(embed|rerank|moderation|transcription|speech|image_)|^runtype (?!llm)|^model .*embed|^object list"
    r"|^(type|operation) (embeddings?|EMBEDDING|SPAN|EVENT|TOOL|AGENT|CHAIN|RETRIEVER)$"
)
SIGNS = _STATUSES | _KINDS | _LOG_KINDS | plain_names("error error_code cache_hit cached from_cache response result")
_TOKEN_COUNTS = ("completion_tokens", "output_tokens", "eval_count", "tokens_predicted")


def unpacked(text: str) -> str:
    """A capture's bytes, as base64, whole or in a list of pieces, and perhaps gzipped."""
    try:
        data = b"".join(b64decode(f"{piece}==") for piece in text.split(","))
        return (zlib.decompressobj(47).decompress(data, MAX_RECORD_CHARS) if data[:1] in b"\x1fx" else data).decode()
    except (ValueError, zlib.error):
        return text


def _body(value: Any) -> Any:
    """Parses a response body that was logged as text or as a stream of events."""
    if is_packed := isinstance(value, str) and value.startswith(("H4sI", '["H4sI', "eyJ")):  # gzip or JSON, in base64
        value = unpacked(value)
    if (whole := whole_response(value)) is not None:
        return whole
    if isinstance(value, str) and (is_packed or _BODY_AS_TEXT.match(value)):
        value = {"unread": value} if isinstance(parsed(value), str) else parsed(value)
    if isinstance(value, list) and value and all(role_of(turn) == "assistant" for turn in value):
        are_choices = all(Fields(turn).has("finish_reason") for turn in value)
        return {"choices": value} if are_choices else {"output": value}
    return {"parts": value} if are_parts(value) else value


def inwards(layer: Any) -> list[Any]:
    """The object and those nested in it, the innermost first."""
    fields = Fields(layer)
    for holder, key in (fields.places[name] for name in ("body", "text", "content") if name in fields.places):
        holder[key] = holder[key] if speaker(layer) or fields.has("index", "finish_reason") else _body(holder[key])
    return [*inwards(inner), layer] if (inner := fields.get(*_INNER, kind=dict | None)) else [layer]


def response_of(around: Fields) -> list[Any]:
    """The objects that make up the response, the innermost first."""
    for holder, key in map(around.places.__getitem__, _PLAIN.intersection(around.places)):
        holder[key] = _body(holder[key])
    if isinstance(response := around.get(*_RESPONSES, *_TEXTS), dict | list):
        is_body = around.get(*_RESPONSES) or Fields(response).has("choices", "candidates", "parts", *_INNER[1:4])
        if is_body or around.get("output", "completion"):  # and not a data set's answer
            return inwards(response) if is_body and isinstance(response, dict) else [{"unread": response}]
    choices = around.get("choices", kind=list)  # a quiz has `choices` too
    return [{"choices": choices}] if choices and Fields(choices[0]).has("message", "finish_reason") else []


def require_generation(around: Fields, response: list[Any], is_log: bool) -> None:
    """Raises `Skip` unless a model generated text. In a data set, `error` or `url` may be ordinary data."""
    is_call = is_log or not NAMES.isdisjoint(around.places)
    names = _KINDS | _LOG_KINDS if is_log or around.has("input") else _KINDS
    for layer in (around, *map(Fields, response)) if is_call or around.has("model", "call_type", "run_type") else ():
        statuses = [str(layer.get(name)) for name in _STATUSES.intersection(layer.places) if is_call]
        error = is_call and layer.get("error", "error_code", kind=object if is_log or layer is not around else dict)
        page = layer.get(*_RESPONSES, "body", kind=str) or ""
        if error or any(map(_FAILED.fullmatch, statuses)) or _ERROR_PAGE.match(page):
            raise Skip(FAILED)
        if str(layer.get("cache_hit", "cached", "from_cache")).casefold() in ("true", "1", "disk", "memory"):
            raise Skip("served from a cache")
        kinds = [f"{name} {value}" for name in names.intersection(layer.places) if (value := layer.get(name, kind=str))]
        if any(map(_OTHER_CALLS.search, kinds)) or (layer is not around and layer.has("embedding", "embeddings")):
            raise Skip(NO_GENERATION)


def answer_of(response: list[Any], fields: Fields, reading: Reading) -> Answer | None:
    """`fields` looks in the response first, and then in the record around it."""
    if not response and (_DETAILS.isdisjoint(fields.places) or NAMES.isdisjoint(fields.places)):
        text = fields.take("response", *_TEXTS)
        return Answer.of(with_parts("assistant", text)[-1]) if text else None
    inner = Fields(*response)
    turn = {name: fields.take(name, kind=list | dict) for name in ("tool_calls", "function_call", "additional_kwargs")}
    text = inner.take("content", "parts", "text", "generation", "generated_text", "refusal", kind=str | list)
    turn |= {"content": text or fields.take("response", *_TEXTS), "role": inner.get("role") or "assistant"}
    turn |= {"reasoning": fields.take("reasoning_content", "reasoning", "thinking")}
    items = [item for item in (turn, *(fields.get("output", kind=list) or ())) if role_of(item) == "assistant"]
    merged = joined([message for item in items for message in messages_of(item) if message.role == "assistant"])
    ids = fields.take("token_ids", "output_ids", kind=list) or (inner.get("stop_type") and inner.get("tokens"))
    if not (ids or merged.all_text()):
        if inner.places.keys() - {"type"}:  # an expired batch request has only that field
            reading.remarks["The response is empty or has an unknown shape, so it gave no answer"] += 1
        return None
    reason = Fields(inner.get("incomplete_details", kind=dict)).take("reason")
    reason = reason or fields.take("finish_reason", "stop_reason", "done_reason", "stop_type") or inner.take("status")
    usage = Fields(fields.get("usage", kind=dict), *response)
    details = Fields(usage.get("completion_tokens_details", "output_tokens_details", kind=dict))
    is_shared = len(inner.get("choices", kind=list) or ()) > 1 or details.get("reasoning_tokens")
    reason, is_retokenised = _FINISH_REASONS.get(plain(reason or ""), reason), fields.get("retokenised") is True
    counted = None if is_shared else usage.get(*_TOKEN_COUNTS, kind=int)
    return Answer(merged.content, merged.reasoning, merged.tool_calls, token_ids(ids), reason, counted, is_retokenised)
