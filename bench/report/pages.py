"""Put one run's findings in order: for the terminal, as JSON, and as a page with its appendix."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench.render import as_json, words, write
from bench.render.document import APPENDIX, Code, Element, Findings, Heading, Link, Point, Table
from bench.render.tables import whole
from bench.report import conditions
from bench.runs.run import Run, once
from bench.studies import estimates, sections


@once
def findings(run: Run) -> Findings:
    return sum((section.findings(run) for section in sections(run)), Findings(cautions=conditions.cautions(run)))


def _holds_for(run: Run) -> Point:
    return next(iter(findings(run).holds_for), None) or conditions.holds_for(run)


def _answers_all_three(found: Findings) -> bool:
    """Then its other findings are left to the appendix."""
    return {headline.question for headline in found.headlines} == {*words.QUESTIONS}


def _answers(run: Run) -> Iterator[Element]:
    found = findings(run)
    yield from conditions.partial_run(run)
    for headline in found.headlines:
        yield from (Heading(headline.question), headline.answer)
        if len(headline.actions) > 2:
            yield Heading("What to do", 3)
            yield from headline.actions
            yield from [Heading("The figures", 3)] if headline.shown else ()
        elif headline.actions:
            yield Point("What to do:", " ".join(headline.actions))
        yield from headline.shown
    if not _answers_all_three(found) and (found.verdict or not (found.advice or found.headlines)):
        yield Heading("Other findings" if found.headlines else "Findings")
        yield from found.verdict or ["Nothing was measured that gives a finding."]
    if found.advice:
        yield from (Heading("Next steps" if found.headlines else "What to do"), *found.advice)
    yield from found.overview
    if found.headlines and run.conditions.models:
        yield Heading("If you serve with vLLM or llama-server")
        yield "These figures don't carry over, since their samplers, drafters and costs differ."
        yield "To measure your server, give this a log of its requests, with one request's JSON body on each line:"
        yield Code(words.TUNE)


def for_terminal(run: Run) -> list[Element]:
    return [*_answers(run), Heading("Before you rely on it"), _holds_for(run), *findings(run).cautions]


def first_page(run: Run) -> list[Element]:
    answers = [*_answers(run)]
    return [
        Heading(f"decoder-bench: run {run.name}", 1),
        conditions.legend(run, answers),
        *answers,
        Heading("Before you rely on it"),
        _holds_for(run),
        *(list[Element](findings(run).cautions) or ["There are no warnings."]),
        Link("The appendix has every figure, its checks, and the run's conditions.", APPENDIX),
    ]


def appendix(run: Run) -> list[Element]:
    found = findings(run)
    return [
        Heading(f"Appendix to run {run.name}", 1),
        *([Heading("Other findings"), *found.verdict] if _answers_all_three(found) and found.verdict else ()),
        *found.details,
        Heading("Checks and conditions"),
        "A speed-up is the baseline's total time over the candidate's. The noise floor is how far the baseline "
        "differs from itself when it is timed twice, and nothing inside it is called a win or a loss.",
        *found.checks,
        "estimates.csv, beside this page, has every figure of this report in one table.",
        *conditions.how_to_repeat(run),
    ]


def tables(run: Run) -> list[Table]:
    return [element for element in (*first_page(run), *appendix(run)) if isinstance(element, Table) and element.rows]


def write_pages(run: Run, folder: Path) -> None:
    write.write_report(first_page(run), folder, appendix(run), whole(estimates(run)))


def as_data(run: Run) -> dict[str, Any]:
    found = findings(run)
    points = [*(headline.answer for headline in found.headlines), *found.verdict, *found.advice]
    return {
        "run": run.name,
        "replies": [
            {"question": h.question, "answer": str(h.answer), "action": " ".join(h.actions), "code": h.answer.code}
            for h in found.headlines
        ],
        "summary": [str(point) for point in points if isinstance(point, Point)],
        "holds_for": _holds_for(run).text,
        "warnings": [str(point) for point in found.cautions],
        "warning_codes": [point.code for point in found.cautions],
        **found.data,
        "estimates": as_json.records(whole(estimates(run))),
        "tables": {table.name: as_json.records(table) for table in tables(run)},
    }
