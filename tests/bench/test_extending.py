"""An experiment is one folder and one entry, and a strategy is one module and one row."""

import json

from toys.lengths.spec import Lengths

import bench
from bench.commands.crossover import CrossoverOptions, crossover
from bench.commands.measuring import measure
from bench.commands.run import RunOptions
from bench.engines.local.strategies import STRATEGIES, Strategy
from bench.studies import STUDIES


def test_a_toy_experiment_is_measured_stored_and_reported(tmp_path, talking_folders, monkeypatch, capsys):
    monkeypatch.setitem(STUDIES, Lengths, "toys.lengths")
    options = RunOptions(model=(talking_folders[0],), pairs=2, out=tmp_path, name="tiny", json=True)
    measure(options, [Lengths(name="lengths", stage="", models=options.choices().models, sets=("filler",), seconds=1)])
    assert json.loads(capsys.readouterr().out)["summary"] == ["The longest prompt has 128 tokens."]
    assert "has 128 tokens" in (tmp_path / "reports/tiny/index.html").read_text()
    assert bench.load(tmp_path / "results/tiny").estimates().value.tolist() == [128]
    assert list(bench.load(tmp_path / "results/tiny").frame("lengths").tokens) == [128, 128]


def test_a_toy_strategy_is_timed_and_advised_on(command, tmp_path, monkeypatch, talking_folders, capsys):
    row = Strategy("stuttering", "toys.stutter:Stutter", drafts=True)
    monkeypatch.setitem(STRATEGIES, "stutter", row)
    tiny = {"model": (talking_folders[1],), "pairs": 2, "preset": "quick", "max_new_tokens": 10}
    crossover(CrossoverOptions(strategy="stutter", out=tmp_path, name="tiny", **tiny))
    assert "stuttering" in capsys.readouterr().out.lower()
    assert bench.load(tmp_path / "results/tiny").frame("timed").query("strategy == 'stutter'").drafted.min() > 0
    advised = json.loads(command("advise", "--json", "--overwrite")[1])["strategies"]
    assert "stuttering, fused" in [choice["strategy"] for choice in advised]
    assert row.as_python(0.7) == "toys.stutter.Stutter()"
