"""Whole commands with --device cuda, from flags to report, on a tiny network."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from helpers import save_tiny, save_tokenizer

import bench
from bench.cli import main
from bench.experiments.share import measure
from bench.experiments.share.spec import _PRESETS
from bench.runs.records import Gpu
from bench.studies import open_run
from decoder.models.native.cuda import tiles
from decoder.sampling.fused.cuda import draw

TORCH_SAMPLER = f"{Path(__file__).parents[2] / 'examples/torch_sampler.py'}:make"
SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 1, "num_key_value_heads": 1}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("talker")
    tokenizer = save_tokenizer(folder, "{{ messages[0].content }}")
    (folder / "words.txt").write_text("a cat\nwe go\nit is\n")
    return save_tiny(folder, dtype="bfloat16", vocab_size=len(tokenizer), num_hidden_layers=1, **SIZES)


@pytest.fixture
def command(folder, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("bench.experiments.speculation.plans._GUESSES_ON_A_GPU", (1, 4))
    if not torch.cuda.is_available():  # for the vocabulary sweep
        monkeypatch.setitem(tiles.TILES, "head", tuple(tile._replace(columns=4096) for tile in tiles.TILES["head"]))
        monkeypatch.setattr("bench.runs.foreign_load._MOST_REPEATS", 0)  # the other test process is other load
        monkeypatch.setattr(draw, "BLOCK", 65536)
        monkeypatch.setattr("bench.experiments.share.spec._PRESETS", _with_a_small_sweep())

    def run(*words):
        tiny = ["--model", folder, "--prompts", folder / "words.txt", "--split", "line", "--preset", "quick"]
        tiny += ["--pairs", 2, "--max-new-tokens", 4, "--device", "cuda", "--out", tmp_path, "--name", "tiny"]
        return main([*map(str, [*words, *tiny])]), *capsys.readouterr()

    return run


def _with_a_small_sweep():
    return _PRESETS | {"in a run": {"quick": replace(_PRESETS["in a run"]["quick"], vocabularies=(5000,))}}


def test_run_times_both_sides_and_names_the_card(command, tmp_path, gpu, monkeypatch):
    monkeypatch.setattr("bench.runs.conditions.gpus_here", lambda: [Gpu(gpu.label, "580.1")])
    monkeypatch.setattr("bench.lab.lab.other_processes", lambda uuid: 2)
    status, out, err = command("run", "--json")
    assert status == 0, err
    found, run = json.loads(out), open_run(tmp_path / "results/tiny")
    assert all(run.blocks_of(study) for study in run.studies)
    assert "threads" not in {study.kind for study in run.studies}
    (facts,) = run.conditions.models.values()
    assert (facts.backend, facts.gpu, facts.cancels) == ("native", gpu.label, True)

    costs = found["tables"]["sampler-cost"]
    assert {row["sampler"]: row["runs_on"] for row in costs} == {
        "reference": "host",
        "reference-device": "GPU",
        "fused": "GPU",
        "fused-host": "host",
    }
    for row in costs:
        copying = row["copy_microseconds"]
        assert copying is None if row["runs_on"] == "GPU" else 0 < copying < row["in_place_microseconds"]["value"]
    assert len({row["vocabulary"] for row in costs}) == 2

    timed = bench.load(tmp_path / "results/tiny").frame("timed")
    assert set(timed.arm) == {"plain", "control", "lookup"} | {
        f"wait{guesses}{forced}" for guesses in ("", ", 4 guesses") for forced in ("", ", all right", ", all wrong")
    }
    assert [row["comparison"] for row in found["tables"]["crossovers"]] == [
        "wait against plain",
        "wait, 4 guesses against plain",
    ]
    assert f"{gpu.label}, driver 580.1" in found["holds_for"]
    assert any(warning.startswith("Other processes shared the GPU. Up to 2") for warning in found["warnings"])
    pages = "".join(page.read_text() for page in (tmp_path / "reports/tiny").glob("*.md"))
    assert "The model ran on the GPU and the sampler on the host" in pages
    assert [word for word in ("a core to itself", "CPU core that", "reserved", "thread count") if word in pages] == []


def test_a_study_is_rehearsed_once_before_anything_is_stored(command, tmp_path, monkeypatch):
    pairs, real = [], measure._measure
    monkeypatch.setattr(measure, "_measure", lambda *cell: pairs.append(cell[-1]) or real(*cell))
    status, _, err = command("share", "--sampler", "reference", "--against", "reference-device")
    assert status == 0, err
    first, second = open_run(tmp_path / "results/tiny").blocks
    assert pairs == [0] * (2 + first.repeats) + [1] * (1 + second.repeats)


def test_a_users_tensor_sampler_is_timed_by_batch(command):
    status, out, err = command("share", "--sampler", TORCH_SAMPLER, "--batch", "1,2", "--backend", "native", "--json")
    assert status == 0, err
    batches = json.loads(out)["batches"]
    assert [row["batch"] for row in batches if row["sampler"].endswith(":make")] == [1, 2]


def test_optimistic_forward_is_refused_for_a_sampler_on_the_gpu(command):
    status, _, err = command("crossover", "--sampler", "fused")
    assert status == 2
    assert "this one runs on the GPU: give another --sampler" in err


def test_advise_under_transformers_graphs(command):
    status, out, err = command("advise", "--backend", "transformers", "--temperature", 0.7, "--json")
    assert status == 0, err
    assert [row["against"] for row in json.loads(out)["strategies"]] == ["plain, reference"] * 2 + ["plain, fused"] * 2


def test_check_sampler_gives_a_users_sampler_tensors_on_the_device(capsys):
    assert main(["check-sampler", TORCH_SAMPLER, "--device", "cuda", "--max-vocabulary", "4", "--json"]) == 0
    assert {"min-p in a batch", "neighbouring rows", "every penalty"} <= set(
        json.loads(capsys.readouterr().out)["passed"]
    )
    assert main(["check-sampler", "reference", "--device", "cuda"]) == 2
    assert "this sampler runs on the host" in capsys.readouterr().err
