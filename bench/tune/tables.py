"""The tables and the figure of a tuning run. All are read from its estimates."""

from collections.abc import Callable
from dataclasses import replace

import pandas as pd

from bench.experiments.server.tables import CONCURRENCY, table
from bench.render import words
from bench.render.charts import Panel, chart
from bench.render.document import Column, Plot, Table
from bench.render.tables import looked_up, tabulate
from bench.stats.estimates import Row, find, select, table_of
from bench.tune.analyse import Outcome, Tuned
from bench.tune.spec import name_of

_LONGEST_LABEL = 36


def _flags(tuning: Tuned, without_levers: bool = False) -> Column:
    """Estimates name a candidate by its stored flags, and the terminal shows them as they were typed."""
    titles = {name_of(launch.flags): launch.flags for launch in tuning.launches}
    titles |= {outcome.name: outcome.candidate.flags for outcome in tuning.outcomes}
    levers = f"{name_of(tuning.search.levers)} "

    def title(row: Row) -> str:
        flags = titles[row.candidate]
        typed = name_of(tuning.as_typed(flags)) if flags else tuning.baseline_title
        return typed.removeprefix(levers) if without_levers else typed

    return Column("flags", "Flags", read=title)


def _at_each_load(tuning: Tuned, rows: pd.DataFrame, key: str, heading: str, *keys: str) -> list[Column]:
    def column(load: int) -> Column:
        read = looked_up(select(rows, concurrency=load), "candidate", *keys)
        return Column(f"{key}_{load}", f"{heading} {load}", words.TIMES, read=read)

    return [*map(column, tuning.study.concurrency)]


def gains(tuning: Tuned, of_best: pd.DataFrame) -> list[Table]:
    speed = [
        CONCURRENCY,
        Column("measured", "Speed-up", words.TIMES, "speedup"),
        words.VERDICT,
        Column("whole_request", "Whole request", words.TIMES, "request_speedup"),
        *(
            Column(key, heading, "{:.1f}", read=_value(select(of_best, quantity)))
            for key, heading, quantity in (
                ("token_ms_before", "ms a token, before", "baseline_token_ms"),
                ("token_ms_after", "ms a token, after", "token_ms"),
            )
        ),
    ]
    waits = [
        CONCURRENCY,
        Column("median_before", "Median, before", "{:,.0f}", "baseline_first_token_ms"),
        Column("median_after", "Median, after", "{:,.0f}", "first_token_ms"),
        Column("p95_before", "95th percentile, before", "{:,.0f}", "baseline_first_token_ms_p95"),
        Column("p95_after", "95th percentile, after", "{:,.0f}", "first_token_ms_p95"),
    ]
    return [
        table("tune-gains", f"Those flags against {tuning.baseline_title}", of_best, speed),
        table("tune-first-token", "The wait for the first token, in ms", of_best, waits),
    ]


def _value(rows: pd.DataFrame) -> Callable[[Row], float | None]:
    """Without its interval, which would mostly show how the prompts differ."""
    values = {row.concurrency: row.value for row in find(rows)}
    return lambda line: values.get(line.concurrency)


def gains_chart(tuning: Tuned, estimates: pd.DataFrame, best: Outcome) -> list[Plot]:
    """The whole command, beside the levers alone or else beside its projection."""
    is_short = len(best.name) <= _LONGEST_LABEL
    lines = {f"With {best.name if is_short else 'all those flags'}": find(estimates, "speedup", candidate=best.name)}
    if not tuning.search.levers:
        lines["As projected before timing"] = find(estimates, "projected_speedup", candidate=best.name)
    elif best.candidate.flags != tuning.search.levers:
        levers = name_of(tuning.search.levers)
        lines[f"{levers} alone"] = find(estimates, "speedup", candidate=levers)
    points = table_of(Row(**vars(row), line=line) for line, rows in lines.items() for row in rows if row.value)
    speedup = replace(words.SPEEDUP, name="Speed-up, by time per token")
    panel = Panel("", points, CONCURRENCY, speedup, [Column("line", "Flags")], level=1)
    return chart("tune-gains", f"Speed-up over {tuning.baseline_title}", [panel])


def parts(tuning: Tuned, estimates: pd.DataFrame) -> Table:
    """Each lever, then those that were kept, and then the best of the candidates that were built on them."""
    search, added = tuning.search, select(estimates, "added_speedup")
    labels = {
        (name_of(trial.arm), "first"): (
            name_of(trial.flags),
            "screening: passed" if trial.outcome == "kept" else "screening: dropped",
        )
        for trial in search.lever_trials
    }
    if search.levers:
        labels[name_of(search.levers), "second"] = name_of(search.levers), "final"
        for outcome in [outcome for outcome in tuning.outcomes if outcome.added][:1]:
            on_top = _flags(tuning, without_levers=True).of(Row(candidate=outcome.name))
            labels[outcome.name, "second"] = on_top, "final, over the row above"
    lines = table_of(row for name, half in labels for row in find(added, candidate=name, half=half)[:1])
    columns = [
        Column("part", "Flags", read=lambda row: labels[row.candidate, row.half][0]),
        Column("stage", "Stage", read=lambda row: labels[row.candidate, row.half][1]),
        *_at_each_load(tuning, added, "adds", "At concurrency", "half"),
    ]
    return tabulate("tune-parts", "The speed-up from each flag", lines, columns)


def candidates(tuning: Tuned, estimates: pd.DataFrame) -> Table:
    """Those that were launched."""
    tried = {outcome.name: outcome for outcome in tuning.outcomes if outcome.rounds or outcome.failure}
    columns = [
        _flags(tuning),
        Column("origin", "From", read=lambda row: tried[row.candidate].candidate.origin),
        *_at_each_load(tuning, select(estimates, "speedup"), "measured", "Measured at"),
        Column("verdict", "Verdict", read=lambda row: "failed" if tried[row.candidate].failure else row.verdict),
    ]
    lines = select(estimates, "advice", candidate=[*tried])
    return table("tune-candidates", f"What was timed, against {tuning.baseline_title}", lines, columns)


def projections(tuning: Tuned, estimates: pd.DataFrame) -> list[Table]:
    """The drafters that were timed too. The others are only in a file."""
    projected, over = select(estimates, "projected_speedup"), name_of(tuning.search.levers)
    timed = looked_up(select(estimates, "added_speedup", half="second"), "candidate", "concurrency")
    corrected = looked_up(select(estimates, "corrected_speedup"), "candidate", "concurrency")
    columns = [
        _flags(tuning, without_levers=True),
        CONCURRENCY,
        Column("projected", "Projected", words.TIMES, "estimate"),
    ]
    both = select(projected, candidate=[outcome.name for outcome in tuning.outcomes if outcome.added])
    against_the_clock = [*columns, Column("timed", "Timed", words.TIMES, read=timed)]
    every = [*columns, Column("corrected", "Corrected", words.TIMES, read=corrected)]
    return [
        table("tune-projections", f"Drafters as projected and as timed, over {over}", both, against_the_clock),
        replace(table("tune-replayed", f"Every projection, over {over}", projected, every), shown=False),
    ]


def launches(tuning: Tuned, estimates: pd.DataFrame) -> Table:
    columns = [
        _flags(tuning),
        Column("start_seconds", "Start, s", "{:.1f}", "value"),
        Column("failure", "Failure", read=lambda row: tuning.launches[row.launch - 1].failure),
    ]
    return tabulate("tune-launches", "Every launch, in order", select(estimates, "start_seconds"), columns, shown=False)
