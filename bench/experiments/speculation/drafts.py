"""The section on prompt lookup and draft models."""

from collections.abc import Callable, Iterator
from functools import partial

import pandas as pd

from bench.experiments.speculation import plots, wording
from bench.experiments.speculation.analyse import Curve, Rung, drafting
from bench.experiments.speculation.pairs import speedup_samples
from bench.experiments.speculation.spec import TimedBlock
from bench.lab.records import by_category
from bench.render import style, words
from bench.render.document import Column, Element, Heading, Plot, Point, Table
from bench.runs.resampler import Resampler
from bench.runs.run import Run, grouped
from bench.stats.bootstrap import Estimate, Samples

ANSWER_BANDS = (0, 16, 32, 64, 128)  # where each band of the answer starts

Tried = dict[int, tuple[int, int]]  # at each position: the tokens accepted, and those tried


def _totals(rows: list[tuple[int, int, int]]) -> Tried:
    totals = pd.DataFrame(rows, columns=["position", "accepted", "tried"]).groupby("position").sum()
    return {position: (accepted, tried) for position, accepted, tried in totals.itertuples()}


def by_draft_position(blocks: list[TimedBlock], arm: str) -> Tried:
    """A token counts as tried only if all before it were accepted."""
    drafts = [draft[1:] for block in blocks for draft in block.arms[arm].drafts]
    return _totals(
        [(n + 1, n < accepted, 1) for drafted, accepted in drafts for n in range(min(drafted, accepted + 1))]
    )


def by_answer_position(blocks: list[TimedBlock], arm: str) -> Tried:
    drafts = [draft for block in blocks for draft in block.arms[arm].drafts]
    return _totals([(max(band for band in ANSWER_BANDS if band <= at), good, tried) for at, tried, good in drafts])


def groups(run: Run) -> list[list[Curve]]:
    return list(grouped(drafting(run), lambda curve: (curve.study.name, curve.candidate)).values())


def _outcome(curve: Curve, rung: Rung) -> list[object]:
    return [None, "many answers loop"] if rung.loops else [rung.speedup, curve.verdict_at(rung)]


def summary(run: Run) -> Table:
    rows = [
        [wording.strategy(c), wording.model(c), c.prompt_set, rung.temperature, *_outcome(c, rung)]
        for c in drafting(run)
        for rung in c.rungs
    ]
    names = [
        Column("strategy", "Strategy"),
        words.MODEL,
        words.PROMPT_SET,
        words.TEMPERATURE,
        words.SPEEDUP,
        words.VERDICT,
    ]
    return Table("drafts", "Drafts against plain decoding, on whole answers", names, rows)


def plot(run: Run) -> list[Element]:
    if not (ladders := [curves for curves in groups(run) if len(curves[0].rungs) > 1]):
        return []
    return [
        Plot("drafts", "When do drafts pay?", partial(plots.draw_groups, run, ladders), style.grid_inches(len(ladders)))
    ]


def verdict(run: Run) -> list[Element]:
    points: list[Element] = []
    for curves in groups(run):
        lead = f"On {wording.model(curves[0])}, {wording.strategy(curves[0])}"
        cells = [(rung.speedup.value, curve, rung) for curve in curves for rung in curve.rungs if not rung.loops]
        ends = [choose(cells, key=lambda cell: cell[0]) for choose in (min, max)] if cells else []
        said = dict.fromkeys(f"{words.times(r.speedup)} on {c.prompt_set} at T = {r.temperature:g}" for _, c, r in ends)
        text = f"gives {'from ' * (len(said) > 1)}{' to '.join(said)}." if said else "met only answers that often loop."
        if fading := [f"On {c.prompt_set}: {wording.fades(c)}." for c in curves if len(c.rungs) > 1]:
            text += f" At what temperature does its gain fall under 3%? {' '.join(fading)}"
        points.append(Point(lead, text))
    return points


_CELL = [
    Column("strategy", "Strategy"),
    Column("model", "Model"),
    Column("prompt_set", "Prompt set"),
    words.TEMPERATURE,
]


def _cell(curve: Curve, temperature: float) -> list[object]:
    return [curve.arm.strategy, words.short(curve.study.model), curve.prompt_set, temperature]


def _counts_table(run: Run) -> Table:
    names = [*_CELL, words.PAIRS, Column("acceptance", "Acceptance", words.RATE)]
    names += [Column("tokens_per_step", "Tokens per step", words.RATE), Column("cut_off", "Cut off")]
    rows = []
    for curve in drafting(run):
        for rung in curve.checks:
            arms = [block.arms[curve.candidate] for block in rung.blocks]
            per_step = sum(arm.tokens - 1 for arm in arms) / max(1, sum(arm.steps for arm in arms))
            rates = curve.rate(rung, "accepted", "drafted").value, per_step
            rows.append([*_cell(curve, rung.temperature), len(arms), *rates, sum(arm.cut_off for arm in arms)])
    return Table("draft-counts", "What was drafted in the timed pairs", names, rows, False)


def _position_table(run: Run, where: str, by_position: Callable[[list[TimedBlock], str], Tried]) -> Table:
    names = [
        *_CELL,
        Column("position", f"Position in the {where}"),
        Column("accepted", "Accepted"),
        Column("tried", "Tried"),
        Column("acceptance", "Acceptance"),
    ]
    rows = [
        [*_cell(curve, rung.temperature), place, good, tried, good / tried]
        for curve in drafting(run)
        for rung in curve.checks
        for place, (good, tried) in by_position(rung.blocks, curve.candidate).items()
    ]
    return Table(f"acceptance-in-{where}", f"Acceptance by position in the {where}", names, rows, False)


def _by_category(curve: Curve, rung: Rung) -> Iterator[tuple[str, int, Samples]]:
    if curve.estimator and rung.answers:
        yield from ((name, len(own), curve.estimator.speedup(own)) for name, own in by_category(rung.answers).items())
        return
    for name, blocks in by_category(rung.blocks).items():
        yield name, len(blocks), speedup_samples(Resampler(blocks, name), blocks, curve.candidate, curve.baseline)


def _category_table(run: Run) -> Table:
    rows = [
        [*_cell(curve, rung.temperature), category, count, Estimate.of(samples)]
        for curve in drafting(run)
        for rung in curve.rungs
        for category, count, samples in _by_category(curve, rung)
    ]
    names = [*_CELL, Column("category", "Category"), Column("answers", "Answers"), words.SPEEDUP]
    return Table("drafts-by-category", "Speed-up by category", names, rows, False)


def section(run: Run) -> list[Element]:
    if not drafting(run):
        return []
    rows = [[*wording.named(c), wording.crossover(c), wording.fades(c)] for c in drafting(run) if len(c.rungs) > 1]
    names = [*wording.CURVE, Column("crossover", "Stops paying"), Column("fades", "Gain under 3% from")]
    return [
        Heading("Drafts"),
        "A drafter guesses several tokens, and the model checks them all in one step. Each is compared with plain "
        "decoding on the same sampler and threads. Acceptance is tokens accepted over tokens drafted. By position in "
        "the draft, it counts only drafts that got that far.",
        Table("draft-crossovers", "Where the gain ends", names, rows),
        _counts_table(run),
        _position_table(run, "draft", by_draft_position),
        _position_table(run, "answer", by_answer_position),
        _category_table(run),
    ]
