"""The main path, on a real llama-server."""

import json
from dataclasses import replace
from itertools import count
from unittest import mock

import pytest
from helpers import SMOL
from server.relay import relaying

from bench.cli import main
from bench.engines.llama_cpp import steps
from bench.engines.llama_cpp.launch import Llama
from bench.engines.records import Request, Response
from bench.engines.serving.address import parse_address
from bench.engines.serving.client import Client
from bench.engines.serving.endpoint import connect
from bench.engines.serving.launcher import serving
from bench.experiments.server import spec
from bench.studies import open_run
from tools import llama_server as launch

pytestmark = pytest.mark.skipif(not launch.found_program(), reason="there is no llama-server (make llama-server)")

RULE = "llama.cpp/ngram-simple:n=2,m=4"
FLAGS = "--spec-type ngram-simple --spec-ngram-simple-size-n 2 --spec-ngram-simple-size-m 4"
COPYING = "one two three four five six seven eight nine ten " * 2 + "one"


@pytest.fixture(scope="module")
def real():
    return Llama(launch.found_program(), launch.gguf_of(SMOL, "Q8_0"), threads=1)


@pytest.fixture(scope="module")
def urls(real):
    with real.servers("", FLAGS, slots=2, context=256) as started:
        yield started


def endpoint_of(url):
    return connect(Client(parse_address(url, "", 1), 60), url, None, chat=False)


def test_two_servers_and_a_replay_of_the_log(serve, urls, tmp_path, capsys):
    (prompts := tmp_path / "prompts.txt").write_text(f"{COPYING}\n{'word ' * 300}\n")
    logs = tmp_path / "plain.jsonl", tmp_path / "drafting.jsonl"
    flags = "--prompts", prompts, "--raw", "--max-new-tokens", 8, "--save-log", logs[0], "--save-log", logs[1]
    done = serve(*urls, *flags, pairs=2)
    (cell,) = done.cells
    assert [(server["engine"], server["drafter"], server["slots"]) for server in done.data["servers"]] == [
        ("llama.cpp", "none", 2),
        ("llama.cpp", "ngram-simple", 2),
    ]
    assert (cell["answer_tokens"], cell["baseline"]["drafted"], cell["accepted"] > 0) == (8, 0, True)
    assert "1 of 2 requests: prompt too long" in done.warnings
    assert not {"cache_used", "models_differ", "never_drafted", "baseline_drafts"} & set(done.codes)
    assert main(["replay", str(logs[1]), "--rule", RULE, "--json", "--out", str(tmp_path)]) == 0
    (replayed,) = json.loads(capsys.readouterr().out)["rules"]
    assert (replayed["drafted"], replayed["accepted"]) == (cell["drafted"], cell["accepted"])


def test_a_chats_ids_are_those_that_the_server_counted(urls):
    endpoint = endpoint_of(urls[0])
    request = Request({"messages": [{"role": "user", "content": "Say hi."}]}, {"temperature": 0}, 1, 24)
    answer = endpoint.answer(request)
    prompt, written = endpoint.engine.tokenise_again(endpoint.client.ask, request, answer)
    assert (answer.finish_reason, len(prompt), len(written)) == (
        "stop",
        answer.response.prompt_tokens,
        answer.response.tokens,
    )


def test_an_answer_under_a_grammar_keeps_the_splits_that_the_model_made(urls):
    endpoint = endpoint_of(urls[0])
    ask, spelt = endpoint.client.ask, ["in", "form", "ation"]
    ids = steps.tokenize(ask, spelt)
    grammar = {"grammar": "root ::= " + " ".join(f"<[{token}]>" for token in ids)}
    request = Request({"messages": [{"role": "user", "content": "Say it."}]}, {"temperature": 0}, 1, 3)
    answer = endpoint.answer(replace(request, extra=grammar))
    assert (answer.text, len(ids), len(steps.tokenize(ask, answer.text))) == ("information", 3, 1)
    assert endpoint.engine.tokenise_again(ask, request, answer)[1] == ids
    in_letters = replace(answer, pieces=list(answer.text))  # too many for the server's count, so not its tokens
    assert endpoint.engine.tokenise_again(ask, request, in_letters)[1] == steps.tokenize(ask, answer.text)
    fenced = replace(answer, response=Response(tokens=7))  # it counts a code fence around JSON, and doesn't send it
    assert endpoint.engine.tokenise_again(ask, request, fenced)[1] == ids


def test_one_servers_costs_reach_replay(serve, urls, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(spec, "_WIDTHS", (1, 3, 5, 7))  # its drafts reach only 5
    monkeypatch.setattr(spec, "SHORT_ANSWER", 3)
    monkeypatch.setattr(steps, "_DRAFT_TOKENS", 8)
    (prompts := tmp_path / "prompts.txt").write_text("Rivers run down to the sea, and")
    log = tmp_path / "log.jsonl"
    done = serve(urls[1], "--prompts", prompts, "--raw", "--max-new-tokens", 4, "--save-log", log, pairs=1)
    assert [step["width"] for step in done.data["steps"]] == [1, 3, 5]
    assert [cost["name"] for cost in done.data["filters"]][:2] == ["your settings", "llama.cpp defaults"]
    assert len(done.data["filters"]) == 8
    words = ["replay", str(log), "--rule", RULE, "--costs", str(tmp_path / "results/run"), "--json"]
    assert main([*words, "--out", str(tmp_path)]) == 0
    (rule,), step_ms = json.loads(capsys.readouterr().out)["rules"], done.data["steps"][0]["milliseconds"]
    # One prompt was answered, and nothing in it repeats, so its three steps cost what plain ones do.
    assert (rule["steps"], rule["drafted"], rule["speedup"]["value"]) == (3, 0, pytest.approx(1))
    (costs,) = open_run(next(tmp_path.glob("results/2*"))).studies[0].prices.values()
    assert 1e3 * costs.by_draft()[[0, 2, 4]] == pytest.approx([step["milliseconds"] for step in done.data["steps"]])
    assert 1 < step_ms < 5000  # so the unit is right


@pytest.mark.parametrize("device", [True, False])
def test_a_request_chooses_where_it_is_sampled(urls, device):
    endpoint = endpoint_of(urls[0])
    fields = endpoint.engine.sampling_on(endpoint.server, device)
    endpoint.answer(Request({"prompt": "One"}, {"temperature": 1}, 1, 2, fields))
    latest = max(endpoint.client.ask("/slots"), key=lambda slot: slot.get("id_task", -1))
    assert latest["params"]["backend_sampling"] is device


def test_a_server_without_drafts_has_its_steps_timed_on_a_prompt(urls):
    endpoint = endpoint_of(urls[0])
    assert endpoint.engine.width_method(endpoint.client.ask, endpoint.server) == "prompt"
    stepper = steps.LlamaStepper(endpoint.client.ask, "prompt", 2, 260, list(range(1000, 1020)))
    assert 1e-3 < stepper.seconds(3) < 5
    assert replace(stepper, method="drafts").seconds(3) is None


def test_requests_share_a_system_prompt_and_no_arm_gains_from_a_repeat(serve, real, tmp_path):
    system = {"role": "system", "content": "You answer questions about the rivers of the world, briefly. " * 6}
    asked = (
        f"{name}: how long is it, where does it rise, and which sea does it reach?"
        for name in ("Nile", "Rhine", "Volga")
    )
    records = [{"messages": [system, {"role": "user", "content": text}], "temperature": 0} for text in asked]
    (log := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, records)))
    command = [real.program, "-m", str(real.gguf), "-t", "1", "-c", "1024"]  # with its caches as they come
    with serving(command) as cached, serving([*command, "--no-cache-prompt"]) as uncached:
        serve(cached.address.shown, uncached.address.shown, "--prompts", log, "--max-new-tokens", 3, pairs=3)
    unread = {}
    for block in open_run(tmp_path / "results/run").blocks:
        for arm, turn in block.arms.items():
            unread.setdefault(arm, []).extend(one.prompt_tokens - one.cached_tokens for one in turn.replies)
    # The log's first request found the cache empty. The others have about 20 tokens of their own, in 105.
    assert [15 < count < 30 for count in sorted(unread[cached.address.shown])] == [True, True, False]
    assert (min(unread["control"]) > 15, min(unread[uncached.address.shown]) > 90) == (True, True)


def check(capsys, *words):
    """It has time for one answer, and a hot one can end early or be unusable, so its seed is fixed."""
    flags = "--raw", "--max-new-tokens", "24", "--minutes", "0.01", "--json"
    with mock.patch("secrets.randbelow", side_effect=count(1)):
        status = main(["check-sampler", *map(str, words), *flags])
    return status, json.loads(capsys.readouterr().out)


def test_an_answer_in_characters_of_several_tokens_is_scored(urls, tmp_path, capsys):
    (prompts := tmp_path / "prompts.txt").write_text("猫と犬、" * 6, encoding="utf-8")
    _, found = check(capsys, urls[0], "--prompts", prompts, "--temperature", 0.3)
    assert (found["sampled_tokens"] + found["greedy_tokens"], found["ruled_out"]) == (24, 0)


def test_real_drafts_pass_the_sampling_check_and_a_dropped_filter_fails(urls, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("bench.sampler_check.served.verdict._LEAST_TOKENS", 24)
    (prompts := tmp_path / "prompts.txt").write_text(COPYING)
    status, found = check(capsys, urls[1], "--prompts", prompts, "--temperature", 0.3, "--concurrency", 2)
    assert (status, found["tests_speculation"], found["ruled_out"]) == (0, True, 0)

    def dropping(body):
        return body | {"top_k": 40}

    with relaying(urls[1], dropping) as relay:
        status, found = check(
            capsys, relay, "--against", urls[0], "--prompts", prompts, "--temperature", 3, "--top-k", 2
        )
    assert (status, found["reasons"][0][:16]) == (1, "Top-k is ignored")
