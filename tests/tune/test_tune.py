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
from bench.studies import open_run
from bench.tune import costs, search, stages
from bench.tune.planning import Budget, still_running
from bench.tune.redaction import Redactor, restored
from bench.tune.spec import Candidate, Projected
from tools import llama_server

KEY = "sk-test-4f9a1c77e2"


@pytest.fixture
def pretend(tmp_path, monkeypatch):
    monkeypatch.setattr(stages, "_CHECKING", 0.0002)
    (log := tmp_path / "log.txt").write_text("".join(f"Tell me about river number {n}.\n" for n in range(40)))
    journal = tmp_path / "journal.jsonl"

    def launches():
        return [json.loads(line) for line in journal.read_text().splitlines()] if journal.exists() else []

    return SimpleNamespace(
        words=["tune", str(log), "--concurrency", "1", "--out", str(tmp_path / "out"), "--name", "run", "--json"],
        command=[sys.executable, "-S", str(Path(__file__).with_name("pretend.py")), str(journal)],
        launches=launches,
        survivors=lambda: [pid for own in launches() for pid in own["pids"] if psutil.pid_exists(pid)],
    )


def test_failures_are_reported_and_the_rest_go_on(pretend, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(client, "RETRY_SECONDS", ())
    monkeypatch.setattr(stages.Stages, "_left", property(lambda own: 99 * (len(own._tuned.rounds) < 4)))
    monkeypatch.setattr("bench.tune.rig._SLOWER_START", 100)
    tries = [
        word for own in ("--fault start", "--fault crash", "--fault hang", "--spec-ms 0.5") for word in ("--try", own)
    ]
    own = [*pretend.command, "--api-key", KEY, "--port", "1", "--spec-ms", "12"]
    assert main([*pretend.words, *tries, "--timeout", "1", "--", *own]) == 0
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
    assert (KEY in written, str(tmp_path) in written, "river" in written) == (False, False, False)
    assert pretend.survivors() == []


def test_slow_launches_number_eight_at_most_and_a_stopped_run_resumes(pretend, capsys, monkeypatch):
    monkeypatch.setattr("bench.tune.rig._SLOW_START_SECONDS", 0)
    monkeypatch.setattr(measuring, "write_pages", lambda *_: None)
    words, one_round = [*pretend.words, "--try", "--spec-ms 1", "--", *pretend.command], stages.Stages._round

    def stopping(self, running, visits, number, checks):
        if number == 1:
            raise KeyboardInterrupt
        return one_round(self, running, visits, number, checks)

    with monkeypatch.context() as patch:
        patch.setattr(stages.Stages, "_round", stopping)
        assert main(words) == 130
    assert (main(words), json.loads(capsys.readouterr().out)["verdict"]) == (0, "on")
    assert ["--spec-ms" in own["words"] for own in pretend.launches()] == [False, False, True, True, False, False, True]


def test_the_leaders_last_slow_launch_serves_its_check(pretend, capsys, monkeypatch):
    monkeypatch.setattr("bench.tune.rig._SLOW_START_SECONDS", 0)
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
        timed = [workload.at(own)[0] for plan in plans for own in plan.timed]
        spare = [workload.at(own)[0] for plan in plans for own in plan.spare]
        assert (len({*timed}), len(spare)) == (8, 7)
        assert {plan.is_fresh for plan in plans} == {{*timed}.isdisjoint(spare)} == {is_fresh}


@pytest.mark.parametrize("best_is_from", ["replay", "your command"])
@pytest.mark.parametrize(("visit_seconds", "timed"), [(0.5, ["best", "second", "mine"]), (10, ["best", "mine"])])
def test_a_runner_up_is_timed_only_where_answers_are_quick(best_is_from, visit_seconds, timed):
    origins = {"best": best_is_from, "second": "replay", "mine": "--try"}
    candidates = [Candidate(flags=(name,), origin=origin, is_timed=True) for name, origin in origins.items()]
    budget = Budget(seconds=450, start_seconds=1, visit_seconds={1: visit_seconds})
    assert [own.flags[0] for own in budget.entrants(candidates)] == timed


@pytest.mark.parametrize(
    ("rounds", "second", "running"), [(3, 1.0, ["best", "second"]), (4, 1.25, ["best"]), (4, 1.4, ["second"])]
)
def test_a_runner_up_takes_the_lead_only_if_it_is_well_ahead(rounds, second, running):
    outcomes = [
        SimpleNamespace(
            candidate=Candidate(flags=(name,), origin="replay"), score=score, failure=None, advice=Advice("on", [])
        )
        for name, score in {"best": 1.2, "second": second}.items()
    ]
    done = [SimpleNamespace(races=[SimpleNamespace(arms=["best", "second"])])] * rounds
    entrants = [own.candidate for own in outcomes]
    assert [own.candidate.flags[0] for own in still_running(entrants, outcomes, done)] == running


@pytest.mark.parametrize(
    ("projected", "is_timed"),
    [((0.86, 0.44, 1.76), True), ((1.1, 1.05, 1.15), True), ((0.86, 0.8, 0.92), False), ((1.0, 0.99, 1.01), False)],
)
def test_the_best_replayed_setting_is_timed_unless_its_projection_rules_it_out(projected, is_timed):
    best = Candidate(flags=("best",), origin="replay", projected=[Projected(1, *projected)])
    search._mark_for_timing([best], most_replayed=1, answers=20)
    assert (best.is_timed, search.untimed_advice(best, 20).verdict) == (is_timed, "unresolved" if is_timed else "off")


def laps_of_a_short_log(seed):
    """The true speed-up is 1, though each of its 24 prompts has a gain of its own."""
    draw, workload, blocks = random.Random(seed), Workload([[n] for n in range(24)], None, None), []
    seconds = [draw.uniform(0.6, 1.4) for _ in range(24)]
    for pair in range(30):
        visits = [*map(workload.index_at, plans_of_a_launch("log", workload, {1: 4}, pair)[0].timed)]
        arms = {
            arm: Round(
                seconds=1,
                client_seconds=0,
                replies=[Response(tokens=9, timed_tokens=8, seconds=pace(n)) for n in visits],
            )
            for arm, pace in (("on", lambda n: seconds[n] * draw.gauss(1, 0.02)), ("off", lambda n: 1))
        }
        kinds = [RequestKind(session=own) for own in visits]
        blocks.append(ComparisonBlock(pair=pair, set="log", temperature=None, concurrency=1, kinds=kinds, arms=arms))
    pairs = pair_up(measurements(blocks), "on", "off")
    return compare_tokens(pairs, Bootstrap(pairs["unit"], ""))


def test_the_interval_holds_for_other_prompts_however_often_the_timed_ones_come_round():
    found = [laps_of_a_short_log(seed).speedup for seed in range(60)]
    assert sum(own.includes(1) for own in found) >= 54
    assert median(own.high - own.low for own in found) < 0.24  # 0.2 would be exact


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
    in_steps = costs.lengths_on_a_line(plain=0.01, longest=0.034, costs=line)
    found = [own.value for own in costs.by_length([answer], in_steps).values()]
    assert found[:5] == pytest.approx([1, 1.6 / 1.3, 1.9 / 1.6, 2.2 / 1.9, 2.2 / 2.2])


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
    found = costs.timed_lengths(endpoint, workload, {1: StepCosts(step_seconds=1)}, context=1, seconds=0)
    assert {load: own.round(6).tolist() for load, own in found.items()} == expected


def test_vllm_gets_a_length_for_each_load_and_llama_server_one_for_all():
    table = {1: [1, 1.3, 1.6, 1.7], 8: [1, 1.2, 1.1, 1.0], 32: [1, 0.9, 0.8, 0.7]}
    speedups = {load: {k: Estimate(x, x, x) for k, x in enumerate(own)} for load, own in table.items()}
    vllm, llama = (engine_named(name).launching for name in ("vllm", "llama.cpp"))
    config = json.loads(search._at_best_lengths(vllm, vllm.draft_model("M"), "draft model", speedups).flags[1])
    assert config["num_speculative_tokens_per_batch_size"] == [[1, 1, 3], [2, 8, 1], [9, 4096, 0]]
    flags = (*llama.draft_model("M"), "--spec-draft-n-max", "9")
    assert search._at_best_lengths(llama, flags, "draft model", speedups).flags[4:] == ("--spec-draft-n-max", "2")


@pytest.mark.skipif(not llama_server.found_program(), reason="there is no llama-server (make llama-server)")
def test_a_short_run_on_a_real_llama_server_whose_drafter_is_set_by_a_variable(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(stages, "LEAST_ROUNDS", 1)
    monkeypatch.setattr(stages.Stages, "_left", property(lambda _: -1))
    monkeypatch.setattr("bench.commands.tune._USUAL_MINUTES", 0.01)
    monkeypatch.setattr("bench.experiments.server.spec._WIDTHS", (1, 3))
    monkeypatch.setattr("bench.engines.serving.endpoint._WARM_TOKENS", 2)
    monkeypatch.setattr(costs, "_LEAST_ROUNDS", 1)
    # Replay's ranking follows the clock, so only the user's setting is timed.
    monkeypatch.setattr(search, "_MOST_KEPT", 0)
    mark = search._mark_for_timing
    monkeypatch.setattr(search, "_mark_for_timing", lambda every, *rest: mark(every[-1:], *rest))
    lines = [" ".join(f"{word}{n}" for word in "abcd") + " " for n in range(8)]
    records = [{"prompt": own * 3, "temperature": 0, "max_tokens": 10, "url": "/v1/completions"} for own in lines]
    (log := tmp_path / "log.jsonl").write_text("".join(json.dumps(own) + "\n" for own in records))
    command = [llama_server.found_program(), "-m", str(llama_server.gguf_of(SMOL)), "-t", "1", "-np", "1", "-c", "512"]
    variable, flags = "LLAMA_ARG_SPEC_TYPE=ngram-simple", "--spec-ngram-simple-size-n 2 --spec-ngram-simple-size-m 2"
    command = ["env", variable, *command, *flags.split()]
    assert main(["tune", str(log), "--concurrency", "1", "--out", str(tmp_path), "--json", "--", *command]) == 0
    found = json.loads(capsys.readouterr().out)
    (own,), (search_stage, *_) = found["candidates"], open_run(next(tmp_path.glob("results/*"))).blocks
    assert search_stage.launches[0].server.drafter == "none"
    assert (found["cells"][0]["accepted"] > 0, found["cells"][0]["baseline"]["drafted"]) == (True, 0)
    assert (own["flags"], len(own["measured"])) == ([variable, *flags.split()], 1)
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
