"""Logs as gateways and engines write them. The samples are model-written."""

import base64
import json
from pathlib import Path

import pytest

from bench.prompts.prompt import ToolCall
from bench.prompts.sample import read_prompts

SAMPLES = Path(__file__).with_name("samples")
START = 1789984800.1  # 2026-09-21 10:00:00.1 UTC


def sample(name):
    return (SAMPLES / name).read_text()


def record(name):
    first = json.loads(sample(name).splitlines()[0])
    return first[0] if isinstance(first, list) else first


@pytest.mark.parametrize(
    ("name", "conversation", "started"),
    [
        ("streamed.jsonl", "#1", None),
        ("litellm_spend.json", "s1", START),
        ("langfuse_blob.jsonl", "s1", START),
        ("otel.jsonl", "s1", 1790000000.1),
        ("bedrock.jsonl", "s1", START - 0.1),
        ("capture.har", "#1", START),
        ("sglang.log", "#1", START - 0.9),
        ("vllm.log", "#1", ...),
    ],
)
def test_each_tool_gives_the_same_request(name, conversation, started):
    found = read_prompts(SAMPLES / name)
    [prompt] = found.prompts
    assert [turn.content for turn in prompt.messages] == ["You help shoppers.", "Where is my parcel?"]
    assert (prompt.answer.text, prompt.sampling["temperature"], prompt.max_tokens) == (
        "It left the depot today.",
        0.3,
        64,
    )
    assert (prompt.conversation, prompt.extra, prompt.raw, found.notes) == (conversation, {}, False, ())
    assert started is ... or prompt.started == (started and pytest.approx(started, abs=1e-3))
    if name.endswith(".log"):
        assert (prompt.token_ids, prompt.answer.token_ids) == ([1, 5, 9], [4, 6, 2])


def test_an_agents_events():
    found = read_prompts(SAMPLES / "agent_events.jsonl")
    assert [(prompt.text, prompt.answer.text) for prompt in found.prompts] == [("Name a river.", "The Nile is one.")]
    assert found.skipped == {"not a turn": 1}


def changed(name, path, value):
    *steps, last = path.split("/")
    inner = whole = record(name)
    for step in steps:
        inner = inner[int(step) if step.isdigit() else step]
    inner[last] = value
    return whole


QUESTION = "proxy_server_request/messages/1/content"
SPAN = "resourceSpans/0/scopeSpans/0/spans/0"


@pytest.mark.parametrize(
    ("name", "path", "value", "reason"),
    [
        ("litellm_spend.json", "cache_hit", "True", "served from a cache"),
        ("litellm_spend.json", "status", "failure", "a request that failed"),
        ("litellm_spend.json", "call_type", "aembedding", "not a generation"),
        ("litellm_spend.json", QUESTION, "redacted-by-litellm", "redacted in the log"),
        ("litellm_spend.json", "response/choices/0/message/content", "redacted-by-litellm", "redacted in the log"),
        ("litellm_spend.json", QUESTION, "Where... (litellm_truncated skipped 90 chars) ...?", "cut short in the log"),
        ("litellm_spend.json", "proxy_server_request", {}, "its text was not logged"),
        ("langfuse_blob.jsonl", "type", "SPAN", "not a generation"),
        ("langfuse_blob.jsonl", "level", "ERROR", "a request that failed"),
        ("otel.jsonl", f"{SPAN}/attributes", [], "not a generation"),
        ("otel.jsonl", f"{SPAN}/status", {"code": 2}, "a request that failed"),
        ("bedrock.jsonl", "errorCode", "ThrottlingException", "a request that failed"),
        ("bedrock.jsonl", "input", {"inputBodyS3Path": "s3://b/k"}, "its text was not logged"),
        ("streamed.jsonl", "response", 'data: {"choices": [{"delta": {"content": "It"}}]}\n\n', "cut short in the log"),
        ("streamed.jsonl", "response", {"error": {"message": "No."}}, "a request that failed"),
        ("streamed.jsonl", "url", "/v1/embeddings", "not a generation"),
    ],
)
def test_what_is_not_traffic_is_counted(read, name, path, value, reason):
    found = read("a.json", json.dumps([changed(name, path, value), record(name)]))
    assert (found.total, found.skipped) == (1, {reason: 1})


def test_a_log_without_text_says_how_to_get_it(read):
    with pytest.raises(ValueError, match="store_prompts_in_spend_logs"):
        read("a.json", json.dumps([changed("litellm_spend.json", "proxy_server_request", {})]))


def test_a_gateways_own_fields_are_not_the_requests(read):
    entry = record("litellm_spend.json")
    entry["proxy_server_request"] |= {"metadata": {"headers": {"a": "sk-1"}}, "litellm_call_id": "c", "stop": ["\n"]}
    assert read("a.json", json.dumps([entry])).prompts[0].extra == {"stop": ["\n"]}


def test_a_capture_holds_other_calls_and_packed_bodies(read):
    capture = json.loads(sample("capture.har"))
    content = (entry := capture["log"]["entries"][0])["response"]["content"]
    content |= {"text": base64.b64encode(content["text"].encode()).decode(), "encoding": "base64"}
    capture["log"]["entries"].append(entry | {"request": {"method": "GET", "url": "http://127.0.0.1/app.js"}})
    found = read("a.har", json.dumps(capture, indent=2))
    assert ([prompt.answer.text for prompt in found.prompts], found.skipped) == (
        ["It left the depot today."],
        {"not a generation": 1},
    )
    assert found.prompts[0].ended - found.prompts[0].started == pytest.approx(0.9)


CALL = ToolCall("track", '{"id": 7}', "c1")


def test_calls_in_bedrocks_and_opentelemetrys_parts(read):
    use = {"toolUse": {"toolUseId": "c1", "name": "track", "input": {"id": 7}}}
    thought = {"reasoningContent": {"reasoningText": {"text": "Look it up."}}}
    bedrock = changed("bedrock.jsonl", "output/outputBodyJson/output/message/content", [thought, use])
    spec = {"toolSpec": {"name": "track", "inputSchema": {"json": {"type": "object"}}}}
    bedrock["input"]["inputBodyJson"]["toolConfig"] = {"tools": [spec]}
    parts = [
        {"type": "reasoning", "content": "Look it up."},
        {"type": "tool_call", "id": "c1", "name": "track", "arguments": {"id": 7}},
    ]
    otel = changed(
        "otel.jsonl", f"{SPAN}/attributes/6/value/stringValue", json.dumps([{"role": "assistant", "parts": parts}])
    )
    first, second = read("a.json", json.dumps([bedrock, otel])).prompts
    assert [(prompt.answer.reasoning, prompt.answer.tool_calls) for prompt in (first, second)] == [
        ("Look it up.", (CALL,))
    ] * 2
    assert first.tools == ({"type": "function", "function": {"name": "track", "parameters": {"type": "object"}}},)


def vllm(second, text):
    return f"(APIServer pid=7) INFO 09-21 10:00:0{second} [logger.py:1] {text}\n"


def test_vllms_requests_overlap_and_stream(read):
    lines = [
        vllm(
            0,
            "Request cmpl-a-0 details: prompt: 'It\\'s: a, \"b\"\\n', "
            "prompt_token_ids: [1, 2], prompt_embeds shape: None.",
        ),
        vllm(
            0,
            "Received request cmpl-a-0: params: SamplingParams(n=1, temperature=0.5, "
            "seed=None, max_tokens=9), lora_request: None.",
        ),
        vllm(
            1,
            "Received request chatcmpl-b: prompt: 'Hi', "
            "params: SamplingParams(temperature=0.0), prompt_token_ids: [3].",
        ),
        vllm(1, "Received request chatcmpl-lost: params: SamplingParams(temperature=0.0)."),
        vllm(2, "Avg prompt throughput: 1.0 tokens/s"),
        vllm(
            2,
            "Generated response chatcmpl-b (streaming delta): output: 'Y', output_token_ids: [4], finish_reason: None",
        ),
        vllm(
            3,
            "Generated response cmpl-a: output: '[tool_calls: track({\"id\": 7})]', "
            "output_token_ids: [8, 9], finish_reason: tool_calls",
        ),
        vllm(
            3,
            "Generated response chatcmpl-b (streaming delta): output: 'o', output_token_ids: [5], finish_reason: stop",
        ),
        vllm(
            4,
            "Generated response chatcmpl-b (streaming complete): output: 'Yo', "
            "output_token_ids: None, finish_reason: streaming_complete",
        ),
    ]
    found = read("out.txt", "".join(lines))
    first, second = found.prompts
    assert (first.text, first.raw, first.sampling, first.max_tokens) == (
        'It\'s: a, "b"\n',
        True,
        {"temperature": 0.5},
        9,
    )
    assert [(call.name, call.arguments) for call in first.answer.tool_calls] == [("track", '{"id": 7}')]
    assert (second.answer.text, second.answer.token_ids, second.ended - second.started) == ("Yo", [4, 5], 3)
    assert found.skipped == {"another line of the log": 1, "the log has no answer to it": 1}


def test_what_vllm_cut_to_its_max_log_len_is_no_traffic(read):
    def request(name, prompt):
        asked = f"Received request {name}: prompt: {prompt!r}, prompt_token_ids: {[7] * 40}."
        return vllm(0, asked) + vllm(1, f"Generated response {name}: output: 'Yo', finish_reason: stop")

    found = read("out.txt", request("a", "word " * 8) + request("b", "word " * 40))
    assert ([len(prompt.text) for prompt in found.prompts], sum(found.skipped.values())) == ([200], 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (vllm(0, "Avg prompt throughput: 1.0 tokens/s") * 3, "VLLM_LOGGING_LEVEL=DEBUG"),
        ("[2026-09-21 10:00:00] Decode batch. #running-req: 1\n" * 3, "--log-requests-level 3"),
        ("srv  update_slots: all slots are idle\nslot launch_slot_: id  0 | task 0\n", "a program's log"),
        ("# Chat\n\n## User\n\nA river?\n\n## Assistant\n\nThe Nile.\n", "a chat transcript"),
        ("**User:** A river?\n**Assistant:** The Nile.\n", "a chat transcript"),
    ],
)
def test_other_text_is_refused_by_name(read, content, message):
    with pytest.raises(ValueError, match=message):
        read("a.txt", content)
    assert read("a.txt", content, split="line").total > 1
