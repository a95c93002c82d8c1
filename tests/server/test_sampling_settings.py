"""`check-sampler URL` passes a server only for the settings that the user sends."""

import json
from types import SimpleNamespace

import pytest
from server.simulated import Simulated

from bench.cli import main

DRAFTING = "--speculative-config", '{"method": "eagle"}', "--per-request-spec-decode-metrics", "summary"
EVERY_SETTING = {"temperature": 0.8, "top_k": 0, "top_p": 1, "min_p": 0, "repetition_penalty": 1}


@pytest.fixture
def check(capsys, tmp_path):
    def run(server_flags, *flags, requests=({},), words=5):
        """One answer of 600 tokens, to each kind of request."""
        prompt = " ".join(f"word{number % 97}" for number in range(words))
        body, file = {"messages": [{"role": "user", "content": prompt}], "max_tokens": 600}, tmp_path / "log.jsonl"
        file.write_text("\n".join(json.dumps(body | settings) for settings in requests))
        server = Simulated(*DRAFTING, *server_flags)
        flags = ["--prompts", file, "--max-new-tokens", 600, "--minutes", 0.001, "--json", *flags]
        status = main(["check-sampler", server.url, *map(str, flags)])
        server.close()
        found = json.loads(capsys.readouterr().out or "{}")
        return SimpleNamespace(
            status=status, reasons=" ".join(found.get("reasons", ())), data=found, sent=server.bodies
        )

    return run


@pytest.mark.parametrize(("faults", "status"), [(["none"], 0), (["hot"], 1), (["hot", "no-ids"], 3)])
def test_sglang_is_tested_at_the_temperature_that_was_asked_for(check, faults, status):
    done = check(["--engine", "sglang", "--fault", *faults], "--temperature", 0.3)
    assert done.status == status
    assert {body["temperature"] for body in done.sent} - {0} == (set() if status == 3 else {0.3})


@pytest.mark.parametrize("faults", [["none"], ["no-ids"]])
def test_a_right_sglang_passes_under_its_own_order_of_filters(check, faults):
    done = check(["--engine", "sglang", "--fault", *faults], "--temperature", 1, "--top-k", 10, "--top-p", 0.5)
    assert (done.status, done.data["ruled_out"], done.data["sampled_tokens"]) == (0, 0, 600)


@pytest.mark.parametrize(
    ("engine", "setting", "named"),
    [
        ("sglang", {"presence_penalty": 0.5}, "penalty"),
        ("vllm", {"repetition_penalty": 1.1}, "repetition penalty"),
        ("vllm", {"logit_bias": {"7": -5}}, "logit_bias"),
        ("vllm", {"guided_regex": "a+"}, "regex"),
    ],
)
@pytest.mark.parametrize("others", [[], [EVERY_SETTING]], ids=["alone", "among others"])
def test_a_log_with_settings_that_cant_be_tested_is_untested(check, engine, setting, named, others):
    done = check(["--engine", engine], requests=[EVERY_SETTING | setting, *others])
    assert (done.status, done.data["verdict"]) == (3, "untested")
    assert named in done.reasons


def test_a_fault_in_the_requests_that_can_be_tested_still_fails(check):
    requests = [EVERY_SETTING | {"repetition_penalty": 1.1}, EVERY_SETTING | {"temperature": 0.3}]
    assert check(["--fault", "hot"], requests=requests).status == 1


def test_a_kind_of_request_that_was_never_answered_is_untested(check):
    done = check(["--fault", "refuses-min-p"], requests=[EVERY_SETTING, EVERY_SETTING | {"min_p": 0.1}])
    assert done.status == 3
    assert "min_p" in done.reasons


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
@pytest.mark.parametrize(
    ("fault", "has_files", "status"),
    [("none", True, 0), ("greedy-unless-told", True, 1), ("greedy-unless-told", False, 3)],
)
def test_requests_go_as_logged_and_are_judged_by_the_servers_defaults(
    check, tmp_path, engine, fault, has_files, status
):
    (model := tmp_path / "model").mkdir()
    (model / "config.json").write_text("{}")
    (model / "generation_config.json").write_text(defaults := json.dumps({"temperature": 0.6}))
    flags = ["--engine", engine, "--defaults", defaults, "--fault", fault, *["--root", model] * has_files]
    done = check(flags, requests=[{"top_k": 5}])
    assert done.status == status
    assert ["temperature" in body for body in done.sent if body.get("top_k") == 5] == [False] * has_files


def test_a_long_prompt_is_scored(check):
    done = check([], requests=[EVERY_SETTING], words=6000)
    assert (done.status, done.data["sampled_tokens"]) == (0, 600)


@pytest.mark.parametrize(("most", "fault", "status"), [(5, "none", 0), (5, "hot", 1), (0, "none", 3)])
def test_a_vllm_is_scored_with_as_many_logprobs_as_it_allows(check, most, fault, status):
    assert check(["--max-logprobs", most, "--fault", fault], "--temperature", 0.5).status == status
