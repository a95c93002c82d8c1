"""Each path or flag that a message suggests works on that file, and none puts an answer into a prompt."""

import json
import re
import shlex
from pathlib import Path

import openpyxl
import pytest

from bench import cli

SAMPLES = Path(__file__).with_name("samples")
FERRY = "The ferry leaves at nine."
ASK = {"role": "user", "content": "When?"}
SPAN = {"traceId": "t", "type": "GENERATION", "startTime": "2026-05-01T10:00:01Z"}


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.fixture
def run(capsys):
    def run(*argv):
        status = cli.main(["prompts", *map(str, argv), "--json"]) or 0
        out, err = capsys.readouterr()
        return status, [entry["text"] for entry in json.loads(out or "[]")], err

    return run


def suggestions(message):
    listing = re.search(r"(?:Found:|any of|Pick from) (.*?)(?:\. Pick| with --field)|: (.*) each hold", message)
    paths = re.findall(r"'([^']+)'", listing[1] or listing[2]) if listing else []
    flags = [shlex.split(found) for found in re.findall(r"--split \w+|--(?:field|template) '[^']+'", message)]
    return [*flags, *(["--field", path] for path in paths), *(["--template", f"{{{path}}}"] for path in paths)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", (SAMPLES / "questions_per_context.json").read_text()),
        ("a.md", (SAMPLES / "transcript.md").read_text()),
        ("a.yaml", "prompts:\n  - When?\n"),
        ("a.log", "2026-05-01 10:00:00 started\n2026-05-01 10:00:01 stopped\n"),
        ("a.csv", "id;query\n1;When?\n"),
        ("a.jsonl", lines({"body": {"Prompt": "When?", "text": "Why?"}})),
        ("a.jsonl", lines({"prompt": "When?"}, {"query": "Why?"})),
        ("a.jsonl", lines({"query": "When?", "hint": FERRY}, {"query": "Why?"})),
        ("a.jsonl", lines({"text": ["When?", "Why?"]})),
        ("a.jsonl", lines({"items": [{"q": 1}, {"q": "When?"}]}, {"items": [{"q": "Why?"}]})),
        ("a.jsonl", lines({"chosen": [ASK], "rejected": [ASK]})),
        ("a.jsonl", lines(SPAN | {"input": {"prompt": "When?", "text": "Why?"}})),
    ],
    ids=lambda value: value[:40],
)
def test_what_a_refusal_suggests_works(write, run, name, content):
    status, _, message = run(path := write(name, content))
    assert status == 2
    assert suggestions(message)
    for flags in suggestions(message):
        status, texts, message = run(path, *flags)
        assert (status, bool(texts)) == (0, True), (flags, message)


@pytest.mark.parametrize(
    "records",
    [
        [SPAN | {"input": [ASK | {"document": FERRY}], "output": "At nine."}],
        [ASK | {"document": FERRY}, {"role": "assistant", "content": "At nine."}],
    ],
    ids=["a tool's log", "one turn a record"],
)
def test_a_notes_template_works_on_a_log(write, run, records):
    [flags] = suggestions(run(path := write("a.jsonl", lines(*records)))[2])
    assert run(path, *flags)[:2] == (0, [f"When?\n\n{FERRY}"])


def test_a_refusal_of_several_sheets_shows_a_flag_that_works(tmp_path, run):
    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet("Later")):
        sheet.append(["prompt"])
        sheet.append([sheet.title])
    book.save(path := tmp_path / "a.xlsx")
    [flags] = suggestions(run(path)[2])
    assert run(path, *flags)[:2] == (0, ["Sheet"])


def test_each_prompt_of_a_record_keeps_its_system_turn(read):
    found = read("a.jsonl", lines({"system": "Be brief.", "qs": [{"q": "1"}, {"q": "2"}]}), field="qs[*].q")
    assert [prompt.messages[0].content for prompt in found.prompts] == ["Be brief."] * 2


def test_a_file_with_nothing_to_pick_suggests_no_flag(write, run):
    for content in (lines({"id": 1}), lines({"prompt": ""}), lines({"prompt": 1})):
        status, _, message = run(write("a.jsonl", content))
        assert (status, re.findall(r"--\w+", message)) == (2, [])


def test_a_refusal_leads_to_each_question_with_its_context(run):
    path = SAMPLES / "questions_per_context.json"
    context = json.loads(path.read_text())["data"][0]["paragraphs"][0]["context"]
    assert "'paragraphs[*].qas[*].question'" in run(path)[2]
    [flags] = suggestions(run(path, "--field", "paragraphs[*].qas[*].question")[2])
    assert run(path, *flags) == (0, [f"{context}\n\nWhen does it leave?", f"{context}\n\nFrom which pier?"], "")


PARTS = {"title": "T", "parts": [{"c": "A", "qs": [{"q": "1"}, {"q": "2"}]}, {"c": "B", "qs": [{"q": "3"}]}]}


@pytest.mark.parametrize(
    ("record", "flags", "texts"),
    [
        (PARTS, ["--template", "{parts[*].c}{parts[*].qs[*].q}"], ["A1", "A2", "B3"]),
        (PARTS, ["--field", "parts[*].qs[*]", "--template", "{title}{parts[*].qs[*].q}"], ["T1", "T2", "T3"]),
        (
            {"c": "A", "qas": [{"question": "1"}, {"question": "2"}]},
            ["--template", "{c}{qas[*].question}"],
            ["A1", "A2"],
        ),
        ({"c": "A", "questions": ["1", "2"]}, ["--template", "{c}{questions[*]}"], ["A1", "A2"]),
        ({"q": "A", "choices": [{"text": "1"}, {"text": "2"}]}, ["--template", "{q}{choices[*].text}"], ["A1\n2"]),
    ],
)
def test_a_template_gives_a_prompt_for_each_question(write, run, record, flags, texts):
    assert run(write("a.jsonl", lines(record, record)), *flags)[:2] == (0, texts * 2)


ANSWER_NAMES = """canonical_solution test reference reference_answer groundTruth target gold_label expected_output
    rationale correct_answer test_list code highlights chosen best_answer model_reply"""


@pytest.mark.parametrize("name", ANSWER_NAMES.split())
def test_no_hint_adds_an_answer(write, run, name):
    path = write("a.jsonl", lines({"context": FERRY, "prompt": "When?", name: ["It is at nine."]}))
    [flags] = suggestions(run(path)[2])
    assert run(path, *flags)[1] == [f"{FERRY}\n\nWhen?"]


def test_neither_a_reply_nor_an_answer_is_offered_as_the_prompt(write, run):
    turns = [{"role": "assistant", "content": "It is at nine."}]
    assert run(write("a.jsonl", lines({"prompt": "When?", "later": turns}))) == (0, ["When?"], "")
    assert "Found: 'query'. " in run(write("a.jsonl", lines({"query": "When?", "solution": "It is at nine."})))[2]


def test_the_hint_for_lists_of_turns_gives_their_text(run):
    path = SAMPLES / "lists_of_turns.jsonl"
    [flags] = suggestions(run(path)[2])
    assert run(path, *flags)[:2] == (0, ["Make a folder.\nNow list it."])
