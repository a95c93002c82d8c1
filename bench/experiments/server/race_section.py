"""Several servers: where each candidate pays, and whether one prompt set stands in for another."""

from collections.abc import Iterator, Sequence
from typing import Any

from bench.experiments.server import plots, tables
from bench.experiments.server.race import (
    SET_TOLERANCE,
    Axis,
    Cell,
    Comparison,
    Line,
    cells,
    comparisons,
    lines,
    wins_could_be_chance,
)
from bench.experiments.server.spec import Race
from bench.render import words
from bench.render.document import Code, Column, Element, Findings, Heading, Point, Table, columns, show_estimate
from bench.runs.run import Run, grouped

_AXES: tuple[Axis, ...] = ("temperature", "concurrency")
_METHOD = (
    "Each server got the same prompts and seeds, in turns of a random order, and the baseline ran twice as a control. "
    "A turn sends as many requests at once as the concurrency, and waits for them all. An answer is timed from its "
    "first token to its last, over the server's own count. Throughput is all of a turn's tokens over its whole time."
)


def _at(axis: Axis, place: float) -> str:
    return f"T = {place:g}" if axis == "temperature" else f"concurrency {place:g}"


def _where(cell: Cell) -> str:
    return f"T = {cell.temperature:g} and concurrency {cell.concurrency}"


def _ending(line: Line) -> str:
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


def _judged_together(run: Run, cell: Cell) -> list[Cell]:
    """Its candidate's cells on sets of its kind: a win on synthetic prompts vouches for none on real ones."""
    alike = grouped(cells(run), lambda own: (own.server.name, run.is_realistic(own.prompt_set)))
    return alike[cell.server.name, run.is_realistic(cell.prompt_set)]


def _endings(own: Sequence[Cell]) -> Iterator[str]:
    for axis, other in zip(_AXES, reversed(_AXES), strict=True):
        if line := next((one for one in lines(own, axis) if len(one.cells) > 1 and one.places("pays")), None):
            yield f"At {_at(other, getattr(line.cells[0], other))}, {_ending(line)}."


def _verdict(run: Run, own: Sequence[Cell]) -> Point:
    """For one candidate on one set."""
    best = max(own, key=lambda cell: (cell.verdict == "pays", cell.speedup.value))
    worst = min(own, key=lambda cell: (cell.verdict != "loses", cell.speedup.value))
    found, sentences = grouped(own, lambda cell: cell.verdict), []
    for verdict, cell, extreme in (("pays", best, "at best"), ("loses", worst, "at worst")):
        if count := len(found.get(verdict, ())):
            extent = "" if len(own) == 1 else f" in {count} of {len(own)} conditions, {extreme}"
            sentences.append(f"It {verdict}{extent} {words.times(cell.speedup)} at {_where(cell)}.")
    if not sentences:
        span = (
            words.times(best.speedup) if len(own) == 1 else f"{worst.speedup.value:.2f}× to {best.speedup.value:.2f}×"
        )
        remedy = "more prompts" if best.server.remembers else "more --minutes"
        sentences.append(f"Unresolved: {span} is within the noise. Give it {remedy} to narrow that.")
    if "pays" in found and wins_could_be_chance(together := _judged_together(run, best)):
        sentences.append(f"Among {len(together)} conditions, such a gain could be chance.")
    else:
        sentences += _endings(own)
    if any(cell.is_flattered for cell in own):
        sentences.append("Repeated prompts flatter it.")
    return Point(f"{best.server.name} on {best.prompt_set}.", " ".join(sentences))


def _set_verdict(run: Run, comparison: Comparison) -> Point:
    judged = [gap for gap in comparison.gaps if gap.judgement == comparison.judgement] or comparison.gaps
    gap = max(judged, key=lambda gap: max(gap.ratio.value, 1 / gap.ratio.value))
    ours, real = gap.ours.prompt_set, gap.real.prompt_set
    lead = {
        "fair": f"{ours} stands in fairly for {real},",
        "unresolved": f"Whether {ours} stands in for {real} is unresolved,",
        "mixed": f"{ours} errs both ways against {real},",
    }.get(comparison.judgement, f"{ours} {comparison.judgement} the gain on {real},")
    figures = f"{gap.ours.speedup.value:.2f}× against {gap.real.speedup.value:.2f}× at {_where(gap.ours)}"
    confound = " Only one of the two is sent as chat." if run.sets[ours].chat != run.sets[real].chat else ""
    return Point(lead, f"for {gap.ours.server.name}. The widest gap is {figures}.{confound}")


def _advice(run: Run, every: Sequence[Cell]) -> list[Element]:
    """Synthetic prompts decide nothing, unless there are no others."""
    real = [cell for cell in every if run.is_realistic(cell.prompt_set)] or every
    points: list[Element] = []
    for name, own in grouped(real, lambda cell: cell.server.name).items():
        verdicts = {cell.verdict for cell in own}
        paying = "; ".join(dict.fromkeys(_where(cell) for cell in own if cell.verdict == "pays"))
        if verdicts == {"pays"}:
            text = "It was faster at every temperature and load that was measured: serve with its flags."
        elif wins_could_be_chance(own):
            text = f"Keep the baseline for now, as its gain could be chance. To check, measure it again at {paying}."
        elif paying:
            text = f"Serve with its flags only where it pays: at {paying}."
        elif "loses" in verdicts:
            text = "Keep the baseline: this was nowhere clearly faster, and in places slower."
        else:
            text = "Keep the baseline for now, or repeat this with more --minutes."
        points.append(Point(f"{name}:", text))
    command = "decoder-bench replay requests.jsonl --tokenizer MODEL"
    return [*points, "To look for better flags, replay a log of your traffic, or one from --save-log:", Code(command)]


def _gaps(found: Sequence[Comparison]) -> Table:
    gaps = [gap for comparison in found for gap in comparison.gaps]
    rows = [[g.ours.server.name, *tables.place(g.ours), g.real.prompt_set, g.ratio, g.judgement] for g in gaps]
    names = columns("Candidate", *tables.PLACE, "Against", Column("Ratio", words.TIMES), "Judgement")
    return Table(
        "server-gaps", f"One set's speed-up over another's: within {SET_TOLERANCE - 1:.0%} is fair", names, rows
    )


def _line_as_data(line: Line) -> dict[str, Any]:
    first, other = line.cells[0], _AXES[1 - _AXES.index(line.axis)]
    where = {"candidate": first.server.name, "prompt_set": first.prompt_set, other: getattr(first, other)}
    ends = {"pays_up_to": line.pays_up_to, "loses_from": line.loses_from, "crossover": line.crossing}
    return where | {"along": line.axis} | ends


def _comparison_as_data(comparison: Comparison) -> dict[str, Any]:
    ours, real = comparison.gaps[0].ours, comparison.gaps[0].real
    names = {"candidate": ours.server.name, "stand_in": ours.prompt_set, "real": real.prompt_set}
    return names | {"verdict": comparison.judgement}


def findings(run: Run, study: Race) -> Findings:
    every, compared = cells(run), comparisons(run, study)
    by_server = list(grouped(every, lambda cell: cell.server.name).values())
    by_set = list(grouped(every, lambda cell: (cell.server.name, cell.prompt_set)).values())
    verdict: list[Element] = [_verdict(run, own) for own in by_set]
    verdict += [_set_verdict(run, comparison) for comparison in compared]
    verdict += [tables.verdicts(number, own) for number, own in enumerate(by_set, 1)]
    timings = [tables.timings(0, f"The baseline, {study.baseline.name}", by_server[0], of_baseline=True)]
    timings += [tables.timings(number, own[0].server.name, own) for number, own in enumerate(by_server, 1)]
    rows = [[study.servers.index(cell.server), *tables.place(cell), cell.speedup] for cell in every]
    return Findings(
        verdict=[*verdict, *timings, tables.TIMINGS_KEY],
        advice=_advice(run, every),
        details=[
            Heading("Servers against the baseline"),
            plots.speedups(every),
            _METHOD,
            tables.details(every),
            _gaps(compared),
        ],
        comparable=[
            Table("server-speedups", "Servers' speed-ups", columns("Candidate", *tables.PLACE, words.SPEEDUP), rows)
        ],
        data={
            "cells": [tables.cell_as_data(cell, compared=True) for cell in every],
            "gain_ends": [_line_as_data(line) for axis in _AXES for line in lines(every, axis) if len(line.cells) > 1],
            "set_verdicts": [*map(_comparison_as_data, compared)],
        },
    )
