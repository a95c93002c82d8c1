"""Commands keep to their time, their settings and their files."""

import json
import shlex
import time
from itertools import count

import numpy as np
import pytest

import decoder
from bench.cli import main
from bench.runs import schedule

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
