"""One server: its time per token, what each sampling filter adds, and what a wider step costs."""

import math
import shlex
from dataclasses import asdict
from statistics import median

from bench.engines import engine_named
from bench.engines.filters import GIVEN_SETTINGS
from bench.experiments.server import plots, tables
from bench.experiments.server.analyse import (
    FilterCost,
    extra_token_ms,
    filter_costs,
    sampler_seconds,
    setting_costs,
    step_costs,
)
from bench.experiments.server.race import RaceCell, cells
from bench.experiments.server.spec import CONTROL, Filters, Race, Widths
from bench.render import as_json, words
from bench.render.document import Code, Column, Element, Findings, Heading, Point, Table
from bench.runs.run import Run, grouped
from bench.stats.bootstrap import show_estimate

_METHOD = (
    "No server reports its sampler's time, so each filter is timed against greedy, on short answers in turns of a "
    "random order. Greedy's own cost is not in the difference, and a cost that the server hides behind its step "
    "doesn't show. The control is greedy against itself. Filters are at T = 0.8, but for your settings."
)
_LOGS_METHOD = (
    "No server reports its sampler's time, so each setting is timed by leaving it out: on short answers to the "
    "requests that use it, in turns of a random order. Leaving out the temperature makes them greedy."
)
_BEYOND_GREEDY = Column("beyond_greedy_microseconds", "Beyond greedy, µs", "{:,.0f}")
_ADDED = Column("added_microseconds", "Added, µs", "{:,.0f}")
_HOW_WIDTHS = {
    "drafts": "Steps were timed by the server's own clock, on drafts that it made and verified.",
    "prompt": "Steps were timed by the server's own clock, on a cached prompt with so many tokens added.",
    "padded": "Steps were timed on the candidates' own drafts, which all have one width, with the drafter's time.",
}
_BY_PROMPT = (
    "They were timed as added prompt tokens, of which only the last is scored, where a draft's all are. So `replay` "
    "can rule a drafter out with them, but advises none. Time real drafts."
)


def _speed(own: list[RaceCell]) -> Point:
    first = own[0]
    parts = [
        f"{cell.ours.token_ms[0]:.1f} ms ({cell.ours.tokens_per_second[0]:,.0f} tokens a second in all) at "
        f"concurrency {cell.concurrency}"
        for cell in own
        if (cell.prompt_set, cell.temperature) == (first.prompt_set, first.temperature)
    ]
    settings = "as logged" if first.temperature is None else f"at T = {first.temperature:g}"
    return Point("A token", f"takes {words.listed(parts)}, on {first.prompt_set} {settings}.")


def _adds(cost: FilterCost) -> str:
    extra = cost.extra_microseconds
    if cost.verdict == "measured":
        return f"{show_estimate(extra, '{:,.0f}')} µs, or {cost.share.value:.0%} of a token"
    if cost.verdict == "saves time":
        return f"nothing: without it a token takes {-extra.value:,.0f} µs longer"
    return "too little to show above the noise" + (
        f" (under {extra.high:,.0f} µs)" if 0 < extra.high < math.inf else ""
    )


def _sampler(study: Filters, costs: list[FilterCost]) -> list[Point]:
    """At the lowest load: the user's own settings, then the dearest of the other filters."""
    own = {cost.name: cost for cost in costs if cost.concurrency == costs[0].concurrency and cost.name != CONTROL}
    sentences = []
    if given := own.pop(GIVEN_SETTINGS, None):
        settings = f"T = {max(study.temperatures):g}, {words.filters(study.sampling)}"
        sentences.append(f"Your settings ({settings}) add {_adds(given)}.")
    dearest = max(own.values(), key=lambda cost: cost.extra_microseconds.low, default=None)
    if dearest and dearest.verdict == "measured":
        sentences.append(f"The dearest other, {dearest.name}, adds {_adds(dearest)}.")
    return [Point("The sampler, beyond greedy.", " ".join(sentences))] if sentences else []


def _logs_settings(costs: list[FilterCost]) -> list[Point]:
    lowest = [cost for cost in costs if cost.concurrency == costs[0].concurrency]
    sentences = [f"{cost.name[0].upper()}{cost.name[1:]} adds {_adds(cost)}." for cost in lowest]
    return [Point("Your requests' settings, for each token that uses them.", " ".join(sentences))] if lowest else []


def _filters(costs: list[FilterCost], name: str, title: str, extra: Column) -> Table:
    names = [words.FILTER, Column("at_once", "At once"), extra, Column("share", "Share", words.PERCENT)]
    rows = [
        [c.name, c.concurrency, c.extra_microseconds, c.share.value if c.verdict == "measured" else c.verdict]
        for c in costs
    ]
    return Table(name, title, names, rows)


def _next_steps(run: Run, study: Race) -> list[Element]:
    load = min(study.concurrency)
    costs = [cost for cost in filter_costs(run) if cost.concurrency == load]
    steps = next((own for own in step_costs(run) if own.load == load), None)
    if not (costs or steps):
        return []
    flags = f"--step-ms {1e3 * steps.step_seconds if steps else costs[0].greedy_ms:.3g}"
    flags += f" --sampler-ms {sampler_ms:.3g}" if (sampler_ms := 1e3 * sampler_seconds(run, load)) else ""
    if steps:
        text = "replay a log of your traffic, or one from --save-log:"
        commands = [shlex.join(["decoder-bench", "replay", "LOG", "--costs", f"results/{run.name}"])]
        if run.measured(Widths)[0].method == "drafts":
            flags += f" --extra-token-ms {extra_token_ms(steps):.3g}"
    else:
        text = "a wider step's cost can't be timed on this server. Add your own as --extra-token-ms, or leave it out:"
        commands = [f"decoder-bench replay LOG {flags}"]
    commands += [f"decoder-bench predict {flags}"] if sampler_ms else []
    return [Point("To choose a drafter,", text), Code("\n".join(commands))]


def widths(run: Run) -> Findings:
    by_load = step_costs(run)
    if not by_load:
        return Findings(data={"steps": []})
    how, cautions = _HOW_WIDTHS["padded"], []
    for study in run.measured(Widths):
        context = median(block.context_tokens for block in run.blocks_of(study))
        how = f"{_HOW_WIDTHS[study.method]} The context was about {context:,.0f} tokens."
        remedy = engine_named(study.baseline.engine).how_to_time_steps
        cautions = [Point("Wide steps may cost more than shown.", f"{_BY_PROMPT} {remedy}")] * (
            study.method == "prompt"
        )
    parts = [
        f"{extra_token_ms(own):.2f} ms to a step of {1e3 * own.step_seconds:.1f} ms at concurrency {own.load}"
        for own in by_load
    ]
    names = [
        Column("concurrency", "Concurrency"),
        Column("width", "Width"),
        Column("milliseconds", "Step, ms", "{:.1f}"),
        Column("relative", "In steps of one", words.RATE),
    ]
    rows = [
        [own.load, w.tokens, 1e3 * own.step_seconds * w.times, w.estimate, w.rounds]
        for own in by_load
        for w in own.widths
    ]
    table = Table("server-steps", "A step's time by its width", [*names, words.PAIRS], rows)
    return Findings(
        verdict=[Point("Each drafted token", f"adds about {words.listed(parts)}.")],
        details=[plots.steps(by_load), how, table],
        cautions=cautions,
        data={"steps": as_json.records(table)},
    )


def findings(run: Run, study: Race) -> Findings:
    own, costs, logged = cells(run), filter_costs(run), setting_costs(run)
    sampler = [point for filters in run.planned(Filters) for point in _sampler(filters, costs)] + _logs_settings(logged)
    method = _METHOD if run.planned(Filters) else _LOGS_METHOD
    first = Findings(verdict=[_speed(own), *sampler], details=[Heading("What a token costs on this server"), method])
    by_name = [cost for its in grouped(costs, lambda cost: cost.name).values() for cost in its]
    priced = [
        _filters(by_name, "server-filters", "What sampling adds to each token", _BEYOND_GREEDY),
        _filters(logged, "server-settings", "What each setting adds to a token", _ADDED),
    ]
    last = Findings(
        verdict=[tables.timings(0, study.baseline.title, own), tables.TIMINGS_KEY, *(t for t in priced if t.rows)],
        advice=_next_steps(run, study),
        data={
            "speeds": [tables.cell_as_data(cell, compared=False) for cell in own],
            "filters": [*map(asdict, (*costs, *logged))],
        },
    )
    return first + widths(run) + last
