"""`server BASELINE CANDIDATE` advises a candidate only when everything is in order."""

import itertools
import json

import pytest
from server.fakes import finish, token, usage

from bench.engines.serving import client

DRAFTING = {"drafter": "ngram-simple"}


def advice(done):
    (found,) = done.data["advice"]
    return found["verdict"], found["code"]


def figure(done, quantity, **keys):
    (row,) = (row for row in done.data["estimates"] if (keys | {"quantity": quantity}).items() <= row.items())
    return row


def when_sampling(change):
    return lambda body, words: change(words) if body["temperature"] else words


def test_a_candidate_that_is_simply_faster_is_advised(serve, paced):
    done = serve(paced(), paced(2, **DRAFTING), pairs=6, temperatures="0,0.7")
    assert advice(done) == ("on", "gain")
    assert [cell["speedup"]["value"] for cell in done.cells] == pytest.approx([1.5, 1.5], rel=0.02)


def test_a_twin_is_not_advised(serve, paced):
    assert advice(serve(paced(), paced(**DRAFTING), pairs=8, temperatures="0,0.7")) == ("off", "too_small")


def test_a_client_that_was_too_busy_gives_no_off(serve, paced, monkeypatch):
    monkeypatch.setattr(client.time, "thread_time", client.time.perf_counter)
    assert advice(serve(paced(), paced(**DRAFTING), pairs=8)) == ("unresolved", "busy_client")


def test_a_slow_first_token_outweighs_time_per_token(serve, paced):
    done = serve(paced(), paced(2, first_ms=205, **DRAFTING), pairs=6)
    assert done.cells[0]["speedup"]["value"] == pytest.approx(1.5, rel=0.02)
    assert done.cells[0]["verdict"] == "loses"
    assert done.cells[0]["first_token_ms_p95"] == pytest.approx(205)
    assert advice(done) == ("off", "slower")


def test_a_cell_of_empty_answers_shows_as_failed(serve, paced):
    done = serve(paced(), paced(2, text=when_sampling(lambda words: []), **DRAFTING), pairs=6, temperatures="0,0.7")
    assert [(cell["temperature"], cell["verdict"]) for cell in done.cells] == [(0, "pays"), (0.7, "failed")]
    assert advice(done) == ("off", "harm")
    assert figure(done, "failures", temperature=0.7)["value"] == 6


@pytest.mark.parametrize("piece", ["!", "好的", " again"])
def test_a_candidate_that_loops_is_not_advised(serve, paced, piece):
    looping = paced(1.5, text=when_sampling(lambda words: [piece] * len(words)), **DRAFTING)
    done = serve(paced(), looping, pairs=8, temperatures="0.7")
    assert advice(done) == ("off", "harm")
    assert figure(done, "loops")["value"] == 8
    assert figure(done, "speedup")["warning"] == "more_loops"


def test_answers_of_another_length_are_not_alike(serve, paced):
    done = serve(paced(), paced(2, text=lambda _, words: words[:6], **DRAFTING), pairs=6)
    assert advice(done) == ("off", "harm")
    assert figure(done, "answer_length_ratio")["value"] == pytest.approx(0.1)


@pytest.mark.parametrize(("same_words", "expected"), [(0, ("unresolved", "doubt")), (20, ("on", "gain"))])
def test_greedy_answers_may_part_late_as_rounding_makes_them_but_not_at_once(serve, paced, same_words, expected):
    parting = paced(2, text=lambda _, words: words[:same_words] + words[same_words:][::-1], **DRAFTING)
    done = serve(paced(), parting, pairs=4)
    assert figure(done, "greedy_unchanged")["value"] == 0
    assert advice(done) == expected


def test_chunks_of_several_tokens_with_no_spaces_gain_nothing(serve, paced):
    def chinese(_, words):
        return [chr(0x4E00 + sum(map(ord, word)) * ord(word[1]) % 5000) for word in words[:30]]

    done = serve(paced(text=chinese, engine="other"), paced(text=chinese, chunk=6, engine="other"), pairs=8)
    speedup = done.cells[0]["speedup"]
    assert speedup["value"] == pytest.approx(1, abs=0.02)
    assert speedup["low"] < 0.95 < 1.05 < speedup["high"]  # the first chunk's tokens can't be known
    assert done.cells[0]["verdict"] == "unresolved"


def prompts_met(server, start=0):
    return {json.dumps(body["messages"]) for body in server.bodies[start:] if body["max_tokens"] > 16}


def test_a_drafter_with_no_name_gets_fresh_prompts_in_the_next_run(serve, paced):
    baseline, candidate = paced(engine="vllm"), paced(2, engine="vllm", drafter="suffix")
    serve(baseline, candidate, name="first")
    first, sent = prompts_met(candidate), len(candidate.bodies)
    serve(baseline, candidate, name="second")
    assert len(first) == 3
    assert not first & prompts_met(candidate, sent)


def test_a_gain_on_prompts_that_it_may_remember_is_not_advised(serve, paced, tmp_path):
    (few := tmp_path / "few.txt").write_text("".join(f"Tell me about river number {n}.\n" for n in range(4)))
    servers = paced(engine="vllm"), paced(2, engine="vllm", drafter="suffix")
    assert advice(serve(*servers, "--prompts", few, pairs=4, name="first")) == ("on", "gain")
    again = serve(*servers, "--prompts", few, pairs=4, name="second")
    assert advice(again) == ("unresolved", "bias")
    assert figure(again, "repeated_speedup")["pairs"] == 4
    assert "repeated_prompts" in again.codes


def test_a_vllm_that_was_restarted_with_other_flags_is_not_resumed(serve, fake):
    state = {"fingerprint": "vllm-0.35-aaaa", "answers": 4}

    def script(number, body):
        if number >= state["answers"]:
            return 401, {}
        return [token("a"), token(" b"), finish(), usage(2, system_fingerprint=state["fingerprint"]), "[DONE]"]

    servers = fake("vllm"), fake("vllm", script=script)
    assert serve(*servers, pairs=6).status == 1
    state.update(fingerprint="vllm-0.35-bbbb", answers=100)
    done = serve(*servers, pairs=6)
    assert done.status == 2
    assert "was vllm-0.35-aaaa, and is now vllm-0.35-bbbb" in done.err


def test_an_answer_that_never_ends_is_cut_off_and_counted_as_failed(serve, fake):
    written = itertools.count()
    endless = fake(script=lambda number, _: (token(f" w{next(written)}") for _ in range(30_000)) if number else None)
    done = serve(fake(), endless, "--max-new-tokens", 8, pairs=2)
    assert done.cells[0]["verdict"] == "failed"
    assert advice(done) == ("off", "harm")
    assert "endless answer" in done.warnings


def test_a_sampler_cost_inside_the_noise_is_unresolved_and_never_pasted(serve, paced):
    done = serve(paced(engine="other"), pairs=4, temperatures="0.7", as_json=False)
    assert "--step-ms" in done.out
    assert "--sampler-ms" not in done.out
    filters = serve(paced(engine="other"), pairs=4, temperatures="0.7", name="again").data["filters"]
    assert {cost["verdict"] for cost in filters} == {"unresolved"}
    assert all(cost["extra_microseconds"]["low"] < 0 < cost["extra_microseconds"]["high"] for cost in filters)


@pytest.mark.parametrize(
    ("candidate", "outcome", "status"),
    [
        ({"token_ms": 3.03}, "within", 0),
        ({"token_ms": 3.6}, "slower", 1),
        ({"first_ms": 100}, "slower", 1),
        ({"token_ms": 3.3}, "unresolved", 3),
        ({"token_ms": 2, "text": lambda _, words: words[::-1]}, "unresolved", 3),  # fluent, and not the baseline's
        ({"token_ms": 2, "text": when_sampling(lambda words: ["!"] * len(words))}, "unresolved", 3),
        ({"text": when_sampling(lambda words: [])}, "unresolved", 3),
    ],
)
def test_the_gate_passes_only_a_candidate_that_is_as_fast_and_answers_alike(serve, paced, candidate, outcome, status):
    done = serve(paced(), paced(**candidate), "--max-slowdown", 0.1, pairs=4, temperatures="0.7")
    assert done.status == status
    assert done.data["gate"]["outcome"] == outcome
    assert done.data["gate"]["passed"] == (status == 0)


def test_the_gates_ratio_is_the_candidates_time_over_the_baselines(serve, paced):
    by_token, _ = serve(paced(), paced(3.6), "--max-slowdown", 0.1).data["gate"]["cells"]
    assert by_token["measure"] == "token"
    assert by_token["time_ratio"]["value"] == pytest.approx(1.2, rel=0.02)


@pytest.mark.parametrize(("servers", "pairs"), [(1, 3), (2, 1)])
def test_a_gate_that_could_never_pass_is_refused_before_any_request(serve, fake, servers, pairs):
    server = fake()
    assert serve(*[server] * servers, "--max-slowdown", 0.1, pairs=pairs).status == 2
    assert server.seen == []
