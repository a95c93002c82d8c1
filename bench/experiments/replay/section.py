"""A replay's part of a report, of the terminal and of the JSON."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from bench.engines import engine_named
from bench.experiments.replay.analyse import estimates, reported_logs
from bench.experiments.replay.cautions import cautions, holds_for
from bench.experiments.replay.counts import Replayed
from bench.experiments.replay.spec import Setting
from bench.render import as_json, stand_in, words
from bench.render.charts import Panel, chart
from bench.render.document import Code, Column, Element, Findings, Heading, Headline, Point, Table
from bench.render.tables import looked_up, tabulate, without_empty_columns
from bench.runs.run import Run, grouped, once
from bench.stats.estimates import Row, find, groups, keys_of, select

_MOST_LISTED = 12  # with more settings, the first page has only the defaults and the chosen ones
_MEASURE_IT = "This is projected, not measured: decoder-bench tune LOG -- YOUR LAUNCH COMMAND measures it."

_SETTING = Column("setting", "Setting", shows="strategy")
_RATE = Column("tokens_per_step", "Tokens per step", words.RATE)
_BREAK_EVEN = Column("break_even_share", "Break-even", words.PERCENT)
_SPEEDUP = Column("speedup", "Projected speed-up", words.TIMES)
_REQUESTS = Column("requests", "Requests", "{:,}", shows="answers")
_GROUP = [Column("by", "By"), Column("value", "Value", shows="group")]
_FIGURES = [
    *(_RATE, Column("drafted", "Drafted", "{:,}"), Column("accepted", "Accepted", "{:,}")),
    *(Column("acceptance_rate", "Acceptance rate", "{:.0%}", shows="acceptance"), _BREAK_EVEN, _SPEEDUP),
]

Settings = Mapping[str, Setting]


def _of_whole_log(found: pd.DataFrame) -> pd.DataFrame:
    return select(found, release=None, by=None)


def _labels(settings: Settings, is_brief: bool = False) -> Column:
    def label(row: Row) -> str:
        setting = settings[row.strategy]
        name = f"{setting.rule if is_brief else setting.name} (default)" if setting.is_default else setting.name
        return f"{name} *" if row.warning else name

    return Column("setting", "Setting", read=label)


def _advice_by_release(found: pd.DataFrame) -> dict[str, Row]:
    """Releases that come to the same are told together."""
    alike = grouped(find(found, "advice"), lambda row: (row.strategy, *row.found.reasons))
    return {" or ".join(row.release for row in rows): rows[0] for rows in alike.values()}


def _answer(release: str, advice: Row, found: pd.DataFrame) -> Point:
    lead = {"on": "Yes", "off": "No", "unresolved": "Unresolved"}[advice.verdict]
    text = " ".join(advice.found.reasons)
    if advice.verdict == "on":
        (rate,) = find(found, "tokens_per_step", **keys_of(advice))
        text += f" That is from {_RATE.show(rate.estimate)} tokens a step."
    return Point(f"{lead}, on {release}.", text, advice.reason)


def _by_cost_tables(found: pd.DataFrame) -> Iterator[Table]:
    def costs(row: Row) -> str:
        return f"{row.from_share:.0%} to {row.to_share:.0%}" if row.strategy else f"{row.from_share:.0%} or more"

    columns = [
        Column("extra_token", "Extra token", read=costs),
        Column("best_setting", "Best setting", read=lambda row: row.strategy or "off"),
        Column(
            "projected_mid_range", "Projected, mid-range", words.TIMES, read=lambda row: row.strategy and row.estimate
        ),
    ]
    for number, (release, rows) in enumerate(groups(select(found, "speedup_by_cost"), "release").items(), 1):
        yield tabulate(f"replay-by-cost-{number}", f"{release}, by what an extra token costs of a step", rows, columns)


def _main_settings(log: Replayed, found: pd.DataFrame, settings: Settings) -> list[Element]:
    """The table and the figure of the first page."""
    listed, title = [*settings], f"On all of {log.name}"
    if len(settings) > _MOST_LISTED:
        listed = [name for name in settings if settings[name].is_default or len(select(found, "advice", strategy=name))]
        title += f" (the report has all {len(settings)} settings)"
    rows, labels = select(_of_whole_log(found), strategy=listed), _labels(settings, is_brief=True)
    rates, speedups = select(rows, "tokens_per_step"), select(rows, "speedup")
    last = _BREAK_EVEN if speedups.empty else _SPEEDUP
    columns = [labels, Column("tok_step", "Tok/step", words.RATE, shows="value")]
    columns.append(replace(last, read=looked_up(select(rows, last.key), "strategy")))
    panel = Panel(log.name, *((rates, labels, _RATE) if speedups.empty else (speedups, labels, _SPEEDUP)), level=1)
    return [tabulate("replay", title, rates, columns), *chart("replay", "Which drafter saves the most?", [panel])]


def _speculation_headline(log: Replayed, found: pd.DataFrame, settings: Settings) -> Headline:
    advice, shown = _advice_by_release(found), _main_settings(log, found, settings)
    if select(found, "speedup").empty:
        answer = Point("No verdict.", " ".join(next(iter(advice.values())).found.reasons), "no_costs")
        engines = dict.fromkeys(engine_named(settings[row.strategy].engine) for row in advice.values())
        actions = [f"Measure your costs on {engine.label}. {engine.how_to_time_steps}" for engine in engines]
        by_cost = _by_cost_tables(found) if log.is_realistic else ()
        return Headline(words.SPECULATION_QUESTION, answer, actions, [*by_cost, *shown])
    wins_first = sorted(advice, key=lambda release: advice[release].verdict != "on")
    answer, *others = (_answer(release, advice[release], found) for release in wins_first)
    return Headline(words.SPECULATION_QUESTION, answer, [_MEASURE_IT], [*others, *shown])


def _what_to_run(found: pd.DataFrame, settings: Settings) -> Iterator[Element]:
    """With each engine's newest release last, where the eye ends."""
    for release, advice in reversed(_advice_by_release(found).items()):
        for speedup in find(found, "speedup", **keys_of(advice)):  # there is none without costs
            if advice.verdict == "on":
                yield Point(f"{release}:", "switch it on with", "on")
                yield Code(settings[advice.strategy].flags)
            elif advice.verdict == "off":
                yield Point(f"{release}:", "leave it off.", "off")
            else:
                remedy = " A longer log would narrow the interval." if speedup.estimate.includes(1) else ""
                yield Point(f"{release}:", f"change nothing yet.{remedy}", "unresolved")


_STAND_IN_FIGURES = [
    Column("gap", "Promised over delivered", words.TIMES, shows="bias"),
    Column("promised", "Promised", words.TIMES, shows="promised_speedup"),
    Column("delivered", "Delivered", words.TIMES, shows="delivered_speedup"),
    Column("forgone", "Best over delivered", words.TIMES),
]


def _stand_ins(found: pd.DataFrame) -> Findings:
    if not (forgone := find(found, "forgone")):
        return Findings()
    columns = [Column("log", "Log", shows="prompt_set"), Column("release", "Release")]
    columns += [Column("name", "Its best setting", shows="strategy"), *_STAND_IN_FIGURES, words.VERDICT]
    table = tabulate("replay-stand-ins", f"Each log's best setting, tried on {forgone[0].real_set}", found, columns)
    records, slower = as_json.records(table), []
    for record, row in zip(records, forgone, strict=True):
        if row.verdict == "slower" and record["verdict"] in ("fair", "unresolved"):
            record["verdict"] = "picks a slower setting"
            text = f"{row.prompt_set} picks a slower setting for {row.release} than {row.real_set} does, whose own "
            slower.append(Point("Yes:", f"{text}choice is {words.times(row.estimate)} as fast on it.", "misleads"))

    def figure(row: Row) -> str:
        return f"the {'projected speed-up' if row.measure == 'speedup' else 'tokens per step'} with {row.strategy}"

    (headline,) = stand_in.headline(found, figure)
    if slower and headline.answer.code != "misleads":
        headline = replace(headline, answer=slower.pop(0), actions=[f"Choose settings on {forgone[0].real_set}."])
    elif headline.answer.code == "unresolved":
        headline = replace(headline, actions=["To tell whether one log stands in for another, replay longer logs."])
    headline = replace(headline, shown=[*headline.shown, *(point.text for point in slower)])
    return Findings(headlines=[headline], details=[table], data={"stand_ins": records})


def _tables(every: Sequence[Replayed], found: pd.DataFrame, settings: Settings) -> Iterator[Table]:
    if len(every) > 1:
        rates = {log.name: select(_of_whole_log(found), "tokens_per_step", prompt_set=log.name) for log in every}
        columns = [Column(name, name, words.RATE, read=looked_up(rows, "strategy")) for name, rows in rates.items()]
        yield tabulate("replay-logs", "Tokens per step, log by log", rates[every[0].name], [_SETTING, *columns])
    for number, log in enumerate(reversed(every)):
        rows, suffix = select(found, prompt_set=log.name, release=None), f"-{number}" if number else ""
        columns = [_SETTING, *_GROUP, _REQUESTS, *_FIGURES]
        yield tabulate(f"replay-breakdown{suffix}", f"Where the gain on {log.name} lies", _of_groups(rows), columns)
        columns = [_labels(settings), *_FIGURES]
        yield tabulate(f"replay-settings{suffix}", f"Every setting, on all of {log.name}", _of_whole_log(rows), columns)


def _of_groups(found: pd.DataFrame) -> pd.DataFrame:
    return found[found["by"].notna()]


def _records(found: pd.DataFrame, settings: Settings, keys: Sequence[Column] = ()) -> list[dict[str, Any]]:
    """Each setting's figures for --json, with what the run stored of that setting."""
    columns = [*keys, Column("name", "", shows="strategy"), _REQUESTS, *_FIGURES]
    columns += [Column(quantity, "") for quantity in ("tokens", "steps", "break_even_ms")]
    stored = "rule", "settings", "flags", "releases", "is_default", "engine"
    return [
        {field: getattr(settings[record["name"]], field) for field in stored} | record
        for record in as_json.records(tabulate("", "", found, columns))
    ]


def _data(run: Run, log: Replayed, found: pd.DataFrame, settings: Settings) -> dict[str, Any]:
    by_cost = [Column("from_share", ""), Column("to_share", ""), Column("name", "", shows="strategy")]
    by_cost.append(Column("speedup", "", shows="speedup_by_cost"))
    best = []
    for advice in find(found, "advice"):
        rows = select(found, release=advice.release)
        ranges = as_json.records(tabulate("", "", rows, by_cost)) if "from_share" in rows else []
        judged = {"release": advice.release, "verdict": advice.verdict, "reasons": advice.found.reasons}
        best.append(_records(rows, settings)[0] | judged | {"by_cost": ranges})
    return {
        "log": log.name,
        "requests": log.whole.requests,
        "repeated": int(log.is_repeat.sum()),
        "runaways": [*log.runaways.values()],
        "skipped": run.sets[log.name].skipped,
        "best": best,
        "rules": _records(_of_whole_log(found), settings),
        "breakdown": _records(_of_groups(found), settings, _GROUP),
    }


@once
def findings(run: Run) -> Findings:
    if not (every := reported_logs(run)):
        return Findings()
    traffic, found = every[-1], estimates(run)
    settings = {setting.name: setting for setting in traffic.study.settings}
    on_traffic = select(found, prompt_set=traffic.name)
    by_log = {log.name: _data(run, log, select(found, prompt_set=log.name), settings) for log in every}
    details: list[Element] = [
        Heading("What each setting would have saved"),
        "Each engine's drafter was replayed on the log's own tokens. A step verifies a draft, and writes the accepted "
        "tokens and one more. Break-even is the cost of one extra token in a step, as a share of that step, below "
        "which a setting pays. The tables cover the whole log, so their best row looks better than it is.",
        *map(without_empty_columns, _tables(every, found, settings)),
    ]
    stand_ins = _stand_ins(found)
    return Findings(
        headlines=[*stand_ins.headlines, _speculation_headline(traffic, on_traffic, settings)],
        advice=[*_what_to_run(on_traffic, settings)],
        holds_for=[holds_for(traffic, on_traffic)],
        details=[*details, *stand_ins.details],
        cautions=list(dict.fromkeys(point for log in every for point in cautions(log))),
        data=by_log[traffic.name] | {"by_log": by_log, "stand_ins": []} | stand_ins.data,
    )


def for_terminal(run: Run, general: Sequence[Point]) -> Iterator[Element]:
    """The answers first, and the flags last, where they are easy to copy. `general` are the whole run's warnings."""
    found = findings(run)
    for headline in found.headlines:
        yield from [Heading(headline.question), headline.answer, *headline.shown]
    yield from found.holds_for
    if warnings := [*general, *found.cautions]:
        yield Heading("Warnings")
        yield from warnings
    yield Heading("What to do")
    yield from (action for headline in found.headlines for action in headline.actions)
    yield from found.advice
