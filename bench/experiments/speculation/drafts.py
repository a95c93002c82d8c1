"""The section on prompt lookup and draft models."""

from collections.abc import Callable
from functools import partial

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bench.experiments.speculation import wording
from bench.experiments.speculation.analyse import Curve, block_speedup, drafting, speedup_samples
from bench.experiments.speculation.spec import TimedBlock
from bench.lab.records import by_category, often_loops
from bench.printable import printable
from bench.render import style, words
from bench.render.document import Column, Element, Heading, Plot, Point, Table
from bench.runs.resampler import Resampler
from bench.runs.run import Run, grouped
from bench.stats.bootstrap import Estimate

ANSWER_BANDS = (0, 16, 32, 64, 128)  # where each band of the answer starts
_LEAST_PLOTTED = 10  # drafted tokens behind a point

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


def _groups(run: Run) -> list[list[Curve]]:
    return list(grouped(drafting(run), lambda curve: (curve.study.name, curve.candidate)).values())


def title(curve: Curve) -> str:
    model, way = words.short(curve.study.model), curve.arm.way
    if way.needs_draft_model:
        return f"{words.short(str(curve.study.draft_model))} drafting for {model}"
    return f"{way.label.capitalize()} on {model}"


def verdict(run: Run) -> list[Element]:
    points: list[Element] = []
    for curves in _groups(run):
        cells = [(curve, rung) for curve in curves for rung in curve.rungs]
        cells.sort(key=lambda cell: cell[1].speedup.value)
        best, worst = (
            f"{words.times(rung.speedup)} on {curve.prompt_set} at T = {rung.temperature:g}"
            + (", where the output loops" if often_loops(rung.blocks) else "")
            for curve, rung in (cells[-1], cells[0])
        )
        text = f"gives at best {best}, and at worst {worst}."
        if fading := [f"On {c.prompt_set}: {wording.fades(c)}." for c in curves if len(c.rungs) > 1]:
            text += f" At what temperature does its gain fall under 3%? {' '.join(fading)}"
        points.append(Point(title(curves[0]), text if len(cells) > 1 else f"gives {best}: {cells[0][1].verdict}."))
    return points


def _draw(run: Run, figure: Figure) -> None:
    groups = _groups(run)
    for row, curves in zip(figure.subfigures(len(groups), 1, squeeze=False)[:, 0], groups, strict=True):
        speed, in_draft, in_answer = row.subplots(1, 3, width_ratios=(4, 3, 3))
        row.suptitle(printable(title(curves[0])), fontsize=10.5)
        for curve in curves:
            colour = style.set_colour(curve.prompt_set, list(run.sets))
            style.band(
                speed, curve.temperatures, [r.speedup for r in curve.rungs], colour, label=style.label(curve.prompt_set)
            )
            for axes, by_position in ((in_draft, by_draft_position), (in_answer, by_answer_position)):
                counts = by_position(curve.pooled.blocks, curve.candidate).items()
                rates = {place: good / tried for place, (good, tried) in counts if tried >= _LEAST_PLOTTED}
                places = [ANSWER_BANDS.index(place) for place in rates] if axes is in_answer else list(rates)
                axes.plot(places, list(rates.values()), marker="o", color=colour)
        speed.axhline(1, color="black", linewidth=0.8)
        speed.set_ylabel("Speed-up, ×")
        style.temperature_axis(speed, [rung for curve in curves for rung in curve.temperatures])
        in_draft.set(xlabel="Position in the draft", ylabel="Acceptance, all temperatures", ylim=(0, 1.03))
        in_draft.set_xlim(0.5, max(4.5, in_draft.get_xlim()[1]))
        in_draft.xaxis.set_major_locator(MaxNLocator(8, integer=True))
        in_answer.set(xlabel="Tokens into the answer", ylabel="Acceptance, all temperatures", ylim=(0, 1.03))
        in_answer.set_xticks(range(len(ANSWER_BANDS)), [f"{start}+" for start in ANSWER_BANDS])
    style.legend_below(figure, 5)


_CELL = [
    Column("strategy", "Strategy"),
    Column("model", "Model"),
    Column("prompt_set", "Prompt set"),
    words.TEMPERATURE,
]


def _cell(curve: Curve, temperature: float) -> list[object]:
    return [curve.arm.strategy, words.short(curve.study.model), curve.prompt_set, temperature]


def _table(run: Run) -> Table:
    names = [
        *_CELL,
        words.PAIRS,
        words.SPEEDUP,
        Column("noise_floor", "Noise floor", "±{:.1%}"),
        Column("verdict", "Verdict"),
    ]
    names += [Column(name, name, words.RATE) for name in ("Acceptance", "Tokens per step")]
    names += [Column(name, name, words.TIMES) for name in ("Worst prompt", "Best prompt")]
    rows = []
    for curve in drafting(run):
        for rung in curve.rungs:
            arms = [block.arms[curve.candidate] for block in rung.blocks]
            speedups = [block_speedup(block, curve.candidate, curve.baseline) for block in rung.blocks]
            per_step = sum(arm.tokens - 1 for arm in arms) / max(1, sum(arm.steps for arm in arms))
            row = [*_cell(curve, rung.temperature), len(rung.blocks), rung.speedup, rung.floor, rung.verdict]
            row += [curve.rate(rung, "accepted", "drafted").value, per_step, min(speedups), max(speedups)]
            rows.append([*row, sum(arm.cut_off for arm in arms)])
    return Table("drafts", "Drafts on whole answers", [*names, Column("cut_off", "Cut off")], rows)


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
        for rung in curve.rungs
        for place, (good, tried) in by_position(rung.blocks, curve.candidate).items()
    ]
    return Table(f"acceptance-in-{where}", f"Acceptance by position in the {where}", names, rows, False)


def _category_table(run: Run) -> Table:
    rows = []
    for curve in drafting(run):
        for rung in curve.rungs:
            for category, blocks in by_category(rung.blocks).items():
                samples = speedup_samples(Resampler(blocks, category), blocks, curve.candidate, curve.baseline)
                rows.append([*_cell(curve, rung.temperature), category, len(blocks), Estimate.of(samples)])
    names = [*_CELL, Column("category", "Category"), words.PAIRS, words.SPEEDUP]
    return Table("drafts-by-category", "Speed-up by category", names, rows, False)


def section(run: Run) -> list[Element]:
    if not drafting(run):
        return []
    rows = [
        [
            curve.arm.strategy,
            curve.prompt_set,
            wording.configuration(curve),
            wording.crossover(curve),
            wording.fades(curve),
        ]
        for curve in drafting(run)
    ]
    names = [
        Column("strategy", "Strategy"),
        words.PROMPT_SET,
        Column("configuration", "Configuration"),
        Column("crossover", "Crossover"),
        Column("gain_under_3_from", "Gain under 3% from"),
    ]
    inches = 9.5, 0.9 + 3.1 * len(_groups(run))
    return [
        Heading("Draft and lookup on the same axis"),
        "Both guess several tokens, and the model checks them all in one step. Prompt lookup copies what followed "
        "the same words earlier. A draft model is a smaller one that runs ahead. Each is compared with plain "
        "decoding on the same sampler and threads. Acceptance is tokens accepted over tokens drafted. By position in "
        "the draft, it counts only drafts that got that far. An answer is cut off if it reached the token limit "
        "before its end token.",
        Plot("drafts", "When do lookup and a draft model pay?", partial(_draw, run), inches),
        Table("draft-crossovers", "Where the gain ends", names, rows),
        _table(run),
        _position_table(run, "draft", by_draft_position),
        _position_table(run, "answer", by_answer_position),
        _category_table(run),
    ]
