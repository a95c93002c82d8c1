"""Requests from the text logs of vLLM and SGLang, which spread each over several lines."""

import ast
import re
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from bench.prompts.files.fields import Fields, loads
from bench.prompts.files.paths import places, strings_in
from bench.prompts.files.reading import CUT, FAILED, NO_GENERATION, UNLOGGED, BadInput, Reading, Records

_REMEDY = """This is a program's log. For vLLM, set VLLM_LOGGING_LEVEL=DEBUG and give --enable-log-requests \
--enable-log-outputs. For SGLang, give --log-requests --log-requests-level 3 --log-requests-format json."""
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
_SETTINGS = """temperature top_p top_k min_p seed presence_penalty frequency_penalty repetition_penalty max_tokens
    max_new_tokens"""
_SGLANG = re.compile(r'\{"timestamp": "[^"]*", "event": "request\.')
_Pair = dict[str, Any] | str  # a request with its response, or the reason for skipping it
_LEAST_CUT = 32  # characters. A shorter text, such as a number, may really have a token for each
_MOST_OPEN = 10_000  # requests whose last line has not been seen yet


def is_program_log(head: str, is_json: bool) -> bool:
    lines = [line for line in head.split("\n", 200)[:200] if line.strip()]
    has_requests = any(_VLLM.match(line) or _SGLANG.search(line, 0, 300) for line in lines)
    return has_requests or (not is_json and 2 * sum(bool(_LOG_LINE.match(line)) for line in lines) > len(lines))


def _vllm_values(text: str) -> dict[str, Any]:
    for name, spelt in (values := dict(_VLLM_VALUE.findall(text))).items():
        with suppress(ValueError, SyntaxError):
            values[name] = loads(spelt) if spelt.startswith("[") else ast.literal_eval(spelt)
    return values


def _body_of(name: object, prompt: object, bodies: deque[tuple[object, Any]]) -> dict[str, Any] | None:
    """Finds a request's logged body by its id. Failing that, it takes one whose last turn occurs in the prompt."""
    texts = ((entry, [*strings_in([at.value for at in places(entry[1], "messages[*].content")])]) for entry in bodies)
    by_text = (entry for entry, turns in texts if turns and turns[-1].strip() in str(prompt or ""))
    if entry := next((entry for entry in bodies if name and entry[0] == name), None) or next(by_text, None):
        bodies.remove(entry)
    return entry[1] if entry and isinstance(entry[1], dict) else None


def _pair(request: dict[str, Any], applied: Fields, response: dict[str, Any], **facts: object) -> _Pair:
    """`applied` has the prompt's ids, and the settings once the server had filled in its defaults."""
    request |= {name: applied.get(name) for name in _SETTINGS.split() if applied.get(name) is not None}
    prompt_ids = applied.get("prompt_token_ids", "input_ids")
    for text, ids in ((request.get("prompt"), prompt_ids), (response["content"], response["token_ids"])):
        # vLLM's --max-log-len keeps as many characters as ids, and leaves no mark. SGLang's level 2 cuts ids as text.
        is_cut = isinstance(text, str) and isinstance(ids, list) and len(text) == len(ids) >= _LEAST_CUT
        if isinstance(ids, str) or (is_cut and str(text).isascii()):
            return CUT
    pair = {"request": request, "response": response, "prompt_token_ids": prompt_ids, "url": "/completions", **facts}
    return pair if prompt_ids or request.get("prompt") or request.get("messages") else UNLOGGED


def _vllm_record(seen: dict[str, Any], time: str) -> _Pair:
    """vLLM logs tool calls as `[tool_calls: name(arguments), ...]` in place of the text."""
    text, _, called = str(seen["output"] or "").partition("[tool_calls: ")
    calls = [call.groupdict() for call in re.finditer(r"(?s)(?P<name>[\w.-]+)\((?P<args>\{.*?\})\)(?=, |\]$)", called)]
    # A tool or reasoning parser holds tokens back from the deltas, so their ids count only if their text is complete.
    ids = seen.get("output_token_ids") or (seen["delta_ids"] if seen["delta_text"] == seen["output"] else None)
    reason = None if seen["finish_reason"] == "streaming_complete" else seen["finish_reason"]
    request = seen["body"] or {"prompt": seen.get("prompt")}
    response = {"content": text, "tool_calls": calls, "token_ids": ids, "finish_reason": reason}
    return _pair(request, Fields(seen), response, started=seen["started"], ended=time)


def _sglang_record(event: dict[str, Any], bodies: deque[tuple[object, Any]]) -> _Pair:
    given, out = Fields(event.get("obj")), Fields(event.get("out"))
    prompt, facts = given.get("text", kind=str) or "", Fields(out.get("meta_info"))
    applied, reason = Fields(given.get("sampling_params"), *given.objects), Fields(facts.get("finish_reason"))
    request = {"prompt": prompt, "stop": applied.get("stop"), "json_schema": applied.get("json_schema")}
    response = {"content": out.get("text"), "token_ids": out.get("output_ids"), "finish_reason": reason.get("type")}
    session, seconds = Fields(given.get("session_params")).get("id"), facts.get("e2e_latency")
    request = _body_of(None, prompt, bodies) or request
    return _pair(request, applied, response, conversation_id=session, ended=event["timestamp"], latency_s=seconds)


def engine_records(lines: Iterable[str], year: int, reading: Reading) -> Records:
    """Requests in the order in which they ended. `year` is for vLLM, whose timestamps have none."""
    begun: dict[str, dict[str, Any]] = {}
    reading.container, bodies = "text log", deque[tuple[object, Any]](maxlen=_MOST_OPEN // 10)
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
        if isinstance(record, str):
            reading.skipped[record] += 1
        elif record:
            yield where, record
    reading.skipped.update("the log has no answer to it" for _ in (*begun, *(name for name, _ in bodies if name)))
    reading.remedy = _REMEDY + ("" if reading.tool else " To take each line as a prompt, give --split line.")
