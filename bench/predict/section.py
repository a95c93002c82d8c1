"""What `predict` says."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pandas as pd

from bench.experiments.speculation import pays, wording
from bench.predict import analyse
from bench.render import words
from bench.render.document import Column, Element, Findings, Point, Table
from bench.render.tables import looked_up, tabulate
from bench.runs.run import Run
from bench.stats.bootstrap import Estimate
from bench.stats.estimates import Row, find, groups, rows_of, select


def _source(run: Run, estimates: pd.DataFrame) -> str:
    speedups = find(estimates, "speedup")
    parts = dict.fromkeys(
        f"{words.short(row.model)} ({row.filters}, answers of up to {row.max_new_tokens} tokens)"
        + (f", {wording.strategy(row)}" if row.strategy == "draft" else "")
        for row in speedups
        if row.model
    )
    text = f"The answers are those of run {run.name}: {'; '.join(parts)}. Another model's will differ."
    if logged := [*groups(select(estimates, is_logged=True), "prompt_set")]:
        text += f" Prompt lookup was replayed on the logged answers of {words.listed(logged)}."
    return text


def _optimistic(estimates: pd.DataFrame) -> Iterator[Element]:
    (miss,), rates = find(estimates, "miss_ms"), find(estimates, "break_even_hit_rate")
    needed = [
        f"{row.value:.3f}" + (f" with {words.counted(row.guesses, 'guess')}" if rates[-1].guesses > 1 else "")
        for row in rates
    ]
    text = f"breaks even at a hit rate of {words.listed(needed)}. "
    if miss.low == miss.high:
        text += f"A miss costs {miss.value:.3g} ms beyond a plain token."
    else:
        text += f"A miss is taken to cost {miss.estimate.show('{:.3g}')} ms beyond a plain token: see --miss-ms."
    yield Point("Optimistic forward", f"{text} It {pays.WHEN_WORTH_IT}")
    rows = select(estimates, strategy="optimistic")
    columns = [words.PROMPT_SET, wording.GUESSES, wording.CROSSOVER]
    for temperature in sorted(groups(select(rows, "speedup"), "temperature")):
        speedup = looked_up(select(rows, "speedup", temperature=temperature), "prompt_set", "guesses")
        columns.append(
            Column(f"at_{temperature:g}", f"T = {temperature:g}", words.TIMES, read=partial(_value, speedup))
        )
    yield tabulate("projected-optimistic", "Projected speed-up of optimistic forward", rows, columns)


def _value(figure: Callable[[Row], Estimate | None], line: Row) -> float | None:
    """Without its interval, which so wide a table has no room for."""
    return found.value if (found := figure(line)) else None


def _drafting(rows: pd.DataFrame) -> Iterator[Element]:
    first = rows_of(rows)[0]
    label, supported = wording.traits(first).label, select(rows, warning=None)
    temperature = Column(
        "temperature", "T", "{:g}", read=lambda row: "all" if row.temperature is None else row.temperature
    )
    length = Column("best_draft_length", "Best draft length", shows="draft_length")
    columns = [words.PROMPT_SET, temperature, wording.ANSWERS, words.SPEEDUP, length]
    table: Table = tabulate(f"projected-{first.strategy}", f"Projected speed-up of {label}", supported, columns)
    yield table
    if crossovers := [row for row in find(supported, "crossover") if row.found.swept[0] < row.found.swept[1]]:
        yield Point(
            f"Crossover of {label}:", "; ".join(f"{row.prompt_set}, {row.found.show()}" for row in crossovers) + "."
        )
    if lacking := len(select(rows, "speedup", warning="few_answers")):
        remedy = (
            "--model, --draft-model and --pairs 30"
            if first.strategy == "draft"
            else "--prompts LOG, with your own answers"
        )
        where = f" in {words.counted(lacking, 'more case')}" if table.rows else ""
        yield Point(f"Too few answers for {label}{where}:", f"add {remedy}.", "few_answers")


def _projection_data(estimates: pd.DataFrame, sweep: pd.DataFrame) -> dict[str, Any]:
    speedups = rows_of(sweep)
    first, length = speedups[0], looked_up(select(estimates, "draft_length"))
    crossover = looked_up(select(estimates, "crossover"))(first) or Estimate(math.nan, -math.inf, math.inf)
    return {
        "strategy": first.strategy,
        "guesses": first.guesses,
        "prompt_set": first.prompt_set,
        "crossover": crossover,
        "crossover_text": crossover.show(words.RATE),
        "temperatures": [row.temperature for row in speedups],
        "speedups": [row.estimate for row in speedups],
        "best_draft_lengths": None if first.strategy == "optimistic" else [*map(length, speedups)],
        "answers": [row.answers for row in speedups],
        "supported": [row.warning is None for row in speedups],
        "is_logged": first.model is None,
    }


def findings_of(run: Run, estimates: pd.DataFrame) -> Findings:
    (share,), source = find(estimates, "sampler_share"), _source(run, estimates)
    verdict: list[Element] = [
        Point("The sampler", f"takes {share.value:.1%} of a token's time."),
        *_optimistic(estimates),
    ]
    for strategy, rows in groups(estimates, "strategy").items():
        verdict += _drafting(rows) if strategy not in ("optimistic", None) else ()
    if not select(estimates, "draft_length").empty:
        verdict.append(
            Point("vLLM and llama-server draft by other rules.", "decoder-bench replay LOG projects theirs.")
        )
    sweeps = groups(select(estimates, "speedup"), "strategy", "guesses", "prompt_set").values()
    data = {
        "sampler_share": share.value,
        "break_even_hit_rate": find(estimates, "break_even_hit_rate")[0].value,
        "break_even_hit_rates": {row.guesses: row.value for row in find(estimates, "break_even_hit_rate")},
        "miss_ms": find(estimates, "miss_ms")[0].estimate,
        "curves": source,
        "projections": [_projection_data(estimates, sweep) for sweep in sweeps],
    }
    return Findings(verdict=[*verdict, Point("This is a projection, not a measurement.", source)], data=data)


def findings(run: Run) -> Findings:
    estimates = analyse.estimates(run)
    return Findings() if estimates.empty else findings_of(run, estimates)
