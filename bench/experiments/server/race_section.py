"""Several servers: where each candidate pays, and whether one prompt set stands in for another."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from bench.engines.records import Server
from bench.experiments.server import plots, tables
from bench.experiments.server.advice import advice_on
from bench.experiments.server.race import (
    Axis,
    RaceCell,
    Series,
    SetComparison,
    cells,
    comparisons,
    lines,
    tried_cells,
)
from bench.experiments.server.spec import Race
from bench.render import words
from bench.render.document import Code, Column, Element, Findings, Heading, Point, Table
from bench.runs.run import Run, grouped
from bench.stats.advice import Advice
from bench.stats.bootstrap import show_estimate
from bench.stats.stand_in import TOLERANCE

_AXES: tuple[Axis, ...] = ("temperature", "concurrency")
_ACTIONS = {
    "on": "So serve with its flags, once `check-sampler URL` has passed it.",
    "off": "So keep the baseline.",
    "unresolved": "That leaves it unresolved: keep the baseline for now.",
}
_METHOD = (
    "Each server got the same requests, in turns of a random order, and in some pairs the baseline ran twice as a "
    "control. A request that ends is replaced at once, and those that open and close a turn aren't timed. An answer is "
    "timed from its first token to its last, over the server's own count. Where a candidate gives draft counts, those "
    "of all its answers correct the timed speed-up for which prompts happened to be timed."
)


def _at(axis: Axis, place: float | None) -> str:
    if place is None:
        return "the requests' own settings"
    return f"T = {place:g}" if axis == "temperature" else f"concurrency {place:g}"


def _ending(line: Series) -> str:
    last, loss = line.pays_up_to, line.loses_from
    if last is None:
        return f"pays only at {words.listed([_at(line.axis, place) for place in line.places('pays')])}"
    if line.crossing:
        return f"the gain ends at {line.axis} {show_estimate(line.crossing, '{:.2f}')}"
    if loss is not None:
        return f"the gain ends between {_at(line.axis, last)} and {loss:g}"
    if last == line.places()[-1]:
        return f"it still pays at {_at(line.axis, last)}, the highest measured"
    return f"it pays up to {_at(line.axis, last)}, and is unresolved above"


def _endings(own: Sequence[RaceCell]) -> Iterator[str]:
    for axis, other in zip(_AXES, reversed(_AXES), strict=True):
        if line := next((one for one in lines(own, axis) if len(one.cells) > 1 and one.places("pays")), None):
            yield f"At {_at(other, getattr(line.cells[0], other))}, {_ending(line)}."


def _verdict(own: Sequence[RaceCell]) -> Point:
    """For one candidate on one set."""
    best = max(own, key=lambda cell: (cell.verdict == "pays", cell.speedup.value))
    worst = min(own, key=lambda cell: (cell.verdict != "loses", cell.speedup.value))
    found, sentences = grouped(own, lambda cell: cell.verdict), []
    for verdict, cell, extreme in (("pays", best, "at best"), ("loses", worst, "at worst")):
        if count := len(found.get(verdict, ())):
            extent = "" if len(own) == 1 else f" in {count} of {len(own)} conditions, {extreme}"
            deciding = next(gain for gain in (cell.gain, *cell.others) if gain.verdict == verdict)
            measure = "" if deciding is cell.gain else f" {deciding.where.removesuffix(cell.where).strip()}"
            sentences.append(f"It {verdict}{extent} {words.times(deciding.speedup)}{measure} at {cell.place}.")
    if flawed := sum(bool(cell.flaws) for cell in own):
        sentences.append(f"In {words.counted(flawed, 'condition')}, its answers are not like the baseline's.")
    if not sentences:
        span = (
            words.times(best.speedup) if len(own) == 1 else f"{worst.speedup.value:.2f}× to {best.speedup.value:.2f}×"
        )
        remedy = "more prompts" if best.server.may_remember else "more --minutes"
        sentences.append(f"Unresolved: {span} is within the noise. Give it {remedy} to narrow that.")
    sentences += _endings(own)
    if any(cell.is_flattered for cell in own):
        sentences.append("Repeated prompts may flatter it.")
    return Point(f"{best.server.title} on {best.prompt_set}.", " ".join(sentences))


def _set_verdict(run: Run, comparison: SetComparison) -> Point:
    judged = [gap for gap in comparison.gaps if gap.judgement == comparison.judgement] or comparison.gaps
    gap = max(judged, key=lambda gap: max(gap.ratio.value, 1 / gap.ratio.value))
    ours, real = gap.ours.prompt_set, gap.real.prompt_set
    lead = {
        "fair": f"{ours} stands in fairly for {real},",
        "unresolved": f"Whether {ours} stands in for {real} is unresolved,",
        "mixed": f"{ours} errs both ways against {real},",
    }.get(comparison.judgement, f"{ours} {comparison.judgement} the gain on {real},")
    figures = f"{gap.ours.speedup.value:.2f}× against {gap.real.speedup.value:.2f}× at {gap.ours.place}"
    confound = " Only one of the two is sent as chat." if run.sets[ours].chat != run.sets[real].chat else ""
    return Point(lead, f"for {gap.ours.server.title}. The widest gap is {figures}.{confound}")


def _advice(advised: Sequence[tuple[Server, Advice]]) -> list[Element]:
    points = [Point(f"{server.title}:", " ".join([*own.reasons[:2], _ACTIONS[own.verdict]])) for server, own in advised]
    command = "decoder-bench tune requests.jsonl -- YOUR LAUNCH COMMAND"
    return ["To look for better flags:", Code(command), *points]


def _gaps(found: Sequence[SetComparison]) -> Table:
    gaps = [gap for comparison in found for gap in comparison.gaps]
    rows = [[g.ours.server.title, *tables.place(g.ours), g.real.prompt_set, g.ratio, g.judgement] for g in gaps]
    names = [
        Column("candidate", "Candidate"),
        *tables.PLACE,
        Column("against", "Against"),
        Column("ratio", "Ratio", words.TIMES),
        Column("judgement", "Judgement"),
    ]
    return Table("server-gaps", f"One set's speed-up over another's: within {TOLERANCE - 1:.0%} is fair", names, rows)


def _line_as_data(line: Series) -> dict[str, Any]:
    first, other = line.cells[0], _AXES[1 - _AXES.index(line.axis)]
    where = {"candidate": first.server.name, "prompt_set": first.prompt_set, other: getattr(first, other)}
    ends = {"pays_up_to": line.pays_up_to, "loses_from": line.loses_from, "crossover": line.crossing}
    return where | {"along": line.axis} | ends


def _comparison_as_data(comparison: SetComparison) -> dict[str, Any]:
    ours, real = comparison.gaps[0].ours, comparison.gaps[0].real
    names = {"candidate": ours.server.name, "stand_in": ours.prompt_set, "real": real.prompt_set}
    return names | {"verdict": comparison.judgement}


def findings(run: Run, study: Race) -> Findings:
    every, compared = cells(run), comparisons(run, study)
    by_server = list(grouped(every, lambda cell: cell.server.name).values())
    by_set = list(grouped(every, lambda cell: (cell.server.name, cell.prompt_set)).values())
    advised = [(server, advice_on(run, study, server, tried_cells(run))) for server in study.candidates]
    verdict: list[Element] = [_verdict(own) for own in by_set]
    verdict += [_set_verdict(run, comparison) for comparison in compared]
    tried = grouped(tried_cells(run), lambda cell: (cell.server.name, cell.prompt_set)).values()
    verdict += [tables.verdicts(number, own) for number, own in enumerate(tried, 1)]
    verdict += [tables.by_kind(number, own) for number, own in enumerate(by_set, 1) if own[0].temperature is None]
    timings = [
        tables.timings(0, f"The baseline, {study.baseline.title}", own, of_baseline=True) for own in by_server[:1]
    ]
    timings += [tables.timings(number, own[0].server.title, own) for number, own in enumerate(by_server, 1)]
    rows = [[study.servers.index(cell.server), *tables.place(cell), cell.speedup] for cell in every]
    return Findings(
        verdict=[*verdict, *([*timings, tables.TIMINGS_KEY] if every else ())],
        advice=_advice(advised),
        details=[
            Heading("Servers against the baseline"),
            *([plots.speedups(every)] if every else ()),
            _METHOD,
            tables.details(every),
            _gaps(compared),
        ],
        comparable=[
            Table(
                "server-speedups",
                "Servers' speed-ups",
                [Column("candidate", "Candidate"), *tables.PLACE, words.SPEEDUP],
                rows,
            )
        ],
        data={
            "advice": [{"candidate": server.name, "label": server.title} | asdict(own) for server, own in advised],
            "cells": [tables.cell_as_data(cell, compared=True) for cell in tried_cells(run)],
            "gain_ends": [_line_as_data(line) for axis in _AXES for line in lines(every, axis) if len(line.cells) > 1],
            "set_verdicts": [*map(_comparison_as_data, compared)],
        },
    )
