"""The report on several runs: what changed, by how much, and what differs in their conditions."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import msgspec
import pandas as pd

from bench.experiments.server.answers import flaws_in
from bench.render import as_json, words
from bench.render.charts import Panel, chart, is_finite
from bench.render.document import Column, Element, Heading, Point, Table
from bench.render.tables import tabulate, without_empty_columns
from bench.report import drift
from bench.report.changes import Change, Gate, by_request, changes, judge, lines_up_by_role, sets_that_differ
from bench.report.conditions import partial_run
from bench.runs.run import Run, grouped
from bench.stats.estimates import Row, estimate, groups, public, rows_of, table_of

_MOST_LISTED, _MOST_ROWS_SHOWN = 10, 40
_FIGURE, _RATIO = Column("figure", "Measurement"), Column("ratio", "New ÷ old", words.TIMES)
_QUANTITIES = {
    "speedup": "speed-up",
    "token_ms": "ms per token, over all requests",
    "time_per_token": "time per token, matched by request",
    "sampler_microseconds": "sampler's time in µs",
    "relative_step_time": "a wider step's relative time",
}
_KEYS = {
    "sampler": "{} sampler",
    "prompt_set": "{} prompts",
    "temperature": "T = {:g}",
    "vocabulary": "vocabulary {:,}",
    "baseline": "against {}",
}
_ALWAYS_NAMED = "model", "strategy", "prompt_set"
_OBSTACLES = {
    "no_shared_time": "These runs timed nothing in common. Repeat the old run's command, on the same prompts.",
    "partial_run": "The new run stopped early, so what it didn't reach is untested.",
    "other_answers": "The new run's answers are of another kind, so its speed says nothing.",
    "answers_unchecked": "These runs have no greedy answers in common, by which a broken model would show. Measure "
    "each server alone with this release, on the same prompts.",
}
_AGAINST_DRIFT = (
    "This machine's speed drifts by as much as that limit. Use a quieter one, or time both versions in one run, with "
    "'server OLD NEW' or 'share --against'."
)
_CLEAR = (
    "Ranges in brackets are 95% intervals. Among many measurements, some leave their interval by chance, so a change "
    "is called clear only after Bonferroni's correction for their number."
)
_BY_REQUEST = (
    words.PROMPT_SET,
    Column("temperature", "T", read=lambda row: "as logged" if row.temperature is None else f"{row.temperature:g}"),
    Column("concurrency", "Concurrency"),
    Column("answer_length_ratio", "Answer length, new ÷ old", words.TIMES),
    Column("acceptance_change", "Change in draft acceptance", "{:+.1%}"),
    Column("greedy_unchanged", "Greedy answers unchanged", "{:.0%}"),
)
_BY_REQUEST_KEY = (
    "What is matched by request has a ratio, and no old or new value. Another build or batch alters floating-point "
    "rounding, so greedy answers often part ways after some tokens. You are warned if most begin differently."
)


def _quantity(name: str) -> str:
    text = _QUANTITIES.get(name, name.replace("_", " "))
    return text if text.startswith("ms ") else text.capitalize()


def _key(name: str, value: Any) -> str:
    if name in _KEYS:
        return _KEYS[name].format(value)
    if isinstance(value, str):
        return words.short(value) if name == "model" else value
    if isinstance(value, bool):
        return name.replace("_", " ") * value
    return f"{name.replace('_', ' ')} {value}"


def _telling_apart(alike: Sequence[Change]) -> set[str]:
    """Each key in turn, if it tells apart figures that those before it don't."""
    kept, distinct = list[str](), 1
    for name in dict.fromkeys(name for change in alike for name in change.keys):
        if (count := len({tuple(map(change.keys.get, (*kept, name))) for change in alike})) > distinct:
            kept, distinct = [*kept, name], count
    return {*kept}


def _rounded(row: Row | None) -> float | str | None:
    """A crossover that lies off its sweep has only a verdict."""
    if row is None:
        return None
    return float(f"{row.value:.3g}") if is_finite(row.value) else row.verdict


def _clearness(change: Change) -> float:
    """Its size against the width of its interval."""
    ratio = change.interval()
    return abs(math.log(ratio.value)) / (math.log(ratio.high / ratio.low) or math.inf)


def _as_shown(row: Row | None) -> Any:
    """Advice has a verdict and no number."""
    return None if row is None else row.verdict if row.value is None else row.estimate


def _flaws(paired: pd.DataFrame) -> Iterator[str]:
    for rows in groups(paired, "prompt_set", "temperature", "concurrency").values():
        yield from (text for _, text in flaws_in({row.quantity: row for row in rows_of(rows)}))


def _conditions(run: Run, shared_models: set[str]) -> dict[str, Any]:
    models = run.conditions.models
    servers = {server.name: server for study in run.studies for server in getattr(study, "servers", ())}
    return {
        **msgspec.to_builtins(run.conditions),
        "models": {name: msgspec.to_builtins(models[name]) for name in sorted(shared_models)},
        "command": " ".join(run.header.command),
        "main model": next(iter(models), None),
        "all models": ", ".join(sorted(models)) or None,
        "sets": {name: facts.sha256[:12] for name, facts in run.sets.items()},
        "server": {str(place): msgspec.to_builtins(server) for place, server in enumerate(servers.values(), 1)},
    }


@dataclass(frozen=True)
class SideBySide:
    """`max_slowdown` is for two runs, the old one first."""

    runs: Sequence[Run]
    max_slowdown: float | None = None

    @cached_property
    def names(self) -> list[str]:
        names = [run.name for run in self.runs]
        return names if len(set(names)) == len(names) else [f"{name} ({n})" for n, name in enumerate(names, 1)]

    @cached_property
    def changes(self) -> list[Change]:
        return changes(self.runs)

    @cached_property
    def clear(self) -> list[Change]:
        return [change for change in self.changes if change.is_clear(len(self.changes))]

    @cached_property
    def gate(self) -> Gate | None:
        return None if self.max_slowdown is None else judge(self.runs[0], self.runs[1], self.changes, self.max_slowdown)

    @cached_property
    def _by_request(self) -> list[tuple[str, pd.DataFrame]]:
        """Each later run of a server, by its name, against the first."""
        later = zip(self.names[1:], self.runs[1:], strict=True)
        return [(name, rows) for name, run in later if not (rows := by_request(self.runs[0], run)).empty]

    @cached_property
    def _named_keys(self) -> dict[str, set[str]]:
        """By quantity: the fewest that tell its figures apart, and any main key that varies in these runs."""
        varying = {
            name for name in _ALWAYS_NAMED if len({change.keys.get(name) for change in self.changes} - {None}) > 1
        }
        by_quantity = grouped(self.changes, lambda change: change.quantity)
        return {quantity: varying | _telling_apart(alike) for quantity, alike in by_quantity.items()}

    def _which_runs(self, change: Change) -> str:
        return f"{self.names[change.new_run]} against {self.names[change.old_run]}"

    def _name(self, change: Change) -> str:
        keys = [_key(name, value) for name, value in change.keys.items() if name in self._named_keys[change.quantity]]
        about = ", ".join(filter(None, [*keys, self._which_runs(change) * (len(self.runs) > 2)]))
        return _quantity(change.quantity) + f" ({about})" * bool(about)

    def _gate_verdict(self, gate: Gate) -> Point:
        (old, new), limit = (words.quoted([name]) for name in self.names), f"the limit of {gate.max_slowdown * 100:g}%"
        if gate.reason in _OBSTACLES:
            return Point("The gate can't pass.", _OBSTACLES[gate.reason], gate.reason)
        deciding = [time for time, outcome in gate.times if outcome == gate.outcome]
        time = max(deciding, key=lambda time: time.ratio.value)
        worst = f"{self._name(time)}: the new run takes {words.times(time.interval())} as long."
        if gate.outcome == "slower":
            action = "Hold the change back, and look for the cause in what differs between the runs' conditions."
            return Point(
                f"Too slow: run {new} is behind run {old} by more than {limit}.", f"{worst} {action}", "slower"
            )
        if gate.outcome == "within":
            return Point(f"Passed: run {new} is not behind run {old} by more than {limit}.", worst, gate.outcome)
        is_drift = time.drift >= gate.max_slowdown
        remedy = _AGAINST_DRIFT if is_drift else "Measure both for longer."
        lead = f"These runs can't tell whether {new} is behind {old} by more than {limit}."
        return Point(lead, f"{worst} {remedy}", gate.outcome)

    def _answer(self) -> Point:
        if not self.changes:
            return Point(
                "These runs measured nothing in common.", "Repeat one's command to compare it.", "nothing_shared"
            )
        count = words.counted(len(self.changes), "measurement")
        if not self.clear:
            return Point("No measurement clearly changed.", f"These runs share {count}.", "unchanged")
        largest = self.clear[0]
        text = f"{self._name(largest)} changed most"
        if largest.old and largest.new:
            old, new = (Column("", "", "{:,g}").show(_rounded(row)) for row in (largest.old, largest.new))
            text += f", from {old} to {new}"
        if largest.ratio.is_bounded:
            text += f": it is {words.times(largest.interval())} what it was"
        return Point(f"{len(self.clear)} of {count} clearly changed.", f"{text}.", "changed")

    def _largest(self) -> list[Element]:
        """With no clear change, those that come nearest show how much the runs could have missed."""
        bounded = [change for change in self.changes if change.ratio.is_bounded]
        listed = (self.clear or sorted(bounded, key=_clearness, reverse=True))[:_MOST_LISTED]
        title = "The largest clear changes" if self.clear else "The changes that come nearest to being clear"
        columns = [_FIGURE, Column("old", "Old", "{:,g}"), Column("new", "New", "{:,g}"), _RATIO]
        lines = [
            [self._name(change), _rounded(change.old), _rounded(change.new), change.interval()] for change in listed
        ]
        points = table_of(
            estimate("ratio", change.interval(), change.basis, figure=self._name(change)) for change in listed
        )
        panel = Panel(title, points, _FIGURE, _RATIO, level=1, log_y=True)
        table, figure = Table("largest-changes", title, columns, lines), chart("changes", "What changed?", [panel])
        return [table, _CLEAR, *figure] if lines else []

    def _requests_tables(self) -> list[Element]:
        tables = [
            tabulate(f"by-request-{place}", f"{name} against {self.names[0]}, on the same requests", rows, _BY_REQUEST)
            for place, (name, rows) in enumerate(self._by_request, 1)
        ]
        return [*map(without_empty_columns, tables), _BY_REQUEST_KEY] if tables else []

    def warnings(self) -> list[Point]:
        points = []
        for name, rows in self._by_request:
            if any(row.warning for row in rows_of(rows)):
                flaws = [f"It {flaw.rstrip(',')}." for flaw in _flaws(rows)][:1]
                text = " ".join([*flaws, "Read a few of its answers, and check its model and its flags."])
                points.append(Point(f"The answers of {name} are of another kind.", text, "other_answers"))
        for name, run in zip(self.names, self.runs, strict=True):
            points += [Point(f"{name}:", str(point), "partial_run") for point in partial_run(run)]
        pairs = [*combinations(self.runs, 2)]
        if sets := [*{name: None for old, new in pairs for name in sets_that_differ(old, new)}]:
            text = "A change there may come from the prompts, so no gate rests on it. Use the same file for each run."
            points.append(Point(f"The prompts of {words.listed(sets)} differ between the runs.", text, "other_prompts"))
        if any(lines_up_by_role(old, new) for old, new in pairs):
            text = "Each run's first model is compared, as the main model. To test anything else, use one model."
            points.append(Point("The runs have different models.", text, "other_models"))
        return points

    def summary(self) -> list[Element]:
        points = [*([self._gate_verdict(self.gate)] if self.gate else ()), self._answer(), *self.warnings()]
        verdicts = sorted(points, key=lambda point: point.code != "other_answers")  # which outweigh any figure
        return [*verdicts, *self._largest(), *self._on_drift(), *self._requests_tables()]

    def _on_drift(self) -> list[str]:
        if not (allowances := [change.drift for change in self.changes if change.is_time]):
            return []
        source = "as much as the machine's speed wandered within the runs"
        source = "the least that is ever allowed" if max(allowances) == drift.LEAST_ALLOWANCE else source
        return [
            "The runs were made at different times, so the interval on a ratio of times is widened for drift by "
            f"{'up to ' * (len(set(allowances)) > 1)}{max(allowances):.0%} on each side, which is {source}. Counts, "
            "shares and speed-ups need no such allowance."
        ]

    def differences(self) -> Table:
        shared_models = set.intersection(*({*run.conditions.models} for run in self.runs))
        conditions = pd.json_normalize([_conditions(run, shared_models) for run in self.runs])
        flat = conditions.convert_dtypes().astype("string").T.fillna("not set")
        columns = [Column("condition", "Condition"), *(Column(name, name) for name in self.names)]
        rows = list(flat[flat.nunique(axis=1) > 1].itertuples())
        return Table("differences", "What differs in their conditions", columns, rows)

    def _quantity_table(self, found: Sequence[Change]) -> Table:
        keys = [*{name: None for change in found for name in change.keys}]
        rows = [row for change in found for row in (change.old, change.new) if row]
        largest = max((abs(row.value) for row in rows if is_finite(row.value)), default=0)
        pattern = "{:,.0f}" if largest >= 1000 else "{:.2f}" if largest >= 1 else "{:.3f}"
        cells = {name.replace("_", " ").capitalize(): [change.keys.get(name) for change in found] for name in keys}
        if len(self.runs) > 2:
            cells["Runs"] = [*map(self._which_runs, found)]
        figures = {
            "Old": [_as_shown(change.old) for change in found],
            "New": [_as_shown(change.new) for change in found],
        }
        columns = [*(Column(name, name) for name in cells), *(Column(name, name, pattern) for name in figures)]
        cells |= figures | {
            "ratio": [change.interval() for change in found],
            "clear": [change.is_clear(len(self.changes)) for change in found],
        }
        return Table(
            found[0].quantity.replace("_", "-"),
            _quantity(found[0].quantity),
            [*columns, _RATIO, Column("clear", "Clear")],
            list(zip(*cells.values(), strict=True)),
            shown=len(found) <= _MOST_ROWS_SHOWN,
        )

    def page(self) -> list[Element]:
        differences = self.differences()
        elements = [Heading(f"{words.listed(self.names)}, side by side", 1), *self.summary(), Heading("Conditions")]
        elements.append(differences if differences.rows else "Their recorded conditions are the same.")
        if self.changes:
            elements += [
                Heading("Every measurement that they share"),
                *map(self._quantity_table, grouped(self.changes, lambda change: change.quantity).values()),
            ]
        return elements

    def _record(self, change: Change) -> dict[str, Any]:
        runs = {"old_run": self.names[change.old_run], "new_run": self.names[change.new_run]}
        return {"quantity": change.quantity, **change.keys, **runs, "drift_allowance": change.drift}

    def as_data(self) -> dict[str, Any]:
        data = {
            "runs": self.names,
            "summary": str(self._answer()),
            "warnings": [*map(str, self.warnings())],
            "warning_codes": [point.code for point in self.warnings()],
            "changes": [
                self._record(change)
                | {"old": _as_shown(change.old), "new": _as_shown(change.new)}
                | {"ratio": change.interval(), "clear": change.is_clear(len(self.changes)), "basis": change.basis}
                for change in self.changes
            ],
            "by_request": [
                record | {"new_run": name}
                for name, rows in self._by_request
                for record in json.loads(public(rows).to_json(orient="records", double_precision=15))
            ],
            "differences": as_json.records(self.differences()),
        }
        if not (gate := self.gate):
            return data
        cells = [
            self._record(time) | {"time_ratio": time.interval(), "outcome": outcome} for time, outcome in gate.times
        ]
        judged = {"outcome": gate.outcome, "passed": gate.outcome == "within", "reason": gate.reason}
        return data | {"gate": judged | {"max_slowdown": gate.max_slowdown, "cells": cells}}
