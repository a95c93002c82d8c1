"""Put one run's findings in order: for the terminal, as JSON, and as a page with its appendix."""

import json
from pathlib import Path
from typing import Any

from bench.experiments.speculation.selfcheck import section as selfcheck
from bench.render import as_json, words, write
from bench.render.document import APPENDIX, Element, Findings, Heading, Headline, Link, Point, Table
from bench.report import conclusions, conditions, projection
from bench.report.replies import overview, what_next
from bench.report.replies import replies as local_replies
from bench.runs.run import Run, once
from bench.stats.estimates import public
from bench.studies import estimates, sections


@once
def findings(run: Run) -> Findings:
    parts = [section.findings(run) for section in (projection, *sections(), selfcheck)]
    return sum([*parts, Findings(details=conclusions.section(run))], Findings(cautions=conditions.cautions(run)))


def replies(run: Run) -> list[Headline]:
    found = [*local_replies(run), *findings(run).headlines]
    return sorted(found, key=lambda headline: headline.question != words.SAMPLER_QUESTION)


def _holds_for(run: Run) -> Point:
    return next(iter(findings(run).holds_for), None) or conditions.holds_for(run)


def _is_whole(run: Run) -> bool:
    return len(replies(run)) == len(words.QUESTIONS)


def _answers(run: Run) -> list[Element]:
    """A run that answers all three questions leaves the findings in full to its appendix."""
    found, elements = findings(run), list[Element](conditions.partial_run(run))
    # The table and the figure follow the first two questions, or else the only one.
    shown_after = replies(run)[-2:][:1] if _is_whole(run) else replies(run)[:1]
    for reply in replies(run):
        elements += [Heading(reply.question), reply.answer, *reply.shown]
        elements += overview.elements(run) if reply in shown_after else []
    if not _is_whole(run) and (found.verdict or not (found.advice or replies(run))):
        elements.append(Heading("The findings in full" if replies(run) else "Verdict"))
        elements += found.verdict or ["Nothing was measured that gives a verdict."]
    if actions := [*(own for reply in replies(run) for own in reply.actions), *found.advice, *what_next(run)]:
        elements += [Heading("What to do"), *actions]
    return [*elements, *found.overview]


def for_terminal(run: Run) -> list[Element]:
    cautions = findings(run).cautions
    return [*_answers(run), *([Heading("Warnings"), *cautions] if cautions else ()), "", _holds_for(run)]


def _method(run: Run) -> list[Element]:
    return [
        Heading("Conditions and noise"),
        "Figures in brackets are 95% intervals. A speed-up is the baseline's total time over the candidate's. The "
        "noise floor is how far the baseline differs from itself, and nothing inside it is called a win or a loss.",
        *findings(run).checks,
        *conditions.how_to_repeat(run),
    ]


def primer(run: Run) -> list[Element]:
    found = findings(run)
    elements = [Heading(f"decoder-bench: run {run.name}", 1), *_answers(run), Heading("Before you rely on it")]
    elements += [_holds_for(run), *(list[Element](found.cautions) or ["There are no warnings."])]
    if replies(run):
        return [
            *elements,
            Link("The appendix has every figure, its check against the clock, and the conditions.", APPENDIX),
        ]
    return [*elements, *found.details, *_method(run)]


def appendix(run: Run) -> list[Element]:
    if not replies(run):
        return []
    in_full = [Heading("The findings in full"), *findings(run).verdict] if _is_whole(run) else []
    return [Heading(f"Appendix to run {run.name}", 1), *in_full, *findings(run).details, *_method(run)]


def tables(run: Run) -> list[Table]:
    return [own for own in (*primer(run), *appendix(run)) if isinstance(own, Table) and own.rows]


def write_pages(run: Run, folder: Path) -> None:
    write.write_report(primer(run), folder, appendix(run))


def as_data(run: Run) -> dict[str, Any]:
    found = findings(run)
    return {
        "run": run.name,
        "replies": [
            {"question": r.question, "answer": str(r.answer), "action": " ".join(r.actions)} for r in replies(run)
        ],
        "summary": [str(element) for element in (*found.verdict, *found.advice) if isinstance(element, Point)],
        "holds_for": _holds_for(run).text,
        "warnings": [str(point) for point in found.cautions],
        "warning_codes": [point.code for point in found.cautions],
        **found.data,
        "estimates": json.loads(public(estimates(run)).to_json(orient="records", double_precision=15)),
        "tables": {table.name: as_json.records(table) for table in tables(run)},
    }
