"""A tuning run's report: where a token's time goes, the command to deploy, and the evidence for it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from msgspec import to_builtins

from bench.engines import engine_named
from bench.engines.serving.command import shell_line
from bench.experiments.server import tables as server_tables
from bench.experiments.server import token_time
from bench.experiments.server.cautions import cautions
from bench.experiments.server.speedups import Figures, conditions
from bench.render import words
from bench.render.document import Element, Findings, Heading, Headline, Point, Table
from bench.runs.run import Run, grouped
from bench.sampler_check.served import words as check_words
from bench.stats.estimates import select
from bench.tune import tables
from bench.tune.analyse import Outcome, Tuned, estimates, tuned
from bench.tune.rounds import comparison_of
from bench.tune.spec import name_of
from bench.tune.verdict import (
    MANY_PASSES,
    baseline_server,
    drafter_left_untimed,
    projected_gains,
    times_sent,
    typed_flags,
    verdict_of,
    verdicts_by_load,
)

_FLAGS_QUESTION = "Which flags make my server faster?"
_STAGES = (
    "Screening times each flag briefly on one half of the log, on top of those screened before it. The verdict rests "
    "on the final timings, which are on the other half."
)
_METHOD = (
    "Flags were chosen on the first half of the log. Levers, which are the engine's flags that leave the answers' "
    "distribution unchanged, were timed there. Drafters were projected on top of them, by replaying the answers at "
    "this server's own step costs. The best were then timed on the second half, one server at a time. Each round "
    "launched every server afresh, in an order that reversed each time, so the intervals include the spread between "
    "launches."
)


def _token_time(run: Run, tuning: Tuned) -> list[Headline]:
    if tuning.search.token_parts is None or not (server := baseline_server(tuning)):
        return []
    # Whether to sample on the device is for the timed command to say.
    covered = engine_named(server.engine).how_to_sample_on_device
    if headlines := token_time.headline(estimates(run), server):
        return [replace(h, actions=[action for action in h.actions if action != covered]) for h in headlines]
    why = "--minutes left no time for it."
    if not tuning.search.skipped_token_parts:
        why = "This server can't move its sampler to the device for a single request, and no request has a grammar."
    action = (
        "To time each sampling setting of your log, start the server and run: decoder-bench server URL --prompts LOG"
    )
    return [Headline(words.SAMPLER_QUESTION, Point("It was not measured.", why, "not_measured"), [action])]


def _untried_levers(tuning: Tuned) -> Iterator[str]:
    reasons = {"set by your command": "your command sets it", "not in this build": "this build doesn't have it"}
    for trial in tuning.search.lever_trials:
        if trial.outcome in reasons:
            yield f"{name_of(trial.flags)} was not tried, since {reasons[trial.outcome]}."


def _evidence(run: Run, tuning: Tuned) -> list[Element]:
    shown: list[Element] = []
    if (best := tuning.best) and best.speedups:
        speed, waits = tables.gains(tuning, select(estimates(run), candidate=best.name))
        shown += [speed, server_tables.SPEEDUPS_KEY, waits]
    if (parts := tables.parts(tuning, estimates(run))).rows:
        shown += [parts, _STAGES]
    shown += _untried_levers(tuning)
    if best and best.check:
        load = next(stage.check_load for stage in tuning.stages if stage.check is best.check)
        said = check_words.headline(best.check)
        shown.append(replace(said, text=f"{said.text} It was checked at concurrency {load}."))
    return [element for element in shown if not isinstance(element, Table) or element.rows]


def _holds_for(tuning: Tuned) -> Point:
    server, study, served = baseline_server(tuning), tuning.study, "this server"
    if server and tuning.baseline:
        gpus = grouped(tuning.baseline.gpus or (), str)
        cards = [name if len(same) == 1 else f"{len(same)} × {name}" for name, same in gpus.items()]
        device = (
            "its GPU, if it has one, is not known"
            if tuning.baseline.gpus is None
            else words.listed(cards or ["no GPU in use"])
        )
        served = f"{server.model} on {engine_named(server.engine).build(server)} ({device})"
    timed, passes = sum(len(block.kinds) for block in tuning.blocks), times_sent(tuning)
    timing = f"timed on {timed} requests from the other half" if timed else "none was timed"
    timing += f", whose prompts came {passes:.0f} times each" if passes >= MANY_PASSES else ""
    text = (
        f"{served}, with the requests of {study.sets[0]} as they were logged, at concurrency "
        f"{words.listed([*map(str, study.concurrency)])}. Flags were chosen on one half of the log, and {timing}. Your "
        f"command was: {shell_line(study.command)}"
    )
    return Point("This holds for", text)


def _missed_projections(tuning: Tuned) -> Iterator[Point]:
    for outcome in tuning.outcomes:
        if misses := tuning.misses(outcome.candidate):
            drafter = "The chosen drafter" if outcome is tuning.best else typed_flags(tuning, outcome)
            figures = [
                f"{words.times(projected.estimate)} at concurrency {projected.load}, and timed at {words.times(timed)}"
                for projected, timed in misses
            ]
            text = (
                "Drafters are picked for timing by a projection from the log's answers. "
                f"{drafter} was projected to give {'; and '.join(figures)}. The verdict rests on the timing."
            )
            if outcome.candidate.origin == "replay":
                text += " The other n-gram settings' projections were corrected by that error. The appendix has them."
            yield Point("A projection was wrong.", text, "projection_missed")


def _cautions(run: Run, tuning: Tuned) -> Iterator[Point]:
    for launch in tuning.launches:
        if launch.failure:
            text = f"the server {launch.failure} Start it with those flags yourself to see its log."
            yield Point(f"With {name_of(tuning.as_typed(launch.flags))},", text, "launch_failed")
    yield from _missed_projections(tuning)
    skipped = [
        f"time {name_of(trial.flags)} alone" for trial in tuning.search.kept_trials if trial.outcome == "untimed"
    ]
    skipped += ["look for a drafter"] if tuning.search.skipped_drafters else []
    if skipped:
        text = f"There was no time to {', or to '.join(skipped)}. Give it more --minutes."
        yield Point("The search was cut short.", text, "search_cut_short")
    if drafter := drafter_left_untimed(tuning):
        text = " ".join([f"The next to try is {typed_flags(tuning, drafter)}.", *projected_gains(drafter)])
        yield Point(
            "The time ran out before speculation was timed.",
            f"{text} Rerun with a larger --minutes.",
            "drafter_untimed",
        )
    if (best := tuning.best) and best.speedups:
        servers = [server for server in tuning.comparison.servers if server.name in (name_of(()), best.name)]
        blocks = [block for block in tuning.blocks if best.name in block.arms]
        for point in cautions(comparison_of(tuning.study, servers), blocks, estimates(run)):
            yield replace(point, text=point.text.replace("use --save-log", "use decoder-bench server --save-log"))


def _load_as_data(load: int, figures: Figures) -> dict[str, Any]:
    names = "speedup", "first_token_ms", "first_token_ms_p95", "baseline_first_token_ms", "baseline_first_token_ms_p95"
    verdict = figures["speedup"].verdict if figures else "unresolved"
    return {"concurrency": load, "verdict": verdict} | {n: getattr(figures.get(n), "estimate", None) for n in names}


def _candidate_as_data(tuning: Tuned, outcome: Outcome) -> dict[str, Any]:
    return {
        "flags": tuning.as_typed(outcome.candidate.flags),
        "origin": outcome.candidate.origin,
        "verdict": outcome.advice.verdict,
        "reasons": outcome.advice.reasons,
        "failure": outcome.failure,
        "projected": [{"concurrency": p.load, "speedup": p.estimate} for p in outcome.candidate.projected],
        "measured": [{"concurrency": row.concurrency, "speedup": row.estimate} for row in outcome.speedups],
    }


def _as_data(run: Run, tuning: Tuned) -> dict[str, Any]:
    best, advice = tuning.best, tuning.advice
    timed = conditions(select(estimates(run), candidate=best.name), "token_ms") if best else []
    by_load = {figures["speedup"].concurrency: figures for figures in timed}
    is_unproven = best and best.is_faster and advice.verdict != "on"
    return {
        "verdict": advice.verdict,
        "reasons": [*advice.reasons, *(verdicts_by_load(best) if best else ()), *map(str, _missed_projections(tuning))],
        "loads": [_load_as_data(load, by_load.get(load, {})) for load in tuning.study.concurrency],
        "command": tuning.command,
        "unproven_command": tuning.command_with(best.candidate.flags) if best and is_unproven else None,
        "levers": [{"flags": trial.flags, "outcome": trial.outcome} for trial in tuning.search.lever_trials],
        "baseline_drafts": tuning.baseline_drafts,
        "gpus": tuning.baseline and tuning.baseline.gpus,
        "cells": [server_tables.cell_as_data(f, f["speedup"].candidate, estimates(run)) for f in timed],
        "candidates": [_candidate_as_data(tuning, outcome) for outcome in tuning.outcomes],
        "sampling_check": to_builtins(best.check) if best else None,
        "launches": len(tuning.launches),
    }


def for_terminal(run: Run, warnings: Sequence[Point]) -> list[Element]:
    """It ends with what to do, which is what stays on the screen."""
    if not (tuning := tuned(run)):
        return []
    elements: list[Element] = []
    for headline in _token_time(run, tuning):
        elements += [Heading(headline.question), headline.answer, *headline.actions, *headline.shown]
    if (tried := tables.candidates(tuning, estimates(run))).rows:
        elements += [Heading("What was tried"), tried]
    answer, action, pasted = verdict_of(tuning)
    return [
        *elements,
        *_evidence(run, tuning),
        *warnings,
        _holds_for(tuning),
        Heading("Verdict"),
        answer,
        action,
        *pasted,
    ]


def findings(run: Run) -> Findings:
    if not (tuning := tuned(run)):
        return Findings()
    answer, action, shown = verdict_of(tuning)
    shown += _evidence(run, tuning)
    details: list[Element] = [tables.candidates(tuning, estimates(run)), *tables.projections(tuning, estimates(run))]
    if (best := tuning.best) and best.speedups:
        shown += tables.gains_chart(tuning, estimates(run), best)
        details.append(server_tables.by_kind(select(estimates(run), candidate=best.name)))
        details += check_words.details(best.check) if best.check else []
    details = [element for element in details if not isinstance(element, Table) or element.rows]
    is_about_flags = tuning.search.levers or (best and best.candidate.origin == "--try")
    question = _FLAGS_QUESTION if is_about_flags else words.SPECULATION_QUESTION
    return Findings(
        headlines=[*_token_time(run, tuning), Headline(question, answer, [action], shown)],
        holds_for=[_holds_for(tuning)],
        details=[Heading("What was tried"), _METHOD, *details, tables.launches(tuning, estimates(run))],
        cautions=[*_cautions(run, tuning)],
        data=_as_data(run, tuning),
    )
