"""Convert the records of gateways, tracers and HTTP captures into plain requests and responses."""

import re
from collections.abc import Iterator
from typing import Any

from bench.prompts.files.fields import PROMPT_FIELDS, Fields, parsed, plain, plain_names, root
from bench.prompts.files.paths import places
from bench.prompts.files.reading import FAILED, NO_GENERATION, UNLOGGED, Reading, Records, Skip
from bench.prompts.files.responses import unpacked
from bench.prompts.files.settings import LOG_FIELDS
from bench.prompts.files.unused import prose_paths

_AI, _LLM, _SESSION = "attributes.gen_ai", "attributes.llm", "request_metadata.session"
_AI_TURNS = f"{_AI}.input.messages"
_SPAN = f"attributes|start_time_unix_nano span_id|context.span_id|start_time_unix_nano|{_AI}.operation.name|{_AI_TURNS}"
_LITELLM = "call_type request_id|litellm_call_id|start_time"
# For each tool: the paths that all of its records have (`a|b` means either), and what to do if it logged no text.
TOOLS = {
    "LiteLLM": (_LITELLM, "Set store_prompts_in_spend_logs: true in its general_settings."),
    "Langfuse": ("trace_id type start_time", "Export the observations with their input and output."),
    "OpenTelemetry": (_SPAN, "Have the instrumentation capture message content in spans."),
    "Bedrock": ("schema_type operation", "Turn on text delivery. A body over 100 KB lies in S3, and not in the log."),
    "HAR": ("started_date_time request", "Save the capture with its content."),
}
# Where these tools keep each part of a call. The first path that has a value is used.
_CALL_TYPE = f"""call_type operation request.url {_AI}.operation.name {_LLM}.request.type
    attributes.openinference.span.kind type"""
_REQUEST = f"""proxy_server_request.body proxy_server_request messages request.post_data.text input.input_body_json
    input {_AI_TURNS} {_AI}.prompt {_LLM}.input_messages"""
_RESPONSE = f"""response.content.text response output.output_body_json output {_AI}.output.messages {_AI}.completion
    {_AI}.output.text {_LLM}.output_messages"""
_SETTINGS = "temperature top_p top_k max_tokens seed frequency_penalty presence_penalty stop_sequences"
_BESIDE_THE_BODY = {name: f"{_AI}.request.{name}" for name in _SETTINGS.split()} | {
    "model_parameters": f"model_parameters {_LLM}.invocation_parameters",
    "system": f"{_AI}.system_instructions",
    "tools": f"{_AI}.tool.definitions {_LLM}.request.functions",
}
_FACTS = {
    "url": "request.url call_type",
    "started": "start_time_unix_nano started_date_time",
    "ended": "end_time_unix_nano",
    "duration_ms": "time output.output_body_json.metrics.latency_ms",
    "status": "level response.status status.code status.status_code",
    "error": "error_code attributes.error.type",
    "cached": "_from_cache",
    "conversation_id": f"{_AI}.conversation.id attributes.session.id {_SESSION}_id {_SESSION}",
}
_GENERATIONS = (*plain_names("completion completions responses messages chat generate generate_content generation"),)
_GENERATIONS += ("converse", "conversestream", "invokemodel", "responsestream", "llm")  # endings of call types
_EMBEDDING_FIELDS = ("input_text", "encoding_format")
_HOLDERS = plain_names("observations spans resource_spans scope_spans children trace traces data log entries")
_SIGNS = _HOLDERS | {plain(name) for marks, _ in TOOLS.values() for name in marks.split()[0].split("|")}
_ITEM = re.compile(r"(.+?)\.(\d{1,6})\.(?:message\.|tool_call\.(?:function\.)?)?(.+)")


def _flattened(value: Any) -> Any:
    """OTLP writes each value inside its type's name, and an object as a list of keys and values."""
    if not isinstance(value, list):
        return _flattened(next(iter(value.values()), None)) if isinstance(value, dict) else value
    if value and all(isinstance(item, dict) and "key" in item for item in value):
        return {str(item["key"]): _flattened(item.get("value")) for item in value}
    return [*map(_flattened, value)]


def _with_lists(attributes: dict[str, Any]) -> dict[str, Any]:
    """Tracers write a list as `name.0.role`, `name.0.content` and so on."""
    lists: dict[str, dict[int, dict[str, Any]]] = {}
    for item in filter(None, map(_ITEM.fullmatch, [*attributes])):
        lists.setdefault(item[1], {}).setdefault(int(item[2]), {})[item[3]] = attributes.pop(item[0])
    return attributes | {name: [_with_lists(items[at]) for at in sorted(items)] for name, items in lists.items()}


def _calls_in(value: Any) -> Iterator[tuple[dict[str, Any], str]]:
    """Each call, with the tool that logged it. A record may be one call, or hold a whole trace of them."""
    for record in value if isinstance(value, list) else [value]:
        if isinstance(record, dict) and not _SIGNS.isdisjoint(map(plain, record)):
            for tool, (marks, _) in TOOLS.items():
                if all(any(any(places(record, path)) for path in mark.split("|")) for mark in marks.split()):
                    yield record, tool
                    break
            yield from (call for key in record if plain(key) in _HOLDERS for call in _calls_in(parsed(record[key])))


def _as_pair(call: dict[str, Any], reading: Reading) -> dict[str, Any]:
    def at(paths: str) -> Any:
        found = (place for path in paths.split() if root(path) in fields.places for place in places({**call}, path))
        return next((place.value for place in found if place.value not in (None, "", "{}", {}, [])), None)

    attributes = (fields := Fields(call)).get("attributes", kind=dict) or _flattened(fields.get("attributes"))
    call["attributes"] = _with_lists(attributes) if isinstance(attributes, dict) else None
    body, response, kind = parsed(at(_REQUEST)), at(_RESPONSE), str(at(_CALL_TYPE) or (at(_AI_TURNS) and "chat"))
    if not plain(kind.partition("?")[0].rstrip("/")).endswith(_GENERATIONS) or Fields(body).has(*_EMBEDDING_FIELDS):
        raise Skip(FAILED if fields.get("status") == "failure" else NO_GENERATION)
    pair = {name: value for name, value in call.items() if plain(name) in LOG_FIELDS - {"metadata"}}
    pair |= {name: value for name, paths in _FACTS.items() if (value := at(paths)) is not None}
    if pair.get("status") in (2, "STATUS_CODE_ERROR") or pair.get("error"):
        raise Skip(FAILED)
    if reading.tool == "HAR":  # where text is never a bare prompt or answer
        response = {"body": parsed(unpacked(str(response)) if at("response.content.encoding") else response)}
    elif isinstance(body, str | list):
        body = {"prompt" if isinstance(body, str) else "messages": body}
    if not Fields(body).get(*PROMPT_FIELDS, "contents", kind=str | list):
        reading.remedy = TOOLS[reading.tool][1]
        raise Skip("a request of an unknown shape" if prose_paths(body) else UNLOGGED)
    body |= {name: value for name, paths in _BESIDE_THE_BODY.items() if (value := at(paths)) is not None}
    return pair | {"request": body, "response": response}


def as_pairs(records: Records, field: str | None, reading: Reading) -> Records:
    """Other records pass through unchanged, and so does any record that has the --field."""
    for where, record in records:
        is_other = isinstance(record, str) or (isinstance(record, dict) and _SIGNS.isdisjoint(map(plain, record)))
        if not (calls := [] if is_other or (field and any(places(record, field))) else [*_calls_in(record)]):
            yield where, record
        for call, reading.tool in calls:
            try:
                yield where, _as_pair(call, reading)
            except Skip as reason:
                reading.skipped[str(reason)] += 1
