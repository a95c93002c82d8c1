"""What a log holds beside the prompt: the request's settings, token ids and the answer."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any

import msgspec

from bench.prompts.files.conversations import conversation, joined
from bench.prompts.files.fields import Fields, is_broken, loads
from bench.prompts.files.reading import BadInput, Reading, Skip
from bench.prompts.files.streams import whole_response
from bench.prompts.prompt import Answer, Message

_SAMPLING = "temperature top_k top_p min_p repetition_penalty presence_penalty frequency_penalty seed"
_LIMITS = "max_tokens max_completion_tokens max_output_tokens max_new_tokens n_predict num_predict"
SETTINGS = {name: name for name in _SAMPLING.split()} | dict.fromkeys(_LIMITS.split(), "max_tokens")
SETTINGS["repeat_penalty"] = "repetition_penalty"
ANSWERS = {"response", "response_body", "result", "choices", "output", "completion", "answer", "token_ids"}
_FINISH_REASONS = {
    **dict.fromkeys(("end_turn", "stop_sequence", "eos", "word", "completed"), "stop"),
    **dict.fromkeys(("max_tokens", "max_output_tokens", "limit", "model_context_window_exceeded"), "length"),
    "tool_use": "tool_calls",
}
_RESPONSES = ("response", "response_body", "result")
_BODY_AS_TEXT = re.compile(r'\s*\{(.*"(choices|usage)":|\s*"error":\s*\{\s*"(message|type|code)")', re.DOTALL)
_STATUSES = ("status", "status_code", "statuscode", "http_status", "response_status", "response_code")
_FAILED = re.compile(r"[45]\d\d(\.0| \D+)?|fail(ed|ure)|error(ed)?", re.IGNORECASE)
_ERROR_PAGE = re.compile(r"\s*<(!doctype|html).{0,2000}?<(title|h1)>[^<]*\b(50[0234]|429)\b", re.IGNORECASE | re.DOTALL)
_TOKEN_COUNTS = ("completion_tokens", "output_tokens", "eval_count", "tokens_predicted")
_OUTPUT_ITEMS = ("message", "reasoning", "function_call", "custom_tool_call")
_SILENCE = Message("assistant", "")
_IDS = list[Annotated[int, msgspec.Meta(ge=0, lt=2**31)]]


def token_ids(value: object) -> Sequence[int]:
    try:
        return msgspec.convert(value, _IDS) if value else ()
    except (msgspec.ValidationError, UnicodeError) as error:
        raise BadInput(f"token ids must be whole numbers from 0 up ({error}). Mend or remove the record.") from None


def settings_of(request: Fields, reading: Reading) -> dict[str, Any]:
    """A data set may have a `temperature` of another kind, so an odd value is no error."""
    found = {}
    for name in (name for name in request.places if name in SETTINGS and request.get(name) is not None):
        own = SETTINGS[name]
        kind = int if own in ("top_k", "seed", "max_tokens") else float
        if isinstance(value := request.get(name), str):  # in a spreadsheet, 0,7 is plain and 1.000 is not
            value = value.strip().replace(",", ".") if kind is float else value.strip().replace(".000", "?")
        try:
            value = msgspec.convert(value, kind, strict=False)
        except (msgspec.ValidationError, UnicodeError):
            reading.remarks[f"'{name}' is not a number, and was left out"] += 1
            continue
        # Servers take -1 for "no limit" and "any seed".
        if abs(value) < math.inf and (value >= 0 or "penalty" in own or own == "top_k"):
            found[own] = max(value, 0) if own == "top_k" else value
    return found


def _unwrap(holder: Fields, *names: str) -> None:
    """Make an object of a body that was kept as text, or as a stream of events."""
    for own, key in (holder.places[name] for name in names if name in holder.places):
        if (whole := whole_response(own[key])) is not None:
            own[key] = whole
        elif isinstance(own[key], str) and _BODY_AS_TEXT.match(own[key]):
            with suppress(BadInput):
                own[key] = loads(own[key])


def _has_failed(layer: Fields) -> bool:
    """Whatever such a record holds in the answer's place, no model wrote it."""
    statuses = (str(layer.get(name)) for name in _STATUSES)
    page = layer.get(*_RESPONSES, "body", kind=str) or ""
    return any(map(_FAILED.fullmatch, statuses)) or bool(_ERROR_PAGE.match(page))


def response_of(record: dict[str, Any], place: int) -> list[Any]:
    """The objects that make up the response, innermost first. `place` picks one of several choices."""
    top = Fields(record)
    _unwrap(top, *_RESPONSES, "output", "completion", "answer")
    response = top.get(*_RESPONSES) or top.get("output", "completion", "answer")
    if isinstance(response, dict) and not top.get(*_RESPONSES) and not Fields(response).get("choices", "content"):
        response = None  # a data set's own structure
    if _has_failed(top) or _has_failed(Fields(response)):
        raise Skip("a request that failed")
    _unwrap(Fields(response), "body", "text", "content")
    layers: list[Any] = [response if isinstance(response, dict) else {"choices": top.get("choices")}]
    layers.insert(0, Fields(*layers).get("body", "text", "content", kind=dict))
    choices = Fields(*layers).get("choices", kind=list) or []
    choice = choices[place] if place < len(choices) else None
    if isinstance(response, dict) or Fields(choice).places.keys() & {"message", "finish_reason"}:  # not a quiz
        layers.insert(0, choice)
    return [Fields(*layers).get("message", kind=dict), *layers]


def answer_of(response: list[Any], record: dict[str, Any], last: list[Message], reading: Reading) -> Answer | None:
    """From the response, or else from the assistant's turns that close the conversation."""
    inner, fields = Fields(*response), Fields(*response, record if response else None)
    turn = {name: fields.take(name, kind=list | dict) for name in ("tool_calls", "function_call")}
    turn["content"] = inner.take("content", "text", "refusal", kind=str | list)
    turn["content"] = turn["content"] or fields.take("response", "output", "completion", "answer")
    turn |= {"role": "assistant", "reasoning": fields.take("reasoning_content", "reasoning", "thinking")}
    items = [item for item in fields.get("output", kind=list) or () if Fields(item).get("type") in _OUTPUT_ITEMS]
    said = joined(conversation([turn, *items]) if response else [])
    if said == _SILENCE:
        said = joined([turn for turn in last if turn.role == "assistant"])
    if any(turn.content not in said.content for turn in last):
        reading.remarks["A turn after the last question was left out"] += 1
    if is_broken(said.all_text()):
        reading.remarks["The answer holds broken Unicode, and was left out"] += 1
        said = _SILENCE
    ids = token_ids(
        fields.take("token_ids", "output_ids", kind=list) or (inner.get("stop_type") and inner.get("tokens"))
    )
    reason = Fields(inner.get("incomplete_details", kind=dict)).take("reason")
    reason = reason or fields.take("finish_reason", "stop_reason", "done_reason", "stop_type") or inner.take("status")
    count = Fields(fields.get("usage", kind=dict), *response).get(*_TOKEN_COUNTS, kind=int)
    details = Fields(fields.get("usage", kind=dict)).get(
        "completion_tokens_details", "output_tokens_details", kind=dict
    )
    is_its_own = len(inner.get("choices", kind=list) or ()) < 2 and not Fields(details).get("reasoning_tokens")
    answer = Answer(
        *(said.content, said.reasoning, said.tool_calls, ids, _FINISH_REASONS.get(reason, reason)),
        counted_tokens=count if is_its_own else None,
        retokenised=fields.get("retokenised") is True,
    )
    return answer if ids or said != _SILENCE else None
