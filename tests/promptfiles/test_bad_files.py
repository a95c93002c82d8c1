import gzip
import json
import random
import tracemalloc

import pytest

from bench.prompts.files.reading import MAX_DEPTH, MAX_RECORD_CHARS
from bench.prompts.sample import read_prompts

GOOD = '{"prompt": "a"}\n'


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "", r"a.txt: the file is empty"),
        ("a.txt", " \n\n", r"a.txt: no prompts"),
        ("a.json", "[]", r"a.json: no prompts"),
        ("a.csv", "id,prompt\n1,\n", r"no prompts were found \(skipped empty prompt: 1\)"),
        ("a.txt", random.Random(0).randbytes(2000), r"a.txt.*binary"),
        ("a.txt", "a\nb\0c", r"line 2: there is a NUL"),
        ("a.txt", "“Café”\n".encode() * 50 + b"\xff b", r"line 51: .*Save the file as UTF-8"),
        ("a.pdf", "%PDF-1.7", r"a PDF"),
        ("a.gz", gzip.compress(b"prompt\n" * 99, mtime=0)[:-9], r"a.gz: the gzip data is damaged"),
        ("a.jsonl", GOOD + '\n{"prompt": "b\n' + GOOD, r"a.jsonl, line 3: this is not valid JSON"),
        ("a.jsonl", GOOD + '{"prompt": "b"\n' + GOOD, r"line 2: this is not valid JSON"),
        ("a.json", '[\n"a",\n"b"', r"line 3: .*it ends early"),
        ("a.json", '[\n"a",\n]', r"line 3: .*a comma with nothing after it"),
        ("a.json", '["a"]\nmore', r"line 2: this is not valid JSON"),
        ("a.json", '```json\n["a"]\n```', r"line 1: .*code fence"),
        ("a.json", '{"data": ["a"], "prompts": ["b"]}', r"'data', 'prompts' could each"),
        ("a.jsonl", GOOD + '{"id": "a"}', r"line 2: no field is named .*Found: 'id'.*--field"),
        ("a.jsonl", GOOD + '{"text": "b"}', r"line 2: .*'text' where earlier ones have 'prompt'"),
        ("a.jsonl", '{"prompt": "a", "text": "b"}', r"line 1: .*any of 'prompt', 'text'.*--field"),
        ("a.jsonl", '{"prompt": [1, -2]}', r"line 1: token ids must be whole numbers"),
        ("a.jsonl", '{"text": ["a", "b"]}', r"'text' holds a list, not text"),
        ("a.json", '[\n{"prompt": "a"},\n{\n"id": 1\n}]', r"line 3: no field is named"),
        ("config.yaml", "model: a\nprompts:\n  - Name a river.\n", r"config.yaml: .yaml files are not parsed"),
        ("a.jsonl", '{"input": 512}', r"'input' holds a number, not text"),
        ("a.jsonl", '{"id": ' + "9" * 5000 + "}", r"line 1: .*too many digits"),
        ("a.jsonl", '{"messages": [{"role": "\\u001b"}]}', r"the role '\\x1b' is unknown"),
        ("a.json", "[" * 100_000, r"line 1: .*nests past the limit of 64"),
        ("a.csv", 'id,prompt\n1,"a\nb"\n2,c, d\n', r"line 4: the row has 3 cells and the header has 2"),
        ("a.csv", 'id,prompt\n1,"a\n2,b\n', r"line 2: a quote is misplaced or never closed"),
        ("a.csv", "prompt,prompt\na,b\n", r"line 1: more than one column is named 'prompt'"),
        ("a.csv", "id;query;type\n1;a;text\n2;b;text\n", r"line 1: no column .*'id', 'query', 'type'"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_the_message_names_the_place_and_the_cause(read, name, content, message):
    with pytest.raises(ValueError, match=message):
        read(name, content)


def test_a_missing_file(tmp_path):
    with pytest.raises(ValueError, match=r"gone.txt: there is no such file"):
        read_prompts(tmp_path / "gone.txt")


def test_the_nesting_limit_is_exact(texts):
    def nested(depth):
        return '{"prompt": "a", "x": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"

    assert texts("a.jsonl", nested(MAX_DEPTH)) == ["a"]
    with pytest.raises(ValueError, match="nests past"):
        texts("a.jsonl", nested(MAX_DEPTH + 1))


@pytest.mark.parametrize(
    ("name", "start"), [("a.txt", "a\n"), ("a.csv", "prompt\n"), ("a.jsonl", '"a"\n"'), ("a.json", '[\n"')]
)
def test_an_oversized_record(read, name, start):
    with pytest.raises(ValueError, match="line 2: the record is over the limit"):
        read(name, start + "x" * (MAX_RECORD_CHARS + 100))


def test_sampling_does_not_hold_the_file(write, monkeypatch):
    monkeypatch.setattr("bench.prompts.files.source.JUDGED_BYTES", 1 << 18)
    path = write("a.jsonl", (json.dumps({"prompt": "x" * 20_000}) + "\n") * 1000)
    tracemalloc.start()
    try:
        assert read_prompts(path, limit=5).total == 1000
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", b'[{"body": {"messages": [{"role": "user", "content": [{"text": "a"}]}]}}, "b"]'),
        ("a.csv", b'Title\nid;instruction;input\n1;"a\nb";c\n'),
        ("a.txt.gz", gzip.compress("a\nb".encode("utf-16"), mtime=0)),
    ],
    ids=["json", "csv", "gzip"],
)
def test_damage_raises_nothing_but_a_message_with_the_name(read, name, content):
    rng = random.Random(0)
    for _ in range(150):
        damaged = bytearray(content)
        damaged[rng.randrange(len(damaged))] = rng.choice(b'"{}[],;\n1\0\xff')
        assert name in outcome(read, name, bytes(damaged))


def outcome(read, name, content):
    try:
        return f"{name}: {read(name, content).total} prompts"
    except ValueError as error:
        return str(error)


def test_text_that_spills_into_an_unnamed_column_is_refused(tmp_path):
    path = tmp_path / "spill.csv"
    path.write_text("id,prompt,,\n1,Whole,,\n2,Cut here, and lost,\n")
    with pytest.raises(ValueError, match=r"line 3: .*name every column"):
        read_prompts(path)
