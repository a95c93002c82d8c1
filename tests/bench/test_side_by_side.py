"""`report OLD NEW`, on made-up tables of estimates with known answers, and on stored runs."""

import json
import math
import random
import shutil
from pathlib import Path

import pytest
from simulation import add, empty_run, timed_block, timing

from bench.cli import main
from bench.experiments.speculation.spec import Arm, Timed
from bench.report import changes, drift
from bench.report.pages import as_data
from bench.report.side_by_side import SideBySide
from bench.stats.bootstrap import Estimate
from bench.stats.estimates import estimate, table_of
from bench.studies import estimates, open_run

PLAIN = Arm(name="plain", strategy="plain", sampler="fused", threads=2)
RELEASE = Path(__file__).parents[1] / "release/ccac70a"


@pytest.fixture(autouse=True)
def no_figure_files(monkeypatch):
    monkeypatch.setattr("bench.render.write.FIGURE_FORMATS", ())


def row(quantity, value, spread=1.01, basis="timed", **keys):
    return estimate(quantity, Estimate(value, value / spread, value * spread), basis, pairs=30, **keys)


def run_of(*rows, models=("m",), sets=None):
    study = Timed(name="timed", stage="timed", models=models, seconds=1, sets=("chat",), arms=(PLAIN,), comparisons=())
    run = empty_run([study], sets)
    run.worked_out[estimates.__wrapped__] = table_of(rows)
    return run


def test_the_largest_clear_change_comes_first():
    old = run_of(row("speedup", 1), row("hit_rate", 0.8), row("token_ms", 10, spread=4), row("bias", 2))
    new = run_of(row("speedup", 1.2), row("hit_rate", 0.4), row("token_ms", 30, spread=4), row("acceptance", 1))
    compared = SideBySide([old, new])
    assert [(change.quantity, change.ratio.value) for change in compared.clear] == [("hit_rate", 0.5), ("speedup", 1.2)]
    assert len(compared.changes) == 3


def test_only_a_time_is_widened_for_drift():
    quantities = "speedup", "sampler_share", "token_ms", "tokens_per_second"
    old, new = (run_of(*(row(quantity, value, spread=1) for quantity in quantities)) for value in (1, 1.02))
    compared = SideBySide([old, new])
    assert [change.quantity for change in compared.clear] == ["speedup", "sampler_share"]
    assert vars(compared.changes[2].interval()) == pytest.approx({"value": 1.02, "low": 0.9903, "high": 1.0506}, 1e-4)


def test_an_interval_gets_another_digit_where_it_would_look_exact():
    assert Estimate(1.031, 1.028, 1.034).show("{:.2f}×") == "1.031× (1.028 to 1.034)"
    assert Estimate(1, 1, 1).show("{:.2f}×") == "1.00× (1.00 to 1.00)"


def test_a_ratios_interval_covers_the_truth():
    chance, covered = random.Random(0), 0
    for _ in range(2000):
        old, new = (row("token_ms", true * chance.lognormvariate(0, 0.1), math.exp(0.196)) for true in (10, 15))
        covered += new.estimate.over(old.estimate).includes(1.5)
    assert 0.935 < covered / 2000 < 0.965


def test_many_figures_that_differ_by_chance_give_no_clear_change():
    def noisy(chance):
        return run_of(*(row("speedup", chance.lognormvariate(0, 0.1), 1.22, temperature=n) for n in range(200)))

    compared = SideBySide([noisy(random.Random(seed)) for seed in (1, 2)])
    assert sum(not change.interval().includes(1) for change in compared.changes) > 3
    assert compared.clear == []


def test_a_change_too_small_to_print_is_not_clear():
    assert SideBySide([run_of(row("speedup", value, spread=1)) for value in (1, 1.001)]).clear == []


def test_a_crossover_that_leaves_its_sweep_is_a_change():
    never = estimate("crossover", Estimate(-math.inf, -math.inf, -math.inf), "timed", verdict="never pays")
    compared = SideBySide([run_of(row("crossover", 0.3)), run_of(never)])
    assert compared.summary()[1].rows[0][:3] == ["Crossover", 0.3, "never pays"]


@pytest.mark.parametrize(("new_models", "model", "ratio"), [(("c",), "main model", 3), (("b",), "b", 1.5)])
def test_a_model_is_compared_with_itself_or_else_by_its_role(new_models, model, ratio):
    old = run_of(row("speedup", 1, model="a"), row("speedup", 2, model="b"), models=("a", "b"))
    (change,) = changes.changes([old, run_of(row("speedup", 3, model=new_models[0]), models=new_models)])
    assert (change.keys, change.ratio.value) == ({"model": model}, ratio)


def test_each_figure_is_compared_with_the_first_run_that_has_it():
    runs = [run_of(row("bias", 1)), *(run_of(row("bias", n), row("speedup", n)) for n in (2, 8))]
    found = [(change.quantity, change.old_run, change.new_run) for change in changes.changes(runs)]
    assert found == [("bias", 0, 2), ("speedup", 1, 2), ("bias", 0, 1)]


@pytest.mark.parametrize(
    ("quantity", "value", "outcome", "reason"),
    [
        ("token_ms", 1.0, "within", "times"),
        ("token_ms", 1.09, "unresolved", "times"),
        ("token_ms", 1.13, "unresolved", "times"),  # slower, but for the drift
        ("token_ms", 1.3, "slower", "times"),
        ("tokens_per_second", 1.3, "within", "times"),
        ("tokens_per_second", 0.7, "slower", "times"),
        ("hit_rate", 1.0, "unresolved", "no_shared_time"),
    ],
)
def test_the_gate(quantity, value, outcome, reason):
    gate = SideBySide([run_of(row(quantity, 1)), run_of(row(quantity, value))], 0.1).as_data()["gate"]
    assert (gate["outcome"], gate["reason"]) == (outcome, reason)
    assert gate["passed"] == (outcome == "within")


@pytest.mark.parametrize(("step_ms", "outcome"), [(1.05, "within"), (2.0, "unresolved")])
def test_a_time_with_no_interval_counts_only_if_it_looks_too_slow(step_ms, outcome):
    runs = [run_of(row("sampler_microseconds", 1), estimate("step_ms", value, "timed")) for value in (1.0, step_ms)]
    assert SideBySide(runs, 0.1).gate.outcome == outcome


def test_a_run_that_stopped_early_passes_no_gate():
    old, new = (run_of(row("token_ms", 1)) for _ in range(2))
    new.header.finished = False
    gate = SideBySide([old, new], 0.1).gate
    assert (gate.outcome, gate.reason) == ("unresolved", "partial_run")


def test_times_on_other_prompts_pass_no_gate():
    time = row("token_ms", 1, prompt_set="chat")
    data = SideBySide([run_of(time), run_of(time, sets={"chat": {"sha256": "1" * 64}})], 0.1).as_data()
    assert data["gate"]["reason"] == "no_shared_time"
    assert data["warning_codes"] == ["other_prompts"]


@pytest.mark.parametrize(("slowdown", "least", "most"), [(1, 0.03, 0.06), (1.2, 0.18, 0.27)])
def test_the_allowance_follows_slow_variation_and_not_scatter(slowdown, least, most):
    run, chance = run_of(), random.Random(0)
    for pair in range(80):
        seconds = chance.lognormvariate(0, 0.1) * (slowdown if pair >= 40 else 1)
        for name, cost in (("prose", 1), ("chat", 5)):
            add(run, run.studies[0], timed_block({"plain": timing(cost * seconds, 10)}, name, pair=pair))
    assert least <= drift.allowance([run]) <= most


def test_a_servers_longer_prompts_are_not_taken_for_drift():
    steady, with_longer_prompts = open_run(RELEASE / "gpu-one-server"), open_run(RELEASE / "gpu-one-server")
    for block in with_longer_prompts.blocks:
        for round_ in block.arms.values() if block.study != "widths" else ():
            round_.seconds *= 1 + block.pair
    assert drift.allowance([with_longer_prompts]) == drift.allowance([steady]) < 0.1


def report(capsys, tmp_path, *words):
    status = main(["report", *map(str, words), "--json", "--out", str(tmp_path)])
    return status, json.loads(capsys.readouterr().out)


def test_json_of_one_run_is_that_of_its_own_command(capsys, tmp_path):
    status, data = report(capsys, tmp_path, RELEASE / "gate")
    assert status == 0
    assert data.keys() == as_data(open_run(RELEASE / "gate")).keys()
    assert data["gate"]["against"] == open_run(RELEASE / "gate").studies[-1].against
    assert (tmp_path / "reports/gate/index.html").exists()


def test_runs_with_no_time_in_common_fail_the_gate(capsys, tmp_path):
    status, data = report(capsys, tmp_path, RELEASE / "gate", RELEASE / "replay-line", "--max-slowdown", 0.1)
    assert (status, data["gate"]["reason"]) == (3, "no_shared_time")


def test_a_server_whose_answers_were_not_recorded_passes_no_gate(capsys, tmp_path):
    status, data = report(capsys, tmp_path, *[RELEASE / "server-alone"] * 2, "--max-slowdown", 1e9)
    assert (status, data["gate"]["reason"]) == (3, "answers_unchecked")


def test_a_condition_that_only_one_run_recorded_is_a_difference(capsys, tmp_path):
    first, second = (shutil.copytree(RELEASE / "gate", tmp_path / name) for name in "ab")
    header = json.loads((second / "run.json").read_text())
    header["conditions"]["environment"]["OMP_NUM_THREADS"] = "7"
    (second / "run.json").write_text(json.dumps(header))
    status, data = report(capsys, tmp_path, first, second)
    assert status == 0
    assert {change["ratio"]["value"] for change in data["changes"] if change["quantity"] == "sampler_microseconds"} == {
        1
    }
    rows = (tmp_path / "reports/a-vs-b/tables/differences.csv").read_text().splitlines()
    assert rows[1:] == ["environment.OMP_NUM_THREADS,not set,7"]


@pytest.mark.parametrize(
    "words", [["a", "--max-slowdown", "0.1"], ["a", "b", "c", "--max-slowdown", "0.1"], ["a", "b", "--each", "--json"]]
)
def test_flags_that_need_another_number_of_runs_are_refused(words, capsys):
    assert main(["report", *words]) == 2
    assert next(word for word in words if word.startswith("--")) in capsys.readouterr().err
