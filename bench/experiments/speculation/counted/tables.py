"""The tables of prompts, answers and gaps. Each has rows for one model or for several."""

import math
from collections.abc import Sequence
from dataclasses import replace

from bench.engines.local.strategies import scored_drafters
from bench.experiments.speculation import wording
from bench.experiments.speculation.counted.analyse import REFERENCE_LENGTH, TextCell
from bench.experiments.speculation.counted.compare import Comparison
from bench.experiments.speculation.counted.verdicts import measure_of
from bench.lab.records import by_category
from bench.render import words
from bench.render.document import Column, Table
from bench.runs.resampler import Resampler
from bench.runs.run import Run
from bench.stats.bootstrap import Estimate, show_estimate

COPYING = scored_drafters(has_draft_model=False)[0]  # every answer is scored for it
_TEXT_COLUMNS = [
    *[
        words.MODEL,
        words.PROMPT_SET,
        words.TEMPERATURE,
        Column("answers", "Answers"),
        Column("hit_rate", "Hit rate", words.RATE),
    ],
    *(
        Column("lookup_acceptance", "Lookup acceptance", words.RATE),
        Column("lookup_tokens_per_step", "Lookup tokens per step", words.RATE),
    ),
    *(
        Column("entropy_bits", "Entropy, bits", "{:.1f}"),
        Column("repetition", "Repetition", words.RATE),
        Column("copied", "Copied", words.RATE),
    ),
]


def tokens_per_step(cell: TextCell) -> Estimate:
    return Estimate.of(cell.tokens_per_step(COPYING)).within(1, REFERENCE_LENGTH + 1)


def sets(run: Run) -> Table:
    names = [
        words.PROMPT_SET,
        Column("origin", "Origin"),
        Column("mode", "Mode"),
        Column("prompts", "Prompts"),
        Column("median_tokens", "Median tokens", "{:g}"),
    ]
    names += [
        Column("distinct_words", "Distinct words", words.RATE),
        Column("compressibility", "Compressibility", words.RATE),
    ]
    rows = [
        [
            *(name, facts.origin, "chat" if facts.chat else "raw", facts.prompts, facts.median_tokens),
            *(facts.distinct_word_ratio, facts.compressibility),
        ]
        for name, facts in run.sets.items()
    ]
    return Table("prompt-sets", "The prompts", names, rows)


def _text_row(cell: TextCell) -> list[object]:
    estimates = Estimate.of(cell.hit_rate), Estimate.of(cell.acceptance(COPYING)), tokens_per_step(cell)
    means = (float(cell.mean(name, math.inf)[0]) for name in ("entropy_bits", "repetition", "copied"))
    return [words.short(cell.study.model), cell.prompt_set, cell.temperature, len(cell.blocks), *estimates, *means]


def answers(cells: Sequence[TextCell]) -> Table:
    return Table("answers", "The answers, by temperature", _TEXT_COLUMNS, [_text_row(cell) for cell in cells], False)


def categories(cells: Sequence[TextCell]) -> Table:
    parts = [
        (name, replace(cell, blocks=own, resampler=Resampler(own, name)))
        for cell in cells
        for name, own in by_category(cell.blocks).items()
    ]
    parts.sort(key=lambda entry: (entry[1].study.model, entry[1].prompt_set, entry[0]))
    rows = [[name, *_text_row(cell)] for name, cell in parts]
    return Table(
        "categories", "The answers, by category", [Column("category", "Category"), *_TEXT_COLUMNS], rows, False
    )


def _named(found: Comparison) -> tuple[str, str, str]:
    return words.short(found.model), found.stand_in, found.real


def gaps(comparisons: Sequence[Comparison]) -> Table:
    names = [
        words.MODEL,
        Column("stand_in", "Stand-in"),
        Column("real", "Real"),
        Column("measure", "Measure"),
        words.TEMPERATURE,
        Column("gap", "Gap", words.RATE),
        words.VERDICT,
    ]
    rows = [
        [
            *_named(found),
            f"{measure_of(gap.strategy)}, {'difference' if gap.strategy == 'optimistic' else 'ratio'}",
            gap.temperature,
            gap.estimate,
            gap.judgement,
        ]
        for found in comparisons
        for gap in found.gaps
    ]
    return Table("gaps", "Each stand-in against the real set", names, rows, False)


def _difference(estimate: Estimate) -> str:
    if estimate.is_bounded:
        return show_estimate(estimate, "{:+z.2f}")
    if estimate.low > 0 or estimate.high < 0:
        return f"{'higher' if estimate.low > 0 else 'lower'}, by more than the ladder shows"
    return "unresolved"


def crossovers(comparisons: Sequence[Comparison]) -> Table:
    names = [
        words.MODEL,
        Column("stand_in", "Stand-in"),
        Column("real", "Real"),
        Column("comparison", "Comparison"),
        Column("stand_in_crossover", "Stand-in's crossover"),
        Column("real_crossover", "Real crossover"),
    ]
    rows = [
        [
            *(wording.model(gap.real), found.stand_in, found.real, wording.contest(gap.real)),
            *(wording.crossover(gap.stand_in), wording.crossover(gap.real), _difference(gap.crossover_difference)),
            words.temperatures(gap.disagreements) if gap.disagreements else "none",
        ]
        for found in comparisons
        for gap in found.timed
    ]
    return Table(
        "crossover-gaps",
        "Crossovers, set against set",
        [*names, Column("difference", "Difference"), Column("they_disagree_at", "They disagree at")],
        rows,
    )
