"""A tuning run's report: where a token's time goes, the command to deploy, and the evidence for it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from msgspec import to_builtins

from bench.engines import engine_named
from bench.engines.records import Server
from bench.engines.serving.command import PORT, shell_line, without_speculation
from bench.experiments.server import tables as server_tables
from bench.experiments.server import token_time
from bench.experiments.server.cautions import cautions
from bench.experiments.server.speedups import Figures, conditions
from bench.render import words
from bench.render.document import Code, Element, Findings, Heading, Headline, Point, Table
from bench.runs.run import Run, grouped
from bench.sampler_check.served import words as check_words
from bench.stats.estimates import select
from bench.stats.verdict import WORTH_HAVING
from bench.tune import tables
from bench.tune.analyse import Outcome, Tuned, estimates, tuned
from bench.tune.redaction import FOLDER, HIDDEN
from bench.tune.rounds import comparison_of
from bench.tune.spec import AS_CONFIGURED, name_of

_FLAGS_QUESTION = "Which flags make my server faster?"
_SERVE = "Start your server with:"
_MANY_PASSES = 2  # through the same prompts. Then more time adds little
_AT_A_LOAD = {"pays": "pays", "unresolved": "is unresolved", "loses": "loses", "failed": "failed"}
_STAGES = (
    "Each trial adds one flag to those before it, and is timed briefly on one half of the log. The verdict rests on "
    "the final timings, which are on the other half."
)
_METHOD = (
    "Flags were chosen on the first half of the log. Levers, which are the engine's flags that leave the answers' "
    "distribution unchanged, were timed there. Drafters were projected on top of them, by replaying the answers at "
    "this server's own step costs. The best were then timed on the second half, one server at a time. Each round "
    "launched every server afresh, in an order that reversed each time, so the intervals include the spread between "
    "launches."
)


def _server(tuning: Tuned) -> Server | None:
    return tuning.baseline.server if tuning.baseline else None


def _typed(tuning: Tuned, outcome: Outcome) -> str:
    return name_of(tuning.as_typed(outcome.candidate.flags))


def _passes(tuning: Tuned) -> float:
    """How often each prompt that was timed came round."""
    by_block = [{kind.session for kind in block.kinds} - {None} for block in tuning.blocks]
    return sum(map(len, by_block)) / max(1, len(set().union(*by_block)))


def _token_time(run: Run, tuning: Tuned) -> list[Headline]:
    if tuning.search.token_parts is None or not (server := _server(tuning)):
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


def _by_load(outcome: Outcome) -> list[str]:
    """As in "It pays at concurrency 1 (1.24×), and loses at 32 (0.78×)", where the loads don't agree."""
    clauses = []
    in_order = sorted(outcome.speedups, key=lambda row: [*_AT_A_LOAD].index(row.verdict))
    for verdict, rows in grouped(in_order, lambda row: row.verdict).items():
        loads = [f"{row.concurrency} ({words.TIMES.format(row.value)})" for row in rows]
        clauses.append(f"{_AT_A_LOAD[verdict]} at {'' if clauses else 'concurrency '}{words.listed(loads)}")
    return [f"It {', '.join(clauses[:-1])}, and {clauses[-1]}."] if len(clauses) > 1 else []


def _explained(tuning: Tuned, flags: Sequence[str]) -> Iterator[Point]:
    """What these flags do, as far as that is known."""
    server = _server(tuning)
    for lever in engine_named(server.engine if server else "").launching.levers:
        if {*lever.flags} <= {*flags}:
            yield Point(name_of(lever.flags), lever.effect)
        elif lever.short in flags:
            yield Point(lever.short, f"is short for {name_of(lever.flags)}. It {lever.effect}")
    if any(candidate.origin == "replay" and candidate.flags == flags for candidate in tuning.search.candidates):
        yield Point("The speculation flags", "turn on an n-gram drafter, which guesses tokens by copying earlier text.")


def _differences(tuning: Tuned, flags: Sequence[str]) -> tuple[list[str], list[str]]:
    """The flags that a command with these adds to the user's own, and those that it removes."""
    theirs, levers = without_speculation(tuning.study.command)[1], tuning.search.levers
    if theirs and tuple(flags[-len(theirs) :]) == theirs:
        flags, theirs = flags[: -len(theirs)], ()
    elif tuple(flags) in ((), levers):
        flags = (*tuning.search.switching_off, *flags)
    return [word for word in tuning.as_typed(tuple(flags)) if word != AS_CONFIGURED], [*tuning.as_typed(theirs)]


def _to_paste(tuning: Tuned, flags: tuple[str, ...]) -> list[Element]:
    remarks = {
        HIDDEN: f"This page doesn't hold the values marked {HIDDEN}: take them from your own command.",
        FOLDER: "Put your own folder in place of each '…'.",
        PORT: f"Put your port in place of {PORT}.",
    }
    line = shell_line(tuning.command_with(flags))
    changes = zip(("adds", "removes"), _differences(tuning, flags), strict=True)
    differs = " and ".join(f"{verb} {shell_line(changed)}" for verb, changed in changes if changed)
    return [
        Code(line),
        *(remark for mark, remark in remarks.items() if mark in line),
        f"Compared with your command, it {differs}." if differs else "That is your command as it stands.",
        *_explained(tuning, flags),
    ]


def _projection(outcome: Outcome) -> list[str]:
    at_loads = [f"{words.TIMES.format(at.value)} at concurrency {at.load}" for at in outcome.candidate.projected]
    return [f"Its drafts are projected to give {words.listed(at_loads)}."] if at_loads else []


def _why_not(tuning: Tuned, best: Outcome) -> str:
    """Why the most promising candidate isn't advised."""
    flags, advice = _typed(tuning, best), tuning.advice
    if best.failure:
        return f"With {flags}: {advice.reasons[0]}"
    if not best.rounds and advice.verdict == "unresolved":
        timed = ["Nothing that was timed is faster."] if tuning.rounds else []
        return " ".join([*timed, f"There was no time left to time {flags}.", *_projection(best)])
    subject, by_load = f"The most promising was {flags}.", _by_load(best)
    if _where_it_helps(best):
        one_command = "One command must serve every load, so it is not advised."
        may = "" if advice.verdict == "off" else " It may be slower at one of those."
        return f"{subject} {by_load[0]}{may} {one_command}"
    return " ".join([subject, advice.reasons[0], *by_load])


def _where_it_helps(outcome: Outcome) -> list[str]:
    """The other loads, where it pays at some load and is only held back by looking slower at another."""
    others = [row for row in outcome.speedups if row.verdict != "loses" and WORTH_HAVING * row.value >= 1]
    is_held_back = outcome.advice.code in ("slower", "may_be_slower", "bias") and len(others) < len(outcome.speedups)
    return [str(row.concurrency) for row in others] if is_held_back and "pays" in {r.verdict for r in others} else []


def _verdict(tuning: Tuned) -> tuple[Point, str, list[Element]]:
    """The answer, what to do, and any command that goes with that."""
    advice, best, keep = tuning.advice, tuning.best, "Keep your command as it is."
    if best and best.is_faster:
        gains = [f"{words.times(row.estimate)} as fast at concurrency {row.concurrency}" for row in best.speedups]
        gain, pasted = f"Tokens come {words.listed(gains)}.", _to_paste(tuning, best.candidate.flags)
        gain += "" if tuning.baseline_title == "your command" else f" That is against {tuning.baseline_title}."
        if advice.verdict == "on":
            return Point("Turn it on.", gain, advice.code), _SERVE, pasted
        action = "Keep your command as it is until that is tested. The faster one is:"
        return Point("Unresolved.", f"{gain} {advice.reasons[0]}", advice.code), action, pasted
    if not best or advice.code == "out_of_time":
        return Point("Unresolved.", advice.reasons[0], advice.code), keep, []
    text, explained = _why_not(tuning, best), list[Element](_explained(tuning, best.candidate.flags))
    if loads := _where_it_helps(best):
        keep += (
            f" If you only serve at concurrency {words.listed(loads)}, tune again with --concurrency {','.join(loads)}."
        )
    if advice.verdict == "unresolved":
        remedy = "A longer log" if _passes(tuning) >= _MANY_PASSES else "More --minutes, or a longer log,"
        action = keep if best.failure or loads else f"{keep} {remedy} could settle it."
        return Point("Unresolved.", text, advice.code), action, explained
    answer = Point("Keep your own setting." if tuning.baseline_drafts else "Leave it off.", text, advice.code)
    if tuning.command != tuning.as_typed(tuning.study.command):
        return answer, _SERVE, _to_paste(tuning, ())
    return answer, keep, explained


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
    server, study, served = _server(tuning), tuning.study, "this server"
    if server and tuning.baseline:
        gpus = grouped(tuning.baseline.gpus or (), str)
        cards = [name if len(same) == 1 else f"{len(same)} × {name}" for name, same in gpus.items()]
        device = "no GPU recorded" if tuning.baseline.gpus is None else words.listed(cards or ["no GPU in use"])
        served = f"{server.model} on {engine_named(server.engine).build(server)} ({device})"
    timed, passes = sum(len(block.kinds) for block in tuning.blocks), _passes(tuning)
    timing = f"timed on {timed} requests from the other half" if timed else "none was timed"
    timing += f", whose prompts came {passes:.0f} times each" if passes >= _MANY_PASSES else ""
    text = (
        f"{served}, with the requests of {study.sets[0]} as they were logged, at concurrency "
        f"{words.listed([*map(str, study.concurrency)])}. Flags were chosen on one half of the log, and {timing}."
    )
    return Point("This holds for", text)


def _missed_projections(tuning: Tuned) -> Iterator[Point]:
    for outcome in tuning.outcomes:
        if misses := tuning.misses(outcome.candidate):
            drafter = "The chosen drafter" if outcome is tuning.best else _typed(tuning, outcome)
            figures = [
                f"{words.times(projected.estimate)} at concurrency {projected.load}, and timed at {words.times(timed)}"
                for projected, timed in misses
            ]
            text = (
                "Drafters are picked for timing by a projection from the log's answers. "
                f"{drafter} was projected to give {'; and '.join(figures)}. The verdict rests on the timing."
            )
            if outcome.candidate.origin == "replay":
                text += " The other n-gram settings' projections were corrected by that error, and ranked again."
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
    drafters = [outcome for outcome in tuning.outcomes if outcome.candidate.origin == "replay"]
    hopeful = [outcome for outcome in drafters if outcome.advice.verdict == "unresolved" and not outcome.failure]
    if hopeful and tuning.best not in drafters and not any(outcome.rounds for outcome in drafters):
        text = " ".join([f"The most promising is {_typed(tuning, hopeful[0])}.", *_projection(hopeful[0])])
        yield Point("There was no time to time a drafter.", f"{text} Give it more --minutes.", "drafter_untimed")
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
        "reasons": [*advice.reasons, *(_by_load(best) if best else ()), *map(str, _missed_projections(tuning))],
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
    answer, action, pasted = _verdict(tuning)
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
    answer, action, shown = _verdict(tuning)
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
