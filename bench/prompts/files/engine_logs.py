"""Requests from the text logs of vLLM and SGLang, which spread each over several lines."""

import ast
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from bench.prompts.files.fields import Fields, loads
from bench.prompts.files.paths import places, strings_in
from bench.prompts.files.reading import CUT, FAILED, NO_GENERATION, UNLOGGED, BadInput, Located, Reading
from bench.prompts.prompt import ToolCall

_REMEDY = (
    "This is a program's log. For vLLM, set VLLM_LOGGING_LEVEL=DEBUG and give --enable-log-requests "
    "--enable-log-outputs. For SGLang, give --log-requests --log-requests-level 3 --log-requests-format json. "
    "To take each line as a prompt, give --split line."
)
_LOG_LINE = re.compile(
    r"[\[(]?(\d{4}[-/])?\d\d[-/]\d\d[ T]\d\d:\d\d:\d\d"
    r"|\S{0,30}( pid=\d+\)\S*)? ?\[?(INFO|DEBUG|WARNING|ERROR)\b[]:]?\s+[\[\d]"
    r"|(srv|slot) +\w+:|(llama|ggml|common|load)_\w+:|print_info:|time=\d{4}-|\[GIN\]|[\d.]{10,} [IWED] "
)
_VLLM = re.compile(
    r"(?:[^{}\",]{0,150} )?(?:DEBUG|INFO)\S* (?P<time>\d\d-\d\d \d\d:\d\d:\d\d)\S* \[[\w./]+:\d+\] "
    r"(?:Request|Received request|Generated response) "
    r"(?:chatcmpl-|cmpl-)?(?P<id>[^\s:]+)(?P<delta> \(streaming delta\))?[^:]*: (?P<rest>.*)"
)
_TEXT = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_VLLM_VALUE = re.compile(rf"(\w+)(?:: |=)({_TEXT}|\[[\d, ]*\]|(?!\w+\()[\w.-]+)")
_VLLM_SETTINGS = "temperature top_p top_k min_p max_tokens seed presence_penalty frequency_penalty repetition_penalty"
_SGLANG = re.compile(r'\{"timestamp": "[^"]*", "event": "request\.')
_LEAST_CUT = 32  # a short text, such as a number, may well have a token for each character
_MOST_OPEN = 10_000  # requests that wait for their end


def is_program_log(head: str) -> bool:
    lines = [line for line in head.split("\n")[:200] if line.strip()]
    has_requests = any(_VLLM.match(line) or _SGLANG.search(line, 0, 300) for line in lines)
    return has_requests or 2 * sum(bool(_LOG_LINE.match(line)) for line in lines) > len(lines)


def _vllm_values(text: str) -> dict[str, Any]:
    values = {}
    for name, spelt in _VLLM_VALUE.findall(text):
        values[name] = spelt
        with suppress(ValueError, SyntaxError):
            values[name] = loads(spelt) if spelt.startswith("[") else ast.literal_eval(spelt)
    return values


def _vllm_record(seen: dict[str, Any], time: str) -> dict[str, Any]:
    """It writes calls as `[tool_calls: name(arguments), ...]` in place of the text."""
    text, _, called = str(seen["output"] or "").partition("[tool_calls: ")
    calls = [ToolCall(*own).as_dict() for own in re.findall(r"([\w.-]+)\((\{.*?\})\)(?=, |\]$)", called, re.DOTALL)]
    ids = seen.get("output_token_ids") or seen.get("streamed")
    reason = None if seen["finish_reason"] == "streaming_complete" else seen["finish_reason"]
    settings = {name: seen[name] for name in _VLLM_SETTINGS.split() if name in seen}
    return {
        "request": seen.get("body") or {"prompt": seen.get("prompt"), **settings},
        "response": {"content": text, "tool_calls": calls, "token_ids": ids, "finish_reason": reason},
        "prompt_token_ids": seen.get("prompt_token_ids"),
        "endpoint": "/completions",
        "started": seen["started"],
        "ended": time,
    }


def _sglang_record(event: dict[str, Any], bodies: deque[Any]) -> dict[str, Any]:
    """An OpenAI request is logged with no id, so it is known by its turns being in the rendered prompt."""

    def is_in_prompt(body: Any) -> bool:
        texts = [own for place in places(body, "messages[*].content") for own in strings_in(place.value)]
        return bool(texts) and str(texts[-1]).strip() in prompt

    given, out = Fields(event.get("obj")), Fields(event.get("out"))
    prompt, facts = given.get("text", kind=str) or "", Fields(out.get("meta_info"))
    if (body := next(filter(is_in_prompt, bodies), None)) is not None:
        bodies.remove(body)
    settings = Fields(given.get("sampling_params"))
    used = {name: settings.get(name) for name in ("max_new_tokens", *_VLLM_SETTINGS.split(), "stop", "json_schema")}
    reason = Fields(facts.get("finish_reason")).get("type")
    return {
        "request": body or {"prompt": prompt, **used},
        "response": {"content": out.get("text"), "token_ids": out.get("output_ids"), "finish_reason": reason},
        "prompt_token_ids": given.get("input_ids"),
        "endpoint": "/completions",
        "conversation_id": Fields(given.get("session_params")).get("id"),
        "ended": event["timestamp"],
        "latency_s": facts.get("e2e_latency"),
    }


def _fault(record: dict[str, Any]) -> str | None:
    if isinstance(record["prompt_token_ids"], str) or isinstance(record["response"]["token_ids"], str):
        return CUT  # SGLang's level 2 writes a long list as text, with its middle left out
    texts = Fields(record["request"]).get("prompt", kind=str), record["response"]["content"]
    for text, ids in zip(texts, (record["prompt_token_ids"], record["response"]["token_ids"]), strict=True):
        if isinstance(text, str) and isinstance(ids, list) and len(text) == len(ids) >= _LEAST_CUT and text.isascii():
            return CUT  # vLLM's --max-log-len keeps as many characters as ids, and leaves no mark
    return None if record["prompt_token_ids"] or Fields(record["request"]).get("prompt", "messages") else UNLOGGED


def engine_records(lines: Iterable[str], year: int, reading: Reading) -> Iterator[Located]:
    """In the order in which they ended. vLLM's times have no year."""
    begun: dict[str, dict[str, Any]] = {}
    bodies: deque[Any] = deque(maxlen=_MOST_OPEN // 10)
    reading.container, reading.remedy = "text log", _REMEDY
    for number, line in enumerate(lines, start=1):
        where, record = f"line {number}", None
        if found := _SGLANG.search(line, 0, 300):
            reading.tool, event = "SGLang", loads(line[found.start() :], where)
            if str(event.get("rid")).startswith("HEALTH_CHECK"):
                reading.skipped[NO_GENERATION] += event["event"] == "request.finished"
            elif event["event"] == "request.finished":
                record = _sglang_record(event, bodies)
            elif event["event"] == "request.received.openai":
                bodies.append(event.get("obj"))
        elif found := _VLLM.match(line):
            reading.tool, time, rest = "vLLM", f"{year}-{found['time']}", found["rest"]
            key = own if (own := found["id"]) in begun else own.removesuffix("-0")
            seen = begun.setdefault(key, {"started": time, "streamed": []})
            values = {"body": loads(rest, where)} if rest.startswith("{") else _vllm_values(rest)
            if found["delta"]:
                seen["streamed"] += values.get("output_token_ids") or []
            elif "output" not in values:
                seen.update(values)
            elif "finish_reason" in values:
                record = _vllm_record(begun.pop(key) | values, time)
            else:
                raise BadInput("the line is cut short. Remove it.", where)
            if len(begun) > _MOST_OPEN:
                reading.skipped[FAILED] += bool(begun.pop(next(iter(begun))))
        elif line.strip():
            reading.skipped["another line of the log"] += 1
        if record and (fault := _fault(record)):
            reading.skipped[fault] += 1
        elif record:
            yield where, record
    reading.skipped.update("the log has no answer to it" for _ in begun)
