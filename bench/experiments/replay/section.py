"""A replay's part of a report, of the terminal and of the JSON."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from bench.experiments.replay import wording
from bench.experiments.replay.analyse import Part, Replayed, breakdown, logs
from bench.experiments.replay.choice import Choice, StandIn, choices, stand_ins
from bench.experiments.replay.plots import draw_settings
from bench.experiments.replay.spec import Setting
from bench.render import words
from bench.render.document import Column, Element, Findings, Heading, Plot, Point, Table
from bench.runs.run import Run, once
from bench.stats.bootstrap import Estimate

_RATE, _SPEEDUP = (
    Column("tokens_per_step", "Tokens per step", words.RATE),
    Column("projected_speedup", "Projected speed-up", words.TIMES),
)
_FIGURES = {
    "tokens_per_step": _RATE,
    "drafted": Column("drafted", "Drafted", "{:,}"),
    "accepted": Column("accepted", "Accepted", "{:,}"),
    "acceptance_rate": Column("acceptance_rate", "Acceptance rate", "{:.0%}"),
    "break_even_share": Column("break_even", "Break-even", words.PERCENT),
    "speedup": _SPEEDUP,
}


def _figures(part: Part, setting: Setting) -> dict[str, Any]:
    share, price = part.break_even(setting), part.log.study.prices.get(setting.engine)
    return {
        "rule": setting.rule,
        "settings": setting.settings,
        "name": setting.name,
        "requests": part.requests,
        "tokens": part.tokens,
        **{field: part.total(setting, field) for field in ("steps", "drafted", "accepted")},
        "tokens_per_step": Estimate.of(part.tokens_per_step(setting)),
        "acceptance_rate": Estimate.of(part.acceptance(setting)),
        "break_even_share": Estimate.of(share),
        "break_even_ms": Estimate.of(1000 * price.step_seconds * share) if price else None,
        "speedup": Estimate.of(part.speedup(setting)) if part.log.is_priced(setting) else None,
        "flags": setting.flags,
        "releases": setting.releases,
        "is_default": setting.is_default,
        "is_flattered": setting.remembers and bool((part.log.is_repeat & part.mask).any()),
    }


def _of_choice(choice: Choice) -> dict[str, Any]:
    return _figures(choice.part, choice.setting) | {
        "engine": choice.setting.engine,
        "release": choice.release,
        "speedup": None if choice.line else choice.speedup,
        "verdict": choice.advice.verdict,
        "reasons": choice.advice.reasons,
        "by_cost": [
            {
                "from_share": own.least,
                "to_share": own.most,
                "name": own.setting and own.setting.name,
                "speedup": own.speedup,
            }
            for own in (choice.by_cost if choice.line and choice.part.requests else ())
        ],
    }


def _of_log(run: Run, log: Replayed) -> dict[str, Any]:
    found, parts = choices(log), breakdown(log)
    shown = log.study.settings if len(log.study.settings) <= len(found) + 3 else [choice.setting for choice in found]
    return {
        "log": log.name,
        "requests": log.whole.requests,
        "repeated": int(log.is_repeat.sum()),
        "runaways": [*log.runaways.values()],
        "skipped": run.sets[log.name].skipped,
        "best": [_of_choice(choice) for choice in found],
        "rules": [_figures(log.whole, setting) for setting in log.study.settings],
        "breakdown": [
            {"by": by, "value": value} | _figures(part, setting)
            for setting in {setting.name: setting for setting in shown}.values()
            for by, value, part in parts
        ],
    }


def _of_stand_in(found: StandIn) -> dict[str, Any]:
    return {
        "log": found.promised.part.log.name,
        "release": found.traffic.release,
        "name": found.promised.setting.name,
        "verdict": found.verdict,
        "promised": found.promised.speedup,
        "delivered": found.delivered,
        "gap": found.gap,
        "forgone": found.forgone,
    }


def _table(name: str, title: str, wanted: dict[str, Column], entries: Sequence[dict[str, Any]]) -> Table:
    """Without the columns that are empty throughout."""
    keys = [key for key in wanted if any(entry[key] is not None for entry in entries)]
    return Table(name, title, [wanted[key] for key in keys], [[entry[key] for key in keys] for entry in entries])


def _label(entry: dict[str, Any], is_brief: bool = False) -> str:
    name = entry["rule"] if is_brief and entry["is_default"] else entry["name"]
    return " ".join([name, *["(default)"] * entry["is_default"], *["*"] * entry["is_flattered"]])


def _log_tables(number: int, data: dict[str, Any]) -> list[Element]:
    suffix, name = f"-{number}" if number else "", data["log"]
    rules = [entry | {"name": _label(entry)} for entry in data["rules"]]
    keys = {
        "name": Column("setting", "Setting"),
        "by": Column("by", "By"),
        "value": Column("value", "Value"),
        "requests": Column("requests", "Requests", "{:,}"),
    }
    return [
        _table(f"replay-breakdown{suffix}", f"Where the gain on {name} lies", keys | _FIGURES, data["breakdown"]),
        _table(
            f"replay-settings{suffix}", f"Every setting, on all of {name}", {"name": keys["name"]} | _FIGURES, rules
        ),
    ]


def _side_by_side(by_log: dict[str, dict[str, Any]]) -> Table:
    rows = [
        [entries[0]["name"], *(entry["tokens_per_step"] for entry in entries)]
        for entries in zip(*(data["rules"] for data in by_log.values()), strict=True)
    ]
    names = [Column("setting", "Setting"), *(Column(name, name, words.RATE) for name in by_log)]
    return Table("replay-logs", "Tokens per step, log by log", names, rows)


@once
def findings(run: Run) -> Findings:
    if not (every := [log for log in logs(run) if not log.study.for_predict]):
        return Findings()
    *others, traffic = every
    found, by_log = choices(traffic), {log.name: _of_log(run, log) for log in every}
    compared = [own for log in others for own in stand_ins(log, traffic)]
    details: list[Element] = [
        Heading("What each setting would have saved"),
        "Each engine's drafter was replayed on the log's own tokens. A step verifies a draft and writes the accepted "
        "tokens and one more. Break-even is the cost of one extra token in a step, as a share of that step, below "
        "which a setting pays. The tables cover the whole log, so their best row looks better than it is. In the "
        "figure, a square marks a rule's defaults and a ring the setting to use.",
        Plot(
            "replay",
            "Which settings write the most for what they draft?",
            partial(draw_settings, traffic, found),
            (9.5, 4.8),
        ),
        *([_side_by_side(by_log)] if others else ()),
    ]
    for number, data in enumerate(reversed(by_log.values())):
        details += _log_tables(number, data)
    rates = [[entry["name"], entry["tokens_per_step"]] for entry in by_log[traffic.name]["rules"]]
    return Findings(
        verdict=[*map(wording.stand_in, compared), *wording.answers(found)],
        advice=wording.what_to_run(found),
        holds_for=[wording.holds_for(traffic, found)],
        details=details,
        cautions=list(dict.fromkeys(point for log in every for point in wording.cautions(log))),
        comparable=[Table("replay", "Replayed tokens per step", [Column("setting", "Setting"), _RATE], rates)],
        data={
            **by_log[traffic.name],
            "by_log": by_log,
            "stand_ins": [*map(_of_stand_in, compared)],
        },
    )


def for_terminal(run: Run, general: Sequence[Point]) -> list[Element]:
    """The answer first, and the flags last, where they are easy to copy. `general` are the whole run's warnings."""
    found, data = findings(run), findings(run).data
    chosen = {entry["name"] for entry in data["best"] if entry["speedup"]}
    is_short = len(data["rules"]) <= 12
    rules = [e | {"name": _label(e, True)} for e in data["rules"] if is_short or e["is_default"] or e["name"] in chosen]
    last = "speedup" if any(entry["speedup"] for entry in rules) else "break_even_share"
    wanted = {
        "name": Column("setting", "Setting"),
        "tokens_per_step": Column("tok_step", "Tok/step", words.RATE),
        last: _FIGURES[last],
    }
    plain = [entry | {"tokens_per_step": entry["tokens_per_step"].value} for entry in rules]
    title = f"On all of {data['log']}" + ("" if is_short else f" (the report has all {len(data['rules'])} settings)")
    cautions = [*general, *found.cautions]
    return [
        Heading("Speculative decoding, replayed"),
        *found.verdict,
        *found.holds_for,
        _table("replay", title, wanted, plain),
        *([Heading("Warnings"), *cautions] if cautions else ()),
        Heading("What to run"),
        *found.advice,
    ]
