"""From bytes and their times to an answer's figures, with no clock."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from server.fakes import draft_counts, event, finish, token, usage

from bench.engines.serving.stream import read_answer

DONE = "[DONE]"


def answer(*timed):
    return read_answer([(seconds, b"".join(map(event, chunks))) for seconds, *chunks in timed])


def figures(*timed):
    response = answer(*timed).response
    return response.first_seconds, response.seconds, response.timed_tokens, response.held_back


def test_an_answer_is_timed_from_its_first_token_to_its_last_over_the_servers_count():
    role = {"choices": [{"delta": {"role": "assistant", "content": ""}}]}
    timed = (1, role), (2, token("a")), (3, token(" b c d")), (5, token(" e")), (8, finish()), (9, usage(5), DONE)
    assert figures(*timed) == (2, 3, 4, False)


def test_an_end_token_is_timed_by_the_reason_for_finishing():
    assert figures((2, token("a")), (3, token("b")), (4, finish("stop")), (9, usage(3), DONE)) == (2, 2, 2, False)


@pytest.mark.parametrize(
    "first",
    [
        [token("abc", timings={"predicted_n": 3})],
        [token("abc", usage={"completion_tokens": 3})],
        [{"choices": [{"text": "abc", "token_ids": [1, 2, 3]}]}],
    ],
)
def test_tokens_that_came_with_the_first_are_not_counted_as_instant(first):
    assert figures((2, *first), (9, token("z"), finish(), usage(10), DONE)) == (2, 7, 7, False)


@pytest.mark.parametrize("first", [[token("aa"), token("bb"), token("cc")], [token("aabbcc")]])
def test_with_no_running_count_they_are_estimated_from_the_text(first):
    response = answer((2, *first), (9, token("dd" * 7), finish(), usage(10), DONE)).response
    assert response.timed_range[0] < response.timed_tokens == 7 <= response.timed_range[1]


def test_reasoning_counts_only_where_it_was_streamed():
    last = usage(10)
    last["usage"]["completion_tokens_details"] = {"reasoning_tokens": 6}
    rest = 9, token("z"), finish(), last, DONE
    assert figures((2, token("a", usage={"completion_tokens": 1})), rest)[2] == 3
    for name in ("reasoning", "reasoning_content"):
        assert figures(
            (1, {"choices": [{"delta": {name: "hm"}}], "usage": {"completion_tokens": 1}}), (2, token("a")), rest
        ) == (1, 8, 9, False)


@pytest.mark.parametrize("size", [1000, 4096])
@pytest.mark.parametrize("cuts_events", [True, False])
def test_a_proxy_that_holds_the_stream_back_in_pieces_changes_no_pace(size, cuts_events):
    """A token is written each second."""
    reads, held = [], b""
    for second in range(1, 61):
        written = event(token("abc", usage={"completion_tokens": second}))
        held += written
        if len(held) >= size:
            sent = size if cuts_events else len(held) - len(written)
            reads, held = [*reads, (second, held[:sent])], held[sent:]
    response = read_answer([*reads, (60, held + b"".join(map(event, [finish(), usage(60), DONE])))]).response
    fewest, most = response.timed_range or [response.timed_tokens] * 2
    assert fewest <= response.seconds <= most <= fewest + 1
    assert response.seconds == response.timed_tokens or not cuts_events


@pytest.mark.parametrize("is_apart", [True, False])
@pytest.mark.parametrize("told", ["reasoning_tokens and total", "reasoning_tokens", "total", "neither"])
def test_reasoning_is_timed_however_it_is_counted(is_apart, told):
    last = usage(30 if is_apart else 40)
    last["usage"] |= {"total_tokens": 49} if "total" in told else {}
    last["usage"] |= {"completion_tokens_details": {"reasoning_tokens": 10}} if "reasoning_tokens" in told else {}
    chunks = [{"choices": [{"delta": {"reasoning_content": "hm"}}]}] * 10 + [token("ab")] * 30
    assert figures(*enumerate(chunks, 1), (40, finish(), last, DONE)) == (1, 39, 39, False)


def test_a_tool_call_is_an_answer():
    parts = {"name": "dim", "arguments": '{"by"'}, {"arguments": ": 2}"}
    calls = [{"choices": [{"delta": {"tool_calls": [{"index": 0, "id": "c", "function": part}]}}]} for part in parts]
    found = answer((1, calls[0]), (2, calls[1], finish("tool_calls"), usage(6), DONE))
    assert found.tool_calls[0]["function"] == {"name": "dim", "arguments": '{"by": 2}'}
    assert found.response.fault is None


@pytest.mark.parametrize("rest_at", [2, 2.00001])
def test_an_answer_from_a_buffer_is_not_a_fast_one(rest_at):
    assert figures((2, token("a")), (rest_at, token("b"), token("c"), finish(), usage(3), DONE))[3]


@pytest.mark.parametrize("engine", ["llama.cpp", "vllm", "sglang"])
def test_each_engines_draft_counts(engine):
    def counts(drafts):
        response = answer(
            (1, token("a")), (2, token("b"), finish(), usage(8, **draft_counts(engine, drafts)), DONE)
        ).response
        return response.drafted, response.accepted

    assert counts(True) == (6, 4)
    assert counts(False) == ((0, 0) if engine == "llama.cpp" else (None, None))


def test_sglangs_older_names_in_a_chunk_of_their_own():
    extras = {
        "choices": [],
        "sglext": {"spec_tokens_details": [{"spec_proposed_drafts": 9, "spec_accepted_drafts": 2}]},
    }
    response = answer((1, token("a")), (2, token("b"), finish(), usage(8), extras, DONE)).response
    assert (response.tokens, response.drafted, response.accepted) == (8, 9, 2)


@pytest.mark.parametrize(
    ("fault", "rest"),
    [
        ("cut short", []),
        ("cut short", [token("b", usage={"completion_tokens": 2})]),
        ("cut short", [token("b", usage={"completion_tokens": 2}), DONE]),
        ("cut short", [token("b"), finish()]),
        ("cut short", [token("b"), finish("abort"), usage(2), DONE]),
        ("no usage", [token("b"), finish(), DONE]),
        ("no usage", [token("b"), finish(), usage(0), DONE]),
        ("empty answer", [finish("stop"), usage(1), DONE]),
        ("server error", [{"error": {"message": "out of memory"}}, DONE]),
        ("prompt too long", [{"error": {"message": "exceeds the available context size"}}]),
        ("bad stream", ["{not json", DONE]),
        ("bad stream", [token("b"), finish(), usage(-3), DONE]),
    ],
)
def test_a_broken_stream_has_no_figures(fault, rest):
    response = answer((1, token("a")), (2, *rest)).response
    assert (response.fault, response.tokens, response.seconds) == (fault, 0, 0)


WHOLE = b": ping\r\n\r\n" + b"".join(map(event, [token("naïve"), token(" 猫"), finish(), usage(2), DONE]))
WHOLE = WHOLE.replace(rb"\u732b", "猫".encode()).replace(b"\n\n", b"\r\n\r\n")


@settings(max_examples=40)
@given(st.lists(st.integers(0, len(WHOLE)), max_size=6))
def test_reads_may_end_anywhere(cuts):
    edges = [0, *sorted(cuts), len(WHOLE)]
    found = read_answer([(1 + index, WHOLE[edges[index] : edges[index + 1]]) for index in range(len(edges) - 1)])
    assert (found.text, found.response.tokens) == ("naïve 猫", 2)


@settings(max_examples=60)
@given(st.integers(0, len(WHOLE)), st.integers(0, 12), st.binary(max_size=6))
def test_damaged_bytes_give_an_answer_or_a_fault(place, lost, added):
    response = read_answer([(1, WHOLE[:place] + added + WHOLE[place + lost :])]).response
    assert response.fault or response.tokens >= 2
