"""The answer to "Do my benchmark prompts mislead me?", from the rows that `stats.stand_in.biases` gives."""

import math
from collections.abc import Callable, Sequence

import pandas as pd

from bench.render import words
from bench.render.document import Element, Headline, Point
from bench.stats.estimates import Row, groups, rows_of, select
from bench.stats.stand_in import TOLERANCE, overall

_JUDGED = {
    "overstates": "can make speculation look better than it is",
    "understates": "can make speculation look worse than it is",
    "mixed": "makes speculation look better in some cases, and worse in others",
    "fair": f"is a fair stand-in: every figure is within {TOLERANCE - 1:.0%}",
    "unresolved": "shows no clear bias, though the intervals leave room for one",
}


def finding(rows: list[Row], figure: Callable[[Row], str]) -> str:
    """One stand-in's verdict, with its largest clear bias."""
    text = f"{words.quoted([rows[0].prompt_set])} {_JUDGED[overall(row.verdict for row in rows)]}."
    if clear := [row for row in rows if row.verdict in ("overstates", "understates")]:
        text += f" The bias is clear in {len(clear)} of {words.counted(len(rows), 'comparison')}."
        largest = max(clear, key=lambda row: abs(math.log(row.value)))
        real = words.quoted([largest.real_set])
        text += f" The largest gap is in {figure(largest)}, which is {words.times(largest.estimate)} that on {real}."
    return text


def headline(estimates: pd.DataFrame, figure: Callable[[Row], str], shown: Sequence[Element] = ()) -> list[Headline]:
    """It covers every stand-in. `figure` names what a row compares, as in "the hit rate at T = 0.7"."""
    biases = select(estimates, "bias")
    if biases.empty:
        return []
    by_set = {name: rows_of(rows) for name, rows in groups(biases, "prompt_set").items()}
    verdicts = {name: overall(row.verdict for row in rows) for name, rows in by_set.items()}
    misleading = [name for name, verdict in verdicts.items() if verdict not in ("fair", "unresolved")]
    real = words.quoted(groups(biases, "real_set"))
    if misleading:
        answer = Point("Yes:", f"{words.quoted(misleading)} can't stand in for the real prompts, {real}.", "misleads")
        action = f"Benchmark speculation on prompts like {real}, and on the model that you serve."
    elif set(verdicts.values()) == {"fair"}:
        answer = Point("No:", f"{words.quoted(by_set)} can stand in for {real}.", "fair")
        action = f"Go on benchmarking with {words.quoted(by_set)}."
    else:
        answer = Point(
            "This run can't tell.",
            f"No set clearly differs from {real}, but the intervals leave room for a bias.",
            "unresolved",
        )
        action = "To settle it, give it more --minutes, or more prompts."
    is_all_unresolved = set(verdicts.values()) == {"unresolved"}  # which the answer has said
    findings = [] if is_all_unresolved else [finding(rows, figure) for rows in by_set.values()]
    return [Headline(words.PROMPTS_QUESTION, answer, [action], [*findings, *shown])]
