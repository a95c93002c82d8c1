"""The tools whose logs are read with no flag. Each is a row of paths, which give a plain request and response."""

from base64 import b64decode
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from bench.prompts.files.fields import PROMPT_FIELDS, Fields, parsed, plain, plain_names
from bench.prompts.files.paths import places
from bench.prompts.files.reading import FAILED, NO_GENERATION, UNLOGGED, Located, Reading, Skip
from bench.prompts.files.settings import OF_THE_LOG


class Tool(NamedTuple):
    name: str
    marks: str  # fields that tell its records from others. `a|b` is either
    generation: tuple[str, str]  # the path to a call's sort, and how the sorts that write text end
    request: str  # paths to its body or its turns. The first that is filled counts, here and below
    response: str
    remedy: str  # for a log that lacks the text
    parts: dict[str, str] = {}  # of the request, where they lie outside its body
    beside: dict[str, str] = {}  # facts of the call, where they lack their usual names
    within: str = ""  # the path to its calls, where a record holds several


_OTEL = "attributes.gen_ai"
_OTEL_SETTINGS = "temperature top_p top_k max_tokens seed frequency_penalty presence_penalty stop_sequences"
TOOLS = (
    Tool(
        "LiteLLM",
        marks="call_type request_id|litellm_call_id|start_time",
        generation=("call_type", "completion responses messages generate_content"),
        request="proxy_server_request.body proxy_server_request messages",
        response="response",
        parts={"model_parameters": "model_parameters"},
        beside={"endpoint": "call_type"},
        remedy="Set store_prompts_in_spend_logs: true in its general_settings.",
    ),
    Tool(
        "Langfuse",
        marks="trace_id type start_time",
        generation=("type", "generation"),
        request="input",
        response="output",
        parts={"model_parameters": "model_parameters"},
        beside={"status": "level"},
        remedy="Export the observations with their input and output.",
    ),
    Tool(
        "OpenTelemetry",
        marks="resource_spans",
        within="resource_spans[*].scope_spans[*].spans[*]",
        generation=(f"{_OTEL}.operation.name", "chat text_completion generate_content"),
        request=f"{_OTEL}.input.messages",
        response=f"{_OTEL}.output.messages",
        parts={"system": f"{_OTEL}.system_instructions", "tools": f"{_OTEL}.tool.definitions"}
        | {name: f"{_OTEL}.request.{name}" for name in _OTEL_SETTINGS.split()},
        beside={"started": "start_time_unix_nano", "ended": "end_time_unix_nano", "error": "attributes.error.type"}
        | {"span_status": "status.code", "conversation_id": f"{_OTEL}.conversation.id attributes.session.id"},
        remedy="Have the instrumentation capture message content in spans.",
    ),
    Tool(
        "Bedrock",
        marks="schema_type operation",
        generation=("operation", "converse stream invoke_model"),
        request="input.input_body_json",
        response="output.output_body_json",
        beside={"error": "error_code", "latency_ms": "output.output_body_json.metrics.latency_ms"}
        | {"conversation_id": "request_metadata.session_id request_metadata.session"},
        remedy="Turn on text delivery. A body over 100 KB lies in S3, and not in the log.",
    ),
    Tool(
        "HAR",
        marks="started_date_time request",
        generation=("request.url", "completions completion messages responses chat generate generate_content"),
        request="request.post_data.text",
        response="response.content.text",
        beside={"started": "started_date_time", "duration_ms": "time", "status": "response.status"}
        | {"url": "request.url", "cached": "_from_cache", "encoding": "response.content.encoding"},
        remedy="Save the capture with its content.",
    ),
)
_MARKS = {plain(tool.marks.split()[0]) for tool in TOOLS}


def _at(record: dict[str, Any], paths: str) -> Any:
    values = (place.value for path in paths.split() for place in places(record, path))
    return next((value for value in values if value not in (None, "", "{}", {}, [])), None)


def _flattened(value: Any) -> Any:
    """OTLP writes each value inside its type's name, and an object as a list of keys and values."""
    if isinstance(value, list):
        is_object = value and all(isinstance(own, dict) and "key" in own for own in value)
        return (
            {str(own["key"]): _flattened(own.get("value")) for own in value} if is_object else [*map(_flattened, value)]
        )
    return _flattened(next(iter(value.values()), None)) if isinstance(value, dict) else value


def tool_of(record: dict[str, Any]) -> Tool | None:
    fields = Fields(record)
    return next((tool for tool in TOOLS if all(fields.has(*own.split("|")) for own in tool.marks.split())), None)


def _as_pair(call: dict[str, Any], tool: Tool, reading: Reading) -> dict[str, Any]:
    path, endings = tool.generation
    if not plain(str(_at(call, path)).partition("?")[0].rstrip("/")).endswith(tuple(plain_names(endings))):
        raise Skip(FAILED if Fields(call).get("status") == "failure" else NO_GENERATION)
    pair = {name: value for name, value in call.items() if plain(name) in OF_THE_LOG - {"metadata"}}
    pair |= {name: value for name, paths in tool.beside.items() if (value := _at(call, paths)) is not None}
    body, response = parsed(given := _at(call, tool.request)), _at(call, tool.response)
    if pair.pop("span_status", None) in (2, "STATUS_CODE_ERROR"):
        raise Skip(FAILED)
    if pair.pop("encoding", None) == "base64":
        response = b64decode(str(response) + "==").decode(errors="surrogateescape")
    if isinstance(body, dict) and Fields(body).has("input_text", "encoding_format"):
        raise Skip(NO_GENERATION)
    if not isinstance(body, dict) or not Fields(body).has(*PROMPT_FIELDS, "contents"):
        body = {"messages": body} if isinstance(body, list) else {"prompt": given if isinstance(given, str) else None}
    body |= {name: value for name, paths in tool.parts.items() if (value := _at(call, paths)) is not None}
    if not Fields(body).get(*PROMPT_FIELDS, "contents") and not Fields(pair).get("error", "error_code"):
        reading.remedy = tool.remedy
        raise Skip(UNLOGGED)
    return pair | {"request": body, "response": response}


def as_pairs(records: Iterable[Located], reading: Reading) -> Iterator[Located]:
    """Other records pass as they are."""
    for where, record in records:
        if not (tool := isinstance(record, dict) and _MARKS.intersection(map(plain, record)) and tool_of(record)):
            yield where, record
            continue
        reading.tool = tool.name
        for call in [place.value for place in places(record, tool.within)] if tool.within else [record]:
            try:
                call = {**call, "attributes": _flattened(call.get("attributes"))} if isinstance(call, dict) else {}
                yield where, _as_pair(call, tool, reading)
            except Skip as reason:
                reading.skipped[str(reason)] += 1
