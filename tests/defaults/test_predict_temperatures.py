"""`predict --temperatures` loads no model without saying so first."""

import json

import pytest

from bench.cli import main
from bench.errors import InputError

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
