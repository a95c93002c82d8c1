"""Users' samplers on the command line."""

import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import bench
import decoder
from bench.cli import main
from bench.engines.local import samplers
from bench.engines.local.imported_files import imported_files
from bench.sampler_check.checks import all_checks
from bench.sampler_check.examine import alpha_per_row, examine, prepared
from bench.studies import open_run

EXAMPLES = Path(__file__).parents[2] / "examples"
MINE = """
import random
open("imported", "w").close()
calls = 0

def make(sampling):
    if sampling.top_p < 1:
        raise ValueError("no top-p")
    generator = random.Random({seed})

    def sample(logits, step, history=(), *, prompt_length=0):
        global calls
        calls += 1
        return generator.randrange(9, len(logits)) if calls < {lasts} else None

    return sample
"""


def write(folder, seed="sampling.seed", lasts=10**9):
    (folder / "mine.py").write_text(MINE.format(seed=seed, lasts=lasts))
    return "mine.py:make"


def drawn(name):
    return decoder.make_sampler(samplers.resolve(name), decoder.Sampling())([0.0] * 8, 0)


def test_each_version_gets_its_own_neighbours_and_none_replaces_ours(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder, token in (("old", 1), ("new", 2)):
        Path(folder).mkdir()
        Path(folder, "chosen_token.py").write_text(f"TOKEN = {token}")
        Path(folder, "colorsys.py").write_text("raise SystemExit")
        source = "import colorsys, chosen_token\nmake = lambda _: lambda *a, **k: chosen_token.TOKEN"
        Path(folder, "sampler.py").write_text(source)
    assert [drawn(f"{folder}/sampler.py:make") for folder in ("old", "new", "old")] == [1, 2, 1]


def test_a_module_is_found_in_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("own_package").mkdir()
    Path("own_package/pick.py").write_text("class Holder:\n    make = lambda _: lambda *a, **k: 5")
    for name in ("own_package.pick:Holder.make", "own_package/pick.py:Holder.make"):
        assert drawn(name) == eval(samplers.as_python(name), {})(None)() == 5


def test_our_modules_are_not_counted_among_a_samplers_files(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(EXAMPLES.parent)])
    (sampler := tmp_path / "sampler.py").write_text("import decoder, json, helper")
    (helper := tmp_path / "helper.py").write_text("import bench")
    assert imported_files(sampler, tmp_path) == {sampler.resolve(), helper.resolve()}


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("fast", "", "must be one of fused, fused-host, reference"),
        ("a.py", "", "FILE.py:NAME"),
        ("b.py:make", "", "there is no file b.py"),
        ("no_such_module:make", "", "No module named 'no_such_module'"),
        ("a.py:make", "", "a.py has no attribute 'make'"),
        ("a.py:make", "def make(:", "SyntaxError"),
        ("a.py:make", "\nraise SystemExit(0)", "SystemExit: 0 (a.py, line 2)"),
        ("a.py:make", "make = 3", "must be a function"),
    ],
)
def test_a_sampler_that_cannot_be_loaded_exits_2(tmp_path, monkeypatch, capsys, name, source, message):
    monkeypatch.chdir(tmp_path)
    Path("a.py").write_text(source)
    for words in (["check-sampler", name], ["share", "--sampler", name], ["generate", "Hi", "--sampler", name]):
        assert main(words) == 2
        assert message in capsys.readouterr().err
    assert not Path("results").exists()


def test_it_is_timed_beside_ours_and_its_run_opens_without_it(measure, tmp_path, monkeypatch):
    monkeypatch.setattr("bench.experiments.share.isolated._PROCESSES", 1)
    monkeypatch.setattr("bench.experiments.share.isolated.refusal", lambda _, *arm: None if arm == timed else "")
    timed = name, _ = write(tmp_path), "vllm defaults"
    status, out, _ = measure("share", "--sampler", name, "--defaults", "vllm")
    assert status == 0
    assert "mine.py:make declines top-p 0.9: no top-p." in out
    assert "host CPU" in out
    Path("imported").unlink()
    samplers._load.cache_clear()
    digest = hashlib.sha256(Path("mine.py").read_bytes()).hexdigest()
    assert open_run(Path("results/tiny")).conditions.samplers == {name: digest}
    run = bench.load("results/tiny")
    assert run.frame("share").groupby("sampler").filters.nunique().to_dict() == {name: 2, "fused": 3}
    assert list(run.frame("isolated").sampler) == [name]
    assert not Path("imported").exists()


def test_a_fault_keeps_the_run_so_far_and_an_edited_sampler_cannot_resume_it(measure, tmp_path):
    status, _, err = measure("share", "--sampler", write(tmp_path, lasts=25))
    assert status == 2
    assert "sampler 'mine.py:make', at step" in err
    assert "What was measured is kept" in err
    assert "share" in bench.load("results/tiny").kinds
    samplers._load.cache_clear()
    status, _, err = measure("share", "--sampler", write(tmp_path))
    assert status == 2
    assert "conditions.samplers.mine.py:make was" in err


def test_advise_overlaps_a_sampler_that_keeps_state(measure, tmp_path):
    status, out, _ = measure("advise", "--sampler", write(tmp_path), "--temperature", 0.5, "--json")
    assert status == 0
    found = json.loads(out)
    assert "optimistic forward, mine.py:make" in [row["strategy"] for row in found["strategies"]]
    assert any("sampler on the host" in line for line in found["summary"])


def test_strategies_need_a_seeded_sampler(measure, tmp_path):
    status, _, err = measure("advise", "--sampler", write(tmp_path, seed=None))
    assert status == 2
    assert "seeded with sampling.seed" in err


@pytest.mark.parametrize(
    ("example", "passed"),
    [
        ("numpy_sampler", ["greedy", "min-p", "every filter", "every penalty"]),
        ("logits_processors", ["greedy", "min-p", "every filter"]),
        ("c_sampler", ["greedy", "min-p"]),
    ],
)
def test_the_examples_draw_rightly(tmp_path, example, passed):
    shutil.copy(EXAMPLES / f"{example}.py", tmp_path)
    if example == "c_sampler":
        if not shutil.which("cc") or sys.platform == "win32":
            pytest.skip("needs a C compiler")
        subprocess.run(["cc", "-shared", "-fPIC", EXAMPLES / "min_p.c", "-o", tmp_path / "min_p.so", "-lm"], check=True)
    checks = prepared(all_checks())
    chosen = [check for check in checks if check.name in ("greedy", "min-p", "every filter", "every penalty")]
    verdict = examine(samplers.resolve(f"{tmp_path}/{example}.py:make"), chosen, alpha_per_row(checks), 6)
    assert (verdict.passed, verdict.failures) == (passed, [])
