"""What a log holds about a request beside its text: settings, other fields, token ids and times."""

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Any

import msgspec

from bench.prompts.files.fields import PROMPT_FIELDS, Fields, plain, plain_names
from bench.prompts.files.reading import BadInput, Reading

_SAMPLING = "temperature top_k top_p min_p repetition_penalty presence_penalty frequency_penalty seed"
_LIMITS = "max_tokens max_completion_tokens max_output_tokens max_new_tokens n_predict num_predict max_gen_len"
SETTINGS = {plain(name): name for name in _SAMPLING.split()} | dict.fromkeys(plain_names(_LIMITS), "max_tokens")
SETTINGS[plain("repeat_penalty")] = "repetition_penalty"
_GROUPS = """sampling_params model_parameters parameters options extra_body inference_config generation_config
    additional_model_request_fields"""
GROUPS = _GROUPS.split()
API_FIELDS = plain_names("""response_format stop stop_sequences tool_choice parallel_tool_calls logit_bias
    reasoning_effort grammar json_schema structured_outputs prediction""")
STARTS = ("started", "start_time", "started_at", "timestamp", "created_at")
_ENDS = ("ended", "end_time", "ended_at", "finished_at")
_SECONDS, _MILLISECONDS = ("latency_s", "duration_s", "e2e_latency"), ("latency_ms", "duration_ms")
CONVERSATION_IDS = ("conversation_id", "session_id", "thread_id")
# What says how a request travelled, who sent it or what became of it.
OF_THE_LOG = plain_names("""id request_id custom_id run model stream stream_options url endpoint method headers
    extra_headers api_key authorization secret_fields metadata usage status status_code error cache_hit retokenised
    """) | {*map(plain, (*STARTS, *_ENDS, *_SECONDS, *_MILLISECONDS, *CONVERSATION_IDS))}
_IDS = list[Annotated[int, msgspec.Meta(ge=0, lt=2**31)]]
_LATEST = 1e11  # seconds. A larger time counts thousandths, millionths or billionths


def token_ids(value: object) -> Sequence[int]:
    try:
        return msgspec.convert(value, _IDS) if value else ()
    except (msgspec.ValidationError, UnicodeError) as error:
        raise BadInput(f"token ids must be whole numbers from 0 up ({error}). Mend or remove the record.") from None


def _number(value: object, kind: type[float]) -> float | None:
    """In a spreadsheet 0,7 and 1,024 are plain, and 1.000 is not."""
    if isinstance(value, str):
        whole = re.sub(r"[,'\s](?=\d{3}\b)", "", value).replace(".000", "?")
        value = (value.replace(",", ".") if kind is float else whole).strip()
    with suppress(msgspec.ValidationError, UnicodeError):
        return msgspec.convert(value, kind, strict=False)
    return None


def settings_of(request: Fields, reading: Reading) -> dict[str, Any]:
    """A data set may have a `temperature` of another kind, so an odd value is no error."""
    found = {}
    for name in (name for name in request.places if name in SETTINGS and request.get(name) is not None):
        own = SETTINGS[name]
        if (value := _number(request.get(name), int if own in ("top_k", "seed", "max_tokens") else float)) is None:
            reading.remarks[f"'{own}' is not a number, and was left out"] += 1
        # Servers take -1 for "no limit" and "any seed".
        elif abs(value) < math.inf and (value >= 0 or "penalty" in own or own == "top_k"):
            found[own] = max(value, 0) if own == "top_k" else value
    return found


def other_fields(request: Fields, read: Iterable[str]) -> dict[str, Any]:
    known = {*SETTINGS, *OF_THE_LOG, *PROMPT_FIELDS, *map(plain, (*GROUPS, *read))}
    known -= {"text"} if request.get("text", kind=dict | None) else set()  # the Responses API's output format
    others = (place for name, place in request.places.items() if name not in known and not name.startswith("litellm"))
    return {key: own[key] for own, key in others if own[key] not in (None, "")}


def time_of(value: object) -> float | None:
    """In Unix seconds. A time with no zone is taken as UTC."""
    if (number := _number(value, float)) is not None and 0 <= number < _LATEST * 1e9:
        return next(number / unit for unit in (1, 1e3, 1e6, 1e9) if number / unit <= _LATEST)
    with suppress(ValueError):
        moment = datetime.fromisoformat(str(value).strip().removesuffix(" UTC"))
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None


def times_of(fields: Fields) -> tuple[float | None, float | None]:
    started, ended = time_of(fields.get(*STARTS, "created")), time_of(fields.get(*_ENDS))
    seconds = _number(fields.get(*_SECONDS), float) or (_number(fields.get(*_MILLISECONDS), float) or 0) / 1e3
    if not 0 < seconds < _LATEST:
        return started, ended
    return (ended - seconds, ended) if ended is not None else (started, None if started is None else started + seconds)
