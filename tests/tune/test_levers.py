"""`tune` on a simulated llama-server with an H100's costs, where the true speed-up of every command is known.

Run as a program, with `tests` on the path, this counts how often the promised gain covers the truth:

    python -m tune.test_levers RUNS [MINUTES]
"""

import functools
import json
import random
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from tune import simulated_llama
from tune.simulated_llama import Machine

from bench.cli import main
from bench.commands import measuring
from bench.engines import engine_named
from bench.engines.records import Request, Server
from bench.report import pages
from bench.runs import gpus
from bench.runs.records import Gpu
from bench.stats.bootstrap import Estimate
from bench.stats.estimates import find
from bench.stats.verdict import side_of
from bench.studies import estimates, open_run
from bench.tune import levers, projection
from bench.tune.analyse import tuned
from bench.tune.spec import Projected

BOTH = ["--kv-unified", "--backend-sampling"]
AGAINST_THE_TRUTH = {"unresolved": "covers", "pays": "too high", "loses": "too low"}


def tune(folder, monkeypatch, machine, flags, loads="1,8", minutes=4, requests=simulated_llama.REQUESTS):
    """The seed shuffles the log too, so that each run has other halves."""
    machine.install(monkeypatch)
    monkeypatch.setattr(measuring, "report", lambda *_: None)
    shuffled = random.Random(machine.seed).sample(requests, len(requests))
    (log := folder / "log.jsonl").write_text("".join(json.dumps(request) + "\n" for request in shuffled))
    ours = ["tune", log, "--concurrency", loads, "--minutes", minutes, "--out", folder, "--name", "run"]
    assert main([*map(str, ours), "--", "llama-server", *flags.split()]) == 0
    run = open_run(folder / "results/run")
    return SimpleNamespace(run=run, tuning=tuned(run), estimates=estimates(run), **pages.findings(run).data)


token_ms = functools.cache(simulated_llama.token_ms)


def true_speedup(command, flags, load, laps=1, is_fresh=False):
    before, after = (token_ms(words, load, laps, is_fresh=is_fresh) for words in (tuple(flags.split()), command))
    return before / after


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    """Of its two cards, the server takes memory on the second."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        machine = Machine()
        monkeypatch.setattr(gpus, "gpus_here", lambda: [Gpu("NVIDIA T4", "1"), Gpu("NVIDIA H100", "1")])
        monkeypatch.setattr(gpus, "memory_in_use", lambda: [2**30, len(machine.launched) * 2**34])
        result = tune(tmp_path_factory.mktemp("levers"), monkeypatch, machine, "-np 32")
    result.machine = machine
    return result


def test_it_ends_with_both_levers_and_a_gain_that_covers_the_truth(done):
    assert done.verdict == "on"
    assert [*done.command[:5]] == ["llama-server", "-np", "32", *BOTH]
    assert [load["concurrency"] for load in done.loads] == [1, 8]
    for load in done.loads:
        at_once = load["concurrency"]
        assert load["verdict"] == "pays"
        assert load["speedup"].includes(true_speedup(done.command, "-np 32", at_once, is_fresh=at_once > 1))


def test_each_part_has_its_own_gain(done):
    def added(flags, load):
        return find(done.estimates, "added_speedup", candidate=" ".join(flags), concurrency=load, half="first")[0].value

    assert added(BOTH[:1], 1) == pytest.approx(1, abs=0.03)
    assert added(BOTH[:1], 8) > 1.1
    assert added(BOTH, 8) == pytest.approx(true_speedup(("-np", "32", *BOTH), "-np 32 -kvu", 8), abs=0.03)


def test_the_levers_are_timed_right_after_the_baseline_so_that_little_drift_comes_between(done):
    baseline, first_lever = done.machine.launch_times[:2]
    first_round = done.tuning.search.lever_blocks[:2]
    timed = sum(
        seconds * len(block.kinds)
        for seconds, block in zip(done.tuning.search.session_seconds, first_round, strict=True)
    )
    assert first_lever - baseline - simulated_llama.START_SECONDS == pytest.approx(timed, abs=1)


def test_the_page_begins_with_where_a_tokens_time_goes(done):
    sampler, command = pages.findings(done.run).headlines
    assert (sampler.answer.code, command.answer.code) == ("measured", "gain")
    (grammar,) = find(done.estimates, "grammar_ms", concurrency=1)
    assert grammar.value == pytest.approx(simulated_llama.GRAMMAR, rel=0.1)


def test_the_gpu_is_the_one_on_which_the_server_took_memory(done):
    assert done.gpus == ["NVIDIA H100"]


def test_the_winner_is_checked_at_the_highest_load_within_the_time_given(done):
    assert done.machine.checked_loads == [8]
    assert 0.85 * 240 < done.machine.clock.now < 240


def test_the_wait_for_the_first_token_is_given_before_and_after(done):
    """A prompt of about 100 tokens takes 27 ms, and a grammar over 40 more."""
    for prefix in ("baseline_", ""):
        assert done.loads[0][f"{prefix}first_token_ms"] == pytest.approx(29, abs=4)
        assert done.loads[0][f"{prefix}first_token_ms_p95"] == pytest.approx(70, abs=4)


def test_projections_hold_under_load_where_each_draft_costs_a_pass(tmp_path, monkeypatch):
    flags = "-np 32 --no-kv-unified -bs"
    done = tune(tmp_path, monkeypatch, Machine(), flags, loads="32", minutes=3)
    assert {lever["outcome"] for lever in done.levers} == {"set by your command"}
    for candidate in done.candidates[-2:]:
        truth = simulated_llama.token_ms(flags.split(), 32)
        truth /= simulated_llama.token_ms([*flags.split(), *candidate["flags"]], 32)
        assert truth < 0.95
        assert candidate["projected"][0]["speedup"].value == pytest.approx(truth, abs=0.05)


def test_a_missed_projection_corrects_the_others_and_ranks_them_again(tmp_path, monkeypatch):
    """Each drafted token costs 8 ms that no projection sees, so the settings that draft least are now the best."""
    done = tune(tmp_path, monkeypatch, Machine(draft_ms=8), "-np 1 -bs", loads="1", minutes=1.5)
    first, second, *_ = done.tuning.search.candidates
    assert [miss.projected.load for miss in done.tuning.misses(first)] == [1]
    assert "projection_missed" in [point.code for point in pages.findings(done.run).cautions]
    untimed = [outcome for outcome in done.tuning.outcomes if not outcome.rounds]
    assert second in [outcome.candidate for outcome in untimed[1:]]
    for outcome in untimed[:2]:
        (corrected,) = find(done.estimates, "corrected_speedup", candidate=outcome.name)
        truth = simulated_llama.token_ms(["-bs"], 1, 1) / simulated_llama.token_ms(
            ["-bs", *outcome.candidate.flags], 1, 1, 8
        )
        assert corrected.value == pytest.approx(truth, abs=0.08)
        assert outcome.candidate.projected[0].value > truth + 0.2


def test_a_users_drafter_is_not_blamed_for_a_lever_that_proves_slower(tmp_path, monkeypatch):
    monkeypatch.setattr(levers, "_MOST_ROUNDS", 1)
    monkeypatch.setattr(engine_named("llama.cpp").launching, "timing", ())
    flags = "-np 8 -bs --spec-type ngram-simple --spec-ngram-simple-size-n 2 --spec-ngram-simple-size-m 8"
    monkeypatch.setattr(levers, "WORTH_HAVING", 0)  # so that one round keeps it, whatever it reads
    monkeypatch.setattr(levers, "WORTH_KEEPING", 0)
    done = tune(tmp_path, monkeypatch, Machine(turns_slow=BOTH[0]), flags, loads="1", minutes=3)
    assert (done.verdict, [*done.command]) == ("on", ["llama-server", *flags.split()])
    assert [candidate["verdict"] for candidate in done.candidates] == ["on", "off", "off"]


def test_hot_chat_is_off_and_a_lever_that_the_build_lacks_is_no_failure(tmp_path, monkeypatch):
    chat = [request | {"temperature": 1.5} for request in simulated_llama.REQUESTS if request["category"] == "chat"]
    done = tune(tmp_path, monkeypatch, machine := Machine(lacks=BOTH[1]), "-np 8 -kvu", requests=chat)
    assert [lever["outcome"] for lever in done.levers] == ["set by your command", "not in this build"]
    assert (done.verdict, [*done.command]) == ("off", ["llama-server", "-np", "8", "-kvu"])
    assert [launch.failure for launch in done.tuning.launches if launch.failure] == []
    assert machine.clock.now < 120  # it was settled


def test_a_drafter_that_there_was_no_time_for_is_named(tmp_path, monkeypatch):
    done = tune(tmp_path, monkeypatch, Machine(), "-np 32", loads="32", minutes=3)
    (caution,) = pages.findings(done.run).cautions
    assert (done.verdict, caution.code) == ("on", "drafter_untimed")
    assert "--spec-type ngram" in caution.text


def test_with_little_time_the_levers_are_confirmed_together_and_with_an_interval(tmp_path, monkeypatch):
    done = tune(tmp_path, monkeypatch, Machine(), "-np 32", loads="32", minutes=2.2)
    assert {lever["outcome"] for lever in done.levers} == {"untimed"}
    assert "search_cut_short" in [point.code for point in pages.findings(done.run).cautions]
    assert done.loads[0]["speedup"].is_bounded


@pytest.mark.parametrize(
    ("engine", "slots", "command", "has_schemas", "outcomes"),
    [
        ("llama.cpp", 8, "x -np 8", [False], {"--kv-unified": "untimed", "--backend-sampling": "untimed"}),
        ("llama.cpp", 4, "x", [False, True], {"--backend-sampling": "untimed"}),
        ("llama.cpp", 4, "x --parallel=4", [True], {"--kv-unified": "untimed"}),
        ("llama.cpp", 1, "env LLAMA_ARG_BACKEND_SAMPLING=0 x", [False], {"--backend-sampling": "set by your command"}),
        ("llama.cpp", 8, ["sh", "-c", "x -np 8 -no-kvu"], [True], {"--kv-unified": "set by your command"}),
        ("vllm", None, "x", [False], {}),
        ("vllm", None, "x", [False, True], {"--structured-outputs-config.backend": "untimed"}),
        (
            "vllm",
            None,
            "x --structured-outputs-config {}",
            [True],
            {"--structured-outputs-config.backend": "set by your command"},
        ),
        ("sglang", None, "x", [True], {}),
    ],
)
def test_a_lever_is_tried_only_where_it_can_help_and_is_not_set(engine, slots, command, has_schemas, outcomes):
    def request(has_schema, *_):
        return Request({}, {}, 0, 2, {"response_format": {"type": "json_object"}} if has_schema else {})

    launcher = SimpleNamespace(
        command=command.split() if isinstance(command, str) else command,
        engine=engine_named(engine),
        workload=SimpleNamespace(entries=has_schemas, request=request),
    )
    trials = levers.possible_levers(launcher, Server(name="", engine=engine, model="", slots=slots))
    assert {trial.flags[0]: trial.outcome for trial in trials} == outcomes


@pytest.mark.parametrize(("timed", "drafted", "expected"), [(0.8, 0.2, 0.894), (0.8, 0.8, 0.64), (1.25, 0.8, 1.25)])
def test_a_correction_follows_how_much_a_setting_drafts(timed, drafted, expected):
    miss = projection.Miss(Projected(8, 1.0, 0.98, 1.02, drafted=0.4), Estimate(timed, 0.95 * timed, 1.05 * timed))
    assert projection.corrected(Projected(8, 1.0, 0.98, 1.02, drafted), [miss]).value == pytest.approx(
        expected, abs=1e-3
    )
    assert projection.corrected(Projected(1, 1.0, 0.98, 1.02, drafted), [miss]) is None


def count_coverage(runs, minutes=10):
    for seed in range(runs):
        with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as monkeypatch:
            done = tune(Path(folder), monkeypatch, Machine(seed), "-np 32", "1,8,32", minutes)
        one, eight, full = (load["speedup"] for load in done.loads)
        promises = {"1": (one, 1), "8, fresh": (eight, 8), "8, in long service": (eight, 8), "32": (full, 32)}
        sides = {
            name: side_of(promise, true_speedup(done.command, "-np 32", load, 10, is_fresh="fresh" in name))
            for name, (promise, load) in promises.items()
        }
        said = "; ".join(f"{name}: {AGAINST_THE_TRUTH[side]}" for name, side in sides.items())
        print(f"{seed}: {done.verdict}; both levers: {set(BOTH) <= set(done.command)}; {said}", flush=True)


if __name__ == "__main__":
    count_coverage(*map(int, sys.argv[1:]))
