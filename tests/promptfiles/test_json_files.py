import json
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.prompts.files import source
from bench.prompts.files.json_files import json_records
from bench.prompts.files.reading import Reading
from bench.prompts.prompt import Answer, Message, Prompt


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def turn(role, content):
    return {"role": role, "content": content}


@pytest.mark.parametrize("name", ["a.json", "a.jsonl", "a.txt", "a"])
@pytest.mark.parametrize(
    "content",
    [
        '{"prompt": "a"}\n\n{"prompt": "b"}',
        '{\n "text": "a"\n}\n{\n "text": "b"\n}\n',
        '[{"Question ": "a"}, {"question": "b"}]',
        '["a", "b"]',
        '{"version": 1, "data": [{"input": "a"}, {"input": "b"}], "by": "me"}',
        '{"content": "a", "data": ["x"]}\n\ufeff{"content": "b"}',
    ],
)
def test_the_shape_is_judged_by_content(texts, name, content):
    assert texts(name, content) == ["a", "b"]


def test_plain_fields_keep_white_space_and_category_and_imply_no_mode(read):
    found = read("a.jsonl", lines({"prompt": "  def f():\n", "category": 3}, "bare"))
    assert found.prompts == (Prompt("  def f():\n", category="3"), Prompt("bare"))
    assert (found.kind, found.field, found.chat, found.total) == ("JSON Lines", "prompt", None, 2)


def test_openai_batch(read):
    parts = [{"type": "text", "text": "c"}, {"type": "text", "text": "d"}]
    turns = [turn("developer", "s"), turn("user", "a"), turn("assistant", "b"), turn("user", parts)]
    found = read("a.jsonl", lines({"body": {"messages": [*turns, turn("assistant", "e")]}}))
    said = [("system", "s"), ("user", "a"), ("assistant", "b"), ("user", "c\nd")]
    asked = tuple(Message(*pair) for pair in said)
    assert found.prompts == (Prompt("a", asked[:2], answer=Answer("b")), Prompt("c\nd", asked, answer=Answer("e")))
    assert (found.kind, found.field, found.chat) == ("JSON Lines (OpenAI chat)", "body.messages", True)


def test_sharegpt(read):
    turns = [{"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}]
    found = read("a.json", json.dumps([{"conversations": turns, "system": "s", "category": "c"}]))
    assert found.prompts == (Prompt("a", (Message("system", "s"), Message("user", "a")), "c", answer=Answer("b")),)
    assert (found.kind, found.chat) == ("JSON array (ShareGPT)", True)


def test_a_bare_conversation_a_line(texts):
    assert texts("a.jsonl", lines([turn("user", "a")], [turn("user", "b")])) == ["a", "b"]


def test_answers_in_a_log_of_turns_are_not_prompts(read):
    found = read("a.jsonl", lines(turn("user", "a"), turn("assistant", "b")))
    assert (found.prompts, found.skipped) == ((Prompt("a", (Message("user", "a"),), answer=Answer("b")),), {})


def test_mt_bench(read):
    found = read("a.jsonl", lines({"category": "math", "turns": ["a", "b"]}))
    assert (found.prompts, found.chat) == ((Prompt("a", category="math"),), True)


def test_alpaca(read, texts):
    content = lines({"instruction": "a", "input": "b", "text": "all"}, {"instruction": "c", "input": ""})
    found = read("a.jsonl", content)
    assert (found.prompts, found.chat) == ((Prompt("a\n\nb"), Prompt("c")), True)
    assert texts("a.jsonl", content, field="instruction") == ["a", "c"]


def test_field_picks_by_any_case_and_by_path(texts):
    content = lines({"prompt": "a", "text": "b", "request": {"query": "c"}})
    assert texts("a.jsonl", content, field="TEXT") == ["b"]
    assert texts("a.jsonl", content, field="request.query") == ["c"]


def test_every_skip_is_counted(read):
    conversations = [
        [turn("user", "kept")],
        [turn("user", " ")],
        [],
        [turn("assistant", "a")],
        [turn("user", [{"type": "image_url"}])],
        [turn("user", "\ud83d")],
    ]
    found = read("a.jsonl", lines(*({"messages": turns} for turns in conversations)))
    assert found.total == 1
    assert found.skipped == {
        "empty prompt": 2,
        "no user turn": 1,
        "has a part that is not text": 1,
        "broken Unicode": 1,
    }


def test_a_wrapped_array_may_exceed_the_record_limit(read):
    assert read("a.json", json.dumps({"about": {"items": [1]}, "prompts": ["x" * 100_000] * 100}), limit=1).total == 100


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=30),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=60, deadline=None, database=None, derandomize=True)
@given(values=st.lists(VALUES, max_size=5), size=st.integers(1, 9))
def test_chunk_borders_change_neither_values_nor_lines(tmp_path_factory, values, size):
    values = [{"x": [float("nan"), -float("inf")], "y": '": NaN, Infinity \\ud83d,]'}, *values]
    path = tmp_path_factory.getbasetemp() / "borders.json"
    path.write_text("[\n" + ",\n".join(json.dumps(value) for value in values) + "\n]")
    with mock.patch.object(source, "CHUNK_CHARS", size):
        found = list(json_records(path, None, Reading()))
    assert repr(found) == repr([(f"line {index + 2}", value) for index, value in enumerate(values)])


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_what_python_writes_beyond_json(read, name):
    records = [{"instruction": "NaN?", "input": float("nan"), "hash": 2**64 - 1}, {"instruction": "\ud83d b"}]
    found = read(name, json.dumps(records) if name == "a.json" else lines(*records))
    assert (found.prompts, found.skipped) == ((Prompt("NaN?"),), {"broken Unicode": 1})
