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
    "--enable-log-outputs. For SGLang, give --log-requests --log-requests-level 3 --log-requests-format json."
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


def has_requests(head: str) -> bool:
    return any(_VLLM.match(line) or _SGLANG.search(line, 0, 300) for line in head.split("\n", 200)[:200])


def is_program_log(head: str) -> bool:
    lines = [line for line in head.split("\n", 200)[:200] if line.strip()]
    return 2 * sum(bool(_LOG_LINE.match(line)) for line in lines) > len(lines)


def _vllm_values(text: str) -> dict[str, Any]:
    values = {}
    for name, spelt in _VLLM_VALUE.findall(text):
        values[name] = spelt
        with suppress(ValueError, SyntaxError):
            values[name] = loads(spelt) if spelt.startswith("[") else ast.literal_eval(spelt)
    return values


def _body_of(name: object, prompt: object, bodies: deque[tuple[object, Any]]) -> dict[str, Any] | None:
    """A request's body may be logged under no id or another. It is then known by its last turn, in the prompt."""

    def is_in_prompt(body: Any) -> bool:
        texts = [text for place in places(body, "messages[*].content") for text in strings_in(place.value)]
        return bool(texts) and texts[-1].strip() in str(prompt or "")

    by_name = (entry for entry in bodies if name and entry[0] == name)
    if entry := next(by_name, None) or next((entry for entry in bodies if is_in_prompt(entry[1])), None):
        bodies.remove(entry)
    return entry[1] if entry and isinstance(entry[1], dict) else None


def _vllm_record(seen: dict[str, Any], time: str) -> dict[str, Any]:
    """It writes calls as `[tool_calls: name(arguments), ...]` in place of the text."""
    text, _, called = str(seen["output"] or "").partition("[tool_calls: ")
    calls = [ToolCall(*call).as_dict() for call in re.findall(r"([\w.-]+)\((\{.*?\})\)(?=, |\]$)", called, re.DOTALL)]
    # Tokens that a parser of calls or reasoning holds back are in no delta, so the deltas' ids may be only a part.
    ids = seen.get("output_token_ids") or (seen["delta_ids"] if seen["delta_text"] == seen["output"] else None)
    reason = None if seen["finish_reason"] == "streaming_complete" else seen["finish_reason"]
    applied = {name: seen[name] for name in _VLLM_SETTINGS.split() if seen.get(name) is not None}
    return {
        "request": (seen["body"] or {"prompt": seen.get("prompt")}) | applied,
        "response": {"content": text, "tool_calls": calls, "token_ids": ids, "finish_reason": reason},
        "prompt_token_ids": seen.get("prompt_token_ids"),
        "endpoint": "/completions",
        "started": seen["started"],
        "ended": time,
    }


def _sglang_record(event: dict[str, Any], bodies: deque[tuple[object, Any]]) -> dict[str, Any]:
    given, out = Fields(event.get("obj")), Fields(event.get("out"))
    prompt, facts = given.get("text", kind=str) or "", Fields(out.get("meta_info"))
    settings = Fields(given.get("sampling_params"))
    used = {name: settings.get(name) for name in ("max_new_tokens", *_VLLM_SETTINGS.split(), "stop", "json_schema")}
    reason = Fields(facts.get("finish_reason")).get("type")
    return {
        "request": _body_of(None, prompt, bodies) or {"prompt": prompt, **used},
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
    bodies = deque[tuple[object, Any]](maxlen=_MOST_OPEN // 10)
    reading.container = "text log"
    for number, line in enumerate(lines, start=1):
        where, record = f"line {number}", None
        if found := _SGLANG.search(line, 0, 300):
            reading.tool, event = "SGLang", loads(line[found.start() :], where)
            if str(event.get("rid")).startswith("HEALTH_CHECK"):
                reading.skipped[NO_GENERATION] += event["event"] == "request.finished"
            elif event["event"] == "request.finished":
                record = _sglang_record(event, bodies)
            elif event["event"] == "request.received.openai":
                bodies.append((None, event.get("obj")))
        elif (found := _VLLM.match(line)) and found["rest"].startswith("{"):
            bodies.append((found["id"], loads(found["rest"], where)))
        elif found:
            reading.tool, time, values = "vLLM", f"{year}-{found['time']}", _vllm_values(found["rest"])
            if (key := found["id"] if found["id"] in begun else found["id"].removesuffix("-0")) not in begun:
                body = _body_of(key, values.get("prompt"), bodies)
                begun[key] = {"started": time, "body": body, "delta_ids": [], "delta_text": ""}
            if (seen := begun[key]) and found["delta"]:
                seen["delta_ids"] += values.get("output_token_ids") or []
                seen["delta_text"] += str(values.get("output") or "")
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
    reading.skipped.update("the log has no answer to it" for _ in (*begun, *(name for name, _ in bodies if name)))
    reading.remedy = _REMEDY + ("" if reading.tool else " To take each line as a prompt, give --split line.")
