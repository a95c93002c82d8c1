"""Programs written against a release keep working, and the runs that it stored open whole."""

import json
import math
import re
import shlex
from dataclasses import astuple
from functools import cache
from numbers import Real
from pathlib import Path

import numpy as np
import pytest
from release.changes import DROPPED, MENDED, RENAMED
from release.interface import RELEASES, RUNS, figures

import decoder
from bench.cli import parse
from bench.render.as_json import print_json
from bench.render.write import csv_text
from bench.report.pages import as_data, tables
from bench.stats.bootstrap import Estimate
from bench.stats.estimates import keys_of
from bench.stats.estimates import rows_of as rows_of_estimates
from bench.studies import STUDIES, estimates, open_run

# The first two releases' timed figures are now the check beside each estimate, which replaces their projections.
TIMED = re.compile(r"drafts|optimistic|main-rungs(-\d)?")
REPLACED = {"gates", "crossovers", "draft-crossovers", "cost-model", "crossover-by-vocabulary"}
CHANGED = {
    # Pairs that were added near two sets' crossovers shared their seeds, and are now resampled together.
    "noise": ["Plain against plain low", "Plain against plain high"],
    "drafts-by-category": ["Pairs"],  # now "Answers"
    "batch-guesses": ["Hit rate", "All hit", "Projected, at best high"],  # from the answers of every batch size
    "server-filters": ["Beyond greedy, µs low", "Beyond greedy, µs high", "Share"],  # noise passed for a cost
}


LATEST_RUNS = [run for run in RUNS if run.parent.name == "ccac70a"]
opened = cache(open_run)


def test_every_kind_of_study_is_pinned():
    kinds = {study["kind"] for run in RUNS for study in json.loads((run / "run.json").read_text())["studies"]}
    assert kinds == {kind.__struct_config__.tag for kind in STUDIES}


def corrected(column, cell):
    """The release gave bounds that can't occur: infinite ones, and tokens per step outside 1 to 9."""
    if cell.endswith("inf"):
        return ""
    if cell and column.startswith("Lookup tokens per step"):
        return f"{min(max(float(cell), 1), 9):.5g}"
    return "9" if cell and column == "Gap high" and float(cell) > 9 else cell


def rows_of(columns, speedup):
    names = "T", "Pairs", speedup, f"{speedup} low", f"{speedup} high"
    return set(zip(*([corrected(name, cell) for cell in columns[name].split(" ")] for name in names), strict=True))


def shown_now(tables_now, table, column):
    """A released table's column, under today's names."""
    heading, end = re.fullmatch("(.*?)( low| high|)", column).groups()
    table, heading = RENAMED.get((table, heading), (RENAMED.get(table, table), heading))
    return tables_now.get(table, {}).get(heading + end)


def is_among(changes, table, column):
    return table in changes or (table, re.sub(" (low|high)$", "", column)) in changes


@pytest.mark.parametrize("folder", RUNS, ids=lambda folder: f"{folder.parent.name}/{folder.name}")
def test_a_released_run_opens_whole_with_the_same_figures(folder):
    run, is_latest = opened(folder), folder.parent.name == "ccac70a"
    assert len(run.blocks) == len((folder / "blocks.jsonl").read_text().splitlines())
    now = {table.name: figures(csv_text(table)) for table in tables(run)}
    estimated = {f"{cell:.5g}" for cell in estimates(run).to_numpy().flat if isinstance(cell, Real)}
    for name, columns in json.loads((folder / "figures.json").read_text()).items():
        if not is_latest and TIMED.fullmatch(name):
            assert rows_of(columns, "Speed-up") <= rows_of(now["timed-pairs"], "Timed alone"), name
            continue
        for column, cells in columns.items():
            if is_among(MENDED, name, column) or (
                not is_latest and (name in REPLACED or column in CHANGED.get(name, ()))
            ):
                continue
            expected = cells if is_latest else " ".join(corrected(column, cell) for cell in cells.split(" "))
            if is_among(DROPPED, name, column):
                assert {f"{float(cell):.5g}" for cell in expected.split()} <= estimated, (name, column)
            else:
                assert (shown_now(now, name, column) or "").split() == expected.split(), (name, column)


@pytest.mark.parametrize("pinned", sorted(RELEASES.glob("*/*/crossovers.json")), ids=lambda path: path.parent.name)
def test_a_released_run_has_the_same_crossovers(pinned, capsys):
    print_json(as_data(opened(pinned.parent)))
    now = json.loads(capsys.readouterr().out)
    found = now.get("crossovers") or [{**row, "temperature": row["crossover"]} for row in now["projections"]]
    expected = json.loads(pinned.read_text())
    assert len(found) == len(expected)
    for crossover, was in zip(found, expected, strict=True):
        assert crossover.pop("temperature") == pytest.approx(was.pop("temperature"))
        assert {key: crossover[key] for key in was} == was


@pytest.mark.parametrize("folder", LATEST_RUNS, ids=lambda folder: folder.name)
def test_every_interval_in_a_table_is_one_row_of_the_estimates(folder):
    run = opened(folder)
    rows = rows_of_estimates(estimates(run))
    assert len({(row.quantity, *keys_of(row).items()) for row in rows}) == len(rows)
    known = {repr((row.value, row.low, row.high)) for row in rows}
    shown = [(table.name, cell) for table in tables(run) for line in table.rows for cell in line]
    unknown = {name for name, cell in shown if isinstance(cell, Estimate) and repr(astuple(cell)[:3]) not in known}
    assert unknown == set()


def test_a_program_with_positional_arguments_still_runs(tiny_folder):
    counter = decoder.FunctionModel(lambda ids: 9.0 * np.eye(5)[(ids[-1] + 1) % 5])
    table, greedy = decoder.BigramModel(9.0 * np.roll(np.eye(5), 1, axis=1)), decoder.Sampling(temperature=0)
    for strategy in (decoder.Optimistic(0.2, "wait"), decoder.PromptLookup(2), decoder.DraftModel(table, 2)):
        out = decoder.generate(counter, [0], greedy, 8, 4, "reference", strategy)
        assert (out.tokens, out.stop_reason) == ([0, 1, 2, 3, 4], "eos")
    assert list(decoder.stream(table, [0], greedy, 2, (), "fused", decoder.Plain())) == [1, 2]
    logits = [math.log(p) for p in (0.3, 0.1, 0.1, 0.5)]
    assert decoder.probabilities(logits, decoder.Sampling(top_p=0.8), ()) == pytest.approx([0.375, 0, 0, 0.625])
    assert decoder.make_sampler("fused", greedy)(logits, 0, [1], prompt_length=1) == 3
    model = decoder.load(tiny_folder, "native", 1, "cpu", None, 16, None)
    assert (model.backend, model.threads, model.context_length, model.eos) == ("native", 1, 16, (2,))


def test_the_commands_in_the_released_docs_are_still_taken():
    for line in (Path(__file__).parent / "commands.txt").read_text().splitlines():
        parse(shlex.split(line))
