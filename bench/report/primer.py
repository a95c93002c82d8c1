"""Put one run's report in order."""

from bench.analysis.findings import Findings
from bench.report import advice, conclusions, conditions, costs, drafts, optimistic, peers, prompts
from bench.report.cautions import cautions, partial_run
from bench.report.document import Element, Heading, Point


def summary(findings: Findings) -> list[Element]:
    """The first screen, which the terminal shows too."""
    verdict: list[Element] = [*partial_run(findings.run)]
    if findings.command == "advise":
        return [Heading("Advice"), *verdict, *advice.served_advice(findings), advice.holds_for(findings)]
    if findings.command == "selfcheck":
        return [Heading("Verdict"), *verdict, conditions.selfcheck_table(findings), advice.holds_for(findings)]
    for part in (costs, optimistic, drafts, prompts, peers):
        verdict += part.verdict(findings)
    elements = [Heading("Verdict"), *(verdict or ["Nothing was measured that gives a verdict."])]
    if advised := advice.general_advice(findings):
        elements += [Heading("Advice"), *advised]
    return [*elements, advice.holds_for(findings)]


def primer(findings: Findings) -> list[Element]:
    elements: list[Element] = [Heading(f"Picking a token: run {findings.run.name}", 1), *summary(findings)]
    if warnings := cautions(findings):
        count = "one warning" if len(warnings) == 1 else f"{len(warnings)} warnings"
        elements.append(Point("Before you rely on it,", f"read the {count} in the last section."))
    elements.append(advice.gates_table(findings))
    for part in (costs, optimistic, prompts, drafts, peers, conclusions, conditions):
        elements += part.section(findings)
    return elements
