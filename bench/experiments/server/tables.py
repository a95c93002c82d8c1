"""The tables and figures of a server run, and the documented keys of its JSON. All are read from the estimates."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from bench.experiments.server.spec import GREEDY
from bench.experiments.server.speedups import Figures
from bench.render import words
from bench.render.charts import Panel, chart
from bench.render.document import Column, Plot, Table
from bench.render.tables import tabulate, without_empty_columns
from bench.runs.run import grouped
from bench.stats.bootstrap import Estimate
from bench.stats.estimates import Row, find, groups, select
from bench.stats.stand_in import TOLERANCE

CANDIDATE, CONCURRENCY = Column("candidate", "Candidate"), Column("concurrency", "Concurrency")
PLACE = [CANDIDATE, words.PROMPT_SET, words.TEMPERATURE, CONCURRENCY]
SPEEDUPS_KEY = (
    'The speed-up and its verdict are by time per token: "pays" is clearly faster, and "unresolved" is no clear '
    'difference. "Whole request" is the speed-up with the wait for the first token included.'
)
_TIMINGS_KEY = {
    "token_ms_p95": "p95 is the 95th percentile over requests, of the column before it.",
    "request_ms": "First token and Whole are the median waits for the first token and for the last.",
    "tokens_per_second": "Tokens/s is for all requests together, and includes the time to read the prompts.",
    "acceptance": "Accepted is the share of drafted tokens that the server kept.",
}
_TIMINGS = [
    Column("token_ms", "ms/token", "{:.1f}"),
    Column("token_ms_p95", "p95", "{:.1f}"),
    Column("first_token_ms", "First token, ms", "{:,.0f}"),
    Column("first_token_ms_p95", "First token p95", "{:,.0f}"),
    Column("request_ms", "Whole, ms", "{:,.0f}"),
    Column("tokens_per_second", "Tokens/s", "{:,.1f}"),
    Column("acceptance", "Accepted", "{:.0%}"),
]
_WHOLE_REQUEST = Column("request_speedup", "Whole request", words.TIMES)
_NOTES = {
    "more_failures": "more requests failed",
    "more_loops": "its answers loop",
    "other_length": "other answer lengths",
    "repeated_prompts": "prompts were repeated",
    "throughput_speedup": "by throughput",
    "request_speedup": "by the whole request",
    "first_token_speedup": "by the first token",
}


def table(name: str, title: str, estimates: pd.DataFrame, columns: Sequence[Column]) -> Table:
    return without_empty_columns(tabulate(name, title, estimates, columns))


def _verdict(row: Row) -> str:
    note = _NOTES.get(row.reason) or _NOTES.get(row.warning)
    return f"{row.verdict} ({note})" if note else str(row.verdict)


def speedups(estimates: pd.DataFrame) -> Table:
    """Without the keys that are the same in every row, so that it fits a terminal."""
    rows = select(estimates, "speedup")
    keys = [column for column in PLACE[:-1] if len(groups(rows, column.key)) > 1]
    columns = [*keys, CONCURRENCY, words.SPEEDUP, _WHOLE_REQUEST, Column("verdict", "Verdict", read=_verdict)]
    return table("server-speedups", "Speed-up over the baseline, by time per token", estimates, columns)


def speedup_chart(speedups: pd.DataFrame) -> list[Plot]:
    """Along temperature if there are several, or else along concurrency, or else by candidate."""
    panels = []
    for name, rows in groups(speedups, "prompt_set").items():
        if len(groups(rows, "temperature")) > 1:
            for candidate, points in groups(rows, "candidate").items():
                title = f"{candidate} on {name}"
                panels.append(Panel(title, points, words.TEMPERATURE, words.SPEEDUP, [CONCURRENCY], level=1))
        elif len(groups(rows, "concurrency")) > 1:
            panels.append(Panel(name, rows, CONCURRENCY, words.SPEEDUP, [CANDIDATE], level=1))
        else:
            panels.append(Panel(name, rows, CANDIDATE, words.SPEEDUP, level=1))
    return chart("server-speedups", "Speed-up over the baseline, by time per token", panels)


def timings(number: int, title: str, estimates: pd.DataFrame, prefix: str = "") -> Table:
    """For one candidate's rows. The prefix `baseline_` gives the baseline's figures on the same requests."""
    columns = [*PLACE[1:], *(replace(column, shows=prefix + column.key) for column in _TIMINGS)]
    return table(f"server-timings-{number}", title, estimates, columns)


def key_to(timings: Sequence[Table]) -> str:
    shown = {column.key for table in timings for column in table.columns}
    return " ".join(sentence for key, sentence in _TIMINGS_KEY.items() if key in shown)


def details(estimates: pd.DataFrame) -> Table:
    columns = [
        *PLACE,
        words.SPEEDUP,
        _WHOLE_REQUEST,
        Column("throughput_speedup", "Throughput ratio", words.TIMES),
        words.PAIRS,
        Column("dropped_pairs", "Dropped"),
        Column("repeated_pairs", "Repeated"),
        Column("noise_floor", "Noise floor", "±{:.1%}"),
        Column("streams_at_once", "Streams at once", "{:.1f}"),
    ]
    return table("server-cells", "Every speed-up, with its throughput and its noise", estimates, columns)


def by_kind(estimates: pd.DataFrame) -> Table:
    """Kinds that are the very same requests share a line. One that came in too few pairs for an interval has none."""
    bounded = [row for row in find(estimates, "kind_speedup") if row.estimate.is_bounded]
    alike = grouped(bounded, lambda row: (*(column.of(row) for column in PLACE), row.answers, row.value))
    keys = [column for column in PLACE[:-1] if len({column.of(row) for row in bounded}) > 1]
    rows = [
        [
            *(column.of(same[0]) for column in (*keys, CONCURRENCY)),
            ", ".join(f"{row.by} {row.kind}" for row in same),
            same[0].answers,
            same[0].estimate,
        ]
        for same in alike.values()
    ]
    columns = [*keys, CONCURRENCY, Column("kind", "Kind of request"), Column("requests", "Requests"), words.SPEEDUP]
    return Table("server-kinds", "By kind of request, from timing alone", columns, rows)


def biases(estimates: pd.DataFrame) -> Table:
    columns = [*PLACE, Column("real_set", "Against"), Column("bias", "Ratio", words.TIMES), words.VERDICT]
    title = f"One set's speed-up over another's: within {TOLERANCE - 1:.0%} is fair"
    return table("server-gaps", title, estimates, columns)


def gate(estimates: pd.DataFrame) -> Table:
    columns = [*PLACE, Column("measure", "Time per"), Column("time_ratio", "Time ratio", words.TIMES), words.VERDICT]
    return table(
        "server-gate", "The candidate's time over the baseline's, with joint 95% intervals", estimates, columns
    )


def sampling_costs(estimates: pd.DataFrame) -> list[Table]:
    def columns(added: str) -> list[Column]:
        return [
            Column("setting", "Setting"),
            CONCURRENCY,
            Column("token_ms_without", "Without, ms", "{:.1f}"),
            Column("token_ms_with", "With, ms", "{:.1f}"),
            Column("added_microseconds", added, "{:,.0f}"),
            Column("setting_share", "Share", words.PERCENT),
            words.VERDICT,
        ]

    filters, settings = select(estimates, baseline=GREEDY), select(estimates, baseline=None)
    tables = [
        table("server-settings", "What each setting adds to a token", settings, columns("Added, µs")),
        table("server-filters", "What sampling adds to each token", filters, columns("Beyond greedy, µs")),
    ]
    return [found for found in tables if found.rows]


def steps(estimates: pd.DataFrame) -> tuple[Table, list[Plot]]:
    width, relative = Column("width", "Width"), Column("relative", "In steps of one", words.RATE, "relative_step_time")
    columns = [CONCURRENCY, width, Column("milliseconds", "Step, ms", "{:.1f}", "step_ms"), relative, words.PAIRS]
    x, y = (
        replace(width, name="Tokens per request: one, plus its draft"),
        replace(relative, name="Step's time, relative to no draft", format=words.TIMES),
    )
    panel = Panel("", select(estimates, "relative_step_time"), x, y, [CONCURRENCY], log_x=True)
    return (
        table("server-steps", "A step's time by its width", estimates, columns),
        chart("server-steps", "What does it cost to verify a draft?", [panel]),
    )


def _arm_as_data(figures: Figures, prefix: str) -> dict[str, Any]:
    names = [*(column.key for column in _TIMINGS), "streams_at_once", "answer_tokens", "drafted", "accepted"]
    return {name: getattr(figures.get(prefix + name), "estimate", None) for name in names}


def speed_as_data(figures: Figures) -> dict[str, Any]:
    """An entry of `speeds`."""
    row = figures.get("speedup") or figures["token_ms"]
    entry = {name: getattr(row, name) for name in ("prompt_set", "temperature", "concurrency", "pairs")}
    entry |= {"dropped": figures["dropped_pairs"].value, "repeats": figures["repeated_pairs"].value}
    return entry | _arm_as_data(figures, "")


def cell_as_data(figures: Figures, name: str, estimates: pd.DataFrame) -> dict[str, Any]:
    """An entry of `cells`. `name` is the candidate's URL, or whatever else identifies it."""
    row, unknown = figures["speedup"], Estimate(math.nan, -math.inf, math.inf)
    kinds = find(estimates, "kind_speedup", **{column.key: column.of(row) for column in PLACE})
    ratios = "speedup", "throughput_speedup", "request_speedup"
    return {
        "candidate": name,
        **speed_as_data(figures),
        **{ratio: getattr(figures.get(ratio), "estimate", None) or unknown for ratio in ratios},
        "verdict": row.verdict,
        "breakdown": [{"by": k.by, "value": k.kind, "requests": k.answers, "speedup": k.estimate} for k in kinds],
        "noise_floor": row.noise_floor,
        "flattered": "fresh_speedup" in figures or row.warning == "repeated_prompts",  # a flaw's code comes first
        "baseline": _arm_as_data(figures, "baseline_"),
    }


def cost_as_data(cost: Figures) -> dict[str, Any]:
    """An entry of `filters`."""
    added = cost["added_microseconds"]
    return {
        "name": added.setting,
        "concurrency": added.concurrency,
        "verdict": added.verdict,
        "extra_microseconds": added.estimate,
        "share": cost["setting_share"].estimate,
        "greedy_ms": cost["token_ms_without"].value,
        "pairs": added.pairs,
    }
