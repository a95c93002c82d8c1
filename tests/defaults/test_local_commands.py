import json
import re
import shlex
import time
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from simulation import Machine, empty_run, simulate

import decoder
from bench.cli import main
from bench.experiments.speculation import plans
from bench.experiments.speculation.advice import fastest_arm
from bench.experiments.speculation.analyse import all_curves
from bench.experiments.speculation.selfcheck import analyse, spec
from bench.runs import schedule
from bench.runs.plan import Choices

OURS = "import decoder\nmake = lambda sampling: decoder.make_sampler('fused', sampling)\n"


@pytest.fixture
def command(tmp_path, talking_folders, capsys, monkeypatch):
    monkeypatch.setattr("bench.commands.measuring.write_pages", lambda *_: None)

    def run(words):
        tiny = ["--model", talking_folders[0], "--max-new-tokens", "4", "--out", str(tmp_path), "--name", "run"]
        status = main([*shlex.split(words), *tiny, "--preset", "quick", "--json"])
        out, err = capsys.readouterr()
        return status, json.loads(out or "{}"), err

    return run


def test_a_gate_that_cannot_tell_does_not_pass(command):
    status, data, _ = command("share --sampler fused --against fused --max-slowdown 0 --pairs 2")
    assert (status, data["gate"]["outcome"], data["gate"]["passed"]) == (3, "unresolved", False)


def test_share_refuses_several_prompt_sets(command):
    status, _, err = command("share --prompts chat prose --pairs 1")
    assert status == 2
    assert "takes one of --prompts" in err


def predicted(capsys, flags):
    assert main(["predict", *flags.split(), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_a_miss_costs_what_was_measured_with_its_range(capsys):
    usual, ideal = (predicted(capsys, f"--step-ms 9 --sampler-ms 1 {more}") for more in ("", "--miss-ms 8"))
    assert usual["miss_ms"] == pytest.approx({"value": 9.2, "low": 8, "high": 10.5})
    assert usual["break_even_hit_rate"] > ideal["break_even_hit_rate"] == pytest.approx(8 / 9)


def test_predict_answers_or_says_in_one_line_what_it_lacks(capsys):
    command = ["predict", "--step-ms=20", "--sampler-ms=0.1", "--extra-token-ms=1"]
    assert main([*command, "--draft-step-ms=3"]) == 0
    out = capsys.readouterr().out
    assert "no figure" not in out.lower()
    assert len(re.findall(r"^chat +0\.7 .*\d× \(", out, re.MULTILINE)) == 2
    assert main([*command, "--curves", str(Path(__file__).parents[1] / "release/c63779a/run")]) == 0
    assert capsys.readouterr().out.count("Too few answers") == 1


def test_a_sound_clock_passes_the_self_check():
    runs = (simulate(empty_run(spec.checks(Choices())), Machine(seed), 12, lambda *_: 0.6) for seed in range(60))
    assert sum(any(own.status == "failed" for own in analyse.self_checks(all_curves(run))) for run in runs) <= 1


def test_advice_allows_for_the_number_of_cells():
    def advises_a_change(seed):
        studies = plans.advise(Choices(sets=tuple("abcdefghijkl"), max_new_tokens=16), 0.7, overlaps=True)
        studies[-1].control_every = 1
        curves = all_curves(simulate(empty_run(studies), Machine(seed, noise=2), 6, lambda *_: 0.5, hit=1, miss=1))
        return any(fastest_arm([c for c in curves if c.prompt_set == name]) != "best" for name in studies[-1].sets)

    assert sum(map(advises_a_change, range(30))) <= 1


def test_minutes_is_a_limit_on_a_slow_machine(command, monkeypatch, tmp_path):
    ticks = count(step=20)  # so each block takes 20 s
    monkeypatch.setattr(schedule, "time", type("Slow", (), {"perf_counter": lambda: next(ticks), "sleep": time.sleep}))
    status, data, _ = command("crossover --on-miss wait --minutes 2")
    blocks = [*map(json.loads, (tmp_path / "results/run/blocks.jsonl").read_text().splitlines())]
    assert status == 0
    assert sum(block["wall_seconds"] for block in blocks) <= 180
    assert any(warning.startswith("The time ran out") for warning in data["warnings"])


def test_a_fixed_number_of_pairs_promises_no_time_that_it_does_not_know(command):
    assert "0:17 left" not in command("advise --temperature 0 --pairs 2")[2].replace("0:20", "0:17")


def test_vllm_filters_by_min_p_before_top_p(command):
    sampling = command("advise --defaults vllm --min-p 0.3 --top-p 0.7 --pairs 1")[1]["sampling"]
    # min-p leaves 0.5 and 0.2, which become 5/7 and 2/7, so top-p needs only the first.
    logits = np.log([0.5, 0.2, 0.1, 0.1, 0.1])
    assert decoder.probabilities(logits, decoder.Sampling(**sampling | {"top_p": 0.69})).tolist() == [1, 0, 0, 0, 0]


def test_a_resume_is_refused_once_an_imported_file_has_changed(command, tmp_path):
    (tmp_path / "inner.py").write_text(OURS)
    (tmp_path / "outer.py").write_text("from inner import make\n")
    words, header = f"advise --sampler {tmp_path}/outer.py:make --temperature 0 --pairs 1", tmp_path / "results/run"
    assert command(words)[0] == 0
    stored = json.loads((header / "run.json").read_text())
    (header / "run.json").write_text(json.dumps(stored | {"finished": False, "blocks": None}))
    (tmp_path / "inner.py").write_text(OURS + "# faster now\n")
    status, _, err = command(words)
    assert status == 2
    assert "with other settings" in err
