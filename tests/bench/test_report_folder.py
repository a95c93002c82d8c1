"""A report's folder keeps what is the user's, and names none of their folders."""

import json
import shutil
from pathlib import Path

import pytest

from bench.cli import main

RELEASED_RUN = Path(__file__).parents[1] / "release/d016277/selfcheck"


def test_report_removes_only_what_it_wrote(tmp_path):
    tables = tmp_path / "reports/run/tables"
    shutil.copytree(RELEASED_RUN, tmp_path / "run")
    command = ["report", str(tmp_path / "run"), "--out", str(tmp_path)]
    assert main(command) == 0
    (tables / "mine.csv").write_text("a,b\n")
    assert (tables / "selfcheck.csv").exists()
    shutil.copytree(RELEASED_RUN.with_name("peers"), tmp_path / "run", dirs_exist_ok=True)
    assert main(command) == 0
    assert (tables / "mine.csv").read_text() == "a,b\n"
    assert not (tables / "selfcheck.csv").exists()


@pytest.mark.parametrize("command", ["replay", "advise"])
def test_no_folder_is_named_in_results_or_reports(command, tmp_path, talking_folders):
    private, out = tmp_path / "client-acme", tmp_path / "out"
    shutil.copytree(talking_folders[0], private / "model")
    records = [{"prompt": f"Name river {n}.", "response": f"It is the river {n}, I think."} for n in range(3)]
    (private / "log.jsonl").write_text("\n".join(map(json.dumps, records)))
    (private / "own.py").write_text("import decoder\nmake = lambda sampling: decoder.make_sampler('fused', sampling)\n")
    words = {
        "replay": f"{private}/log.jsonl --tokenizer={private}/model --rule vllm/ngram",
        "advise": f"--prompts {private}/log.jsonl --model {private}/model --sampler {private}/own.py:make --pairs 2 "
        "--max-new-tokens 4 --temperature 0",
    }
    assert main([command, *words[command].split(), "--out", str(out), "--name", "run"]) == 0
    assert "log.jsonl" in (out / "results/run/run.json").read_text()
    assert [path.name for path in out.rglob("*") if path.is_file() and b"acme" in path.read_bytes()] == []
