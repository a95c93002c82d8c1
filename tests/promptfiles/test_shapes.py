"""A role, a part or a body is read rightly, or else it is refused or counted. The samples are model-written."""

import base64
import gzip
import json
from pathlib import Path

import pytest

from bench.prompts.sample import read_prompts

SAMPLES = Path(__file__).with_name("samples")
RIVER, TAY = "Name a river.", "The Tay."
ASK = {"role": "user", "content": RIVER}
CALL = {"id": "c1", "type": "function", "function": {"name": "tides", "arguments": "{}"}}
BODY = {"choices": [{"message": {"role": "assistant", "content": TAY}}]}
WHOLE_CALL = '<tool_call>\n{"name": "get_weather", "arguments": {"city": "Paris"}}\n</tool_call>'


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def exchanges(found):
    return [
        (prompt.text, prompt.answer and prompt.answer.text + "".join(call.name for call in prompt.answer.tool_calls))
        for prompt in found.prompts
    ]


@pytest.mark.parametrize(
    ("name", "expected", "skipped"),
    [
        (
            "answer_in_other_shapes.jsonl",
            [(RIVER, TAY), ("When is high tide?", "tides"), ("When is low tide?", "tides")],
            {},
        ),
        ("gzipped.har", [(RIVER, TAY)], {}),
        ("speaker_by_type.json", [(RIVER, TAY)], {"not a turn": 1}),
        ("tool_result_role.jsonl", [("When is high tide?", "tides"), ("When is high tide?", "At noon.")], {}),
        ("whole_trace.json", [("When is high tide?", "At noon.")], {"not a generation": 1}),
        ("flat_spans.json", [(RIVER, TAY), ("Name a lake.", "Loch Ness.")], {}),
        ("embedding_call.jsonl", [("Which pier is it?", "It is the north pier.")], {"not a generation": 1}),
        ("lists_of_turns.jsonl", [("Make a folder.", None)], {}),
        ("empty_last_turn.json", [("List the files.", "ls")], {"empty prompt": 1}),
        ("vllm_tool_call.log", [("Weather in town 1?", WHOLE_CALL), ("Weather in town 2?", WHOLE_CALL)], {}),
        ("time_first.csv", [(RIVER, TAY), ("Name a lake.", "Loch Ness."), ("Name a hill.", "Ben Lomond.")], {}),
        ("text_as_value.jsonl", [(RIVER, TAY)], {}),
        ("gemini_contents.jsonl", [(RIVER, TAY)], {}),
        ("speaker_by_source.json", [(RIVER, TAY)], {}),
    ],
)
def test_samples(name, expected, skipped):
    found = read_prompts(SAMPLES / name)
    assert (exchanges(found), found.skipped) == (expected, skipped)
    assert [prompt.extra for prompt in found.prompts] == [{}] * len(expected)
    assert len(found.notes) == (name == "lists_of_turns.jsonl")


def test_spans_keep_their_settings():
    found = read_prompts(SAMPLES / "flat_spans.json")
    assert [(prompt.sampling, prompt.max_tokens) for prompt in found.prompts] == [({"temperature": 0.2}, 50)] * 2


def test_vllm_gives_the_settings_that_it_applied_and_no_part_of_a_calls_ids():
    for prompt in read_prompts(SAMPLES / "vllm_tool_call.log").prompts:
        assert prompt.answer.token_ids == ()
        assert (prompt.sampling["top_k"], prompt.sampling["repetition_penalty"]) == (20, 1.05)
        assert prompt.tools[0]["function"]["name"] == "get_weather"


def observation(given, output):
    return {"traceId": "t", "type": "GENERATION", "startTime": "2026-05-01T10:00:01Z", "input": given, "output": output}


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize(
    ("output", "answer"),
    [
        ({"candidates": [{"content": {"parts": [{"text": "Hm.", "thought": True}, {"text": TAY}]}}]}, TAY),
        ({"candidates": [{"content": {"parts": [{"functionCall": {"name": "tides", "args": {}}}]}}]}, "tides"),
        ([CALL], "tides"),
        ([{"type": "text", "text": TAY}], TAY),
        ([{"type": "tool_use", "id": "c1", "name": "tides", "input": {}}], "tides"),
        ({"role": "assistant", "content": json.dumps([{"type": "text", "text": TAY}])}, TAY),
        ({"role": "assistant", "content": [{"type": "text", "text": {"value": TAY, "annotations": []}}]}, TAY),
        ({"type": "ai", "content": "", "tool_calls": [], "additional_kwargs": {"tool_calls": [CALL]}}, "tides"),
        ({"model": "m", "response": TAY, "done": True, "eval_count": 3}, TAY),
        ({"generated_text": TAY}, TAY),
    ],
)
def test_answers_in_other_shapes(read, output, answer, as_text):
    found = read("a.jsonl", lines(observation([ASK], json.dumps(output) if as_text else output)))
    assert (exchanges(found), found.notes) == ([(RIVER, answer)], ())


@pytest.mark.parametrize(
    "output",
    [
        {"reply": TAY},
        [{"verdict": TAY}],
        {"role": "user", "content": TAY},
        json.dumps({"generations": [[{"text": TAY}]]}),
        json.dumps(BODY)[:-9],
        str(BODY),
        "ModelResponse(id='c', choices=[Choices(finish_reason='stop', message=Message(content='The Tay.'))])",
        "H4sIAAAAAAACAxWKQQoCQQwEvzL0",
    ],
)
def test_an_unknown_body_is_no_answer(read, output):
    found = read("a.jsonl", lines(observation([ASK], output)))
    assert exchanges(found) == [(RIVER, None)]
    assert found.notes == ("The response is empty or has an unknown shape, so it gave no answer (1 of 1 records).",)


@pytest.mark.parametrize(
    "text",
    [
        '{"river": "Tay"}',
        '{"question": "Which?", "choices": ["Tay", "Dee"]}',
        '[{"type": "function", "name": "tides"}]',
        '[{"type": "river", "river": "Tay"}]',
    ],
)
def test_json_that_a_model_wrote_is_its_answer(read, text):
    assert exchanges(read("a.jsonl", lines(observation([ASK], text)))) == [(RIVER, text)]


def base64_of(data):
    return base64.b64encode(data).decode()


PACKED = gzip.compress(json.dumps(BODY).encode(), mtime=0)
STREAM = b'data: {"choices": [{"delta": {"content": "The Tay."}}]}\n\ndata: [DONE]\n\n'


@pytest.mark.parametrize(
    ("content", "answer"),
    [
        ({"encoding": "base64", "text": base64_of(PACKED)}, TAY),
        ({"encoding": "base64", "text": json.dumps([base64_of(PACKED[:10]), base64_of(PACKED[10:])])}, TAY),
        ({"encoding": "base64", "text": base64_of(gzip.compress(STREAM))}, TAY),
        ({"text": json.dumps([PACKED.hex()])}, None),
        ({"encoding": "base64", "text": base64_of(b"\x1b\x6c\x00\xf8\x8d\x94")}, None),  # as brotli begins
        ({"text": base64_of(json.dumps(BODY).encode())}, TAY),
        ({"text": '0:"The"\n0:" Tay."\n'}, None),
    ],
)
def test_a_captures_body_is_unpacked_or_left_out(read, content, answer):
    capture = json.loads((SAMPLES / "gzipped.har").read_text())
    capture["log"]["entries"][0]["response"]["content"] = content
    found = read("a.har", json.dumps(capture))
    assert (exchanges(found), len(found.notes)) == ([(RIVER, answer)], answer is None)


@pytest.mark.parametrize("one_a_record", [False, True])
@pytest.mark.parametrize("key", ["role", "type", "source", "who"])
def test_an_unknown_speaker_is_refused(read, key, one_a_record):
    turns = [{key: name, "content": "a"} for name in ("user", "narrator", "user", "narrator")]
    turns[0] = turns[2] = ASK if key == "who" else turns[0]
    with pytest.raises(ValueError, match=r"line 1: (the role 'narrator' is unknown|a turn has no 'role')"):
        read("a.jsonl", lines(*turns) if one_a_record else lines({"messages": turns}))


def test_replies_alone_are_no_prompts(read):
    with pytest.raises(ValueError, match="no user turn"):
        read("a.jsonl", lines({"role": "assistant", "content": TAY}))


def test_a_data_sets_source_is_no_speaker(texts):
    assert texts("a.jsonl", lines({"source": "human", "text": "a"}, {"source": "ai", "text": "b"})) == ["a", "b"]


RESULT = {"functionResponse": {"id": "c1", "name": "tides", "response": {"output": "12:00"}}}


@pytest.mark.parametrize(
    "middle",
    [
        [{"role": "assistant", "tool_calls": [CALL]}, {"type": "outcome", "toolCallId": "c1", "content": "12:00"}],
        [{"type": "gemini", "content": "", "toolCalls": [{"id": "c1", "name": "tides", "result": [RESULT]}]}],
        [
            {"source": "agent", "message": "", "tool_calls": [{"tool_call_id": "c1", "function_name": "tides"}]}
            | {"observation": {"results": [{"source_call_id": "c1", "content": "12:00"}]}}
        ],
    ],
)
def test_a_tools_result_parts_two_answers(read, middle):
    turns = [ASK, *middle, {"role": "assistant", "content": TAY}]
    for content in (lines(*turns), lines({"steps": turns})):
        found = read("a.jsonl", content)
        assert exchanges(found) == [(RIVER, "tides"), (RIVER, TAY)]
        assert "12:00" in found.prompts[1].messages[-1].content


@pytest.mark.parametrize(
    ("turns", "reason"),
    [
        ([{"role": "assistant", "tool_calls": [CALL]}, {"role": "assistant", "content": TAY}], "result .* is missing"),
        ([{"role": "assistant", "content": [{"type": "prose", "body": TAY}]}], "a part that is not text"),
        ([{"role": "user", "parts": [{"text": None, "inline_data": {"data": "AAAA"}}]}], "a part that is not text"),
    ],
)
def test_a_conversation_with_a_hole_is_counted(read, turns, reason):
    with pytest.raises(ValueError, match=f"skipped .*{reason}: 1"):
        read("a.jsonl", lines({"messages": [ASK, *turns]}))


@pytest.mark.parametrize(
    "record",
    [
        {"model": "text-embedding-3-small", "input": "a"},
        {"request": {"input": "a"}, "response": {"object": "list", "data": [{"embedding": [0.5]}]}},
        {"call_type": "arerank", "prompt": "a"},
        {"run_type": "tool", "input": "a", "output": "b"},
        {"type": "RETRIEVER", "input": "a", "output": "b"},
        {"span_id": "s", "attributes": {"gen_ai.operation.name": "execute_tool"}},
    ],
)
def test_other_calls_are_no_requests(read, record):
    found = read("a.jsonl", lines({"messages": [ASK]}, record))
    assert (found.total, found.skipped) == (1, {"not a generation": 1})


def test_a_request_of_an_unknown_shape_is_no_prompt(read):
    found = read("a.jsonl", lines(observation(json.dumps({"args": [RIVER]}), TAY), observation([ASK], TAY)))
    assert (found.total, found.skipped) == (1, {"a request of an unknown shape": 1})


@pytest.mark.parametrize(
    "attributes",
    [
        {"llm.request.type": "chat", "gen_ai.request.temperature": 0.2}
        | {"gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": RIVER}
        | {"gen_ai.completion.0.role": "assistant", "gen_ai.completion.0.tool_calls.0.name": "tides"},
        {"openinference.span.kind": "LLM", "llm.invocation_parameters": '{"temperature": 0.2}'}
        | {"llm.input_messages.0.message.role": "user", "llm.input_messages.0.message.content": RIVER}
        | {"llm.output_messages.0.message.role": "assistant"}
        | {"llm.output_messages.0.message.tool_calls.0.tool_call.function.name": "tides"},
    ],
)
def test_spans_that_number_their_turns(read, attributes):
    spans = [{"span_id": "a", "attributes": {}, "children": [{"span_id": "b", "attributes": attributes}]}]
    found = read("a.jsonl", lines({"spans": spans}))
    assert (exchanges(found), found.skipped, found.notes) == ([(RIVER, "tides")], {"not a generation": 1}, ())
    assert found.prompts[0].sampling == {"temperature": 0.2}


def test_a_span_with_turns_and_no_sort_is_a_generation(read):
    span = {"attributes": {"gen_ai.input.messages": json.dumps([ASK]), "gen_ai.output.text": TAY}}
    assert exchanges(read("a.jsonl", lines(span))) == [(RIVER, TAY)]


def test_a_call_as_a_parts_value_and_a_body_in_base64(read):
    calling = {"role": "assistant", "content": [{"type": "tool_call", "value": json.dumps(CALL["function"])}]}
    records = {"messages": [ASK, calling]}, {"prompt": RIVER, "response": base64_of(json.dumps(BODY).encode())}
    assert exchanges(read("a.jsonl", lines(*records))) == [(RIVER, "tides"), (RIVER, TAY)]


def test_a_responses_empty_ids_do_not_hide_the_records(read):
    record = {"request": {"prompt": RIVER}, "response": BODY | {"prompt_token_ids": None}, "prompt_token_ids": [1, 2]}
    assert read("a.jsonl", lines(record)).prompts[0].token_ids == [1, 2]


@pytest.mark.parametrize("contents", [RIVER, [RIVER], [{"text": RIVER}], [{"parts": [{"text": RIVER}]}]])
def test_geminis_request(read, contents):
    config = {"temperature": 0.2, "system_instruction": "Be brief."}
    [prompt] = read("a.jsonl", lines({"model": "m", "contents": contents, "config": config})).prompts
    assert [turn.content for turn in prompt.messages] == ["Be brief.", RIVER]
    assert (prompt.sampling, prompt.extra) == ({"temperature": 0.2}, {})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.md", (SAMPLES / "transcript.md").read_text()),
        ("a.txt", (SAMPLES / "transcript.md").read_text()),
        ("a.txt", "> Name a river.\n\n⏺ The Tay.\n"),
        ("a.txt", "User: Name a river.\n\nGitHub Copilot: The Tay.\n"),
        ("a.txt", "_**User**_\n\nName a river.\n\n_**Agent**_\n\nThe Tay.\n"),
        ("a.txt", "Q: Name a river.\nA: The Tay.\n"),
        ("a.md", "## Name a river.\n\nThe Tay.\n"),
    ],
)
def test_a_transcript_is_refused_unless_the_user_insists(read, name, content):
    with pytest.raises(ValueError, match=r"a chat transcript.*--split line"):
        read(name, content)
    assert read(name, content, split="line").total == sum(bool(line) for line in content.split("\n"))


@pytest.mark.parametrize(("name", "first"), [("a.md", "Name a lake."), ("a.txt", "# a comment"), ("a.txt", "Q: Why?")])
def test_a_list_of_prompts_is_no_transcript(texts, name, first):
    assert texts(name, f"{first}\n{RIVER}") == [first, RIVER]


@pytest.mark.parametrize(("name", "delimiter"), [("a.tsv", "\t"), ("a.txt", "\t"), ("a.log", ","), ("a.csv", ";")])
def test_a_table_may_begin_with_its_time(read, name, delimiter):
    assert read(name, (SAMPLES / "time_first.csv").read_text().replace(",", delimiter)).total == 3


@pytest.mark.parametrize(
    ("delimiter", "milliseconds", "seconds"),
    [
        (",", "2,500", 2.5),
        (",", "2,500.5", 2.5005),
        (",", "1,002,500", 1002.5),
        (",", "812.345", 0.812345),
        (",", "812,345", None),
        (",", "2.5s", None),
        (",", "2500 ms", 2.5),
        (";", "2.500", 2.5),
        (";", "2.500,5", 2.5005),
        (";", "2\u202f500", 2.5),
        (";", "2'500", 2.5),
        (";", "812,5", 0.8125),
        (";", "2,500", None),
    ],
)
def test_a_duration_as_a_spreadsheet_writes_it(read, delimiter, milliseconds, seconds):
    rows = [["prompt", "created_at", "latency_ms"], ["a", "2026-05-01 10:00:00", f'"{milliseconds}"']]
    found = read("a.csv", "\n".join(map(delimiter.join, rows)))
    [prompt] = found.prompts
    assert (prompt.ended and prompt.ended - prompt.started) == (seconds and pytest.approx(seconds, abs=1e-6))
    assert ["left out" in note for note in found.notes] == [True] * (seconds is None)


@pytest.mark.parametrize("time", ["46143.5", "46143", "20260501", "20260501100000", "1.77763E+09"])
def test_a_time_that_may_mean_another_is_left_out(read, time):
    found = read("a.csv", (SAMPLES / "serial_date.csv").read_text().replace("46143.5", time))
    assert (found.prompts[0].started, found.prompts[0].ended) == (None, None)
    assert found.notes == ("The time is neither ISO 8601 nor Unix time, and was left out (1 of 1 records).",)


@pytest.mark.parametrize("time", ["2026/05/01 10:00:00", "01.05.2026 10:00", "1,777,629,600"])
def test_a_time_that_has_one_meaning_is_read(read, time):
    assert read("a.csv", f'prompt,timestamp\na,"{time}"\n').prompts[0].started == 1_777_629_600


def test_a_tables_other_columns_are_not_sent_as_a_requests_fields(read):
    [prompt] = read("a.csv", "prompt;max_tokens;tool_choice;checked\na;1.024;none;yes\n").prompts
    assert (prompt.max_tokens, prompt.extra) == (1024, {"tool_choice": "none"})


@pytest.mark.parametrize("label", [{"type": "EVENT"}, {"type": "moderate"}, {"url": "http://a.test/api/image/1"}])
def test_a_data_sets_labels_do_not_make_it_another_call(texts, label):
    assert texts("a.jsonl", lines({"question": "When?", "answer": "At nine.", **label})) == ["When?"]


def test_sglang_gives_the_settings_that_it_applied(read):
    log = (SAMPLES / "sglang.log").read_text().replace('"sampling_params": {', '"sampling_params": {"top_k": 20, ')
    assert read("a.log", log).prompts[0].sampling["top_k"] == 20


def test_thousands_in_the_sample():
    assert [prompt.ended - prompt.started for prompt in read_prompts(SAMPLES / "thousands.csv").prompts] == [2.5, 2.5]
