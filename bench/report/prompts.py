"""The section on what the prompts did to the answer, and the verdict on each stand-in."""

import math
from functools import partial

from matplotlib.figure import Figure

from bench.analysis.bootstrap import Estimate
from bench.analysis.compare import HIT_RATE_TOLERANCE, TOKENS_PER_STEP_TOLERANCE, Comparison, Gap
from bench.analysis.curves import REFERENCE_LENGTH, TextCell, by_category
from bench.analysis.findings import Findings
from bench.report import style, words
from bench.report.document import Column, Element, Heading, Plot, Point, Table, show_estimate

_MEASURES = {"optimistic": "hit rate", "lookup": "lookup's tokens per step", "draft": "the draft's tokens per step"}


def _gap_size(gap: Gap) -> str:
    return show_estimate(gap.estimate, "{:+z.2f}" if gap.strategy == "optimistic" else words.TIMES)


def judgement(comparison: Comparison) -> str:
    """Follows the stand-in's name."""
    if comparison.judgement == "fair":
        return (
            f"is a fair stand-in for {comparison.real}: at every rung, hit rates are within {HIT_RATE_TOLERANCE} "
            f"and tokens per step within {TOKENS_PER_STEP_TOLERANCE - 1:.0%}."
        )
    if comparison.judgement == "unresolved":
        return (
            f"is unresolved as a stand-in for {comparison.real}: no clear bias, but the intervals leave room for one."
        )
    parts = []
    for direction in ("overstates", "understates"):
        gaps = [gap for gap in comparison.gaps if gap.judgement == direction]
        largest = {gap.strategy: gap for gap in sorted(gaps, key=lambda gap: gap.size)}
        sizes = [
            f"{_MEASURES[name]} {_gap_size(largest[name])} at T = {largest[name].temperature:g}"
            for name in _MEASURES
            if name in largest
        ]
        if sizes:
            parts.append(f"{direction} speculation on {comparison.real}: {words.listed(sizes)}")
    return "; and ".join(parts) + "."


def verdict(findings: Findings) -> list[Element]:
    return [Point(comparison.stand_in, judgement(comparison)) for comparison in findings.comparisons]


def _draw(findings: Findings, figure: Figure) -> None:
    hits, steps = figure.subplots(1, 2)
    for name in dict.fromkeys(cell.prompt_set for cell in findings.texts):
        cells = [cell for cell in findings.texts if cell.prompt_set == name]
        rungs, colour = [cell.temperature for cell in cells], style.set_colour(name, list(findings.run.sets))
        line = "-" if findings.is_realistic(name) else "--"
        style.band(
            hits, rungs, [Estimate.of(c.hit_rate) for c in cells], colour, linestyle=line, label=style.label(name)
        )
        style.band(steps, rungs, [Estimate.of(c.tokens_per_step("lookup")) for c in cells], colour, linestyle=line)
    hits.set(ylabel="Hit rate", ylim=(0, 1.02), title="Optimistic forward")
    steps.set(
        ylabel="Tokens per step",
        ylim=(0.9, REFERENCE_LENGTH + 1.2),
        title=f"Prompt lookup, drafts of {REFERENCE_LENGTH}",
    )
    for axes in (hits, steps):
        style.temperature_axis(axes, [cell.temperature for cell in findings.texts])
    style.legend_below(figure)


def sets_table(findings: Findings) -> Table:
    columns = [Column(name) for name in ("Prompt set", "Origin", "Mode", "Prompts")]
    columns += [
        Column("Median tokens", "{:g}"),
        Column("Distinct words", words.RATE),
        Column("Compressibility", words.RATE),
    ]
    rows = [
        [
            *(name, facts["origin"], "chat" if facts["chat"] else "raw", facts["prompts"], facts["median_tokens"]),
            *(facts["distinct_word_ratio"], facts["compressibility"]),
        ]
        for name, facts in findings.run.sets.items()
    ]
    return Table("prompt-sets", "The prompts", columns, rows)


_TEXT_COLUMNS = [
    *(Column("Prompt set"), words.TEMPERATURE, Column("Answers"), Column("Hit rate", words.RATE)),
    *(Column("Lookup acceptance", words.RATE), Column("Lookup tokens per step", words.RATE)),
    *(Column("Entropy, bits", "{:.1f}"), Column("Repetition", words.RATE), Column("Copied", words.RATE)),
]


def _text_row(cell: TextCell) -> list[object]:
    estimates = map(Estimate.of, (cell.hit_rate, cell.acceptance("lookup"), cell.tokens_per_step("lookup")))
    means = (float(cell.mean(name, math.inf)[0]) for name in ("entropy_bits", "repetition", "copied"))
    return [cell.prompt_set, cell.temperature, len(cell.blocks), *estimates, *means]


def texts_table(findings: Findings) -> Table:
    rows = [_text_row(cell) for cell in findings.texts]
    return Table("answers", "The answers, by temperature", _TEXT_COLUMNS, rows, findings.command == "compare")


def categories_table(findings: Findings) -> Table:
    cells = [(name, own) for cell in findings.texts for name, own in by_category(cell).items()]
    cells.sort(key=lambda entry: (entry[1].prompt_set, entry[0]))
    rows = [[name, *_text_row(cell)] for name, cell in cells]
    return Table("categories", "The answers, by category", [Column("Category"), *_TEXT_COLUMNS], rows, False)


def gaps_table(findings: Findings) -> Table:
    columns = [
        Column("Stand-in"),
        Column("Real"),
        Column("Measure"),
        words.TEMPERATURE,
        Column("Gap", words.RATE),
        Column("Verdict"),
    ]
    kinds = {
        name: f"{measure}, {'difference' if name == 'optimistic' else 'ratio'}" for name, measure in _MEASURES.items()
    }
    rows = [
        [found.stand_in, found.real, kinds[gap.strategy], gap.temperature, gap.estimate, gap.judgement]
        for found in findings.comparisons
        for gap in found.gaps
    ]
    return Table("gaps", "Each stand-in against the real set", columns, rows, findings.command == "compare")


def _difference(estimate: Estimate) -> str:
    if estimate.is_bounded:
        return show_estimate(estimate, "{:+z.2f}")
    if estimate.low > 0 or estimate.high < 0:
        return f"{'higher' if estimate.low > 0 else 'lower'}, by more than the ladder shows"
    return "unresolved"


def crossovers_table(findings: Findings) -> Table:
    names = "Stand-in", "Real", "Comparison", "Stand-in's crossover", "Real crossover", "Difference", "They disagree at"
    rows = [
        [
            *(
                found.stand_in,
                found.real,
                words.contest(gap.real),
                words.crossover(gap.stand_in),
                words.crossover(gap.real),
            ),
            *(
                _difference(gap.crossover_difference),
                words.rungs(gap.disagreements) if gap.disagreements else "no rung",
            ),
        ]
        for found in findings.comparisons
        for gap in found.timed
    ]
    return Table("crossover-gaps", "Crossovers, set against set", [Column(name) for name in names], rows)


def section(findings: Findings) -> list[Element]:
    if not findings.texts:
        return []
    study = findings.texts[0].study
    return [
        Heading("What the prompts did to the answer"),
        "Speculation gains only as far as the answer is predictable, and the prompt decides that. The figures here "
        f"need no clock. They come from answers of up to {study.max_new_tokens} tokens by {words.short(study.model)}, "
        f"with {words.filters(study.sampling)}. Synthetic sets are dashed.",
        Plot("prompt-sets", "How predictable is the answer to each prompt set?", partial(_draw, findings), (9.5, 4.4)),
        *(sets_table(findings), crossovers_table(findings), texts_table(findings)),
        *(gaps_table(findings), categories_table(findings)),
    ]
