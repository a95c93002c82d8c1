"""A log's requests reach the server as they were logged, at a steady load."""

import json
import threading
import time

import pytest
from server.fakes import finish, token, usage

from bench.engines.serving import client
from bench.engines.serving.stream import read_answer
from bench.prompts.files import PromptStream

SCHEMA = {"type": "json_schema", "json_schema": {"name": "ticket", "schema": {"type": "object"}}}
KINDS = {
    "rewrite": {"temperature": 0.2, "stop": ["END"], "logit_bias": {"7": -5}, "max_tokens": 900},
    "extract": {"temperature": 0, "response_format": SCHEMA, "reasoning_effort": "low", "max_tokens": 30},
    "chat": {"temperature": 0.8, "top_p": 0.9, "dry_multiplier": 0.8, "seed": 5, "max_tokens": 40},
}
OURS = {"model", "stream", "stream_options", "seed", "cache_prompt", "timings_per_token"}


def user(text):
    return {"role": "user", "content": text}


@pytest.fixture
def mixed(tmp_path):
    records = [
        {"messages": [user(f"{kind} {n}")], "category": kind, **fields}
        for n in range(7)
        for kind, fields in KINDS.items()
    ]
    (path := tmp_path / "mixed.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def kind_of(body):
    return body["messages"][0]["content"].split()[0]


def test_each_request_goes_as_it_was_logged_and_the_mix_gets_one_cell(serve, fake, mixed):
    done = serve(
        fake("llama.cpp"),
        candidate := fake("llama.cpp", "ngram-simple"),
        "--prompts",
        mixed,
        pairs=12,
        temperatures=None,
    )
    for body in candidate.bodies[1:]:
        logged = {"messages": body["messages"], **KINDS[kind_of(body)]}
        assert {name: value for name, value in body.items() if name in logged or name not in OURS} == logged
    (cell,) = done.cells
    parts = {(kind["by"], kind["value"]): kind["requests"] for kind in cell["breakdown"]}
    assert (cell["temperature"], len(done.data["advice"]), len(parts)) == (None, 1, 3 + 3 + 2)
    assert (
        parts["category", "extract"]
        == parts["temperature", "0"]
        == parts["schema", "yes"]
        == 12 - parts["schema", "no"]
    )


def test_only_a_flag_overrides_them(serve, fake, mixed):
    serve(
        fake(),
        candidate := fake(),
        "--prompts",
        mixed,
        "--top-p",
        1,
        "--max-new-tokens",
        35,
        pairs=8,
        temperatures="0.5",
    )
    sent = {
        (body["temperature"], body["top_p"], body["max_tokens"], "response_format" in body)
        for body in candidate.bodies[1:]
    }
    assert sent == {(0.5, 1, 35, False), (0.5, 1, 35, True)}


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_no_seed_goes_to_an_engine_that_it_slows_unless_the_log_has_one(serve, fake, mixed, engine):
    serve(server := fake(engine), server, "--prompts", mixed, pairs=8, temperatures=None)
    seeds = {(kind_of(body), body.get("seed")) for body in server.bodies[2:]}
    assert seeds == {("rewrite", None), ("extract", None), ("chat", 5)}


def test_a_saved_log_answers_the_whole_file_in_order(serve, fake, mixed, tmp_path, monkeypatch):
    monkeypatch.setattr("bench.experiments.server.spec.used_by", lambda _: [])  # pricing them takes its full time
    done = serve(
        fake(),
        "--prompts",
        mixed,
        "--save-log",
        tmp_path / "out.jsonl",
        "--concurrency",
        "1,2",
        pairs=None,
        temperatures=None,
    )
    asked, answered = (
        [(p.text, p.sampling, p.extra, p.max_tokens, p.category) for p in PromptStream(path)]
        for path in (mixed, tmp_path / "out.jsonl")
    )
    assert (done.status, answered) == (0, asked)


def test_each_setting_is_priced_by_leaving_it_out(serve, fake, mixed):
    done = serve(server := fake(), "--prompts", mixed, pairs=1, temperatures=None)
    names = ["top-p", "temperature", "the JSON schema or grammar", "logit bias", "DRY"]
    assert [cost["name"] for cost in done.data["filters"]] == names
    short = [body for body in server.bodies[1:] if body["max_tokens"] == 16]
    assert {"response_format" in body for body in short if kind_of(body) == "extract"} == {True, False}
    sampled = [body for body in short if kind_of(body) == "chat" and body["temperature"]]
    assert {(body["top_p"], "dry_multiplier" in body) for body in sampled} == {
        (0.9, True),
        (1, True),
        (0.9, False),
    }


def test_the_load_is_counted_only_while_a_timed_answer_is_written():
    def writing(start, end, is_timed):
        return client._Exchange(("", None), is_timed, reads=[(end, b"")], first_token=start)

    assert client._writing([writing(2, 6, True), writing(0, 4, False), writing(3, 9, False)]) == (4 + 2 + 3) / 4


def test_a_request_that_ends_is_replaced_at_once(serve, fake, tmp_path):
    """Each timed answer ends only once three others are open, which waves of four could never give the last."""
    changed, open_now, met = threading.Condition(), [], {}

    def script(number, body):
        def chunks():
            with changed:
                open_now.append(number)
                changed.notify_all()
            try:
                yield token("a")
                with changed:
                    met[number] = changed.wait_for(lambda: len(open_now) >= 4 and open_now[0] == number, 0.3)
                    open_now.remove(number)
                    changed.notify_all()
            finally:
                yield from (token(" b"), finish(), usage(2), "[DONE]")

        return chunks() if number else None

    done = serve(fake("llama.cpp"), server := fake("llama.cpp", script=script), "--concurrency", 4, pairs=1)
    assert all(met[number] for number in range(1, 9))  # four that lead in, and the four that are timed
    assert sorted(body["max_tokens"] for body in server.bodies[1:5]) == [8, 16, 24, 32]
    assert done.cells[0]["pairs"] == 1


def test_each_load_is_warmed_up_before_it_is_timed(serve, fake):
    warm = []
    server = fake(script=lambda *_: warm.append(len(server.warm_ups)))
    serve(fake(), server, "--concurrency", 4, pairs=2)
    assert (warm[0], set(warm[1:])) == (0, {4})


@pytest.mark.parametrize("engine", ["llama.cpp", "vllm"])
def test_a_conversations_turns_share_the_cache_and_arms_never_do(serve, fake, tmp_path, engine):
    turns = [user("One?"), {"role": "assistant", "content": "1"}, user("Two?"), {"role": "assistant", "content": "2"}]
    (log := tmp_path / "log.jsonl").write_text(json.dumps({"messages": turns}))
    serve(baseline := fake(engine), fake(engine), "--prompts", log, pairs=1)
    sent = baseline.bodies[1:]
    assert [len(body["messages"]) for body in sent] == [1, 3, 1, 3]
    if engine == "vllm":
        assert sent[0]["cache_salt"] == sent[1]["cache_salt"] != sent[2]["cache_salt"] == sent[3]["cache_salt"]
    else:
        assert [body.get("cache_prompt") for body in sent] == [False, None, False, None]


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_a_shared_prefix_is_in_the_cache_and_nothing_else_is(serve, fake, tmp_path, engine):
    system = {"role": "system", "content": "You answer questions about the rivers of the world, briefly. " * 4}
    records = [{"messages": [system, user(f"{n}: how long is that river, and where does it rise?")]} for n in range(4)]
    (log := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, records)))
    serve(baseline := fake(engine), fake(engine), "--prompts", log, pairs=8)
    earlier, cached = {}, {}
    for body in baseline.bodies[1:]:
        before = earlier.setdefault(body["cache_salt"], [])
        if body["max_tokens"] > 1:
            found = any(system in messages for messages in before), body["messages"] in before
            cached.setdefault(body["messages"][1]["content"][0], set()).add(found)
        before.append(body["messages"])
    assert cached == {"0": {(False, False)}} | {number: {(True, False)} for number in "123"}


def test_minutes_is_a_limit_at_a_high_load(serve, fake):
    def slow(number, body):
        for _ in range(body["max_tokens"]):
            time.sleep(0.03 * bool(number))
            yield token(" a")
        finished.extend([number] * (body["max_tokens"] > 32))
        yield from (finish(), usage(body["max_tokens"]), "[DONE]")

    servers, finished = [fake(script=slow), fake(script=slow)], []
    done = serve(*servers, "--concurrency", 32, "--minutes", 0.02, pairs=None)
    assert finished == []  # the answers in hand were dropped
    assert (done.status, "the least is over 0.06 minutes" in done.err) == (2, True)


FUSSY = {
    "top_p": lambda body: (400, {"error": "top_p must be under 1"}) if body.get("top_p") == 1 else None,
    "max_tokens": lambda body: (400, {"error": "use max_completion_tokens"}) if "max_tokens" in body else None,
    "top_k": lambda body: "hang up" if body.get("top_k") == -1 else None,
}


@pytest.mark.parametrize("field", FUSSY)
def test_a_fussy_server_is_measured_with_what_it_accepts(serve, fake, field):
    done = serve(fake(), fussy := fake(script=lambda _, body: FUSSY[field](body)))
    assert (done.cells[0]["pairs"], done.data["servers"][1]["refuses"], done.data["servers"][1]["cannot_set"][:-2]) == (
        3,
        [field],
        [],
    )
    assert {"top_p", "max_tokens", "top_k"} - set(fussy.bodies[-1]) == {field}


def test_a_full_queue_in_a_stream_that_began_well_is_retried(serve, fake):
    full = [{"error": {"message": "The request queue is full.", "code": 503}}, "[DONE]"]
    done = serve(fake("sglang"), fake("sglang", script=lambda number, _: full if number in (1, 2, 3) else None))
    assert (done.cells[0]["dropped"], "was retried 3 times" in done.warnings) == (0, True)


def stream(chunks, end="\n", indent=None):
    events = [
        "".join(f"data: {line}{end}" for line in json.dumps(chunk, indent=indent).split("\n")) for chunk in chunks
    ]
    return (end.join([*events, f"data: [DONE]{end}", ""])).encode()


@pytest.mark.parametrize("end", ["\n", "\r", "\r\n"])
@pytest.mark.parametrize("indent", [None, 1])
def test_any_line_end_and_events_of_several_lines_are_read_wherever_they_are_cut(end, indent):
    chunks = [token("a"), token([{"type": "text", "text": " b"}, {"type": "text", "text": " c"}]), finish(), usage(3)]
    data = stream(chunks, end, indent)
    for size in (1, 7, len(data)):
        answer = read_answer([(1 + at, data[at : at + size]) for at in range(0, len(data), size)])
        assert (answer.response.fault, answer.text) == (None, "a b c")


def test_two_tool_calls_with_one_index_are_two():
    parts = [{"index": 0, "id": "a", "function": {"name": "read"}}, {"index": 0, "function": {"arguments": "{}"}}]
    parts += [{"index": 0, "id": "b", "function": {"name": "read", "arguments": "[]"}}]
    chunks = [{"choices": [{"delta": {"tool_calls": [part]}}]} for part in parts]
    calls = read_answer([(1, stream([*chunks, finish("tool_calls"), usage(9)]))]).tool_calls
    assert [(call["id"], *call["function"].values()) for call in calls] == [("a", "read", "{}"), ("b", "read", "[]")]


def test_what_ollama_would_ignore_or_cut_is_refused(serve, fake, tmp_path):
    assert "puts raw prompts in the chat template" in serve(fake("ollama"), "--raw").err
    assert "ignores options for the chat template" in serve(fake("ollama"), "--template-option", "a=1").err
    (prompts := tmp_path / "prompts.txt").write_text("Name a river.\n" + " ".join(map(str, range(4000))))
    assert "1 of 2 requests: prompt too long" in serve(fake(), fake("ollama"), "--prompts", prompts, pairs=2).warnings


def test_a_report_names_servers_by_what_they_are_or_by_label(serve, fake):
    servers = fake("llama.cpp"), fake("llama.cpp", "ngram-simple"), fake("llama.cpp", "ngram-simple"), fake()
    labels = [server["label"] for server in serve(*servers, pairs=1).data["servers"]]
    assert labels == ["llama-server with no drafter", None, None, None]
    done = serve(*servers[:2], "--label", "today", "--label", "short drafts", pairs=1, name="labelled")
    assert done.data["advice"][0]["label"] == "short drafts"
