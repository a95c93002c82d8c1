"""Several runs in one report: what differs in their conditions, and their figures next to each other."""

from collections.abc import Sequence
from typing import Any

from bench.analysis.bootstrap import Estimate
from bench.analysis.findings import Findings
from bench.report import words
from bench.report.cautions import partial_run
from bench.report.document import Column, Element, Heading, Point, Table
from bench.results.conditions import differences

Keyed = dict[tuple[Any, ...], Any]


def _setup(findings: Findings) -> dict[str, Any]:
    conditions = findings.run.conditions
    return conditions | {
        "command": " ".join(findings.run.header["command"]),
        "main model": next(iter(conditions["models"])),
        "sets": {name: facts["sha256"][:12] for name, facts in findings.run.sets.items()},
    }


def _model(findings: Findings, model: str) -> str:
    """Runs on different models still line up, by each one's main model."""
    return "main model" if model == next(iter(findings.run.conditions["models"])) else words.short(model)


def _curves(findings: Findings) -> Keyed:
    keyed: Keyed = {}
    for curve in findings.curves:
        setting = f"{curve.study.arm(curve.baseline).sampler}, {words.filters(curve.study.sampling)}"
        keyed[_model(findings, curve.study.model), setting, words.contest(curve), curve.prompt_set] = curve
    return keyed


def _table(
    name: str, title: str, keys: Sequence[str], names: Sequence[str], cells: Sequence[Keyed], pattern: str = "{}"
) -> Table:
    rows = [[*key, *(own.get(key) for own in cells)] for key in dict.fromkeys(key for own in cells for key in own)]
    return Table(name, title, [*map(Column, keys), *(Column(run, pattern) for run in names)], rows)


def side_by_side(runs: Sequence[Findings]) -> list[Element]:
    names = [findings.run.name for findings in runs]
    names = names if len(set(names)) == len(names) else [f"{name} ({index})" for index, name in enumerate(names, 1)]
    changed: list[Keyed] = [{} for _ in runs]
    found = [differences(_setup(runs[0]), _setup(findings)) for findings in runs]
    firsts = {(what,): first for own in found for what, first, _ in own}
    for cells, own in zip(changed, found, strict=True):
        values = firsts | {(what,): value for what, _, value in own}
        cells |= {key: "absent" if value is None else str(value) for key, value in values.items()}
    curves, keys = [_curves(findings) for findings in runs], ("Model", "Sampler", "Comparison", "Prompt set")
    crossovers = [{key: words.crossover(curve) for key, curve in own.items()} for own in curves]
    speedups = [
        {(*key, rung.temperature): rung.speedup for key, c in own.items() for rung in c.rungs} for own in curves
    ]
    costs: list[Keyed] = [
        {(_model(f, c.model), c.vocabulary, c.sampler, c.filter): Estimate.of(c.microseconds) for c in f.costs}
        for f in runs
    ]
    hit_rates: list[Keyed] = [{(c.prompt_set, c.temperature): Estimate.of(c.hit_rate) for c in f.texts} for f in runs]
    return [
        Heading(f"{words.listed(names)}, side by side", 1),
        *(Point(f"{name}:", str(p)) for name, f in zip(names, runs, strict=True) for p in partial_run(f.run)),
        "These runs were not interleaved. Each speed-up is paired within its own run, so those compare well. A gap in "
        "microseconds may be no more than the machine's drift.",
        _table("differences", "What differs in their conditions", ["Condition"], names, changed)
        if firsts
        else "Their recorded conditions are the same.",
        _table("crossovers", "Crossovers", keys, names, crossovers),
        _table("speedups", "Speed-ups", [*keys, "T"], names, speedups, words.TIMES),
        _table("hit-rates", "Clock-free hit rates", ["Prompt set", "T"], names, hit_rates, words.RATE),
        _table(
            "sampler-cost",
            "Sampler time in place, µs",
            ["Model", "Vocabulary", "Sampler", "Filter"],
            names,
            costs,
            "{:,.0f}",
        ),
    ]
