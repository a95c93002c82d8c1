"""Tiny runs of the whole pipeline, through the command line."""

import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import needs_llama_cpp

import bench
import decoder
from bench.cli import main, parse
from bench.commands.locations import command_line
from bench.experiments.speculation.spec import TimedBlock
from bench.lab.text import Scorer
from bench.runs.store import Store
from bench.studies import open_run
from decoder.models.base import Capabilities


def texts(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.suffix in (".md", ".csv")}


def test_run_then_report_offline_and_without_torch(command, tmp_path, talking_folders, monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS_UNUSED", "7")
    status, out, _ = command("run", "--model", talking_folders[0], "--draft-model", talking_folders[0])
    assert status == 0
    assert "What does my sampler cost?" in out
    results, report = tmp_path / "results/tiny", tmp_path / "reports/tiny"
    run = open_run(results)
    assert all(run.blocks_of(study) for study in run.studies)
    assert run.conditions.environment["NUMBA_NUM_THREADS_UNUSED"] == "7"
    assert "Continue this text" not in (results / "blocks.jsonl").read_text()

    before = texts(report)
    shutil.rmtree(report)
    program = "import bench.render.write; bench.render.write.FIGURE_FORMATS = ('png',); "
    program += "import bench.stats.bootstrap; bench.stats.bootstrap.RESAMPLES = 200; "
    program += "import sys; from bench.cli import main; assert main(sys.argv[1:]) == 0; "
    program += "assert not {'torch', 'numba'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", program, "report", results, "--out", tmp_path], check=True)
    assert texts(report) == before
    assert {path.stem for path in report.glob("figures/*.png")} - {"guesses"} == {
        "sampler-share",
        "sampler-cost",
        "crossover",
        "prompt-sets",
    }
    assert 'src="figures' not in (report / "index.html").read_text()


@pytest.mark.parametrize("stop", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_a_stopped_run_reports_as_partial_and_resumes(command, tmp_path, monkeypatch, stop):
    words, add, folder = ("crossover", "--strategy", "lookup"), Store.add, tmp_path / "results/tiny"

    def failing(store, block):
        if isinstance(block, TimedBlock) and block.pair == 1001:
            raise stop
        add(store, block)

    with monkeypatch.context() as patch:
        patch.setattr(Store, "add", failing)
        status, _, err = command(*words)
    assert (status, "--name tiny to resume" in err) == (130 if isinstance(stop, KeyboardInterrupt) else 1, True)
    kept = open_run(folder).blocks
    assert main(["report", str(folder), "--out", str(tmp_path)]) == 0
    assert "This run is partial" in (tmp_path / "reports/tiny/README.md").read_text()
    assert "with other settings" in command(*words, "--top-k", 5)[2]
    assert command(*words)[0] == 0
    blocks = open_run(folder).blocks
    assert blocks[: len(kept)] == kept
    assert [block.pair for block in blocks if isinstance(block, TimedBlock)] == [1000, 1000, 1001, 1001]
    assert "This run is partial" not in (tmp_path / "reports/tiny/README.md").read_text()
    assert command(*words)[0] == 2


def test_arms_that_differ_stop_the_run(command, monkeypatch):
    def always_seven(self, logits, draft):
        self.state.emit(7)
        yield from ()

    monkeypatch.setattr("decoder.strategies.verify.Drafter._verify", always_seven)
    with pytest.raises(RuntimeError, match="must give the same tokens"):
        command("crossover", "--strategy", "lookup")


def test_compare_reads_a_file_and_keeps_its_categories(command, tmp_path):
    path = tmp_path / "mine.jsonl"
    path.write_text(
        "\n".join(json.dumps({"turns": [f"Secret question {n}?"], "category": "ab"[n % 2]}) for n in range(4))
    )
    status, out, _ = command("compare", "filler", path, "--json", pairs=4)
    (found,) = json.loads(out)["by_model"].values()
    assert (status, found["verdicts"][0]["real"]) == (0, "mine.jsonl")
    assert {row["category"] for row in found["categories"]} == {"a", "b"}
    assert {row["comparison"] for row in found["crossovers"]} >= {"wait against reserved", "lookup against best"}
    assert any("chat template" in warning for warning in json.loads(out)["warnings"])
    assert not any(b"Secret" in file.read_bytes() for file in tmp_path.glob("re*/tiny/*.*"))


def test_advise_and_generate_follow_the_generation_config(command, talking_folders, tmp_path, capsys):
    folder = shutil.copytree(talking_folders[0], tmp_path / "served")
    shipped = {
        "do_sample": True,
        "temperature": 0.7,
        "top_p": 0.8,
        "top_k": 20,
        "repetition_penalty": 1.1,
        "typical_p": 0.5,
    }
    (folder / "generation_config.json").write_text(json.dumps(shipped))
    status, out, err = command("advise", "--top-k", 0, "--top-p", 0.9, "--draft-model", folder, "--json", model=folder)
    found = json.loads(out)
    assert (status, found["sampling"]) == (0, {"temperature": 0.7, "top_p": 0.9, "repetition_penalty": 1.1})
    assert len(found["strategies"]) == 5
    assert "temperature=0.7 (checkpoint)" in err
    costs = "--step-ms 4 --sampler-ms 1 --extra-token-ms 0.1 --draft-step-ms 1"
    assert main(["predict", *costs.split(), "--json", "--curves", str(tmp_path / "results/tiny")]) == 0
    projections = json.loads(capsys.readouterr().out)["projections"]
    assert [projection["strategy"] for projection in projections] == ["optimistic", "lookup", "draft"]
    assert "typical_p=0.5, which can't be honoured" in err
    assert main(["generate", "hello", "--model", str(folder), "--max-new-tokens", "5", "--strategy", "lookup"]) == 0
    out, err = capsys.readouterr()
    assert out.strip()
    assert "top_k=20 (checkpoint)" in err
    assert "5 tokens" in err


def test_batches_are_timed_only_where_they_are_real(command, tmp_path):
    status, out, _ = command("crossover", "--batch", "1,3", "--json")
    assert (status, [row["batch"] for row in json.loads(out)["tables"]["batches"]]) == (0, [1, 3, 1, 3])
    plain = bench.load(tmp_path / "results/tiny").frame("timed").query("arm == 'fused' and batch == 3")
    assert (set(plain.tokens), set(plain.steps)) == ({30}, {9})
    assert "generate_batch(model, prompts" in command("advise", "--batch", 2, "--overwrite")[1]
    status, _, err = command("crossover", "--batch", 2, "--backend", "transformers", "--overwrite")
    assert (status, "one sequence after another" in err) == (2, True)


def test_a_model_that_cant_roll_back_is_measured_without_speculation(command, monkeypatch):
    recurrent = Capabilities(batches=True, no_rollback="its cache holds recurrent state")
    monkeypatch.setattr("decoder.models.native.model.NativeModel._capabilities", recurrent)
    status, out, _ = command("advise", "--json")
    found = json.loads(out)
    assert (status, [row["strategy"] for row in found["strategies"]]) == (0, ["the fused sampler"])
    assert "recurrent state" in " ".join(found["warnings"])
    assert command("compare", "filler", "chat", "--overwrite")[0] == 0
    assert "allows only plain decoding" in command("crossover", "--strategy", "lookup", "--overwrite")[2]


def test_an_answer_keeps_its_hit_rate_by_length():
    scorer = Scorer([0], decoder.Sampling())
    for place in range(40):
        scorer.add(np.log(np.float32([0.9, 0.1] if place < 16 else [0.5, 0.5])), 0)
    assert [scorer.text().hit_rate_within(length) for length in (16, 32, 64)] == [(16, 0.9), (32, 0.7), (40, 0.66)]


def test_the_hit_rate_for_several_guesses_is_the_mass_of_the_likeliest_tokens():
    scorer = Scorer([0], decoder.Sampling(top_k=3))
    scorer.add(np.log(np.float32([0.1, 0.4, 0.05, 0.3, 0.15])), 1)
    rates = [scorer.text().hit_rate_of(guesses) for guesses in (1, 2, 3, 16)]
    assert rates == pytest.approx([0.4 / 0.85, 0.7 / 0.85, 1, 1], abs=1e-4)


def test_several_guesses_are_timed_or_refused_by_the_backend(command, tmp_path, monkeypatch):
    words = "crossover", "--guesses", "1,3", "--prompts", "chat", "--temperatures", "0.5,1", "--json", "--overwrite"
    status, out, _ = command(*words)
    assert (status, [entry["guesses"] for entry in json.loads(out)["crossovers"]]) == (0, [1, 3])
    forced = (
        bench.load(tmp_path / "results/tiny")
        .frame("timed")
        .query("guesses_per_step == 3 and forced_guesses == 'right'")
    )
    assert forced.hits.tolist() == forced.guesses.tolist() == [9, 9]
    monkeypatch.setattr("decoder.models.base.Model._why_no_rivals", lambda _: "it is a test")
    status, _, err = command(*words)
    assert (status, "can't step on 3 guesses at once, since it is a test" in err) == (2, True)
    status, out, _ = command("advise", "--temperature", 0.7, "--json", "--overwrite")
    assert (status, {row["guesses"] for row in json.loads(out)["estimates"]}) == (0, {None, 1})


def test_answers_that_share_their_steps_are_scored_as_they_are_alone(command, tmp_path, talking_folders, monkeypatch):
    def answers():
        costs = "--step-ms", 4, "--sampler-ms", 1, "--draft-model", talking_folders[1]
        assert command("predict", *costs, "--prompts", "loop", "chat", "--temperatures", "0,1", "--overwrite")[0] == 0
        return [(block.id, block.text) for block in open_run(tmp_path / "results/tiny").blocks]

    together = answers()
    monkeypatch.setattr("bench.experiments.speculation.answering._MOST_CACHED_TOKENS", 1)
    assert (len(together), together) == (8, answers())


def test_predict_from_new_curves(command, talking_folders, tmp_path):
    costs = "--step-ms", 4.535, "--sampler-ms", 1.009, "--extra-token-ms", 0.1, "--draft-step-ms", 0.5
    status, out, _ = command("predict", *costs, "--prompts", "loop", "--draft-model", talking_folders[1], "--json")
    found = json.loads(out)
    assert (status, round(found["sampler_share"], 3), round(found["break_even_hit_rate"], 3)) == (0, 0.182, 0.806)
    assert [projection["strategy"] for projection in found["projections"]] == ["optimistic", "lookup", "draft"]
    assert min(found["projections"][2]["best_draft_lengths"]) >= 8  # the draft is the target itself
    assert "Too few answers for prompt lookup" in (tmp_path / "reports/tiny/README.md").read_text()


def test_selfcheck_forces_every_guess_wrong(command, tmp_path):
    status, out, _ = command("selfcheck", "--json")
    outcomes = {row["outcome"] for row in json.loads(out)["tables"]["selfcheck"]}
    assert status == (1 if "failed" in outcomes else 0 if outcomes == {"passed"} else 3)
    run = open_run(tmp_path / "results/tiny")
    arms = [block.arms[mode] for block in run.blocks_of(run.studies[2]) for mode in ("wait", "cancel")]
    assert {(arm.guesses > 0, arm.hits) for arm in arms} == {(True, 0)}


@needs_llama_cpp
def test_peers_and_a_gguf_model(command, tmp_path, talking_folders, monkeypatch):
    from bench.engines.llama_cpp.to_gguf import write_gguf

    monkeypatch.setattr("bench.experiments.peers.samplers._USUAL", 1000)
    status, out, _ = command("peers", pairs=1)
    assert status == 0
    for expected in ("llama.cpp BF16", "llama.cpp Q8_0", "reading the weights", "one argmax", "first token"):
        assert expected in out
    assert set(bench.load(tmp_path / "results/tiny").frame("peers").family) >= {"llama.cpp Q8_0", "Floor"}
    write_gguf(Path(talking_folders[1]), tmp_path / "tiny.gguf", "F32")
    assert command("crossover", "--on-miss", "cancel", "--overwrite", model=tmp_path / "tiny.gguf")[0] == 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run --top-p 7", "top_p must be"),
        ("run --min-p nan", "min_p must be"),
        ("run --threads 1", "needs two cores"),
        ("run --prompts nowhere.jsonl", "neither a file"),
        ("run --name ../up", "--name must be"),
        ("share --model not/a/model", "neither a folder nor"),
        ("crossover --temperatures 0", "one above 0"),
        ("crossover --strategy draft --model big", "needs --draft-model"),
        ("compare filler", "at least two"),
        ("report .", "is not a run"),
        ("run --field question", "--field would do nothing"),
        ("compare filler chat --no-timing --sampler fused", "--sampler would do nothing"),
        ("predict --step-ms 1 --sampler-ms 1 --threads 2", "--threads would do nothing"),
        ("predict --step-ms 1 --sampler-ms 1 --draft-step-ms 1", "needs --extra-token-ms"),
    ],
)
def test_bad_input_exits_2_with_one_message_and_leaves_no_run(tmp_path, capsys, words, message):
    assert main([*words.split(), "--out", str(tmp_path)]) == 2
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert not list(tmp_path.glob("*/*"))


def test_no_command_loads_torch_or_numba_to_read_its_flags():
    program = (
        "import sys, bench.cli; [__import__('bench.commands.' + n.replace('-', '_')) for n in bench.cli.COMMANDS]; "
    )
    program += "print({'torch', 'numba', 'transformers'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "set()\n"


@pytest.mark.parametrize(
    "words",
    [
        "replay a --device nonsense",
        "predict --step-ms 1 --sampler-ms 1 --sampler x",
        "peers --weights q8_0",
        "share --draft-model x",
    ],
)
def test_a_flag_that_could_do_nothing_is_not_taken(words):
    with pytest.raises(SystemExit, match="2"):
        main(words.split())


@pytest.mark.parametrize(
    "words",
    [
        "compare filler chat --temperatures 0,0.7 --no-timing --model a/b --model c/d --top-k 0",
        "server http://127.0.0.1:1/v1 --concurrency 1 4 --raw --template=-{a} --template-option a=1",
    ],
)
def test_the_stored_command_gives_the_same_options(words):
    options = parse(words.split())[1]
    assert parse(command_line(options))[1] == options


def test_share_measures_the_given_settings_too_and_leaves_a_file_for_pyperf(command, tmp_path, monkeypatch):
    monkeypatch.setattr("bench.experiments.share.isolated._PROCESSES", 1)
    for name in ("bench.py", "decoder.py"):
        (tmp_path / name).write_text("open('imported', 'w')")
    monkeypatch.chdir(tmp_path)
    status, out, _ = command("share", "--min-p", 0.2, "--sampler", "transformers", "--json")
    assert status == 0
    assert "transformers' sampler (min-p 0.2)" in json.loads(out)["replies"][0]["answer"]
    assert "transformers,your settings" in (tmp_path / "reports/tiny/tables/sampler-cost.csv").read_text()
    assert not (tmp_path / "imported").exists()
    results = tmp_path / "results/tiny"
    stats = subprocess.run(
        [sys.executable, "-m", "pyperf", "stats", results / "pyperf.json"], capture_output=True, text=True
    )
    assert "fused, top-p 0.9, 49152" in stats.stdout
    assert "/" not in (results / "pyperf.json").read_text()


@pytest.mark.parametrize("words", ["run --minutes 1e308", "predict --step-ms 1e308 --sampler-ms 1e308"])
def test_numbers_that_would_overflow_are_refused(capsys, words):
    with pytest.raises(SystemExit, match="2"):
        main(words.split())
    assert "must be at most" in capsys.readouterr().err


def test_python_m_bench_never_imports_the_users_decoder(tmp_path):
    (tmp_path / "decoder.py").write_text("open('imported', 'w')")
    words = [sys.executable, "-m", "bench", "generate", "Hi", "--top-p", "7"]
    assert "top_p must be" in subprocess.run(words, cwd=tmp_path, capture_output=True, text=True).stderr
    assert not (tmp_path / "imported").exists()


def test_a_full_disk_keeps_the_advice_and_points_to_report(command, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("bench.commands.measuring.write_pages", full)
    status, out, err = command("advise")
    assert (status, "decoder.generate(" in out, "decoder-bench report " in err) == (1, True, True)


def test_a_file_whose_name_is_not_utf8(command, tmp_path):
    path = tmp_path / os.fsdecode(b"caf\xe9.txt")
    path.write_text("Name a river.\nName a lake.\n")
    status, out, _ = command("compare", "filler", path, "--no-timing", "--json")
    assert (status, next(iter(json.loads(out)["by_model"].values()))["verdicts"][0]["real"]) == (0, r"caf\xe9.txt")


def test_optimistic_forward_is_refused_in_a_batch(command):
    status, _, err = command("crossover", "--strategy", "optimistic", "--batch", "1,4")
    assert (status, "--strategy optimistic can't be timed with --batch" in err) == (2, True)


def test_advise_draws_nothing_from_filler(command):
    status, out, _ = command("advise", "--prompts", "filler", "--temperature", 0.7, "--json")
    found = json.loads(out)
    assert (status, found["fastest"]) == (0, {})
    assert found["replies"][0]["action"] == "Run it again on prompts from real traffic."


def test_a_bug_is_not_taken_for_bad_input(command, monkeypatch):
    assert command("share", "--top-p", 2)[0] == 2  # which `decoder` refuses
    monkeypatch.setattr("bench.experiments.share.spec.plan", lambda choices: int("not a number"))
    with pytest.raises(ValueError, match="not a number"):
        command("share")
