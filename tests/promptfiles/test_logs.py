"""A request is more than its prompt."""

import csv
import io
import json
from dataclasses import replace

import pytest

from bench.prompts.files import stream_logs
from bench.prompts.prompt import Answer, Message, Prompt, ToolCall

SCHEMA = {"type": "object", "properties": {"level": {"type": "integer"}}}
DIM = {"name": "dim", "description": "Dims a lamp.", "parameters": SCHEMA}
FIRST, SECOND = ToolCall("dim", '{"level": 3}', "c1"), ToolCall("dim", '{"level": 1}', "c2")
# One exchange, which each API below writes differently.
WHOLE = Prompt(
    "Dim the lamp.",
    (
        Message("system", "Be brief."),
        Message("user", "Dim the lamp."),
        Message("assistant", "On it.", (FIRST,)),
        Message("tool", "Still too bright.", tool_call_id="c1"),
    ),
    tools=({"type": "function", "function": DIM},),
    sampling={"temperature": 0.2, "top_p": 0.9},
    max_tokens=50,
    answer=Answer("Once more.", "Go lower now.", (SECOND,), finish_reason="length"),
)
EARLIER = replace(WHOLE, messages=WHOLE.messages[:2], answer=Answer("On it.", tool_calls=(FIRST,)))
ASK = {"role": "user", "content": "Dim the lamp."}
SETTINGS = {"model": "m", "temperature": 0.2, "top_p": 0.9}


def chat_call(call):
    return {"id": call.id, "type": "function", "function": {"name": "dim", "arguments": call.arguments}}


def item_call(call):
    return {"type": "function_call", "id": "fc", "call_id": call.id, "name": "dim", "arguments": call.arguments}


def block_call(call):
    return {"type": "tool_use", "id": call.id, "name": "dim", "input": json.loads(call.arguments)}


def said(kind, text):
    return {"type": kind, "text": text}


CHAT_MESSAGE = {"role": "assistant", "content": "Once more.", "refusal": None, "reasoning_content": "Go lower now."}
APIS = {
    "chat": (
        {
            "messages": [
                {"role": "developer", "content": "Be brief."},
                ASK,
                {"role": "assistant", "content": "On it.", "tool_calls": [chat_call(FIRST)]},
                {"role": "tool", "tool_call_id": "c1", "content": "Still too bright."},
            ],
            "tools": [{"type": "function", "function": DIM}],
            "max_completion_tokens": 50,
            **SETTINGS,
        },
        {
            "choices": [{"message": CHAT_MESSAGE | {"tool_calls": [chat_call(SECOND)]}, "finish_reason": "length"}],
            "usage": {"completion_tokens": 50},
        },
    ),
    "responses": (
        {
            "instructions": "Be brief.",
            "input": [
                {"role": "user", "content": [said("input_text", "Dim the lamp.")]},
                {"type": "message", "role": "assistant", "content": [said("output_text", "On it.")]},
                item_call(FIRST),
                {"type": "function_call_output", "call_id": "c1", "output": "Still too bright."},
            ],
            "tools": [{"type": "function", **DIM}, {"type": "web_search"}],
            "text": {"format": {"type": "text"}},
            "max_output_tokens": 50,
            **SETTINGS,
        },
        {
            "status": "incomplete",
            "incomplete_details": {"reason": "max_output_tokens"},
            "text": {"format": {"type": "text"}},
            "output": [
                {"type": "reasoning", "summary": [said("summary_text", "Go lower now.")], "content": None},
                {"type": "web_search_call", "status": "completed"},
                {"type": "message", "role": "assistant", "content": [said("output_text", "Once more.")]},
                item_call(SECOND),
            ],
            "usage": {"output_tokens": 50},
        },
    ),
    "anthropic": (
        {
            "system": [said("text", "Be brief.")],
            "messages": [
                ASK,
                {"role": "assistant", "content": [said("text", "On it."), block_call(FIRST)]},
                {
                    "role": "user",
                    "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "Still too bright."}],
                },
            ],
            "tools": [{"name": "dim", "description": "Dims a lamp.", "input_schema": SCHEMA}],
            "max_tokens": 50,
            **SETTINGS,
        },
        {
            "type": "message",
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Go lower now."},
                said("text", "Once more."),
                block_call(SECOND),
            ],
            "stop_reason": "max_tokens",
            "usage": {"output_tokens": 50},
        },
    ),
}
LOGGED_AS = {
    "pair": lambda request, response: {"request": request, "response": response},
    "http": lambda request, response: {"request": {"body": request}, "response": {"status": 200, "body": response}},
    "strings": lambda request, response: {"request": json.dumps(request), "response": json.dumps(response)},
    "flat": lambda request, response: {**request, "response": response},
}


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize("logged_as", LOGGED_AS)
@pytest.mark.parametrize("api", APIS)
def test_each_api_gives_the_same_request(read, api, logged_as):
    record = LOGGED_AS[logged_as](*APIS[api])
    extra = {"text": {"format": {"type": "text"}}} if api == "responses" else {}
    expected = replace(EARLIER, extra=extra), replace(WHOLE, extra=extra)
    for found in (read("a.jsonl", lines(record)), read("a.json", json.dumps([record], indent=1))):
        assert (found.prompts, found.notes, found.chat) == (expected, (), True)


def test_a_log_in_a_table(read):
    csv.writer(out := io.StringIO()).writerows([["request", "response"], map(json.dumps, APIS["chat"])])
    assert read("a.csv", out.getvalue()).prompts == (EARLIER, WHOLE)


def test_messages_give_themselves_back_in_openais_format():
    assert WHOLE.turns()[1:] == APIS["chat"][0]["messages"][1:]


@pytest.mark.parametrize("api", ["chat", "anthropic"])
def test_a_batch_is_joined_by_custom_id_and_keeps_its_order(read, write, api):
    request, response = APIS[api]
    key, done, failed = "body", {"response": {"status_code": 200, "body": response}}, {"response": None, "error": {}}
    if api == "anthropic":
        key, done, failed = "params", {"result": {"message": response}}, {"result": {"type": "expired"}}
    inputs = lines(*({"custom_id": name, key: request} for name in "abc"))
    outputs = lines({"custom_id": "b", **failed}, {"custom_id": "a", **done})
    expected = (EARLIER, WHOLE, replace(WHOLE, answer=None), replace(WHOLE, answer=None))
    found = read("in.jsonl", inputs, answers=(write("out.jsonl", outputs),))
    assert (found.prompts, found.notes) == (expected, ("No output has the request's custom_id (1 of 3 records).",))
    assert read("both.jsonl", outputs + inputs).prompts == expected
    assert [tuple(log) for log in stream_logs([write("out.jsonl", outputs), write("in.jsonl", inputs)])] == [expected]
    with pytest.raises(ValueError, match=r"out.jsonl: this is a batch's output.*--answers"):
        read("out.jsonl", outputs)


RIVER = [("user", "A river?"), ("assistant", "Nile."), ("user", "A lake?")]
TURNS = [{"role": role, "content": text} for role, text in RIVER]


@pytest.mark.parametrize(
    ("record", "turns"),
    [
        ({"system": "French.", "prompt": "A river?"}, [("system", "French."), RIVER[0]]),
        ({"system": "s", "instruction": "A lake?", "history": [["A river?", "Nile."]]}, [("system", "s"), *RIVER]),
        ({"prompt": "A lake?", "history": TURNS[:2]}, RIVER),
        ({"body": {"instructions": "French.", "input": "A river?"}}, [("system", "French."), RIVER[0]]),
        (TURNS, RIVER),
        ({"turns": [{"text": "A river?"}, {"text": "A lake?"}]}, RIVER[::2]),
        ({"question": [TURNS[:1]]}, RIVER[:1]),
        ({"prompt": TURNS}, RIVER),
    ],
)
def test_conversations(read, record, turns):
    for indent in (None, 1):
        found = read("a.json", json.dumps(record, indent=indent))
        *earlier, last = found.prompts
        assert (last, found.notes) == (Prompt(turns[-1][1], tuple(Message(*turn) for turn in turns)), ())
        assert [prompt.answer.text for prompt in earlier] == [text for role, text in turns if role == "assistant"]


def test_sharegpt_with_tools(read):
    call = json.dumps({"name": "dim", "arguments": {"level": 3}})
    turns = {"human": "Dim.", "function_call": call, "observation": "Done.", "gpt": "It is dim."}
    record = {
        "conversations": [{"from": who, "value": text} for who, text in turns.items()],
        "tools": json.dumps([DIM]),
    }
    calling, prompt = read("a.jsonl", lines(record)).prompts
    assert calling.answer.as_message() == prompt.messages[1]
    assert prompt.messages[1:] == (Message("assistant", "", (replace(FIRST, id=None),)), Message("tool", "Done."))
    assert (prompt.tools, prompt.answer) == (WHOLE.tools, Answer("It is dim."))


CHOICES = [{"text": "x", "prompt_token_ids": [1], "token_ids": [2]}, {"text": "y", "finish_reason": "stop"}]


@pytest.mark.parametrize(
    ("record", "prompts"),
    [
        ({"prompt": [504, 2365, 314]}, [Prompt("", token_ids=[504, 2365, 314])]),
        (
            {"prompt_token_ids": [0, 1], "token_ids": [2], "max_tokens": 4},
            [Prompt("", token_ids=[0, 1], max_tokens=4, answer=Answer(token_ids=[2]))],
        ),
        (
            {"request": {"prompt": ["a b", "c d"]}, "response": {"choices": CHOICES}},
            [
                Prompt("a b", token_ids=[1], answer=Answer("x", token_ids=[2]), raw=True),
                Prompt("c d", answer=Answer("y", finish_reason="stop"), raw=True),
            ],
        ),
        (
            {"prompt": "a", "options": {"temperature": 0, "top_k": -1, "num_predict": -1}, "response": '{"b": 1}'},
            [Prompt("a", sampling={"temperature": 0, "top_k": 0}, answer=Answer('{"b": 1}'))],
        ),
        (
            {"prompt": "a", "repeat_penalty": "1.1", "chat_template_kwargs": {"enable_thinking": False}},
            [Prompt("a", sampling={"repetition_penalty": 1.1}, template_options={"enable_thinking": False})],
        ),
    ],
)
def test_token_ids_and_settings(read, record, prompts):
    found = read("a.jsonl", lines(record))
    assert (list(found.prompts), found.notes) == (prompts, ())


@pytest.mark.parametrize(
    ("record", "note"),
    [
        ({"prompt": "a", "temperature": "warm"}, "'temperature' is not a number"),
        ({"prompt": "a", "timestamp": "01/02/2026 10:00"}, "The time is neither ISO"),
        ({"input": "a", "previous_response_id": "r1"}, "The history was kept on the server"),
        ({"messages": TURNS[:2], "response": "Amazon."}, "A turn after the last user turn"),
        ({"prompt": "a", "output": "\ud83d"}, "The answer holds broken Unicode"),
    ],
)
def test_what_cannot_be_kept_is_counted(read, record, note):
    [found] = read("a.jsonl", lines(record)).notes
    assert found.startswith(note)


def test_a_log_may_mix_its_apis(texts):
    assert texts(
        "a.jsonl", lines({"model": "m", "prompt": "a"}, {"model": "m", "input": "b"}, {"messages": TURNS})
    ) == [
        *"ab",
        "A river?",
        "A lake?",
    ]
