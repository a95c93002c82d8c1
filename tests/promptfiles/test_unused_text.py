"""Text is used, or it is named."""

import json
import shlex

import pytest

FERRY = "The ferry leaves at nine."
USER = [{"role": "user", "content": "When?"}]


def suggested(found):
    return shlex.split(found.notes[0].partition("--template ")[2])[0]


@pytest.mark.parametrize(
    ("record", "whole"),
    [
        ({"context": FERRY, "question": "When?"}, f"{FERRY}\n\nWhen?"),
        ({"passage": FERRY, "question": "At", "options": ["(A) nine", "ten"]}, f"{FERRY}\n\nAt\n\n(A) nine\nten"),
        ({"instruction": "Fix.", "instances": [{"input": "Teh ferry", "output": "The ferry"}]}, "Fix.\n\nTeh ferry"),
        ({"instruction": "Fix.", "input": "Teh", "hint": "vowel"}, "Fix.\n\nTeh\n\nvowel"),
        ({"question": "When?", "zork": {"deep-er": [[{"x y": FERRY}]]}}, f"When?\n\n{FERRY}"),
        ({"question": "When?", "zork": "渡轮九点开，别迟到"}, "When?\n\n渡轮九点开，别迟到"),
        ({"source": FERRY, "prompt": "In French?"}, f"{FERRY}\n\nIn French?"),
        ({"question": "When?", "choices": [{"text": "nine", "label": "A"}]}, "When?\n\nnine"),
        ({"question": "When?", "scores": {"at nine, they say": 1}}, 'When?\n\n{"at nine, they say": 1}'),
        ({"question": "When?", "history": "A late ferry"}, "When?\n\nA late ferry"),
        ({"context": FERRY, "questions": [{"question": "When?"}]}, f"{FERRY}\n\nWhen?"),
        ({"question": "When?", "span": {"a.b": FERRY}}, f"When?\n\n{FERRY}"),
        ({"turns": ["When?", "Why?"]}, "When?\nWhy?"),
        ({"it's": FERRY, "messages": USER}, f"{FERRY}\n\nWhen?"),
        ({"body": {"messages": USER, "documents": [{"text": FERRY}]}}, f"When?\n\n{FERRY}"),
    ],
)
def test_the_note_shows_a_template_that_leaves_nothing_out(read, record, whole):
    again = read("a.jsonl", json.dumps(record), template=suggested(read("a.jsonl", json.dumps(record))))
    assert ([prompt.text for prompt in again.prompts], again.notes) == ([whole], ())


def test_the_choices_of_a_quiz_in_a_table(read, texts):
    content = "question,A,B,C,D,answer\nWhen?,nine,10,noon,never,A\nWhy?,tide,wind,,,B\n"
    found = read("a.csv", content)
    assert "Text in 'A', 'B', 'C', 'D' (2 of 2 records)" in found.notes[0]
    assert texts("a.csv", content, template=suggested(found))[0] == "When?\n\nnine\n\n10\n\nnoon\n\nnever"


def test_ids_dates_labels_and_answers_draw_no_note(read):
    quiet = {
        "uid": "make_a3f9",
        "x": "2025-01-31T10:00:00Z",
        "y": "Mon, 5 Jan 2026 10:00 GMT",
        "url": "http://a.test/b",
    }
    quiet |= {"subject": "high school physics", "level": "hard", "tags": ["sea travel"], "answer": FERRY, "n": 3}
    assert read("a.jsonl", json.dumps({"prompt": "When?", **quiet})).notes == ()


def test_text_beside_a_wrapped_array_or_in_a_column_with_no_name(read):
    assert "'system'" in read("a.json", json.dumps({"system": FERRY, "prompts": ["When?"]})).notes[0]
    assert suggested(read("a.csv", f",question\n{FERRY},When?\n")) == r"{column 1}\n\n{question}"


def test_a_file_of_many_names_gives_one_short_note(read):
    [note] = read("a.jsonl", "\n".join(json.dumps({"text": "a", f"k{n}": FERRY}) for n in range(99))).notes
    assert "'k8' and more fields (1 of 99 records)" in note


@pytest.mark.parametrize(
    ("template", "text"),
    [
        (r"{document}\n{Questions[0].Question_Text}", "{x} \\n\nWhen?"),
        ("{questions[*].question_text}|{questions[-1].n}", "When?\nWhy?|0"),
        (r'{{x}} {"a": 1} \\n {a.b}', '{x} {"a": 1} \\n dotted'),
    ],
)
def test_a_template_only_substitutes(texts, template, text):
    questions = [{"question_text": "When?"}, {"question_text": "Why?", "n": 0}]
    record = {"document": "{x} \\n", "x": "no", "a.b": "dotted", "questions": questions}
    assert texts("a.jsonl", json.dumps(record), template=template) == [text]


@pytest.mark.parametrize("path", ["text.__class__", "text!r", "length(text)", "text | @", "txet"])
def test_a_template_runs_no_code(read, path):
    with pytest.raises(ValueError, match=r"no field is named .*Found: 'text'"):
        read("a.jsonl", '{"text": "a"}', template=f"Say {{{path}}}")


def test_a_field_that_some_records_lack_is_counted(read):
    found = read("a.jsonl", '{"a": "x", "b": "y"}\n{"a": "z"}', template="{a}{b}")
    assert [prompt.text for prompt in found.prompts] == ["xy", "z"]
    assert found.notes == ("The template's 'b' is missing, and was left empty (1 of 2 records).",)


def test_a_template_keeps_the_rest_of_a_conversation(read):
    record = {"context": FERRY, "messages": [{"role": "system", "content": "s"}, *USER], "prompt_token_ids": [1]}
    [prompt] = read("a.jsonl", json.dumps(record), template="{context} {messages}").prompts
    assert ([turn.content for turn in prompt.messages], prompt.token_ids) == (["s", f"{FERRY} When?"], ())


def test_templates_and_fields_reach_every_kind_of_file(read, texts):
    assert texts("a.txt", "a\nb", template="Say {text}") == ["Say a", "Say b"]
    assert texts("a.csv", 'Title\nq,meta\na,"{""b"": [7]}"\n', template="{q}{meta.b[0]}") == ["a7"]
    content = json.dumps({"document": FERRY, "questions": [{"question_text": "When?"}, {"question_text": "Why?"}]})
    assert texts("a.jsonl", content, field="questions[0].question_text") == ["When?"]
    assert texts("a.jsonl", content, field="questions[*].question_text") == ["When?", "Why?"]
    assert "'document'" in read("a.jsonl", content, field="questions[*].question_text").notes[0]
    assert texts("a.jsonl", content, template="{questions[1].question_text}") == ["Why?"]
    with pytest.raises(ValueError, match=r"Found: .*'questions\[\*\].question_text'"):
        read("a.jsonl", content + "\n" + content)
