"""What is sent to each engine, and what is said of its traps."""

import json
import subprocess
import sys
import threading

import pytest
from server.fakes import WORDS

import bench
from bench.prompts.files import PromptStream, ReadOptions

COMMON = {"temperature": 0.7, "top_p": 1, "presence_penalty": 0, "frequency_penalty": 0, "model": "org/tiny"}
OFF = {"top_k": -1, "min_p": 0, "repetition_penalty": 1}
ENGINE_FIELDS = {
    "llama.cpp": {"top_k": 0, "min_p": 0, "repeat_penalty": 1, "cache_prompt": False}
    | {"samplers": ["penalties", "temperature", "top_k", "top_p", "min_p"]},
    "vllm": OFF | {"return_token_ids": True},
    "sglang": OFF | {"return_spec_tokens_details": True},
    "ollama": {},
    "other": OFF,
}


def asked(server):
    return [(json.dumps(body.get("messages") or body["prompt"]), body.get("seed")) for body in server.bodies[1:]]


@pytest.mark.parametrize("engine", ENGINE_FIELDS)
def test_every_setting_is_sent_in_the_engines_own_fields(serve, fake, engine):
    baseline, candidate = fake(engine), fake(engine, "EAGLE")
    done = serve(baseline, candidate, temperatures="0.7")
    assert [server["engine"] for server in done.data["servers"]] == [engine, engine]
    assert all(
        body.items() >= (COMMON | ENGINE_FIELDS[engine]).items() for body in baseline.bodies[1:] + candidate.bodies[1:]
    )
    assert sorted(asked(baseline)) == sorted(asked(candidate) + asked(candidate)[:2])  # two pairs have a control
    gives_counts = engine not in ("ollama", "other")
    assert (done.cells[0]["drafted"], done.cells[0]["accepted"]) == ((18, 12) if gives_counts else (None, None))
    assert ("gives no draft counts" in done.warnings) == (not gives_counts)
    assert ("cache may be on" in done.warnings) == (not gives_counts)
    assert not any(text in done.warnings for text in ("baseline drafts", "never drafted", "differ", "repeated"))
    salts = {body.get("cache_salt") for body in baseline.bodies[1:]}
    assert len(salts) == (5 if engine in ("vllm", "sglang") else 1)


def test_the_users_settings_and_order_are_sent(serve, fake):
    serve(
        server := fake("llama.cpp"), server, "--top-k", 40, "--repetition-penalty", 1.1, "--temperature-last", pairs=1
    )
    body = server.bodies[-1]
    assert (body["top_k"], body["repeat_penalty"], body["samplers"][-1]) == (40, 1.1, "temperature")


def test_a_setting_that_a_server_would_ignore_is_refused(serve, fake):
    assert "takes no --top-k" in serve(fake("ollama"), "--top-k", 20).err
    assert "takes no --temperature-last" in serve(fake("vllm"), "--temperature-last").err


def test_a_strict_server_gets_only_openais_fields(serve, fake):
    strict = fake(
        script=lambda _, body: (400, {"error": "Unrecognized argument: top_k"}) if OFF.keys() & body else None
    )
    done = serve(strict, pairs=1)
    assert "takes no top-k, min-p and repetition-penalty" in done.warnings
    assert [cost["name"] for cost in done.data["filters"]] == [
        "your settings",
        "temperature only",
        "top-p 0.9",
        "control",
    ]


def test_models_are_chosen_by_name(serve, fake):
    server = fake("ollama", models=["small", "large"])
    assert "choose one with --model (small, large)" in serve(server).err
    done = serve(server, server, "--model", "small", "--model", "large", pairs=1)
    assert (done.cells[0]["candidate"], "The models differ" in done.warnings) == (f"{server.url} (2)", True)
    assert sorted(body["model"] for body in server.bodies[2:]) == ["large", "small", "small"]


@pytest.mark.parametrize("engine", ["llama.cpp", "vllm", "sglang"])
def test_servers_in_the_wrong_order_are_noticed(serve, fake, engine):
    warnings = serve(fake(engine, "EAGLE"), fake(engine), pairs=1).warnings
    assert "The baseline drafts" in warnings
    assert "never drafted" in warnings


def test_other_answers_a_cache_and_too_few_slots_are_noticed(serve, fake):
    odd = fake("llama.cpp", words=WORDS[::-1], cached=5)
    warnings = serve(fake(), odd, "--concurrency", 3, pairs=1, temperatures="0,1").warnings
    assert "3 of 3 differ from the baseline's. When the baseline itself was asked again, 0 of 3 changed." in warnings
    assert "A prompt cache was used by llama-server with no drafter" in warnings
    assert "It has 2 slots" in warnings


@pytest.mark.parametrize(("drafter", "distinct"), [("ngram-simple", 3), ("ngram-mod", 6)])
def test_a_drafter_that_remembers_gets_fresh_prompts(serve, fake, drafter, distinct):
    candidate = fake("llama.cpp", drafter)
    done = serve(fake("llama.cpp"), candidate, pairs=3, temperatures="0,1")
    assert (len(asked(candidate)), len({prompt for prompt, _ in asked(candidate)})) == (6, distinct)
    assert ("remembers earlier requests" in done.warnings) == (drafter == "ngram-mod")
    assert [cell["flattered"] for cell in done.cells] == [False, False]


def test_repeated_prompts_are_marked_when_the_drafter_remembers(serve, fake):
    done = serve(fake("sglang"), candidate := fake("sglang", "NGRAM"), "--prompts", "filler", "edit")
    assert [(cell["repeats"], cell["flattered"]) for cell in done.cells] == [(2, True), (0, False)]
    assert any(body.get("prompt", "").startswith("Continue this text. the the") for body in candidate.bodies)
    assert [(verdict["stand_in"], verdict["real"]) for verdict in done.data["set_verdicts"]] == [("filler", "edit")]


def test_sixty_four_streams_are_open_at_once(serve, fake):
    barrier = threading.Barrier(64, timeout=30)
    gathering = fake(script=lambda number, _: (barrier.wait(), None)[1] if 0 < number <= 64 else None)
    (cell,) = serve(fake(), gathering, "--concurrency", 64, pairs=1).cells
    assert (cell["concurrency"], cell["pairs"], cell["repeats"]) == (64, 1, 1)


def test_a_saved_log_is_read_back_whole(serve, fake, tmp_path):
    tools = [{"type": "function", "function": {"name": "dim"}}]
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Dim the lamp."}]
    (prompts := tmp_path / "requests.jsonl").write_text(
        json.dumps({"messages": messages, "tools": tools, "max_tokens": 20})
    )
    server, logs = fake("vllm"), [tmp_path / "a.jsonl", tmp_path / "b.jsonl"]
    saving = "--save-log", logs[0], "--save-log", logs[1]
    serve(server, fake(words=WORDS[:3]), "--prompts", prompts, *saving, "--top-p", 0.9, pairs=1, temperatures="0.7")
    assert (server.bodies[1]["messages"], server.bodies[1]["tools"]) == (messages, tools)
    (ours,), (theirs,) = streams = [PromptStream(log, ReadOptions()) for log in logs]
    assert (ours.turns(), list(ours.tools), ours.max_tokens) == (messages, tools, 20)
    assert ours.sampling.items() >= {"temperature": 0.7, "top_p": 0.9, "top_k": 0}.items()
    assert (list(ours.token_ids), list(ours.answer.token_ids)) == ([7, 8, 9], list(range(100, 108)))
    assert (theirs.answer.text, list(theirs.answer.token_ids)) == ("Zebras graze near", [])
    assert [list(stream.notes) for stream in streams] == [[], []]


def test_one_server_has_a_report_and_frames_and_imports_no_torch(fake, tmp_path):
    words = ["server", fake("vllm").url, "--pairs", "2", "--out", str(tmp_path), "--name", "one"]
    program = f"import sys, bench.cli; status = bench.cli.main({words}); "
    program += "sys.exit(status or bool({'torch', 'numba'} & {*sys.modules}))"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "decoder-bench replay LOG --step-ms" in done.stdout
    assert "What sampling adds" in (tmp_path / "reports/one/appendix.html").read_text()
    run = bench.load(tmp_path / "results/one")
    assert run.kinds == ["server", "server-filters"]
    assert run.frame("server")[["model", "prompt_set", "tokens"]].values.tolist() == [["tiny", "chat", 8]] * 2
    assert "top-p 0.9" in set(run.frame("server-filters").filters)
