"""Every assistant turn is a request, once, and keeps all that was logged of it."""

import json
import re

import pytest

from bench.prompts.files import PromptStream, ReadOptions
from bench.prompts.prompt import Answer


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def said(found):
    return [
        (len(prompt.messages), prompt.answer and (prompt.answer.text or prompt.answer.tool_calls[0].name))
        for prompt in found.prompts
    ]


CALL = {"id": "c1", "type": "function", "function": {"name": "track", "arguments": "{}"}}
CHAT = [
    turn("user", "Where is it?"),
    turn("assistant", None, tool_calls=[CALL]),
    turn("tool", "depot", tool_call_id="c1"),
    turn("assistant", "At the depot."),
    turn("user", "When?"),
    turn("assistant", "Today."),
]
THREE = [(1, "track"), (3, "At the depot."), (5, "Today.")]


def logged(turns, end, **more):
    return {"request": {"messages": turns[:end]}, "response": {"choices": [{"message": turns[end]}]}, **more}


@pytest.mark.parametrize(
    "records",
    [
        [{"messages": CHAT}],
        [{"info": {"runs": [{"traj": CHAT}]}}],
        [{"steps": json.dumps(CHAT)}],
        [logged(CHAT, end) for end in (1, 3, 5)],
        [logged(CHAT, 5)],
        [{"messages": CHAT[:end]} for end in (2, 4, 6)],
        [{"messages": CHAT[:1]}, {"messages": CHAT[:3]}, logged(CHAT, 5)],
        CHAT,
        [{"type": "summary"}, *({"message": turn, "sessionId": "s"} for turn in CHAT)],
    ],
    ids=["whole", "deep", "as text", "gateway", "late start", "snapshots", "requests alone", "turns", "events"],
)
def test_a_conversation_gives_each_answer_once(read, records):
    found = read("a.jsonl", lines(*records))
    assert (said(found), found.notes) == (THREE, ())
    assert len({prompt.conversation for prompt in found.prompts}) == 1
    assert [prompt.text for prompt in found.prompts] == ["Where is it?", "Where is it?", "When?"]


def test_closing_turns_that_are_no_answers(read):
    assert said(read("a.jsonl", lines({"messages": [*CHAT, turn("user", "Thanks, bye.")]}))) == [*THREE, (7, None)]
    found = read("a.jsonl", lines({"trajectory": [*CHAT, turn("exit", "Submitted a patch.")]}))
    assert (said(found), found.skipped) == (THREE, {"a closing turn of an unknown role": 1})


def test_conversations_that_take_turns_stay_apart(read):
    other = [turn("user", "A river?"), turn("assistant", "Nile."), turn("user", "A lake?"), turn("assistant", "Chad.")]
    records = logged(CHAT, 1), logged(other, 1), logged(CHAT, 3), logged(other, 3), logged(CHAT, 5)
    assert [prompt.conversation for prompt in read("a.jsonl", lines(*records)).prompts] == [
        "#1",
        "#2",
        "#1",
        "#2",
        "#1",
    ]
    events = [
        {"session_id": name, **turn}
        for pair in zip(CHAT, other, strict=False)
        for name, turn in zip("ab", pair, strict=True)
    ]
    assert [prompt.conversation for prompt in read("a.jsonl", lines(*events)).prompts] == [*"aabb"]


def test_a_history_is_known_again_after_a_client_changed_it(read):
    records = [logged([turn("system", f"It is 10:0{end}."), *CHAT], end + 1) for end in (1, 3, 5)]
    records[2]["request"]["messages"][1:3] = [CHAT[0]]  # the oldest answer is dropped
    found = read("a.jsonl", lines(*records))
    assert ([answer for _, answer in said(found)], len({prompt.conversation for prompt in found.prompts})) == (
        ["track", "At the depot.", "Today."],
        1,
    )


def test_shared_examples_count_once_and_join_no_conversations(read):
    records = [logged([*CHAT[4:], turn("user", f"Q{n}"), turn("assistant", f"A{n}")], 3) for n in range(3)]
    found = read("a.jsonl", lines(*records))
    assert said(found) == [(1, "Today."), (3, "A0"), (3, "A1"), (3, "A2")]
    assert len({prompt.conversation for prompt in found.prompts}) == 3


def test_transcripts_that_only_open_alike_are_whole(read):
    records = [{"messages": [*CHAT[:5], turn("assistant", day)]} for day in ("Today.", "Monday.")]
    assert read("a.jsonl", lines(*records)).total == 6


def test_the_history_is_read_once_where_it_is_the_field(read):
    assert said(read("a.jsonl", lines({"history": CHAT}), field="history")) == THREE


def test_requests_inside_a_record_keep_their_own_settings(read):
    record = {"payloads": [{"messages": [turn("user", text)], "max_tokens": len(text)} for text in ("a", "bb")]}
    for field in ("payloads[*].messages", None):
        assert [
            (prompt.text, prompt.max_tokens) for prompt in read("a.json", json.dumps(record), field=field).prompts
        ] == [
            ("a", 1),
            ("bb", 2),
        ]


def test_records_under_their_ids(texts):
    assert texts("a.json", '{"first": {"text": "Name a river."}, "second": {"text": "Name a lake."}}') == [
        "Name a river.",
        "Name a lake.",
    ]


@pytest.mark.parametrize(
    "record",
    [
        {"paragraphs": [{"qas": [{"question": "When?"}, {"question": "Where?"}]}], "id": 3},
        {"a.b": {"c[0]": "When?", "d": [["x", "y"]]}, "kept": '{"q": "Why so?"}'},
        {"chosen": CHAT, "rejected": CHAT[:2]},
        {"input": {"query": "When?"}},
    ],
)
def test_every_suggested_path_works(read, record):
    with pytest.raises(ValueError, match="--field") as refusal:
        read("a.jsonl", lines(record))
    paths = re.findall(r"'([^']+)'", str(refusal.value))
    assert paths
    for path in paths:
        texts = {prompt.text for prompt in read("a.jsonl", lines(record), field=path).prompts}
        assert texts
        assert texts <= {"When?", "Where?", "Why so?", "Where is it?", "x", "y"}


def test_flags_name_the_prompt_the_answer_and_the_settings(read):
    record = {"in": {"q": "When?"}, "out": {"a": ["At nine."]}, "cfg": '{"temperature": 0.2, "stop": ["."]}'}
    found = read("a.jsonl", lines(record), field="in.q", answer_field="out.a[0]", settings_field="cfg")
    [prompt] = found.prompts
    assert (prompt.answer, prompt.sampling, prompt.extra, found.notes) == (
        Answer("At nine."),
        {"temperature": 0.2},
        {"stop": ["."]},
        (),
    )
    with pytest.raises(ValueError, match=r"no field is named 'out.b'. Found: .*'out.a'"):
        read("a.jsonl", lines(record), field="in.q", answer_field="out.b")


def test_a_list_of_instructions_is_no_system_turn(read):
    found = read("a.jsonl", lines({"input": "A notice.", "instructions": ["When?", "Where?"]}))
    assert (found.prompts[0].messages, "'instructions'" in found.notes[0]) == ((), True)


def test_tools_under_function_and_notes_stay_short(read):
    tool = {"name": "track", "description": "Finds a parcel.", "parameters": {"type": "object"}}
    found = read("a.jsonl", lines({"question": [CHAT[:1]], "function": [tool]}))
    assert (found.prompts[0].tools, found.notes) == (({"type": "function", "function": tool},), ())
    [note] = read("a.jsonl", lines({"prompt": "a", "meta": {f"long_name_{n}": "It is so." for n in range(30)}})).notes
    assert len(note) <= 230


def test_each_choice_is_an_answer(read):
    choices = [{"index": n, "message": turn("assistant", text)} for n, text in enumerate("xyz")]
    found = read("a.jsonl", lines({"request": {"messages": CHAT[:3]}, "response": {"choices": choices}}))
    assert said(found) == [(1, "track"), (3, "x"), (3, "y"), (3, "z")]


@pytest.mark.parametrize(
    ("record", "raw"),
    [
        ({"url": "/v1/completions", "body": {"prompt": "Once"}}, True),
        ({"request": {"prompt": "Once"}, "response": {"choices": [{"text": " more"}]}}, True),
        ({"model": "m", "prompt": "<|im_start|>user\nHi<|im_end|>\n"}, True),
        ({"model": "m", "prompt": "Once", "response": " more"}, False),
        ({"url": "/v1/chat/completions", "body": {"messages": CHAT[:1]}}, False),
    ],
)
def test_a_completion_is_raw(read, record, raw):
    assert read("a.jsonl", lines(record)).prompts[0].raw == raw


def test_a_history_that_the_server_kept(read):
    def pair(number, **more):
        output = [{"type": "message", "role": "assistant", "content": "Yes."}]
        return {
            "request": {"input": "Go on.", **more},
            "response": {"id": f"r{number}", "object": "response", "output": output},
        }

    result = [{"type": "function_call_output", "call_id": "c1", "output": "depot"}]
    records = (
        pair(1),
        pair(2, previous_response_id="r1", input=result),
        pair(3, conversation={"id": "c"}),
        pair(4, conversation="c"),
    )
    found = read("a.jsonl", lines(*records))
    assert [prompt.conversation for prompt in found.prompts] == ["#1", "#1", "c", "c"]
    assert found.notes == ("The history was kept on the server, and is not in the log (3 of 4 records).",)


def test_a_spreadsheets_total_and_thousands(read):
    found = read("a.csv", 'prompt,max_tokens\nTotal up these sums.,"1,024"\nTotal,"1,024"\n')
    assert ([prompt.max_tokens for prompt in found.prompts], found.skipped) == ([1024], {"a row of totals": 1})


def test_other_fields_are_kept_but_not_a_data_sets_labels(read):
    extra = {"response_format": {"type": "json_object"}, "stop": ["\n"], "tool_choice": "none", "zork": 3}
    body = {"model": "m", "messages": CHAT[:1], "stream": True, "temperature": 0, **extra}
    records = {"request": body, "region": "eu"}, body, {"messages": CHAT[:1], "difficulty": 3}
    assert [prompt.extra for prompt in read("a.jsonl", lines(*records)).prompts] == [extra, extra, {}]


def test_the_load_that_the_times_imply(read):
    spans = [(0, 10), (0, 10), (8, 9), (8, 9), (500, 501)]
    records = [
        {"prompt": "a", "start_time": f"2026-09-21T10:{a // 60:02}:{a % 60:02}Z", "latency_ms": 1000 * (b - a)}
        for a, b in spans
    ]
    found = read("a.jsonl", lines(*records))
    assert found.mix.lines(5) == ["Load         median 2 in flight, 95th percentile 4"]


def test_turns_keep_their_own_times(read):
    found = read(
        "a.jsonl", lines(*({"message": turn, "timestamp": 1_790_000_000_000 + 1000 * n} for n, turn in enumerate(CHAT)))
    )
    assert [(prompt.started % 100, prompt.ended % 100) for prompt in found.prompts] == [(0, 1), (2, 3), (4, 5)]


def test_a_folder_of_logs_is_one_log(write, tmp_path):
    (folder := tmp_path / "export").mkdir()
    write("export/LICENSE", "MIT")
    write("export/2.json", json.dumps([logged(CHAT, 5)]))
    write("export/1.jsonl", lines(logged(CHAT, 1), logged(CHAT, 3)))
    assert [prompt.answer.text for prompt in PromptStream(folder)] == ["", "At the depot.", "Today."]
    assert len([*PromptStream(folder, ReadOptions(split="file"))]) == 3
    write("export/3.jsonl", '{"prompt": "a"}\n{"prompt": }\n')
    with pytest.raises(ValueError, match=r"3\.jsonl, line 2: this is not valid JSON"):
        [*PromptStream(folder)]


def test_a_transcript_with_other_tools_is_another_conversation(read):
    records = [{"messages": CHAT[:end], "tools": [{"name": "track", "description": f"v{end}"}]} for end in (4, 6)]
    assert read("a.jsonl", lines(*records)).total == 5
