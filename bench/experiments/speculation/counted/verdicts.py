"""The verdict on each stand-in, in words."""

from bench.engines.local.strategies import STRATEGIES
from bench.experiments.speculation.counted.compare import (
    Comparison,
    Gap,
    comparisons,
    disagreements,
)
from bench.render import words
from bench.render.document import Column, Element, Point, Table
from bench.runs.run import Run
from bench.stats.bootstrap import show_estimate
from bench.stats.stand_in import TOLERANCE


def measure_of(strategy: str) -> str:
    return "hit rate" if strategy == "optimistic" else f"{STRATEGIES[strategy].label}'s tokens per step"


def label_of(strategy: str) -> str:
    return "optimistic forward" if strategy == "optimistic" else STRATEGIES[strategy].label


def _gap_size(gap: Gap) -> str:
    return show_estimate(gap.estimate, "{:+z.2f}" if gap.strategy == "optimistic" else words.TIMES)


def judgement(comparison: Comparison) -> str:
    """Follows the stand-in's name."""
    real = comparison.real
    if comparison.judgement == "fair":
        return (
            f"is a fair stand-in for {real}: at every temperature, hit rates and tokens per step are within "
            f"{TOLERANCE - 1:.0%}."
        )
    fair = [label_of(name) for name, verdict in comparison.by_strategy.items() if verdict == "fair"]
    but = f" It is fair for {words.listed(fair)}." if fair else ""
    if comparison.judgement == "unresolved":
        is_short = any(gap.is_too_short for gap in comparison.gaps)
        why = "the answers are too short to tell" if is_short else "no clear bias, but the intervals leave room for one"
        return f"is unresolved as a stand-in for {real}: {why}.{but}"
    parts = []
    for direction in ("overstates", "understates"):
        gaps = [gap for gap in comparison.gaps if gap.judgement == direction]
        largest = {gap.strategy: gap for gap in sorted(gaps, key=lambda gap: gap.size)}
        sizes = [f"{measure_of(name)} {_gap_size(gap)} at T = {gap.temperature:g}" for name, gap in largest.items()]
        if sizes:
            parts.append(f"{direction} speculation on {real}: {words.listed(sizes)}")
    return f"{'; and '.join(parts)}.{but}"


def disagreement(run: Run) -> list[Point]:
    if not (sets := disagreements(run)):
        return []
    text = (
        f"They get different verdicts on {words.listed(list(sets))}, so none of them speaks for your model: "
        "pass your own with --model."
    )
    return [Point("The models disagree.", text)]


def points(run: Run) -> list[Element]:
    verdicts = [Point(f"On {words.short(c.model)}, {c.stand_in}", judgement(c)) for c in comparisons(run)]
    return [*disagreement(run), *verdicts]


def table(run: Run) -> Table:
    strategies = list(dict.fromkeys(name for found in comparisons(run) for name in found.by_strategy))
    rows = [[words.short(c.model), c.stand_in, *map(c.by_strategy.get, strategies)] for c in comparisons(run)]
    names = [
        words.MODEL,
        Column("stand_in", "Stand-in"),
        *(Column(name, label_of(name).capitalize()) for name in strategies),
    ]
    return Table("verdicts", "What each stand-in does to the gain", names, rows)
