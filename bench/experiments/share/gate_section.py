"""What `share --against` says."""

from dataclasses import asdict
from typing import Any

from bench.experiments.share.gate import Gate, GateCell, gate_of
from bench.render import words
from bench.render.document import Column, Findings, Point, Table
from bench.runs.run import Run


def _in_words(gate: Gate, cell: GateCell) -> str:
    model = f" on {words.short(cell.model)}" if len({own.model for own in gate.cells}) > 1 else ""
    batch = f" in a batch of {cell.batch}" if cell.batch > 1 else ""
    return f"{words.times(cell.time_ratio)} with {cell.filter} at a vocabulary of {cell.vocabulary:,}{batch}{model}"


def _verdict(gate: Gate) -> Point:
    worst = max(gate.cells, key=lambda cell: (gate.outcome_of(cell) == "slower", cell.time_ratio.value))
    if gate.max_slowdown is None:
        best = min(gate.cells, key=lambda cell: cell.time_ratio.value)
        text = f"The time of {gate.sampler} over that of {gate.against} runs from {_in_words(gate, best)}"
        return Point("Side by side.", f"{text} to {_in_words(gate, worst)}.")
    margin = f"more than {100 * gate.max_slowdown:g}% slower than {gate.against}"
    count = sum(gate.outcome_of(cell) == gate.outcome for cell in gate.cells)
    where = f"{count} of {words.counted(len(gate.cells), 'setting')}"
    if gate.outcome == "slower":
        return Point("Too slow.", f"{gate.sampler} is {margin} in {where}. The worst is {_in_words(gate, worst)}.")
    if gate.outcome == "within":
        return Point("Passed.", f"{gate.sampler} is nowhere {margin}. The highest is {_in_words(gate, worst)}.")
    widest = max(gate.cells, key=lambda cell: cell.time_ratio.high)
    return Point(
        "Unresolved, so not passed.",
        f"{gate.sampler} was not shown to be {margin}, but the intervals leave room for it in {where}, such as "
        f"{_in_words(gate, widest)}. More --minutes narrows them.",
    )


def _table(gate: Gate) -> Table:
    """Without the columns that would say the same in every row, so that it fits a terminal."""
    keys: dict[Column, list[Any]] = {
        Column("model", "Model"): [words.short(cell.model) for cell in gate.cells],
        Column("vocabulary", "Vocabulary", "{:,}"): [cell.vocabulary for cell in gate.cells],
        Column("batch", "Batch"): [cell.batch for cell in gate.cells],
    }
    keys = {column: values for column, values in keys.items() if len(set(values)) > 1}
    names = [
        *keys,
        words.FILTER,
        Column("microseconds", "µs", "{:,.0f}"),
        Column("against_microseconds", "Against, µs", "{:,.0f}"),
    ]
    names.append(Column("time_ratio", "Time ratio", words.TIMES))
    rows = [
        [*key, cell.filter, cell.microseconds, cell.against_microseconds, cell.time_ratio]
        for cell, *key in zip(gate.cells, *keys.values(), strict=True)
    ]
    pairs = words.counted(min(cell.pairs for cell in gate.cells), "pair")
    return Table("sampler-gate", f"One call: {pairs}, joint 95% intervals", names, rows)


def findings(run: Run) -> Findings:
    gate = gate_of(run)
    if gate is None or not gate.cells:
        return Findings()
    cells = [asdict(cell) | {"outcome": gate.outcome_of(cell)} for cell in gate.cells]
    data = asdict(gate) | {"passed": gate.exit_status == 0, "outcome": gate.outcome, "cells": cells}
    return Findings(verdict=[_verdict(gate), _table(gate)], data={"gate": data})
