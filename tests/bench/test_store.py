"""Nothing that was measured is lost, and nothing is mixed or overwritten unasked."""

import json
from functools import partial
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from msgspec.structs import replace
from simulation import empty_run, timed_block, timing

from bench.experiments.speculation import spec
from bench.experiments.speculation.spec import Counted
from bench.runs.read import checksum
from bench.runs.records import Block
from bench.runs.schedule import Task, run_studies
from bench.runs.store import open_store
from bench.studies import STUDIES, open_run

PLAN = [spec.optimistic("headline", "m", "reference", ["wait"], seconds=1, sets=("prose",), temperatures=(0.7,))]
CONDITIONS = empty_run(PLAN).conditions


def measure(folder, blocks, finish=False, overwrite=False, plan=PLAN, conditions=CONDITIONS):
    with open_store(folder, overwrite, STUDIES) as store:
        store.begin(["run"], plan, conditions)
        for number in blocks:
            block = timed_block({arm.name: timing(number / 3, 8) for arm in PLAN[0].arms})
            store.add(replace(block, id=str(number), study="headline", wall_seconds=1.0))
        if finish:
            store.finish()
    return [block.id for block in open_run(folder).blocks]


def test_a_torn_last_block_is_dropped_and_the_run_resumes(tmp_path):
    measure(tmp_path, [1, 2])
    with (tmp_path / "blocks.jsonl").open("a") as file:
        file.write('{"id": "3", "stu')
    assert len(open_run(tmp_path).blocks) == 2
    assert measure(tmp_path, [3], finish=True) == ["1", "2", "3"]
    assert open_run(tmp_path).studies == PLAN


def test_a_finished_run_is_replaced_only_when_asked(tmp_path):
    measure(tmp_path, [1], finish=True)
    with pytest.raises(ValueError, match="holds a finished run"):
        measure(tmp_path, [2])
    with open_store(tmp_path, True, STUDIES):
        pass  # as when the model then fails to load
    assert len(open_run(tmp_path).blocks) == 1
    assert measure(tmp_path, [2], overwrite=True) == ["2"]


def test_other_settings_another_machine_and_a_second_process_are_refused(tmp_path):
    measure(tmp_path, [1])
    other = [spec.optimistic("headline", "m", "reference", ["wait"], seconds=1, sets=("prose",), temperatures=(1.0,))]
    with pytest.raises(ValueError, match=r"with other settings \(studies.headline.temperatures was"):
        measure(tmp_path, [], plan=other)
    with pytest.raises(ValueError, match="on another machine"):
        measure(tmp_path, [], conditions=replace(CONDITIONS, machine=replace(CONDITIONS.machine, cpu="Other")))
    with open_store(tmp_path, False, STUDIES), pytest.raises(ValueError, match="another process"):
        measure(tmp_path, [])
    assert measure(tmp_path, []) == ["1"]


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("run.json", lambda text: text[:50], "run.json is damaged"),
        ("run.json", lambda text: "[]", "run.json is damaged"),
        ("run.json", lambda text: json.dumps(json.loads(text) | {"studies": [{}]}), "run.json is damaged"),
        ("run.json", lambda text: json.dumps({"format_version": 99}), "run.json has format 99, newer"),
        ("blocks.jsonl", lambda text: text.replace("0.66", "0.96"), r"blocks.jsonl is damaged \(line 2: "),
        (
            "blocks.jsonl",
            lambda text: text.splitlines(True)[0],
            r"blocks.jsonl is damaged \(1 blocks, where run.json counts 2",
        ),
    ],
)
def test_a_damaged_or_newer_file_is_named(tmp_path, file, change, message):
    measure(tmp_path, [1, 2], finish=True)
    (tmp_path / file).write_text(change((tmp_path / file).read_text()))
    with pytest.raises(ValueError, match=message):
        open_run(tmp_path)


def test_lines_that_were_stored_twice_count_once_unless_they_disagree(tmp_path):
    measure(tmp_path, [1, 2])
    lines = (tmp_path / "blocks.jsonl").read_text()
    (tmp_path / "blocks.jsonl").write_text(lines * 2)
    assert measure(tmp_path, [3]) == ["1", "2", "3"]
    other = json.loads(lines.splitlines()[0]) | {"pair": 5}
    del other["crc32"]
    (tmp_path / "blocks.jsonl").write_text(lines + json.dumps(other | {"crc32": checksum(other)}) + "\n")
    with pytest.raises(ValueError, match="line 3: an earlier line has other results"):
        open_run(tmp_path)


def test_a_stage_that_overruns_takes_its_time_from_the_later_ones(tmp_path, monkeypatch):
    now, shared = [0.0], {"models": ("m",), "seconds": 10, "sets": ("s",), "temperatures": (1.0,)}
    studies = [Counted(name=name, stage=name, least_pairs=least, **shared) for name, least in (("a", 14), ("b", 1))]

    def one_second(pair):
        now[0] += 1
        return Block(pair=pair)

    monkeypatch.setattr("bench.runs.schedule.time", SimpleNamespace(perf_counter=lambda: now[0]))
    run = empty_run(studies)
    store = SimpleNamespace(run=run, add=run.add, finish=lambda _: None)
    run_studies(store, studies, lambda _, pair: [Task((pair,), partial(one_second, pair))], None, Mock())
    assert [len(run.blocks_of(study)) for study in studies] == [14, 6]
