"""The order of a log's records changes neither its requests nor its conversations."""

import json
import random
import sqlite3
import tracemalloc
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import pytest

from bench.prompts.files import PromptStream

START = 1_790_000_000


def turn(role, content):
    return {"role": role, "content": content}


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def pair(turns, answer, **more):
    return {"request": {"messages": turns}, "response": turn("assistant", answer), **more}


def conversations(prompts):
    """Each as the sorted answers of its requests."""
    answers = defaultdict(list)
    for prompt in prompts:
        answers[prompt.conversation].append(prompt.answer.text if prompt.answer else "")
    return sorted(map(sorted, answers.values()))


def traffic(draw, ids, is_timed):
    """Conversations that take turns, from clients with several habits. Returns the records and the true answers."""
    records, truth = [], []
    for number in range(draw.randrange(2, 7)):
        habit = draw.choice(["plain", "drops old turns", "dated system turn", "opens with Hi", "repeats itself"])
        turns, time = [], START + 100 * draw.randrange(5) + number
        truth.append([])
        for step in range(draw.randrange(1, 7)):
            question, answer = f"Question {number}.{step}", f"Answer {number}.{step}"
            if habit == "opens with Hi" and step == 0:
                question, answer = "Hi", "Hello."
            if habit == "repeats itself" and step > 0:
                question, answer = f"Go on, {number}.", "Yes."
            turns.append(turn("user", question))
            system = turn("system", f"It is {time}." if habit == "dated system turn" else "Be brief.")
            sent = [system, *(turns[-3:] if habit == "drops old turns" else turns)]
            more = {"timestamp": time} if is_timed else {}
            more |= {"none": {}, "kept": {"session_id": f"s{number}"}, "fresh": {"session_id": f"s{time}"}}[ids]
            records.append((time, pair(sent, answer, **more)))
            turns.append(turn("assistant", answer))
            truth[-1].append(answer)
            time += 10 * draw.randrange(1, 20)
    return [record for _, record in sorted(records, key=lambda entry: entry[0])], sorted(map(sorted, truth))


@pytest.mark.parametrize("is_timed", [True, False])
@pytest.mark.parametrize("ids", ["none", "kept", "fresh"])
def test_any_order_gives_the_true_requests_and_conversations(read, ids, is_timed):
    for seed in range(15):
        records, truth = traffic(draw := random.Random(seed), ids, is_timed)
        in_order = read("a.jsonl", lines(records)).prompts
        for order in (records, records[::-1], draw.sample(records, len(records))):
            found = read("a.jsonl", lines(order)).prompts
            assert conversations(found) == truth, seed
            if is_timed:
                assert found == in_order, seed


def test_a_log_with_gaps_and_copies_is_the_same_in_any_order(read):
    def unnamed(prompts):
        groups = defaultdict(list)
        for prompt in prompts:
            groups[prompt.conversation].append(repr(replace(prompt, conversation=None)))
        return Counter(tuple(sorted(group)) for group in groups.values())

    for seed in range(60):
        draw = random.Random(seed)
        records, _ = traffic(draw, draw.choice(["none", "kept", "fresh"]), is_timed=seed % 2)
        records = [
            record | draw.choice([{}, {}, {"response": None}, {"temperature": 0.5}])
            for record in draw.choices(records, k=len(records))
        ]
        expected = unnamed(read("a.jsonl", lines(records)).prompts)
        for order in (records[::-1], draw.sample(records, len(records))):
            assert unnamed(read("a.jsonl", lines(order)).prompts) == expected, seed


def test_a_newest_first_export():
    found = [*PromptStream(Path(__file__).with_name("samples") / "newest_first.jsonl")]
    assert [(prompt.answer.text, prompt.conversation) for prompt in found] == [("The Tay.", "#1"), ("Loch Ness.", "#1")]


CHAT = [turn("user" if place % 2 == 0 else "assistant", f"Turn {place}") for place in range(8)]
PAIRS = [pair(CHAT[:end], CHAT[end]["content"]) for end in (1, 3, 5, 7)]
ANSWERS = ["Turn 1", "Turn 3", "Turn 5", "Turn 7"]


@pytest.mark.parametrize(
    "records",
    [
        PAIRS,
        [{"messages": CHAT[:end]} for end in (2, 4, 6, 8)],
        [*({"messages": CHAT[:end]} for end in (1, 3, 5)), PAIRS[3]],
        [{"message": said, "timestamp": START + place // 2} for place, said in enumerate(CHAT)],
        [
            {
                "request": {"input": "Go on.", "previous_response_id": f"r{number - 1}"},
                "response": {"id": f"r{number}", "object": "response", "output": [turn("assistant", answer)]},
            }
            for number, answer in enumerate(ANSWERS)
        ],
    ],
    ids=["pairs", "snapshots", "requests alone", "one turn a record", "kept on the server"],
)
def test_a_reversed_conversation_comes_out_from_its_start(read, records):
    found = read("a.jsonl", lines(records[::-1])).prompts
    assert [prompt.answer.text for prompt in found] == ANSWERS
    assert {prompt.conversation for prompt in found} == {"#1"}


def test_turns_with_times_and_no_ids_are_parted_by_their_system_turns_in_any_order(read):
    turns = [turn("system", "Be brief."), *CHAT[:4], turn("system", "Be kind."), *CHAT[4:]]
    records = [said | {"timestamp": START + place} for place, said in enumerate(turns)]
    for order in (records[::-1], random.Random(0).sample(records, len(records))):
        assert conversations(read("a.jsonl", lines(order)).prompts) == [ANSWERS[:2], ANSWERS[2:]]


def test_a_shared_history_joins_ids_that_are_fresh_for_each_request(read):
    spend = [
        {"call_type": "acompletion", "request_id": f"r{number}", "session_id": f"s{number}"}
        | {"proxy_server_request": record["request"], "response": record["response"]}
        for number, record in enumerate(PAIRS)
    ]
    assert [prompt.conversation for prompt in read("a.json", json.dumps(spend)).prompts] == ["s0"] * 4


def test_a_long_log_is_not_held_in_memory(write, monkeypatch):
    monkeypatch.setattr("bench.prompts.files.source.JUDGED_BYTES", 1 << 18)
    chats = [[turn("user", f"{number} " * 5000), turn("assistant", "a"), turn("user", "b")] for number in range(500)]
    path = write("a.jsonl", lines([*(pair(chat, "c") for chat in chats), *(pair(chat[:1], "a") for chat in chats)]))
    tracemalloc.start()
    try:
        assert sum(1 for _ in PromptStream(path)) == 1000
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 4
    finally:
        tracemalloc.stop()


def test_a_full_disk_says_how_to_use_another(read, monkeypatch):
    def connect_to_small(*names, connect=sqlite3.connect, **options):
        (database := connect(*names, **options)).execute("PRAGMA max_page_count = 10")
        return database

    monkeypatch.setattr(sqlite3, "connect", connect_to_small)
    with pytest.raises(ValueError, match=r"a.jsonl: .*disk is full.*TMPDIR"):
        read("a.jsonl", lines([pair([turn("user", "a" * 100_000)], "b")]))
