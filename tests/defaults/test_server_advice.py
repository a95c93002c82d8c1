"""`server BASELINE CANDIDATE` advises a candidate only when everything is in order."""

import itertools
import json

import pytest
from server.fakes import finish, token, usage

from bench.engines.serving import client

DRAFTING = {"drafter": "ngram-simple"}


def advice(done):
    (own,) = done.data["advice"]
    return own["verdict"], " ".join(own["reasons"])


def when_sampling(change):
    return lambda body, words: change(words) if body["temperature"] else words


def test_a_candidate_that_is_simply_faster_is_advised(serve, paced):
    done = serve(paced(), paced(2, **DRAFTING), pairs=6, temperatures="0,0.7")
    assert advice(done)[0] == "on"
    assert [cell["speedup"]["value"] for cell in done.cells] == pytest.approx([1.5, 1.5], rel=0.02)


def test_a_twin_is_not_advised(serve, paced):
    assert advice(serve(paced(), paced(**DRAFTING), pairs=8, temperatures="0,0.7"))[0] == "off"


def test_a_client_that_was_too_busy_gives_no_off(serve, paced, monkeypatch):
    monkeypatch.setattr(client.time, "thread_time", client.time.perf_counter)
    verdict, reasons = advice(serve(paced(), paced(**DRAFTING), pairs=8, temperatures="0,0.7"))
    assert (verdict, reasons[:25]) == ("unresolved", "This program was too busy")


def test_a_slow_first_token_outweighs_time_per_token(serve, paced):
    done = serve(paced(), paced(2, first_ms=205, **DRAFTING), pairs=6)
    assert done.cells[0]["speedup"]["value"] == pytest.approx(1.5, rel=0.02)
    assert (done.cells[0]["verdict"], advice(done)[0]) == ("loses", "off")
    assert advice(done)[1].startswith("It is slower")


def test_a_cell_of_empty_answers_shows_as_failed(serve, paced):
    done = serve(paced(), paced(2, text=when_sampling(lambda words: []), **DRAFTING), pairs=6, temperatures="0,0.7")
    assert [(cell["temperature"], cell["verdict"]) for cell in done.cells] == [(0, "pays"), (0.7, "failed")]
    assert advice(done)[0] == "off"
    assert "failed 6 of 6" in advice(done)[1]


@pytest.mark.parametrize("piece", ["!", "好的", " again"])
def test_a_candidate_that_loops_is_not_advised(serve, paced, piece):
    looping = paced(1.5, text=when_sampling(lambda words: [piece] * len(words)), **DRAFTING)
    verdict, reasons = advice(serve(paced(), looping, pairs=8, temperatures="0,0.7"))
    assert verdict == "off"
    assert "looped in 8 of 8" in reasons


def test_answers_of_another_length_are_not_alike(serve, paced):
    verdict, reasons = advice(serve(paced(), paced(2, text=lambda _, words: words[:6], **DRAFTING), pairs=6))
    assert verdict == "off"
    assert "0.10×" in reasons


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


def test_a_gain_on_prompts_that_it_may_remember_is_not_advised(serve, paced, log):
    few = log([{"text": f"Tell me about river number {number}."} for number in range(4)])
    servers = paced(engine="vllm"), paced(2, engine="vllm", drafter="suffix")
    assert advice(serve(*servers, "--prompts", few, pairs=4, name="first"))[0] == "on"
    verdict, reasons = advice(serve(*servers, "--prompts", few, pairs=4, name="second"))
    assert verdict == "unresolved"
    assert "may remember" in reasons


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
    assert (done.cells[0]["verdict"], advice(done)[0]) == ("failed", "off")
    assert "endless answer" in done.warnings


def test_a_sampler_cost_inside_the_noise_is_unresolved_and_never_pasted(serve, paced):
    done = serve(paced(engine="other"), pairs=4, temperatures="0.7", as_json=False)
    assert "--step-ms" in done.out
    assert "--sampler-ms" not in done.out
    filters = serve(paced(engine="other"), pairs=4, temperatures="0.7", name="again").data["filters"]
    assert {own["verdict"] for own in filters} == {"unresolved"}
    assert all(own["extra_microseconds"]["low"] < 0 < own["extra_microseconds"]["high"] for own in filters)
