"""Several servers: whether each candidate beats the baseline, and whether it passes --max-slowdown."""

from collections.abc import Iterator
from dataclasses import replace
from statistics import geometric_mean
from typing import Any

import pandas as pd

from bench.engines.records import Server
from bench.experiments.server import tables
from bench.experiments.server.advice import gate_obstacles
from bench.experiments.server.analyse import Sweep, sweeps, timed_speedups
from bench.experiments.server.servers import differences_table, how_it_differs
from bench.experiments.server.spec import ServerComparison
from bench.experiments.server.speedups import conditions, place_of
from bench.render import stand_in, words
from bench.render.document import Code, Element, Findings, Heading, Headline, Point
from bench.runs.run import Run, grouped
from bench.stats.estimates import Row, find, groups, select
from bench.stats.stand_in import overall

_LEADS = {"on": "{} is faster than the baseline.", "unresolved": "Unresolved for {}.", "off": "{} doesn't pay."}
_IN_THE_TABLE = "gain", "unclear"
_METHOD = (
    "Each server got the same requests, one server at a time in a random order, and in some pairs the baseline ran "
    "twice as a control. A request that ends is replaced at once, and those that open and close a round aren't timed. "
    "An answer is timed from its first token to its last, over the server's own count of tokens. Where a candidate "
    "gives draft counts, those of all its answers correct the timed speed-up for which prompts happened to be timed. "
    "A candidate's time per token is the baseline's divided by the speed-up, so that both are for the same tokens."
)


def _ends(estimates: pd.DataFrame, sweep: Sweep) -> dict[str, Any]:
    found = {row.quantity: row.estimate for row in find(estimates, **sweep.keys)}
    return {name: found.get(name) for name in ("pays_up_to", "loses_from", "crossover")}


def _where_the_gain_ends(estimates: pd.DataFrame, server: Server) -> Iterator[str]:
    """Along each axis, for the first sweep in which it both pays and loses."""
    ending = [
        s for s in sweeps(select(estimates, candidate=server.title)) if {"pays", "loses"} <= {*s.verdicts.values()}
    ]
    for along, (sweep, *_) in grouped(ending, lambda sweep: sweep.along).items():
        last_win, first_loss, crossover = _ends(estimates, sweep).values()
        if last_win is not None and first_loss is not None:
            end = f"at {along} {crossover.show('{:.2f}')}" if crossover else None
            end = end or f"between {along} {last_win:g} and {first_loss:g}"
            row = sweep.rows[0]
            fixed = "" if row.temperature is None else f" at T = {row.temperature:g}"
            fixed = f" at concurrency {row.concurrency}" if along == "temperature" else fixed
            yield f"On {row.prompt_set}{fixed}, the gain ends {end}."


def _ranked(estimates: pd.DataFrame, study: ServerComparison) -> list[tuple[Server, Row]]:
    """Each candidate with its advice: those to switch on first, and the fastest of them first."""

    def rank(advised: tuple[Server, Row]) -> tuple[int, float]:
        speedups = select(timed_speedups(estimates), candidate=advised[0].title)["value"].tolist()
        return [*_LEADS].index(advised[1].verdict), -geometric_mean(speedups or [1])

    return sorted(zip(study.candidates, find(estimates, "advice"), strict=True), key=rank)


def _finding(estimates: pd.DataFrame, server: Server, advice: Row) -> Point:
    sentences = [*advice.found.reasons[:2], *_where_the_gain_ends(estimates, server)]
    return Point(_LEADS[advice.verdict].format(server.title), " ".join(sentences), advice.reason)


def _baseline(study: ServerComparison) -> str:
    """The first URL that was given."""
    return f"The baseline is {study.baseline.title}" + (f", at {study.baseline.name}." if study.baseline.label else ".")


def _action(study: ServerComparison, best: Server, advice: Row) -> str:
    if advice.verdict == "on":
        check = f"decoder-bench check-sampler {best.name}"
        return (
            f"Switch to it, once '{check}' has shown that it samples correctly. {how_it_differs(study.baseline, best)}"
        )
    if advice.reason in ("unclear", "chance", "may_be_slower"):
        more = "more prompts" if best.may_remember else "more --minutes"
        return f"Keep the baseline for now. To settle it, measure again with {more}."
    return "Keep the baseline." if advice.verdict == "off" else "Keep the baseline until that is settled."


def _is_faster(estimates: pd.DataFrame, study: ServerComparison) -> Findings:
    """A candidate other than the best gets a sentence only where the table doesn't explain its verdict."""
    best, *others = _ranked(estimates, study)
    shown: list[Element] = [_finding(estimates, *other) for other in others if other[1].reason not in _IN_THE_TABLE]
    shown += [tables.speedups(estimates), f"{_baseline(study)} {tables.SPEEDUPS_KEY}"]
    shown += [*tables.speedup_chart(timed_speedups(estimates)), *differences_table(study.servers)]
    all_draft = all(server.has_a_drafter for server in study.candidates)
    question = words.SPECULATION_QUESTION if all_draft else "Which server is fastest?"
    answer = _finding(estimates, *best)
    if others and best[1].verdict == "on":
        answer = replace(answer, lead=f"{best[0].title} has the largest speed-up.")
    headline = Headline(question, answer, [_action(study, *best)], shown)
    return Findings(headlines=[headline], advice=["To search for better flags on your own log:", Code(words.TUNE)])


def _stand_ins(run: Run, estimates: pd.DataFrame, names: dict[str, str]) -> Findings:
    if (biases := select(estimates, "bias")).empty:
        return Findings(data={"set_verdicts": []})
    by_set = groups(biases, "candidate", "prompt_set", "real_set")
    shown: list[Element] = [tables.biases(estimates)]
    if any(run.sets[name].chat != run.sets[real].chat for _, name, real in by_set):
        shown.append("Some of these sets are sent as chat and some as raw text, which may be part of the difference.")

    def figure(row: Row) -> str:
        return f"the speed-up of {row.candidate} {place_of(row)}"

    verdicts = [
        {"candidate": names[candidate], "stand_in": name, "real": real, "verdict": overall(rows["verdict"])}
        for (candidate, name, real), rows in by_set.items()
    ]
    return Findings(headlines=stand_in.headline(estimates, figure, shown), data={"set_verdicts": verdicts})


def _gate(estimates: pd.DataFrame, study: ServerComparison, names: dict[str, str]) -> Findings:
    """It takes the place of the advice, since the question is then whether a candidate is no worse."""
    (gate,), ratios = find(estimates, "gate"), find(estimates, "time_ratio")
    obstacles = {server.title: gate_obstacles(estimates, study, server) for server in study.candidates}
    reasons = [f"{title}: {' '.join(found[:2])}" for title, found in obstacles.items() if found]
    margin = f"more than {100 * (study.max_slowdown or 0):g}% slower than {study.baseline.title}"
    if gate.verdict == "slower":
        row = max((row for row in ratios if row.verdict == "slower"), key=lambda row: row.value)
        ratio = f"its time per {row.measure} is {words.times(row.estimate)} the baseline's {place_of(row)}"
        point = Point("Too slow.", f"{row.candidate} is {margin}: {ratio}.", "slower")
    elif gate.verdict == "within":
        point = Point("Passed.", f"No candidate is {margin} in any condition.", "within")
    else:
        too_wide = f"The intervals leave room for a candidate to be {margin}. More --minutes narrows them."
        point = Point("Not passed.", " ".join(reasons) or too_wide, "unresolved")
    cells = [
        {"candidate": names[row.candidate]}
        | {name: getattr(row, name) for name in ("prompt_set", "temperature", "concurrency", "measure", "pairs")}
        | {"time_ratio": row.estimate, "outcome": row.verdict}
        for row in ratios
    ]
    data = {"against": study.baseline.name, "max_slowdown": study.max_slowdown, "outcome": gate.verdict}
    data |= {"passed": gate.verdict == "within", "reasons": reasons, "cells": cells}
    verdict: list[Element] = [point, tables.gate(estimates), *differences_table(study.servers)]
    return Findings(verdict=verdict, details=tables.speedup_chart(timed_speedups(estimates)), data={"gate": data})


def _as_data(estimates: pd.DataFrame, names: dict[str, str]) -> dict[str, Any]:
    advice = [
        {"candidate": names[row.candidate], "label": row.candidate, **vars(row.found)}
        for row in find(estimates, "advice")
    ]
    gain_ends = [
        {name: key for name, key in sweep.keys.items() if name != "baseline"}
        | {"candidate": names[sweep.rows[0].candidate], "temperature": sweep.keys.get("temperature")}
        | _ends(estimates, sweep)
        for sweep in sweeps(estimates)
    ]
    kinds = select(estimates, "kind_speedup")
    cells = [
        tables.cell_as_data(figures, names[figures["speedup"].candidate], kinds) for figures in conditions(estimates)
    ]
    return {"advice": advice, "cells": cells, "gain_ends": gain_ends}


def findings(run: Run, study: ServerComparison, estimates: pd.DataFrame) -> Findings:
    names, first = {server.title: server.name for server in study.candidates}, study.candidates[0]
    of_baseline = f"The baseline, {study.baseline.title}"
    timings = [tables.timings(0, of_baseline, select(estimates, candidate=first.title), "baseline_")]
    timings += [tables.timings(n, title, select(estimates, candidate=title)) for n, title in enumerate(names, 1)]
    details: list[Element] = [Heading("Servers against the baseline"), _METHOD, *timings, tables.key_to(timings)]
    details += [tables.details(estimates), tables.by_kind(estimates)]
    found = Findings(details=details, data=_as_data(estimates, names))
    found += _is_faster(estimates, study) if study.max_slowdown is None else _gate(estimates, study, names)
    return found + _stand_ins(run, estimates, names)
