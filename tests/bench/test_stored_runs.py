"""Stored runs as data, side by side, and damaged."""

import json
import random
import shutil

import msgspec
import pytest
from release.interface import RELEASE

import bench
from bench.cli import main
from bench.runs.read import checksum
from bench.runs.store import open_store
from bench.studies import STUDIES, open_run

RUNS = sorted(path.parent.name for path in RELEASE.glob("*/run.json"))
# Their keys are data, so nothing can tell that one has gone.
OPEN_ENDED = {"environment", "skipped", "sampling"}
# The release itself left these out when they didn't apply.
OPTIONAL = {"llama-cpp-python", "decoder-bench"}


@pytest.mark.parametrize("name", RUNS)
def test_a_frame_has_a_row_for_each_block_and_arm(name):
    run, lines = bench.load(RELEASE / name), (RELEASE / name / "blocks.jsonl").read_text().splitlines()
    frames = [run.frame(kind) for kind in run.kinds]
    arms = [len(block.get("arms") or block.get("agreement") or [0]) for block in map(json.loads, lines)]
    assert sum(map(len, frames)) == sum(arms)
    for frame in frames:
        assert {"model", "prompt_set", "temperature", "strategy", "sampler", "filters"} <= set(frame.columns)
        assert not frame.duplicated(["id", "arm"]).any()


def test_a_frame_holds_the_stored_figures():
    run = bench.load(str(RELEASE / "advise"))
    block = json.loads((RELEASE / "advise/blocks.jsonl").read_text().splitlines()[-1])
    row = run.frame("timed").set_index(["id", "arm"]).loc[block["id"], "cancel"]
    assert (row.seconds, row.hits) == (block["arms"]["cancel"]["seconds"], block["arms"]["cancel"]["hits"])
    assert (row.model, row.prompt_set, row.temperature) == ("tiny", "chat", 0.7)
    assert (row.strategy, row.sampler, row.filters) == ("cancel", "reference", "top-p 0.9")
    with pytest.raises(ValueError, match=r"its kinds are \['threads', 'timed'\]"):
        run.frame("share")


def test_a_frame_of_peers_keeps_its_stored_unit_and_has_no_filters():
    frame, lines = (
        bench.load(RELEASE / "peers").frame("peers"),
        (RELEASE / "peers/blocks.jsonl").read_text().splitlines(),
    )
    assert set(frame.unit.dropna()) == {block["unit"] for block in map(json.loads, lines) if block.get("unit")}
    assert frame.filters.isna().all()


def test_predict_takes_a_released_run_of_advise(capsys):
    assert main(["predict", "--step-ms", "4", "--sampler-ms", "1", "--curves", str(RELEASE / "advise")]) == 0
    assert "T = 0.7" in capsys.readouterr().out


def stored_again(name, folder):
    """In today's format."""
    run = open_run(RELEASE / name)
    with open_store(folder, False, STUDIES) as store:
        store.begin(run.header.command, run.studies, run.conditions)
        for block in run.blocks:
            store.add(block)
        store.finish()
    assert msgspec.json.encode(open_run(folder).blocks) == msgspec.json.encode(run.blocks)


def places(value, parent=None):
    """Each (container, key) in a JSON value, with the container's own key."""
    if isinstance(value, dict) and value.get("focuses"):
        return  # the migration drops such a study's plan, and gives its blocks to another
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key, parent
        yield from places(value[key], key)


def alter(stored, chance):
    """Remove one field, or give it another type. Returns whether a reader could know."""
    container, key, parent = chance.choice(list(places(stored)))
    if isinstance(container, dict) and chance.random() < 0.5:
        del container[key]
        return parent not in OPEN_ENDED and key not in OPTIONAL
    container[key] = "x" if isinstance(container[key], dict | list) else [[]]
    return True


@pytest.mark.parametrize("is_current", [False, True])
@pytest.mark.parametrize("name", RUNS)
def test_damage_to_any_one_field_exits_2_and_names_the_file(tmp_path, capsys, monkeypatch, name, is_current):
    monkeypatch.setattr("bench.render.write.write_report", lambda *_: None)
    folder, chance = tmp_path / "run", random.Random(name)
    stored_again(name, folder) if is_current else shutil.copytree(RELEASE / name, folder)
    header, lines = (folder / "run.json").read_text(), (folder / "blocks.jsonl").read_text().splitlines(True)

    def is_refused(file):
        return (main(["report", str(folder)]), file in capsys.readouterr().err) == (2, True)

    for _ in range(25):
        shows = alter(stored := json.loads(header), chance)
        (folder / "run.json").write_text(json.dumps(stored))
        assert not shows or is_refused("run.json"), stored
    (folder / "run.json").write_text(header)
    for _ in range(10):
        at = chance.randrange(len(lines))
        alter(stored := json.loads(lines[at]), chance)
        (folder / "blocks.jsonl").write_text("".join([*lines[:at], json.dumps(stored) + "\n", *lines[at + 1 :]]))
        assert is_refused("blocks.jsonl")


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("run.json", '"strategy": "wait"', '"strategy": "hope"'),
        ("run.json", '"kind": "timed"', '"kind": "guessed"'),
        ("run.json", '"name": "reserved"', '"name": "other"'),
        ("run.json", '"top-p 0.9"\n', '"top-q"\n'),
        ("pyperf.json", '"runs"', '"walks"'),
        ("pyperf.json", "{", "["),
    ],
)
def test_unknown_names_and_a_damaged_pyperf_file(tmp_path, capsys, file, old, new):
    path = shutil.copytree(RELEASE / "run", tmp_path / "run") / file
    path.write_text(path.read_text().replace(old, new))
    assert main(["report", str(path.parent), "--out", str(tmp_path)]) == 2
    assert f"{file} is damaged" in capsys.readouterr().err


def test_a_block_of_the_wrong_shape_is_refused_though_its_checksum_is_right(tmp_path):
    path = shutil.copytree(RELEASE / "advise", tmp_path / "run") / "blocks.jsonl"
    *lines, last = path.read_text().splitlines(True)
    block = json.loads(last)
    del block["crc32"], block["arms"]["lookup"]["seconds"]
    path.write_text("".join([*lines, json.dumps(block | {"crc32": checksum(block)}), "\n"]))
    with pytest.raises(ValueError, match=r"blocks.jsonl is damaged .*`seconds`"):
        bench.load(path.parent)


def test_each_run_gets_a_report_of_its_own_whatever_the_others_are(tmp_path, capsys):
    folders = [shutil.copytree(RELEASE / "selfcheck", tmp_path / name) for name in ("a", "b", "x/a")]
    (tmp_path / "b/run.json").write_text("{}")
    assert main(["report", "--each", *map(str, folders), "--out", str(tmp_path)]) == 2
    assert "b/run.json is damaged" in capsys.readouterr().err
    assert {path.parent.name for path in tmp_path.glob("reports/*/index.html")} == {"a", "a-2"}


def test_thirteen_runs_side_by_side(tmp_path):
    folders = [shutil.copytree(RELEASE / "predict", tmp_path / f"2026-01-01-0000{n:02}") for n in range(13)]
    assert main(["report", *map(str, folders), "--out", str(tmp_path)]) == 0
    assert "predict (13)" in next(tmp_path.glob("reports/*/README.md")).read_text()
