"""The page that a lead reads: the verdict, the command, the gain, the sampling check, and what else was tried."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd
from msgspec import to_builtins

from bench.engines import engine_named
from bench.engines.serving.command import PORT, shell_line
from bench.experiments.server import tables
from bench.experiments.server.cautions import cautions
from bench.experiments.server.spec import ServerComparison
from bench.experiments.server.speedups import Figures, conditions
from bench.render import style, words
from bench.render.document import Code, Column, Element, Findings, Heading, Plot, Point, Table
from bench.runs.run import Run
from bench.sampler_check.served import words as check_words
from bench.stats.bootstrap import Estimate
from bench.stats.estimates import select
from bench.tune.analyse import Outcome, Tuned, round_estimates, tuned
from bench.tune.redaction import FOLDER, HIDDEN
from bench.tune.rig import name_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LOAD = Column("concurrency", "Requests at once")
_MANY_PASSES = 2  # then more time adds little
_METHOD = (
    "Settings were chosen on one half of the log, by replaying its answers at this server's own step costs. They were "
    "timed on the other half, one server at a time. Each round launched every arm afresh, and the order turned round "
    "each time, so the intervals include the spread between launches. A speed-up is by time per token."
)


def _projections(outcome: Outcome) -> dict[int, Estimate]:
    return {own.load: own.estimate for own in outcome.candidate.projected}


def _to_paste(command: Sequence[str]) -> list[Element]:
    remarks = {
        HIDDEN: f"This page doesn't hold the values marked {HIDDEN}: take them from your own command.",
        FOLDER: "Put your own folder in place of each '…'.",
        PORT: f"Put your port in place of {PORT}.",
    }
    line = shell_line(command)
    return [Code(line), *(remark for mark, remark in remarks.items() if mark in line)]


def _verdict(found: Tuned) -> list[Element]:
    advice, best = found.advice, found.deciding
    if best and best.is_faster:
        gains = words.listed(
            [f"{words.times(cell.estimate)} as fast with {cell.concurrency} at once" for cell in best.cells]
        )
        gain = f"Tokens come {gains}{', against your own setting' * found.baseline_drafts}."
        pasted = _to_paste(found.command_with(best.candidate.flags))
        if advice.verdict == "on":
            return [Point("Turn it on.", f"{gain} Serve with:"), *pasted]
        action = "Keep your command as it is until that is tested. The faster one is:"
        return [Point("Unresolved.", f"{gain} {advice.reasons[0]} {action}"), *pasted]
    if not best or (found.least_minutes and advice.verdict != "off"):
        return [Point("Unresolved.", advice.reasons[0])]
    lead = "With" if best.failure else "The best was"
    reasons = " ".join([advice.reasons[0], *advice.reasons[len(best.advice.reasons) :]])
    text = f"{lead} {found.title_of(best.candidate.flags)}{':' if best.failure else '.'} {reasons}"
    if advice.verdict == "off":
        has_changed = found.command != found.as_typed(found.study.command)
        lead = "Keep your own setting." if found.baseline_drafts else "Leave it off."
        return [Point(lead, text + " Serve with:" * has_changed), *(_to_paste(found.command) if has_changed else ())]
    remedy = "A longer log" if found.passes >= _MANY_PASSES else "More --minutes, or a longer log,"
    action = "Keep your command as it is for now." + f" {remedy} would narrow that." * (not best.failure)
    return [Point("Unresolved.", f"{text} {action}")]


def _estimates(found: Tuned, outcome: Outcome) -> pd.DataFrame:
    return select(round_estimates(found.raced()), candidate=name_of(outcome.candidate.flags))


def _timed(found: Tuned, outcome: Outcome) -> list[Figures]:
    return conditions(_estimates(found, outcome), "token_ms")


def _gains(found: Tuned, best: Outcome) -> Table:
    names = [
        _LOAD,
        Column("projected", "Projected", words.TIMES),
        Column("measured", "Measured, by token", words.TIMES),
        Column("whole_request", "Whole request", words.TIMES),
        Column("token_ms_before", "ms a token, before", "{:.1f}"),
        Column("token_ms_after", "After", "{:.1f}"),
    ]
    rows = [
        [
            *(
                own.concurrency,
                _projections(best).get(own.concurrency),
                own.estimate,
                figures["request_speedup"].estimate,
            ),
            *(figures["baseline_token_ms"].value, figures["token_ms"].value),
        ]
        for own, figures in zip(best.cells, _timed(found, best), strict=True)
    ]
    return Table("tune-gains", f"The gain over {found.title_of(())}", names, rows)


def _plot(best: Outcome) -> Plot:
    def draw(figure: "Figure") -> None:
        axes, places = figure.subplots(), range(len(best.cells))
        measured = [own.estimate for own in best.cells]
        style.whiskers(axes, [own + 0.06 for own in places], measured, "#0072B2", linestyle="", label="measured")
        if projected := [own for cell in best.cells if (own := _projections(best).get(cell.concurrency))]:
            style.whiskers(axes, [own - 0.06 for own in places], projected, "#D55E00", linestyle="", label="projected")
        axes.axhline(1, color=style.GUIDE, linewidth=1)
        axes.set(xlabel="Requests at once", ylabel="Speed-up, by time per token", xlim=(-0.5, len(places) - 0.5))
        axes.set_xticks(places, [str(own.concurrency) for own in best.cells])
        style.legend_below(figure)

    return Plot("tune-gains", "What does the best setting gain at each load?", draw, (6.0, 3.6))


def _tried(found: Tuned) -> Table:
    loads, rows = found.study.concurrency, []
    for own in found.outcomes:
        measured = {cell.concurrency: cell.estimate for cell in own.cells}
        figures = [(getattr(_projections(own).get(load), "value", None), measured.get(load)) for load in loads]
        outcome = "failed" if own.failure else own.advice.verdict if own.cells else "not timed"
        rows.append(
            [
                found.title_of(own.candidate.flags),
                own.candidate.origin,
                *(one for pair in figures for one in pair),
                outcome,
            ]
        )
    names = [Column("flags", "Flags"), Column("origin", "From")]
    for load in loads:
        names += [
            Column(f"{what.lower()}_{load}", f"{what} at {load}", words.TIMES) for what in ("Projected", "Measured")
        ]
    title = f"What was tried. {words.counted(found.search.settings, 'setting')} were replayed, and the best are here"
    return Table("tune-candidates", title, [*names, words.VERDICT], rows)


def _launches(found: Tuned) -> Table:
    rows = [[found.title_of(own.flags), own.seconds, own.failure] for own in found.launches]
    names = [Column("flags", "Flags"), Column("start_seconds", "Start, s", "{:.1f}"), Column("failure", "Failure")]
    return Table("tune-launches", "Every launch, in order", names, rows, shown=False)


def _holds_for(found: Tuned) -> Point:
    server, study = found.baseline, found.study
    served = f"{server.model} on {engine_named(server.engine).build(server)}" if server else "this server"
    timed = sum(len(race.kinds) for stage in found.rounds for race in stage.races)
    loads, answers = words.listed([*map(str, study.concurrency)]), words.counted(found.search.answers, "answer")
    timing = f"timed on {timed} requests from the other half" if timed else "none was timed"
    timing += f", whose prompts came {found.passes:.0f} times each" * (found.passes >= _MANY_PASSES)
    text = (
        f"{served}, with the requests of {study.sets[0]} as they were logged, at concurrency {loads}. Settings were "
        f"chosen on {answers}, and {timing}. It took {len(found.launches)} launch{'es' * (len(found.launches) > 1)}."
    )
    return Point("This holds for", text)


def _cautions(found: Tuned) -> list[Point]:
    points = [
        Point(f"With {found.title_of(own.flags)},", f"the server {own.failure}")
        for own in found.launches
        if own.failure
    ]
    if (best := found.best) and best.cells:
        raced = found.raced([name_of(best.candidate.flags)])
        points += cautions(race := raced.planned(ServerComparison)[0], raced.blocks_of(race), round_estimates(raced))
    return points


def _candidate_as_data(found: Tuned, outcome: Outcome) -> dict[str, Any]:
    return {
        "flags": found.as_typed(outcome.candidate.flags),
        "origin": outcome.candidate.origin,
        "verdict": outcome.advice.verdict,
        "reasons": outcome.advice.reasons,
        "failure": outcome.failure,
        "projected": [{"concurrency": load, "speedup": own} for load, own in _projections(outcome).items()],
        "measured": [{"concurrency": own.concurrency, "speedup": own.estimate} for own in outcome.cells],
    }


def _evidence(found: Tuned) -> list[Element]:
    if not ((best := found.best) and best.cells):
        return []
    shown: list[Element] = [_gains(found, best), tables.by_kind(_estimates(found, best))]
    return shown + ([check_words.headline(best.check), *check_words.details(best.check)] if best.check else [])


def for_terminal(run: Run, warnings: Sequence[Point]) -> list[Element]:
    """It ends with what to do."""
    if not (found := tuned(run)):
        return []
    elements = [_tried(found), *_evidence(found), *warnings, _holds_for(found)]
    return [*elements, Heading("Verdict"), *_verdict(found)]


def findings(run: Run) -> Findings:
    if not (found := tuned(run)):
        return Findings()
    best = found.best
    return Findings(
        verdict=[*_verdict(found), *([_plot(best)] if best and best.cells else ()), *_evidence(found)],
        holds_for=[_holds_for(found)],
        details=[Heading("What else was tried"), _tried(found), _METHOD, _launches(found)],
        cautions=_cautions(found),
        data={
            "verdict": found.advice.verdict,
            "reasons": found.advice.reasons,
            "command": found.command,
            "unproven_command": found.unproven_command,
            "baseline_drafts": found.baseline_drafts,
            "cells": [
                tables.cell_as_data(cell, name_of(best.candidate.flags), _estimates(found, best))
                for cell in _timed(found, best)
            ]
            if best
            else [],
            "candidates": [_candidate_as_data(found, own) for own in found.outcomes],
            "sampling_check": to_builtins(best.check) if best else None,
            "launches": len(found.launches),
        },
    )
