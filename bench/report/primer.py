"""Put one run's findings in order: for the terminal, as JSON, and as a whole report."""

from typing import Any

from bench.experiments.speculation.selfcheck import section as selfcheck
from bench.experiments.table import sections
from bench.render import as_json, words
from bench.render.document import Element, Findings, Heading, Point, Table
from bench.report import conclusions, conditions, projection
from bench.report.replies import QUESTIONS, replies, what_next
from bench.runs.run import Run, once


@once
def findings(run: Run) -> Findings:
    parts = [section.findings(run) for section in (projection, *sections(), selfcheck)]
    return sum([*parts, Findings(details=conclusions.section(run))], Findings(cautions=conditions.cautions(run)))


def _holds_for(run: Run) -> Point:
    return next(iter(findings(run).holds_for), None) or conditions.holds_for(run)


def _summary(run: Run) -> list[Element]:
    found, elements = findings(run), list[Element]()
    if found.verdict or not (found.advice or replies(run)):
        heading = Heading("The findings in full" if replies(run) else "Verdict")
        elements += [heading, *(found.verdict or ["Nothing was measured that gives a verdict."])]
    return [*elements, *([Heading("Advice"), *found.advice] if found.advice else ())]


def for_terminal(run: Run) -> list[Element]:
    """A run that answers all three questions leaves the rest to its report."""
    found, is_whole = findings(run), len(replies(run)) == len(QUESTIONS)
    return [
        *conditions.partial_run(run),
        *replies(run),
        *([] if is_whole else [*_summary(run), *found.overview]),
        *([Heading("Warnings"), *found.cautions] if found.cautions else ()),
        "",
        _holds_for(run),
        *what_next(run),
    ]


def as_data(run: Run) -> dict[str, Any]:
    found = findings(run)
    return {
        "run": run.name,
        "replies": [{"question": r.question, "answer": str(r.answer), "action": r.action} for r in replies(run)],
        "summary": [str(element) for element in (*found.verdict, *found.advice) if isinstance(element, Point)],
        "holds_for": _holds_for(run).text,
        "warnings": [str(point) for point in found.cautions],
        **found.data,
        "tables": {e.name: as_json.records(e) for e in primer(run) if isinstance(e, Table) and e.rows},
    }


def primer(run: Run) -> list[Element]:
    found = findings(run)
    elements: list[Element] = [Heading(f"decoder-bench: run {run.name}", 1), *conditions.partial_run(run)]
    elements += [*replies(run), *([] if replies(run) else _summary(run)), _holds_for(run)]
    if found.cautions:
        count = words.counted(len(found.cautions), "warning")
        elements.append(Point("Before you rely on it,", f"read the {count} in the last section."))
    return [
        *elements,
        *([*what_next(run), *_summary(run)] if replies(run) else ()),
        *found.overview,
        *found.details,
        Heading("Conditions, noise and warnings"),
        "Figures in brackets are 95% intervals, from resampling (prompt, seed) pairs. A speed-up is the baseline's "
        "total time over the candidate's. The noise floor is how far plain decoding differs from itself. It shrinks "
        "with the square root of a cell's pairs, and nothing inside it is called a win or a loss.",
        *(list[Element](found.cautions) or ["There are no warnings."]),
        *found.checks,
        *conditions.how_to_repeat(run),
    ]
