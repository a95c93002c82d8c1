import json
import shutil
from pathlib import Path

import pytest

from bench.cli import main

RELEASED_RUN = Path(__file__).parents[1] / "release/d016277/selfcheck"


def keys_sent(server):
    return {key for _, key, _ in server.seen}


def test_the_usual_key_goes_to_the_first_host_alone(serve, fake, monkeypatch):
    first, same_host, other_host = fake(), fake(), fake()
    monkeypatch.setenv("OPENAI_API_KEY", "sk-first")
    assert serve(first, same_host, other_host.url.replace("127.0.0.1", "localhost"), pairs=1).status == 0
    assert [*map(keys_sent, (first, same_host, other_host))] == [{"Bearer sk-first"}, {"Bearer sk-first"}, {None}]


def test_each_server_may_have_its_own_key(serve, fake, monkeypatch):
    servers = fake(), fake(), fake()
    for name in ("OPENAI_API_KEY", "ONE", "TWO"):
        monkeypatch.setenv(name, f"sk-{name}")
    assert serve(*servers, "--api-key-env", "ONE", "--api-key-env", "", "--api-key-env", "TWO", pairs=1).status == 0
    assert [*map(keys_sent, servers)] == [{"Bearer sk-ONE"}, {None}, {"Bearer sk-TWO"}]
    done = serve(*servers, "--api-key-env", "sk-pasted-here", name="other")
    assert done.status == 2
    assert "sk-pasted-here" not in done.err


def test_an_old_log_stays_until_there_is_an_answer(serve, fake, tmp_path):
    (old := tmp_path / "old.jsonl").write_text("precious\n")
    failing = fake(script=lambda number, _: (500, {}) if number else None)
    assert serve(failing, "--save-log", old, "--overwrite").status != 0
    assert old.read_text() == "precious\n"
    assert serve(fake(), "--save-log", old, "--overwrite").status == 0
    assert len(old.read_text().splitlines()) == 3


def test_a_folder_as_the_log_is_refused_before_the_run_is_replaced(serve, fake, tmp_path):
    assert serve(fake()).status == 0
    before = (tmp_path / "results/run/blocks.jsonl").read_bytes()
    assert serve(fake(), "--save-log", tmp_path, "--overwrite").status == 2
    assert (tmp_path / "results/run/blocks.jsonl").read_bytes() == before


def test_a_resume_refuses_the_log_of_another_run(serve, fake, tmp_path):
    answers = {"left": 10**6}
    server, others = fake(script=lambda number, _: (401, {}) if number >= answers["left"] else None), tmp_path / "a"
    assert serve(server, "--save-log", others, name="other").status == 0
    answers["left"], before = len(server.bodies) + 2, others.read_bytes()
    assert serve(server, "--save-log", tmp_path / "b").status == 1
    answers["left"] = 10**6
    done = serve(server, "--save-log", others)
    assert (done.status, others.read_bytes()) == (2, before)
    assert "is not this run's log" in done.err


@pytest.mark.parametrize("full", ["results/run/.run.json.part", "reports/run/README.md"])
def test_a_full_disk_is_reported_with_its_folder(serve, fake, tmp_path, full):
    (path := tmp_path / full).parent.mkdir(parents=True)
    path.symlink_to("/dev/full")
    done = serve(fake(), fake(), pairs=1, report=True)
    assert done.status == 1
    assert f"{path.parent} can't be written (No space left on device)" in done.err


def test_a_condition_that_only_one_run_recorded_is_a_difference(tmp_path):
    first, second = (shutil.copytree(RELEASED_RUN, tmp_path / name) for name in "ab")
    header = json.loads((second / "run.json").read_text())
    header["conditions"]["environment"]["OMP_NUM_THREADS"] = "7"
    (second / "run.json").write_text(json.dumps(header))
    assert main(["report", str(first), str(second), "--out", str(tmp_path)]) == 0
    rows = (tmp_path / "reports/a-vs-b/tables/differences.csv").read_text().splitlines()
    assert rows[1:] == ["environment.OMP_NUM_THREADS,not set,7"]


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
