"""`tune` on a real llama-server, and its faults on a pretend one."""

import json
import random
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from types import SimpleNamespace

import psutil
import pytest
from helpers import SMOL

from bench.cli import main
from bench.commands import measuring
from bench.costs import StepCosts
from bench.engines import engine_named
from bench.engines.launching import split_off
from bench.engines.records import Reported, Response, Round, Streamed
from bench.engines.serving import client
from bench.engines.serving.command import self_contained, with_flags, without_speculation
from bench.experiments.server.pairs import compare_tokens, measurements, pair_up
from bench.experiments.server.rounds import plans_of_a_launch
from bench.experiments.server.spec import ComparisonBlock, RequestKind
from bench.experiments.server.workload import Workload
from bench.stats.advice import Advice
from bench.stats.bootstrap import Bootstrap, Estimate
from bench.stats.compare import Comparison
from bench.studies import open_run
from bench.tune import drafters, stages, step_times
from bench.tune.analyse import Outcome
from bench.tune.planning import Share, affordable, worth_timing
from bench.tune.redaction import Redactor, restored
from bench.tune.spec import Candidate, Projected
from tools import llama_server

KEY = "sk-test-4f9a1c77e2"


@pytest.fixture
def pretend(tmp_path, monkeypatch):
    monkeypatch.setattr(Share, "CHECK", 0.0002)
    (log := tmp_path / "log.txt").write_text("".join(f"Tell me about river number {n}.\n" for n in range(40)))
    journal = tmp_path / "journal.jsonl"

    def launches():
        return [json.loads(line) for line in journal.read_text().splitlines()] if journal.exists() else []

    return SimpleNamespace(
        words=["tune", str(log), "--concurrency", "1", "--out", str(tmp_path / "out"), "--name", "run", "--json"],
        command=[sys.executable, "-S", str(Path(__file__).with_name("pretend.py")), str(journal)],
        launches=launches,
        survivors=lambda: [pid for launch in launches() for pid in launch["pids"] if psutil.pid_exists(pid)],
    )


def test_failures_are_reported_and_the_rest_go_on(pretend, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(client, "RETRY_SECONDS", ())
    monkeypatch.setattr(stages.Stages, "_left", property(lambda self: 999 * (len(self._tuned.rounds) < 4)))
    monkeypatch.setattr("bench.tune.launcher._SLOWER_START", 100)
    tries = [
        word
        for flags in ("--fault start", "--fault crash", "--fault hang", "--spec-ms 0.5")
        for word in ("--try", flags)
    ]
    command = [*pretend.command, "--api-key", KEY, "--port", "1", "--spec-ms", "12"]
    assert main([*pretend.words, *tries, "--timeout", "1", "--", *command]) == 0
    out, err = capsys.readouterr()
    found = json.loads(out)
    by_flags = {" ".join(one["flags"]): one for one in found["candidates"]}
    assert found["verdict"] == "on"
    assert found["command"] == [*pretend.command, "--api-key", KEY, "--port", "1", "--spec-ms", "0.5"]
    assert by_flags["--spec-ms 12"]["origin"] == "your command"
    assert by_flags["--fault start"]["failure"] == "ended with status 1 before it was healthy."
    assert (by_flags["--fault crash"]["failure"], by_flags["--fault hang"]["failure"][:4]) == ("crashed.", "hung")
    assert "out of memory" in err
    assert found["launches"] == len(pretend.launches())
    assert all(one["words"].count("--spec-ms") <= 1 == one["words"].count("--port") for one in pretend.launches())
    written = "".join(path.read_text(errors="replace") for path in (tmp_path / "out").rglob("*") if path.is_file())
    assert "--spec-ms 0.5" in written
    assert [secret for secret in (KEY, str(tmp_path), "river") if secret in written] == []
    assert pretend.survivors() == []


def test_slow_launches_number_eight_at_most_and_a_stopped_run_resumes(pretend, capsys, monkeypatch):
    monkeypatch.setattr("bench.tune.launcher._SLOW_START_SECONDS", 0)
    monkeypatch.setattr(measuring, "write_pages", lambda *_: None)
    words, one_round = [*pretend.words, "--try", "--spec-ms 1", "--", *pretend.command], stages.Stages._round

    def stopping(self, running, sessions, number, checks):
        if number == 1:
            raise KeyboardInterrupt
        return one_round(self, running, sessions, number, checks)

    with monkeypatch.context() as patch:
        patch.setattr(stages.Stages, "_round", stopping)
        assert main(words) == 130
    assert (main(words), json.loads(capsys.readouterr().out)["verdict"]) == (0, "on")
    assert ["--spec-ms" in launch["words"] for launch in pretend.launches()] == [
        False,
        False,
        True,
        True,
        False,
        False,
        True,
    ]


def test_the_leaders_last_slow_launch_serves_its_check(pretend, capsys, monkeypatch):
    monkeypatch.setattr("bench.tune.launcher._SLOW_START_SECONDS", 0)
    monkeypatch.setattr(measuring, "write_pages", lambda *_: None)
    monkeypatch.setattr(stages, "_MOST_SLOW_LAUNCHES", 10)
    tries = ["--try", "--spec-ms 0.2", "--try", "--spec-ms 3"]
    assert main([*pretend.words, *tries, "--", *pretend.command]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["launches"], found["candidates"][0]["flags"][1], bool(found["sampling_check"])) == (10, "0.2", True)


@pytest.mark.parametrize(("size", "is_fresh"), [(8, False), (9, True), (15, True), (21, True)])
def test_a_launch_never_meets_a_timed_prompt_twice_unless_it_says_so(size, is_fresh):
    workload = Workload([[number] for number in range(size)], None, None)
    for number in range(20):
        plans = plans_of_a_launch("log", workload, {1: 4, 4: 4}, number)
        timed = [workload.at(position)[0] for plan in plans for position in plan.timed]
        spare = [workload.at(position)[0] for plan in plans for position in plan.spare]
        assert (len({*timed}), len(spare)) == (8, 7)
        assert {plan.is_fresh for plan in plans} == {{*timed}.isdisjoint(spare)} == {is_fresh}


def outcome(name, origin="replay", rounds=0, speedup=1.0, margin=1.1, verdict="unresolved", expected=None):
    """It was timed in the latest of six rounds. `expected` is its projection."""
    gain = Comparison(Estimate(speedup, speedup / margin, speedup * margin), rounds)
    return Outcome(
        candidate=Candidate(flags=(name,), origin=origin, is_timed=origin != "replay"),
        rounds=range(6 - rounds, 6),
        speedups=[gain.speedup] if rounds else [],
        added={1: gain} if rounds else {},
        expected=[Comparison(Estimate(expected, expected / 1.1, expected * 1.1), 50)] if expected else [],
        score=speedup if rounds else 0,
        failure=None,
        check=None,
        by_speed=Advice(verdict, []),
    )


LEADER = outcome("leader", rounds=6, speedup=1.2, verdict="on")
SETTLED = outcome("leader", rounds=6, speedup=1.2, margin=1.02, verdict="on")


@pytest.mark.parametrize(
    ("outcomes", "has_missed", "timed"),
    [
        ([outcome("a", expected=1.2), outcome("b", expected=1.19), outcome("mine", "--try")], False, ["mine", "a"]),
        ([outcome("a", expected=0.8, verdict="off")], False, []),
        ([outcome("a", rounds=2, verdict="off"), outcome("b", expected=1.05)], False, ["b"]),
        ([LEADER, outcome("b", expected=1.3)], False, ["leader"]),
        ([LEADER, outcome("b", expected=1.3)], True, ["leader", "b"]),
        ([LEADER, outcome("b", expected=1.2)], True, ["leader"]),
        ([LEADER, outcome("mine", "--try", rounds=3)], False, ["leader", "mine"]),
        ([LEADER, outcome("mine", "--try", rounds=4)], False, ["leader"]),
        ([SETTLED, outcome("b", expected=1.15)], False, ["leader", "b"]),
        ([SETTLED, outcome("b", expected=1.1)], False, []),
    ],
)
def test_time_goes_where_it_can_change_the_answer(outcomes, has_missed, timed):
    tuning = SimpleNamespace(outcomes=outcomes, rounds=range(6), misses=lambda _: has_missed)
    assert [wanted.name for wanted in worth_timing(tuning)] == timed


@pytest.mark.parametrize(("seconds", "timed"), [(90, ["leader", "new"]), (89, ["leader"]), (19, [])])
def test_a_candidate_is_begun_only_if_there_is_time_for_a_verdict_on_it(seconds, timed):
    assert [wanted.name for wanted in affordable([LEADER, outcome("new")], 10, seconds)] == timed


def laps_of_a_short_log(seed):
    """The true speed-up is 1, though each of its 24 prompts has a gain of its own."""
    draw, workload, blocks = random.Random(seed), Workload([[n] for n in range(24)], None, None), []
    seconds = [draw.uniform(0.6, 1.4) for _ in range(24)]
    for pair in range(30):
        sessions = [*map(workload.index_at, plans_of_a_launch("log", workload, {1: 4}, pair)[0].timed)]
        arms = {
            arm: Round(
                seconds=1,
                client_seconds=0,
                replies=[Response(tokens=9, timed_tokens=8, seconds=pace(n)) for n in sessions],
            )
            for arm, pace in (("on", lambda n: seconds[n] * draw.gauss(1, 0.02)), ("off", lambda n: 1))
        }
        kinds = [RequestKind(session=session) for session in sessions]
        blocks.append(ComparisonBlock(pair=pair, set="log", temperature=None, concurrency=1, kinds=kinds, arms=arms))
    pairs = pair_up(measurements(blocks), "on", "off")
    return compare_tokens(pairs, Bootstrap(pairs["unit"], ""))


def test_the_interval_holds_for_other_prompts_however_often_the_timed_ones_come_round():
    found = [laps_of_a_short_log(seed).speedup for seed in range(60)]
    assert sum(speedup.includes(1) for speedup in found) >= 54
    assert median(speedup.high - speedup.low for speedup in found) < 0.24  # 0.2 would be exact


def test_a_command_that_wont_start_is_an_error(pretend, capsys):
    assert main([*pretend.words, "--", "no-such-server"]) == main(pretend.words) == 2
    assert "no-such-server: No such file" in capsys.readouterr().err


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_every_process_ends_with_it(pretend, ending):
    words = [sys.executable, "-m", "bench", *pretend.words, "--", *pretend.command, "--fault", "hang"]
    with subprocess.Popen(words, stderr=subprocess.DEVNULL) as tuning:
        while not pretend.launches() and tuning.poll() is None:
            time.sleep(0.05)
        started = [psutil.Process(pid) for pid in pretend.survivors()]
        tuning.send_signal(ending)
    assert (len(started), psutil.wait_procs(started, 30)[1]) == (2, [])


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        ("llama-server --special -m m.gguf", "--spec-type ngram-mod -md d.gguf --spec-default -ngld -1"),
        (
            "vllm serve M -tp 2",
            '-sc {"method":"mtp"} --speculative-config.model=X --per-request-spec-decode-metrics summary',
        ),
        ("sglang --model-path M", "--speculative-adaptive --speculative-algorithm EAGLE"),
    ],
)
def test_speculation_flags_are_told_from_the_rest(command, flags):
    program, *rest = command.split()
    assert split_off([program, *flags.split(), *rest]) == (tuple(command.split()), tuple(flags.split()))


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        ("/opt/bin/serve -m /a/m.gguf -md=/c/m.gguf -ngl -1", "…/serve -m …/m.gguf -md=…/…/m.gguf -ngl -1"),
        ("vllm serve org/name --dtype bfloat16 --note hello", "vllm serve org/name --dtype bfloat16 --note HIDDEN_1"),
        ("env CUDA_VISIBLE_DEVICES=0,1 A=b vllm serve /a/b", "env CUDA_VISIBLE_DEVICES=0,1 A=HIDDEN_1 vllm serve …/b"),
        (
            "x --model name more --api-key -abc 12 --max-tokens 12",
            "x --model name HIDDEN_1 --api-key HIDDEN_2 HIDDEN_3 --max-tokens 12",
        ),
        (
            """x -sc '{"model": "/d/e", "k": 2, "x": ["y", {"Ab": 1}]}'""",
            """x -sc '{"model": "…/e", "k": 2, "x": ["HIDDEN_1", {"HIDDEN_": "HIDDEN_2"}]}'""",
        ),
    ],
)
def test_stored_words_hold_only_what_is_harmless_and_can_be_read_back(typed, stored):
    redactor = Redactor()
    assert [*redactor.command(shlex.split(typed))] == shlex.split(stored)
    assert [*restored(shlex.split(stored), redactor.originals)] == shlex.split(typed)


def test_a_users_values_are_read_back_from_inside_a_config_that_the_search_wrote():
    redactor, launching = Redactor(), engine_named("vllm").launching
    stored = redactor.flags(["--spec-model", "/a/head", "-sc.extra.key", 'a"b', "-sc.extra.n=2"])
    config = json.loads(restored(launching.with_lengths(stored, {1: 4}), redactor.originals)[1])
    assert config == {"model": "/a/head", "extra": {"key": 'a"b', "n": 2}, "num_speculative_tokens": 4}


def test_each_length_follows_from_one_launch_with_long_drafts():
    answer = Streamed(Response(tokens=1 + 10 + 12, accepted=12), reports=[("vllm", Reported(histogram=[4, 3, 0, 3]))])
    line = StepCosts(step_seconds=1, extra_token_seconds=0.1)
    # The longest step costs 1.8 to verify, so the drafter takes 0.2 for each token.
    seconds = step_times.lengths_on_a_line(plain=0.01, longest=0.034, costs=line)
    found = [projected.value for projected in step_times.project_lengths([answer], seconds, 0, load=1)]
    assert found[:5] == pytest.approx([1, 1.6 / 1.3, 1.9 / 1.6, 2.2 / 1.9, 2.2 / 2.2])
    # With as much again for each token, 16 tokens take 32 plain steps' time, or 13 and 16 with drafts of one.
    assert step_times.project_lengths([answer], seconds, 0.01, load=1)[1].value == pytest.approx(32 / 29)


@pytest.mark.parametrize(("longest_drafted", "expected"), [(8, {1: [1, *range(4, 12)]}), (3, {})])
def test_a_drafters_fixed_cost_is_charged_to_its_shortest_draft(longest_drafted, expected):
    """A step takes 1 s, having a drafter adds 2 s, and each drafted token 1 s."""
    stepper = SimpleNamespace(
        fill_cache=lambda: None,
        seconds=lambda width: 2 + width if width <= 1 + longest_drafted else None,
        prompt=[0],
        drafting=1,
    )
    server = SimpleNamespace(slots=1, engine="", model="", version=None)
    endpoint = SimpleNamespace(
        server=server, client=SimpleNamespace(ask=None), engine=SimpleNamespace(stepper=lambda *_: stepper)
    )
    workload = SimpleNamespace(at=lambda _: [SimpleNamespace(prompt=SimpleNamespace(whole_text=str))])
    found = step_times.timed_lengths(endpoint, workload, {1: StepCosts(step_seconds=1)}, context=1, seconds=0)
    assert {load: seconds.round(6).tolist() for load, seconds in found.items()} == expected


def test_vllm_gets_a_length_for_each_load_and_llama_server_one_for_all():
    table = {1: [1, 1.3, 1.6, 1.7], 8: [1, 1.2, 1.1, 1.0], 32: [1, 0.9, 0.8, 0.7]}
    speedups = {load: {k: Projected(load, x, x, x) for k, x in enumerate(row)} for load, row in table.items()}
    vllm, llama = (engine_named(name).launching for name in ("vllm", "llama.cpp"))
    config = json.loads(drafters.at_best_lengths(vllm, vllm.draft_model("M"), "draft model", speedups).flags[1])
    assert config["num_speculative_tokens_per_batch_size"] == [[1, 1, 3], [2, 8, 1], [9, 4096, 0]]
    flags = (*llama.draft_model("M"), "--spec-draft-n-max", "9")
    assert drafters.at_best_lengths(llama, flags, "draft model", speedups).flags[4:] == ("--spec-draft-n-max", "2")


@pytest.mark.skipif(not llama_server.found_program(), reason="there is no llama-server (make llama-server)")
def test_a_short_run_on_a_real_llama_server_whose_drafter_is_set_by_a_variable(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(stages, "LEAST_ROUNDS", 1)
    monkeypatch.setattr(stages.Stages, "_left", property(lambda _: -1))
    monkeypatch.setattr("bench.commands.tune._USUAL_MINUTES", 0.01)
    monkeypatch.setattr("bench.experiments.server.spec._WIDTHS", (1, 3))
    monkeypatch.setattr("bench.engines.serving.endpoint._WARM_TOKENS", 2)
    monkeypatch.setattr(step_times, "_LEAST_REPEATS", 1)
    # Replay's ranking follows the clock, so only the user's setting is timed.
    monkeypatch.setattr("bench.tune.planning._next_drafter", lambda *_: [])
    monkeypatch.setattr("bench.tune.search.sampling_parts", lambda *_: [])
    lines = [" ".join(f"{word}{n}" for word in "abcd") + " " for n in range(8)]
    records = [{"prompt": line * 3, "temperature": 0, "max_tokens": 10, "url": "/v1/completions"} for line in lines]
    (log := tmp_path / "log.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    command = [llama_server.found_program(), "-m", str(llama_server.gguf_of(SMOL)), "-t", "1", "-np", "1", "-c", "512"]
    variable, flags = "LLAMA_ARG_SPEC_TYPE=ngram-simple", "--spec-ngram-simple-size-n 2 --spec-ngram-simple-size-m 2"
    command = ["env", variable, *command, "-bs", *flags.split()]
    assert main(["tune", str(log), "--concurrency", "1", "--out", str(tmp_path), "--json", "--", *command]) == 0
    found = json.loads(capsys.readouterr().out)
    (timed,) = [candidate for candidate in found["candidates"] if candidate["measured"]]
    search_stage = open_run(next(tmp_path.glob("results/*"))).blocks[0]
    assert search_stage.launches[0].server.drafter == "none"
    assert found["cells"][0]["accepted"] > 0 == found["cells"][0]["baseline"]["drafted"]
    assert timed["flags"] == [variable, *flags.split()]
    assert (found["verdict"], found["command"]) == ("unresolved", command)  # one round has no interval
    assert search_stage.search.settings > 10  # replayed at its own costs


def test_speculation_that_would_be_inherited_is_written_into_the_command():
    given = self_contained(["A=1", "llama-server"], {"LLAMA_ARG_SPEC_TYPE": "ngram-mod", "HOME": "/h"})
    plain, flags = without_speculation(given)
    assert (plain, flags) == (
        ("env", "-u", "LLAMA_ARG_SPEC_TYPE", "A=1", "llama-server"),
        ("LLAMA_ARG_SPEC_TYPE=ngram-mod",),
    )
    assert with_flags(plain, flags) == given
