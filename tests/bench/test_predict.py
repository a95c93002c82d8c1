"""Projections for an engine that was timed elsewhere."""

import json
from pathlib import Path

import pytest
from simulation import add_texts, empty_run

from bench.cli import main
from bench.costs import StepCosts
from bench.errors import InputError
from bench.experiments.speculation.spec import Counted
from bench.predict.analyse import projected
from bench.stats.estimates import find

OLD_RUN = str(Path(__file__).parents[1] / "release/c63779a/run")
PREDICT = ["predict", "--step-ms", "5", "--sampler-ms", "1", "--json"]


@pytest.fixture(autouse=True)
def no_model(monkeypatch):
    def refuse(*_, **__):
        raise InputError("a model was about to be loaded")

    monkeypatch.setattr("bench.commands.measuring.measure", refuse)


def test_a_stored_temperature_is_answered_from_the_stored_curves(capsys):
    assert main(PREDICT) == 0
    whole = json.loads(capsys.readouterr().out)["projections"][0]
    assert main([*PREDICT, "--temperatures", "0.7"]) == 0
    part = json.loads(capsys.readouterr().out)["projections"][0]
    assert part["temperatures"] == [0.7]
    assert part["speedups"][0]["value"] == whole["speedups"][whole["temperatures"].index(0.7)]["value"]


@pytest.mark.parametrize("flags", [["0.731"], ["0.2", "--extra-token-ms", "1"]], ids=["for all", "for lookup"])
def test_any_other_says_first_that_a_model_will_answer(capsys, flags):
    assert main([*PREDICT, "--temperatures", *flags]) == 2
    assert "will be loaded to answer prompts" in capsys.readouterr().err.splitlines()[0]


def predicted(capsys, flags):
    assert main(["predict", *flags.split(), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_a_miss_costs_what_was_measured_with_its_range(capsys):
    usual, ideal = (predicted(capsys, f"--step-ms 9 --sampler-ms 1 {more}") for more in ("", "--miss-ms 8"))
    assert usual["miss_ms"] == pytest.approx({"value": 9.2, "low": 8, "high": 10.5})
    assert usual["break_even_hit_rate"] > ideal["break_even_hit_rate"] == pytest.approx(8 / 9)


def test_drafts_get_a_figure_only_where_there_are_answers_enough(capsys):
    costs = "--step-ms=20 --sampler-ms=0.1 --extra-token-ms=1"
    drafts = [row for row in predicted(capsys, f"{costs} --draft-step-ms=3")["projections"] if not row["guesses"]]
    assert {row["strategy"]: row["supported"] for row in drafts if row["prompt_set"] == "chat"}.keys() == {
        "lookup",
        "draft",
    }
    assert [row["supported"] for row in drafts if row["strategy"] == "lookup"] == [[True], [True]]
    few = [row for row in predicted(capsys, f"{costs} --curves {OLD_RUN}")["projections"] if not row["guesses"]]
    assert {is_supported for row in few for is_supported in row["supported"]} == {False}


def test_projections_by_hand():
    costs = StepCosts(step_seconds=4.535, sampler_seconds=1.009)
    ideal = costs.guesses(excess=0)
    assert (round(costs.sampler_share, 3), round(ideal.break_even_hit_rate, 3)) == (0.182, 0.778)
    assert ideal.speedup(ideal.break_even_hit_rate) == pytest.approx(1)
    given = StepCosts(step_seconds=4, sampler_seconds=1, miss_seconds=0.5, guess_seconds=0.25)
    assert given.guesses().break_even_hit_rate == pytest.approx(0.5)
    assert StepCosts(step_seconds=1, sampler_seconds=4).guesses(excess=0).break_even_hit_rate == 0


def test_each_number_of_guesses_is_projected_from_its_own_hit_rate_and_cost():
    study = Counted(name="answers", stage="", models=("m",), seconds=1, sets=("mine",), temperatures=(0.7,))
    run = add_texts(empty_run([study]), study, 0, 12, lambda *_: 0.5, lambda _: 2, spread=0)
    for block in run.blocks:
        block.text.hit_rate_by_guesses = [0.7, 0.8, 0.9]
    costs = StepCosts(step_seconds=6, sampler_seconds=4, extra_token_seconds=0.5, miss_seconds=2)
    table = projected(run, costs, (1, 4))
    # A plain token takes 10. With four rows a hit takes 7.5, and a miss 13.5. With one, they take 6 and 12.
    assert [row.value for row in find(table, "speedup", strategy="optimistic")] == pytest.approx([10 / 9, 10 / 8.1])
    assert [row.value for row in find(table, "break_even_hit_rate")] == pytest.approx([2 / 6, 3.5 / 6])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--guesses 1,4", "needs --extra-token-ms"),
        (f"--guesses 4 --extra-token-ms 0 --curves {OLD_RUN}", "no hit rates for 4"),
    ],
)
def test_several_guesses_need_their_cost_and_their_hit_rates(capsys, flags, message):
    assert main([*PREDICT, *flags.split()]) == 2
    assert message in capsys.readouterr().err
