"""Warnings, each with its cause and what to do about it."""

from collections import defaultdict

from bench.analysis.curves import often_loops
from bench.analysis.findings import Findings
from bench.report import words
from bench.report.document import Element, Heading, Point
from bench.results.run import Block, Run


def _load(run: Run) -> list[Point]:
    timed = [block for block in run.blocks if "disturbed" in block]
    disturbed = [block for block in timed if block["disturbed"]]
    if not disturbed:
        return []
    return [
        Point(
            "Other load.",
            f"Other processes or the hypervisor took up to {max(block['foreign_cores'] for block in disturbed):.2f} "
            f"cores during {len(disturbed)} of {len(timed)} timed blocks, which are kept and flagged. That slows "
            "overlapped arms most, and the noise floor can't show it. Stop them and measure again.",
        )
    ]


def _loops(run: Run) -> list[Point]:
    cells: defaultdict[tuple[str, float], list[Block]] = defaultdict(list)
    for block in run.blocks:
        if "text" in block:
            cells[block["set"], block["temperature"]].append(block)
    looping: defaultdict[str, list[float]] = defaultdict(list)
    for (name, temperature), blocks in sorted(cells.items()):
        if often_loops(blocks):
            looping[name].append(temperature)
    if not looping:
        return []
    where = "; ".join(f"{name} at {words.rungs(temperatures)}" for name, temperatures in looping.items())
    return [
        Point(
            "Output loops.",
            f"At least a quarter of the answers mostly repeat themselves on {where}. Every kind of speculation wins "
            "on a loop, so discount those cells, or use a repetition penalty.",
        )
    ]


def _sets(findings: Findings) -> list[Point]:
    points = []
    for name, facts in findings.run.sets.items():
        if skipped := [f"{count} ({reason})" for reason, count in facts["skipped"].items()]:
            points.append(Point(f"Skipped in {name}:", f"{words.listed(skipped)}."))
        points += [Point(f"Note on {name}:", f"{note.rstrip('.')}.") for note in facts["notes"]]
        if facts["origin"] == "file" and facts["looks_synthetic"]:
            advice = "No gate is drawn from it, and other figures on it may mislead. Use prompts from real traffic."
            points.append(Point(f"{name} looks synthetic.", advice))
    measured = {curve.prompt_set for curve in findings.curves}
    if measured and not any(map(findings.is_realistic, measured)):
        points.append(
            Point(
                "Every timed set looks synthetic.", "Advice would rest on them alone. Add real prompts with --prompts."
            )
        )
    if findings.command == "compare":
        confounds = dict.fromkeys(text for comparison in findings.comparisons for text in comparison.confounds)
        points += [Point("Read the comparison with care.", text) for text in confounds]
    return points


def _modes(findings: Findings) -> list[Point]:
    models = findings.run.conditions["models"]
    waiting = dict.fromkeys(
        c.study.model for c in findings.curves if c.strategy == "cancel" and not models[c.study.model]["cancels"]
    )
    return [
        Point(
            '"cancel" waited.',
            f'{words.short(model)} can\'t stop a step on this device, so the mode in effect was "wait".',
        )
        for model in waiting
    ]


def _cut_off(findings: Findings) -> list[Point]:
    answers = [
        block["arms"][c.candidate]["cut_off"] for c in findings.drafting for rung in c.rungs for block in rung.blocks
    ]
    if 2 * sum(answers) <= len(answers):
        return []
    text = f"{sum(answers)} of {len(answers)} drafted answers reached the token limit."
    return [Point("Answers were cut off.", f"{text} Acceptance changes along an answer: raise --max-new-tokens.")]


def partial_run(run: Run) -> list[Point]:
    if run.header["finished"]:
        return []
    return [
        Point(
            "This run is partial.",
            f"It stopped after {len(run.blocks)} blocks. Repeat its command with the same --name to resume.",
        )
    ]


def warnings_section(findings: Findings) -> list[Element]:
    found = cautions(findings)
    return [Heading("Warnings"), *found] if found else []


def cautions(findings: Findings) -> list[Point]:
    return [*_load(findings.run), *_loops(findings.run), *_sets(findings), *_modes(findings), *_cut_off(findings)]
