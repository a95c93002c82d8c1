"""What a log holds about a request beside its text: settings, token ids and times."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Any
from unicodedata import normalize

import msgspec

from bench.prompts.files.fields import Fields, plain, plain_names
from bench.prompts.files.reading import BadInput, Reading

_SAMPLING = "temperature top_k top_p min_p repetition_penalty presence_penalty frequency_penalty seed"
_LIMITS = "max_tokens max_completion_tokens max_output_tokens max_new_tokens n_predict num_predict max_gen_len"
SETTINGS = {plain(name): name for name in _SAMPLING.split()} | dict.fromkeys(plain_names(_LIMITS), "max_tokens")
SETTINGS[plain("repeat_penalty")] = "repetition_penalty"
GROUPS = plain_names("""sampling_params model_parameters parameters options extra_body inference_config
    generation_config additional_model_request_fields""")
API_FIELDS = plain_names("""response_format stop stop_sequences tool_choice parallel_tool_calls logit_bias
    reasoning_effort grammar json_schema structured_outputs prediction""")
STARTS = ("started", "start_time", "started_at", "timestamp", "created_at")
_ENDS = ("ended", "end_time", "ended_at", "finished_at")
_SECONDS, _MILLISECONDS = ("latency_s", "duration_s", "e2e_latency"), ("latency_ms", "duration_ms")
CONVERSATION_IDS = ("conversation_id", "session_id", "thread_id")
# Fields about a request's transport, sender or outcome. They are never sent on to a server.
LOG_FIELDS = plain_names("""id request_id custom_id run model stream stream_options url endpoint method headers
    extra_headers api_key authorization secret_fields metadata usage status status_code error cache_hit retokenised
    """) | plain_names((*STARTS, *_ENDS, *_SECONDS, *_MILLISECONDS, *CONVERSATION_IDS))
_IDS = list[Annotated[int, msgspec.Meta(ge=0, lt=2**31)]]
_EARLIEST, _LATEST = 946_684_800, 4_102_444_800  # the years 2000 and 2100
_LONGEST_LOG = 30_000  # seconds, where times count from a log's start. A larger number may be a spreadsheet's date
_GROUPED = re.compile(r"[1-9]\d{0,2}((?:[,.'\s]\d{3})+)([.,]\d+)?")


def token_ids(value: object) -> Sequence[int]:
    try:
        return msgspec.convert(value, _IDS) if value else ()
    except (msgspec.ValidationError, UnicodeError) as error:
        raise BadInput(f"token ids must be whole numbers from 0 up ({error}). Fix or remove the record.") from None


def _number(value: object, kind: type[float]) -> float | None:
    """Also reads "0,7" and "1 024". For an int, "1,024" and "1.024" are 1024, but "1.000" is ambiguous."""
    if isinstance(value, str):
        value = normalize("NFKC", value if kind is float else value.replace(".000", "?")).strip()
        if (grouped := _GROUPED.fullmatch(value)) and not (kind is float and re.fullmatch(r"\d+[.,]\d+", value)):
            value = value.replace(grouped[1][0], "")
        value = value.replace(",", ".") if kind is float else value
    with suppress(msgspec.ValidationError, UnicodeError):
        return msgspec.convert(value, kind, strict=False)
    return None


def settings_of(request: Fields, reading: Reading) -> dict[str, Any]:
    """In a data set, `temperature` may mean something else, so an odd value gets a note and not an error."""
    found = {}
    for name in filter(SETTINGS.__contains__, request.places):
        setting, given = SETTINGS[name], request.get(name)
        if (value := _number(given, int if setting in ("top_k", "seed", "max_tokens") else float)) is None:
            reading.remarks.update([] if given is None else [f"'{setting}' is not a number, and was left out"])
        # Servers take -1 for "no limit" and "any seed".
        elif abs(value) < math.inf and (value >= 0 or "penalty" in setting or setting == "top_k"):
            found[setting] = max(value, 0) if setting == "top_k" else value
    return found


def time_of(value: object) -> float | None:
    """In Unix seconds. A time with no zone is taken as UTC. A spreadsheet's 1.78E+09 has lost its digits."""
    if (number := _number(value, float)) is not None and "E+" not in str(value):
        times = (number / unit for unit in (1, 1e3, 1e6, 1e9) if _EARLIEST <= number / unit < _LATEST)
        return next(times, number if 0 <= number < _LONGEST_LOG else None)
    with suppress(ValueError):
        text = re.sub(r"^(\d\d)\.(\d\d)\.(\d{4})", r"\3-\2-\1", str(value).strip().removesuffix(" UTC"))
        moment = datetime.fromisoformat(text.replace("/", "-"))  # 01/02/2026 could be either month, and fails
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None


def _from_milliseconds(given: object, reading: Reading) -> float | None:
    """In seconds. "2,500" is 2,500 ms, as no answer takes 2.5 ms, but "812,345" is ambiguous and gives None.

    A CSV file with semicolons has decimal commas, so there the thousands separator is a full stop.
    """
    thousands, text = "." if "semicolons" in reading.container else ",", str(given).removesuffix("ms").strip()
    if found := re.fullmatch(rf"([1-9]\d?\d?)([,{thousands}])(\d{{3}})", text):
        text = found[1] + found[3] if found[2] == thousands and len(found[1]) < 3 else ""
    return (milliseconds := _number(text, float)) and milliseconds / 1e3


def times_of(fields: Fields, reading: Reading) -> dict[str, float | None]:
    start, end, duration = fields.get(*STARTS), fields.get(*_ENDS), fields.get(*_SECONDS, *_MILLISECONDS)
    started, ended = (given and time_of(given) for given in (fields.get("created") if start is None else start, end))
    seconds = duration and (
        _number(duration, float) if fields.get(*_SECONDS) else _from_milliseconds(duration, reading)
    )
    if (start and started is None) or (end and ended is None):
        reading.remarks["The time is neither ISO 8601 nor Unix time, and was left out"] += 1
    if duration and seconds is None:
        reading.remarks["The duration is not a plain number, so the time that it gives was left out"] += 1
    if seconds and 0 < seconds < _LATEST:
        started, ended = (ended - seconds, ended) if ended else (started, started is not None and started + seconds)
    return {"started": started, "ended": ended or None}
