"""`tune` says "on" only for what was tested, and "off" only for what the candidate itself did."""

import json
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from server import simulated

from bench.cli import main
from bench.commands import measuring
from bench.engines import engine_named
from bench.engines.vllm.ngram import VllmNgram
from bench.report import pages
from bench.stats.estimates import find
from bench.studies import estimates, open_run
from bench.tune import stages
from bench.tune.planning import Share

SERVER = sys.executable, "-S", simulated.__file__
EAGLE = "--speculative-config", '{"method": "eagle", "num_speculative_tokens": 3}'
TRY_EAGLE = "--try", shlex.join(EAGLE)


@pytest.fixture
def tune(tmp_path, capsys, monkeypatch, log, paced):
    """Two rounds, by the simulated clock. Settings are replayed only on request."""
    vllm = engine_named("vllm")
    monkeypatch.setattr(stages.Stages, "_left", property(lambda _: -1))
    monkeypatch.setattr("bench.engines.serving.client.RETRY_SECONDS", ())
    monkeypatch.setattr(Share, "CHECK", 0.0005)
    monkeypatch.setattr("bench.tune.step_times._MOST_REPEATS", 2)
    monkeypatch.setattr(measuring, "write_pages", lambda *_: None)
    monkeypatch.setattr(type(vllm), "sweep", lambda _: [VllmNgram()])
    timing = vllm.launching.timing

    def run(*words, replays=False, as_json=True, **settings):
        monkeypatch.setattr(vllm.launching, "timing", timing if replays else ())
        settings = {"temperature": 0.5, "max_tokens": 61} | settings
        file = log([{"messages": [{"role": "user", "content": f"Name river {n}."}], **settings} for n in range(16)])
        ours = ["tune", file, "--concurrency", 1, "--out", tmp_path, "--name", "run", *["--json"] * as_json]
        status = main([*map(str, [*ours, *words])])
        out, err = capsys.readouterr()
        data = json.loads(out) if out and as_json else {}
        return SimpleNamespace(
            status=status,
            out=out,
            err=err,
            data=data,
            verdict=data.get("verdict"),
            reasons=" ".join(data.get("reasons", ())),
        )

    return run


def verdict_of(folder):
    return pages.findings(open_run(folder)).headlines[-1]


@pytest.mark.parametrize("faults", [["hot", "no-ids"], ["crashes-on-scoring"]], ids=" ".join)
def test_a_faster_candidate_whose_sampling_is_untested_is_unresolved(tune, tmp_path, faults):
    command = [*SERVER, "--fault", *faults]
    done = tune(*TRY_EAGLE, "--", *command)
    assert (done.verdict, done.data["sampling_check"]["verdict"]) == ("unresolved", "untested")
    assert (done.data["command"], done.data["unproven_command"]) == (command, [*command, *EAGLE])
    verdict = verdict_of(tmp_path / "results/run")
    assert verdict.answer.code == "sampling_unproven"
    assert verdict.answer.text.startswith("Tokens come 3.")
    assert shlex.split(verdict.shown[0].text)[-2:] == [*EAGLE]


def test_an_older_vllm_is_tuned_by_its_counters_and_judged_by_the_defaults_in_its_log(tune):
    head = "--speculative-config", '{"method": "eagle", "num_speculative_tokens": 1}'
    done = tune("--", *SERVER, "--fault", "old", "--defaults", '{"top_k": 3}', *head)
    assert (done.verdict, json.loads(done.data["command"][-1])["num_speculative_tokens"]) == ("on", 3)
    assert done.data["candidates"][0]["projected"][0]["speedup"]["value"] == pytest.approx(4 / 1.15, rel=0.03)


def test_a_drafter_that_refuses_the_logs_settings_is_off_for_that_reason(tune):
    done = tune("--", *SERVER, "--fault", "refuses-min-p", replays=True, min_p=0.05)
    assert (done.verdict, done.reasons) == ("off", "It refuses the log's requests with min-p.")


def test_on_a_build_that_was_never_checked_a_projection_rules_nothing_out(tune):
    (best,) = tune("--", *SERVER, replays=True).data["candidates"]
    assert best["projected"][0]["speedup"]["high"] < 1 < best["measured"][0]["speedup"]["low"]


def test_candidates_that_wont_start_are_untested(tune):
    done = tune(*TRY_EAGLE, "--", *SERVER, "--fault", "no-drafter-starts", replays=True)
    assert (done.verdict, {one["verdict"] for one in done.data["candidates"]}) == ("unresolved", {"unresolved"})


def test_a_drafter_in_a_configuration_file_is_switched_off_for_the_baseline(tune, tmp_path):
    (config := tmp_path / "vllm.yaml").write_text(EAGLE[1])
    done = tune("--", *SERVER, "--config", config)
    assert (done.verdict, done.data["command"]) == ("on", [*SERVER, "--config", str(config)])
    assert done.data["cells"][0]["speedup"]["value"] == pytest.approx(4 / 1.15, rel=0.01)


def test_a_baseline_that_still_drafts_is_called_the_users_own_setting(tune, tmp_path):
    (config := tmp_path / "sglang.yaml").write_text('{"method": "eagle", "num_speculative_tokens": 1}')
    done = tune(*TRY_EAGLE, "--", *SERVER, "--engine", "sglang", "--config", config, as_json=False)
    assert "Those flags against your own setting" in done.out
    assert "no speculation" not in done.out.replace("control with no speculation", "")


def test_dotted_keys_are_tuned_over_the_lengths_that_the_head_accepts(tune):
    dotted = "--speculative-config.method", "mtp", "--speculative-config.num_speculative_tokens", 6
    done = tune("--", *SERVER, "--n-predict", 3, *dotted)
    assert (done.verdict, json.loads(done.data["command"][-1])) == (
        "on",
        {"method": "mtp", "num_speculative_tokens": 3},
    )


@pytest.mark.parametrize("length", [2, 4, 5])
def test_no_length_that_a_head_refuses_can_be_chosen(length):
    launching = engine_named("vllm").launching
    assert launching.longest_draft(("--spec-method", "mtp")) % length
    accepted = launching.accepted_lengths(f"num_speculative_tokens:7 must be divisible by n_predict={length}")
    assert accepted == {2: [1, 2, 4, 6, 8], 4: [1, 2, 3, 4, 8], 5: [1, 2, 3, 4, 5]}[length]


def test_a_port_in_a_shells_script_works_and_so_do_a_candidates_flags(tune):
    script = f"{shlex.join(SERVER)} --port {{port}} | cat"
    done = tune(*TRY_EAGLE, "--", "bash", "-c", script)
    assert done.data["command"] == ["bash", "-c", script.replace(" |", f" {shlex.join(EAGLE)} |")]


def test_a_candidate_whose_flags_cant_reach_the_server_is_untested(tune, tmp_path):
    (script := tmp_path / "serve.sh").write_text(f"exec {shlex.join(SERVER)} --port $1")
    done = tune("--try", "--faster", "--", "sh", script, "{port}")
    assert done.verdict == "unresolved"
    assert '"$@"' in done.reasons


@pytest.mark.parametrize(
    ("command", "remedy"),
    [
        ("bash -c 'exit 1'", "{port}"),
        ("./docker run -p 8000:8000 image", "{port}"),
        ("sh serve.sh", "{port}"),
        ("./docker run -d -p {port}:8000 image", "leave out -d"),
        ("./vllm serve model --uds socket", "leave out --uds"),
    ],
)
def test_a_command_that_would_never_answer_on_our_port_is_refused_at_once(tune, tmp_path, monkeypatch, command, remedy):
    monkeypatch.chdir(tmp_path)
    Path("serve.sh").write_text("exit 1\n")
    done = tune("--", *shlex.split(command))
    assert (done.status, "Starting" in done.err) == (2, False)
    assert remedy in done.err


@pytest.mark.parametrize(
    "command",
    [["CUDA_VISIBLE_DEVICES=0", *SERVER], [*SERVER, "--served-model-name", "one", "two"]],
    ids=["variables first", "two names"],
)
def test_a_command_as_people_write_it_runs(tune, command):
    done = tune("--", *command)
    assert (done.status, done.data["launches"], done.data["command"][-len(command) :]) == (0, 1, command)


def test_the_command_to_paste_is_the_one_that_ran(tune):
    command = [*SERVER, "--chat-template", "{{ a }}\n\t'b' \\n é\u200b"]
    done = tune(*TRY_EAGLE, "--", *command, as_json=False)
    line = done.out.partition("server with:")[2].partition("Compared with")[0]
    echoed = subprocess.run(["bash", "-c", f"printf '%s\\0' {line.strip()}"], capture_output=True, text=True).stdout
    assert echoed.split("\0")[:-1] == [*command, *EAGLE]


@pytest.mark.parametrize("change", ["another path", "an edit", "a hidden value", "nothing"])
def test_a_run_resumes_only_with_the_same_command_and_files(tune, tmp_path, monkeypatch, change):
    def stop(*_):
        raise KeyboardInterrupt

    for version in ("v1", "v2"):
        (tmp_path / version).mkdir()
        (tmp_path / version / "serve.py").write_text(
            f"import runpy; runpy.run_path({SERVER[-1]!r}, run_name='__main__')"
        )
    monkeypatch.setattr(stages.Stages, "_rounds", stop)
    script, quality = tmp_path / "v1/serve.py", "high"
    assert tune("--", *SERVER[:2], script, "--quality", quality).status == 130
    if change == "an edit":
        script.write_text(script.read_text() + "\n")
    script = tmp_path / "v2/serve.py" if change == "another path" else script
    quality = "low" if change == "a hidden value" else quality
    assert tune("--", *SERVER[:2], script, "--quality", quality).status == (130 if change == "nothing" else 2)


SECRETS = [
    *("--api-key", "planted1", "planted2", "--token", "planted3", "--header", "Authorization=Bearer planted4"),
    *("--extra", '{"s3": {"aws_secret_access_key": "planted5/x"}, "n": 2}', "--url=https://h.test/m?token=planted6"),
    *("--model", "https://user:planted7@h.test/m.gguf", "--pin", "80081355", "planted8=="),
]


def test_no_secret_reaches_the_results_or_the_report(tune, tmp_path, monkeypatch):
    monkeypatch.setattr(measuring, "write_pages", pages.write_pages)
    monkeypatch.setenv("INHERITED", "planted9")
    (script := tmp_path / "serve.sh").write_text(
        f'case "$*" in *--broken*) env | grep planted; exit 1;; esac; exec {shlex.join(SERVER)} "$@"'
    )
    command = ["env", "HF_TOKEN2=planted10", "S3_KEY=planted11", "hf_token=planted12", "sh", str(script), *SECRETS]
    done = tune("--try", "--broken planted13", "--", *command)
    written = "".join(
        path.read_text(errors="replace")
        for kind in ("results", "reports")
        for path in (tmp_path / kind).rglob("*.*")
        if path.is_file()
    )
    assert [secret for secret in ("planted", "80081355", str(tmp_path)) if secret in written] == []
    assert "…/serve.sh' --api-key HIDDEN_" in written
    assert done.data["command"] == command
    assert "INHERITED=planted9" in done.err


def test_minutes_is_a_limit_however_long_the_answers(tune):
    done = tune("--minutes", 0.03, "--", *SERVER, "--real-ms", 20, max_tokens=400)
    assert "Replayed" not in done.err  # the first answer, of 8 s, was dropped
    assert (done.verdict, done.reasons[:17]) == ("unresolved", "The time ran out.")


def test_a_clear_loss_at_one_load_is_off_and_says_where_it_pays():
    run = open_run(folder := Path(__file__).parents[1] / "release/ccac70a/gpu-tune-7b")
    assert pages.as_data(run)["verdict"] == "off"
    loads = {load["concurrency"]: load["verdict"] for load in pages.findings(run).data["loads"]}
    assert loads == {1: "pays", 8: "unresolved", 32: "loses"}
    by_load = "It pays at concurrency 1 (1.24×), is unresolved at 8 (1.05×), and loses at 32 (0.78×)."
    assert by_load in verdict_of(folder).answer.text
    assert verdict_of(folder).actions[0].endswith("--concurrency 1,8.")
    assert [row.concurrency for row in find(estimates(run), "projected_speedup", warning="projection_missed")] == [32]


def test_a_single_round_gives_its_figure_at_every_load_and_explains_a_short_flag():
    verdict = verdict_of(Path(__file__).parents[1] / "release/ccac70a/gpu-tune-bs")
    assert "1.19× at concurrency 1 and 1.30× at concurrency 32" in verdict.answer.text
    assert verdict.shown[0].text.startswith("is short for --backend-sampling")
