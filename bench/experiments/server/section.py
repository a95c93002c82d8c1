"""The section on servers. One server's costs are here, and `comparison_section` has several servers' speed-ups."""

import shlex
from statistics import median

import msgspec
import pandas as pd

from bench.engines import engine_named
from bench.experiments.server import analyse, comparison_section, tables, token_time
from bench.experiments.server.cautions import cautions
from bench.experiments.server.leaving_out import HOST_SAMPLER
from bench.experiments.server.servers import hardware, servers_table
from bench.experiments.server.spec import GREEDY, RoundBlock, ServerComparison, Widths
from bench.experiments.server.speedups import conditions
from bench.render import as_json, words
from bench.render.document import Code, Element, Findings, Heading, Point
from bench.runs.run import Run
from bench.stats.estimates import find

_HOW_COSTS = (
    "No server reports its sampler's time, so each cost is a difference between short answers to the same requests, in "
    "a random order. A setting is timed by leaving it out, and leaving out the temperature makes a request greedy. "
    "The common filters are timed against greedy, at T = 0.8 unless they are your own settings. The control is greedy "
    "against itself. A cost that the server hides behind its step doesn't show."
)
_HOW_WIDTHS = {
    "drafts": "Steps were timed by the server's own clock, on drafts that it made and verified.",
    "prompt": "Steps were timed by the server's own clock, on a cached prompt with so many tokens added.",
    "padded": "Steps were timed on the candidates' own drafts, which all have one width, with the drafter's time.",
}
_BY_PROMPT = (
    "This server made no drafts, so they were imitated by adding tokens to a cached prompt, which skips part of the "
    "work. tune times real drafts."
)


def _holds_for(run: Run, study: ServerComparison) -> Point:
    builds = dict.fromkeys(f"{server.model} on {engine_named(server.engine).build(server)}" for server in study.servers)
    answers = f"answers of up to {study.max_new_tokens} tokens ({words.filters(study.sampling)})"
    if study.as_logged:
        flags = f", but for {words.filters(study.sampling)}" if study.sampling else ""
        logged = f"the requests of {words.listed(study.as_logged)} as they were logged{flags}"
        answers = logged if study.as_logged == study.sets else f"{logged}, and otherwise {answers}"
    loads = words.listed([*map(str, study.concurrency)])
    text = f"{words.listed([*builds])}, with {answers}, at concurrency {loads}, as measured by a client."
    return Point("This holds for", f"{text} {hardware(study.servers, run.conditions.machine)}")


def _next_steps(run: Run, estimates: pd.DataFrame, load: int) -> list[Element]:
    """`tune` settles it. `replay` needs no restart, and can only estimate."""
    tuning: list[Element] = [
        Point("To learn whether speculation pays,", "stop the server, and give tune a log of its requests:"),
        Code(words.TUNE),
    ]
    steps = find(estimates, "step_ms", width=1, concurrency=load)
    if not (plain := steps or find(estimates, "token_ms_without", baseline=GREEDY, concurrency=load)):
        return tuning
    flags, sampler_ms = f"--step-ms {plain[0].value:.3g}", 1e3 * analyse.sampler_seconds(run, load)
    flags += f" --sampler-ms {sampler_ms:.3g}" if sampler_ms else ""
    if steps:
        text = "this server's costs:"
        commands = [shlex.join(["decoder-bench", "replay", "LOG", "--costs", f"results/{run.name}"])]
        if run.measured(Widths)[0].method == "drafts":
            flags += f" --extra-token-ms {find(estimates, 'extra_token_ms', concurrency=load)[0].value:.3g}"
    else:
        text = "this server's costs. A drafted token's can't be timed here, so add --extra-token-ms if you know it:"
        commands = [f"decoder-bench replay LOG {flags}"]
    commands += [f"decoder-bench predict {flags}"] if sampler_ms else []
    return [
        *tuning,
        Point("To estimate the gain offline,", f"with that log as LOG and {text}"),
        Code("\n".join(commands)),
    ]


def _one_server(run: Run, study: ServerComparison, estimates: pd.DataFrame) -> Findings:
    if not (speeds := conditions(estimates, "token_ms")):
        return Findings()
    costs = [cost for cost in conditions(estimates, "setting_share") if cost["setting_share"].setting != HOST_SAMPLER]
    timings = tables.timings(0, f"Whole answers from {study.baseline.title}", estimates)
    return Findings(
        headlines=token_time.headline(estimates, study.baseline),
        verdict=[timings, tables.key_to([timings])],
        advice=_next_steps(run, estimates, min(study.concurrency)),
        details=[Heading("What a token costs on this server"), _HOW_COSTS, *tables.sampling_costs(estimates)],
        data={"speeds": [*map(tables.speed_as_data, speeds)], "filters": [*map(tables.cost_as_data, costs)]},
    )


def _steps(run: Run, estimates: pd.DataFrame) -> Findings:
    if not (slopes := find(estimates, "extra_token_ms")):
        return Findings(data={"steps": []})
    how, warnings = _HOW_WIDTHS["padded"], []
    for study in run.measured(Widths):
        context = median(block.context_tokens for block in run.blocks_of(study))
        how = f"{_HOW_WIDTHS[study.method]} The context was about {context:,.0f} tokens."
        if study.method == "prompt":
            how += f" To time real drafts for replay: {engine_named(study.baseline.engine).how_to_time_steps}"
            warnings.append(Point("A drafted token may cost more than shown.", _BY_PROMPT, "steps_by_prompt"))
    parts = [
        f"{slope.value:.2f} ms to a step of {step.value:.1f} ms at concurrency {step.concurrency}"
        for slope, step in zip(slopes, find(estimates, "step_ms", width=1), strict=True)
    ]
    table, plots = tables.steps(estimates)
    return Findings(
        verdict=[
            Point(
                "With speculation, each drafted token",
                f"would add about {', and '.join(parts)}. Those times are from a separate test.",
            )
        ],
        details=[*plots, how, table],
        cautions=warnings,
        data={"steps": as_json.records(table)},
    )


def findings(run: Run) -> Findings:
    if not run.planned(ServerComparison):
        return Findings()
    (study,) = run.planned(ServerComparison)
    data = {"servers": msgspec.to_builtins(study.servers), "cells": []}
    found = Findings(holds_for=[_holds_for(run, study)], data=data)
    if not run.blocks_of(study):
        return found
    estimates, blocks = analyse.estimates(run), [block for block in run.blocks if isinstance(block, RoundBlock)]
    found += (comparison_section.findings if study.candidates else _one_server)(run, study, estimates)
    (busiest,) = find(estimates, "client_share", concurrency=None)
    return (found + _steps(run, estimates)) + Findings(
        cautions=cautions(study, blocks, estimates),
        checks=[
            servers_table(study.servers),
            f"At its busiest load, this program used {busiest.value:.1%} of one core.",
        ],
        data={"client_share": busiest.value},
    )
