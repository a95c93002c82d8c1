"""The section on prompt lookup and draft models."""

from collections.abc import Callable
from functools import partial

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bench.analysis.bootstrap import Estimate, Resampler
from bench.analysis.curves import often_loops
from bench.analysis.drafts import ANSWER_BANDS, by_answer_position, by_draft_position, summarise
from bench.analysis.findings import Findings
from bench.analysis.speedup import Curve, speedup_samples
from bench.printable import printable
from bench.report import style, words
from bench.report.document import Column, Element, Heading, Plot, Point, Table
from bench.results.run import Block

_LEAST_PLOTTED = 10  # drafted tokens behind a point

ByPosition = Callable[[list[Block], str], dict[int, tuple[int, int]]]


def _groups(findings: Findings) -> list[list[Curve]]:
    groups: dict[tuple[str, str], list[Curve]] = {}
    for curve in findings.drafting:
        groups.setdefault((curve.study.name, curve.candidate), []).append(curve)
    return list(groups.values())


def title(curve: Curve) -> str:
    model = words.short(curve.study.model)
    return (
        f"Prompt lookup on {model}"
        if curve.strategy == "lookup"
        else f"{words.short(str(curve.study.draft_model))} drafting for {model}"
    )


def verdict(findings: Findings) -> list[Element]:
    points: list[Element] = []
    for curves in _groups(findings):
        cells = [(curve, rung) for curve in curves for rung in curve.rungs]
        cells.sort(key=lambda cell: cell[1].speedup.value)
        counts = [sum(rung.verdict == verdict for _, rung in cells) for verdict in ("pays", "loses")]
        best, worst = (
            f"{words.times(rung.speedup)} on {curve.prompt_set} at T = {rung.temperature:g}"
            + (", where the output loops" if often_loops(rung.blocks) else "")
            for curve, rung in (cells[-1], cells[0])
        )
        text = f"pays in {counts[0]} of {len(cells)} cells and loses in {counts[1]}. Best: {best}. Worst: {worst}."
        points.append(Point(title(curves[0]), text if len(cells) > 1 else f"gives {best}: {cells[0][1].verdict}."))
    return points


def _draw(findings: Findings, figure: Figure) -> None:
    groups = _groups(findings)
    for row, curves in zip(figure.subfigures(len(groups), 1, squeeze=False)[:, 0], groups, strict=True):
        speed, in_draft, in_answer = row.subplots(1, 3, width_ratios=(4, 3, 3))
        row.suptitle(printable(title(curves[0])), fontsize=10.5)
        for curve in curves:
            colour = style.set_colour(curve.prompt_set, list(findings.run.sets))
            style.band(
                speed, curve.temperatures, [r.speedup for r in curve.rungs], colour, label=style.label(curve.prompt_set)
            )
            blocks = [block for rung in curve.rungs for block in rung.blocks]
            for axes, by_position in ((in_draft, by_draft_position), (in_answer, by_answer_position)):
                counts = by_position(blocks, curve.candidate).items()
                rates = {place: good / tried for place, (good, tried) in counts if tried >= _LEAST_PLOTTED}
                places = [ANSWER_BANDS.index(place) for place in rates] if axes is in_answer else list(rates)
                axes.plot(places, list(rates.values()), marker="o", color=colour)
        speed.axhline(1, color="black", linewidth=0.8)
        speed.set_ylabel("Speed-up, ×")
        style.fit_to_estimates(speed, [rung.speedup for curve in curves for rung in curve.rungs])
        style.temperature_axis(speed, [rung for curve in curves for rung in curve.temperatures])
        in_draft.set(xlabel="Position in the draft", ylabel="Acceptance, all temperatures", ylim=(0, 1.03))
        in_draft.set_xlim(0.5, max(4.5, in_draft.get_xlim()[1]))
        in_draft.xaxis.set_major_locator(MaxNLocator(8, integer=True))
        in_answer.set(xlabel="Tokens into the answer", ylabel="Acceptance, all temperatures", ylim=(0, 1.03))
        in_answer.set_xticks(range(len(ANSWER_BANDS)), [f"{start}+" for start in ANSWER_BANDS])
    style.legend_below(figure, 5)


_CELL = [Column("Strategy"), Column("Model"), Column("Prompt set"), words.TEMPERATURE]


def _cell(curve: Curve, temperature: float) -> list[object]:
    return [curve.strategy, words.short(curve.study.model), curve.prompt_set, temperature]


def _table(findings: Findings) -> Table:
    columns = [*_CELL, words.PAIRS, words.SPEEDUP, Column("Noise floor", "±{:.1%}"), Column("Verdict")]
    columns += [Column(name, words.RATE) for name in ("Acceptance", "Tokens per step")]
    columns += [Column(name, words.TIMES) for name in ("Worst prompt", "Best prompt")]
    rows = []
    for curve in findings.drafting:
        for rung in curve.rungs:
            summary = summarise(curve, rung)
            row = [*_cell(curve, rung.temperature), len(rung.blocks), rung.speedup, rung.floor, rung.verdict]
            rows.append(
                [*row, summary.acceptance.value, summary.tokens_per_step.value, *summary.spread, summary.cut_off]
            )
    return Table("drafts", "Drafts on whole answers", [*columns, Column("Cut off")], rows)


def _position_table(findings: Findings, where: str, by_position: ByPosition) -> Table:
    columns = [*_CELL, Column(f"Position in the {where}"), Column("Accepted"), Column("Tried"), Column("Acceptance")]
    rows = [
        [*_cell(curve, rung.temperature), place, good, tried, good / tried]
        for curve in findings.drafting
        for rung in curve.rungs
        for place, (good, tried) in by_position(rung.blocks, curve.candidate).items()
    ]
    return Table(f"acceptance-in-{where}", f"Acceptance by position in the {where}", columns, rows, False)


def _category_table(findings: Findings) -> Table:
    rows = []
    for curve in findings.drafting:
        for rung in curve.rungs:
            for category in sorted({block["category"] for block in rung.blocks if block["category"]}):
                blocks = [block for block in rung.blocks if block["category"] == category]
                samples = speedup_samples(Resampler(blocks, category), blocks, curve.candidate, curve.baseline)
                rows.append([*_cell(curve, rung.temperature), category, len(blocks), Estimate.of(samples)])
    columns = [*_CELL, Column("Category"), words.PAIRS, words.SPEEDUP]
    return Table("drafts-by-category", "Speed-up by category", columns, rows, False)


def section(findings: Findings) -> list[Element]:
    if not findings.drafting:
        return []
    crossovers = [
        [curve.strategy, curve.prompt_set, words.configuration(curve), words.crossover(curve)]
        for curve in findings.drafting
    ]
    inches = 9.5, 0.9 + 3.1 * len(_groups(findings))
    return [
        Heading("Draft and lookup on the same axis"),
        "Both guess several tokens, and the model checks them all in one step. Prompt lookup copies what followed "
        "the same words earlier. A draft model is a smaller one that runs ahead. Each is compared with plain "
        "decoding on the same sampler and threads. Acceptance is tokens accepted over tokens drafted. By position in "
        "the draft, it counts only drafts that got that far. An answer is cut off if it reached the token limit "
        "before its end token.",
        Plot("drafts", "When do lookup and a draft model pay?", partial(_draw, findings), inches),
        Table(
            "draft-crossovers",
            "Crossovers",
            [_CELL[0], _CELL[2], Column("Configuration"), Column("Crossover")],
            crossovers,
        ),
        _table(findings),
        _position_table(findings, "draft", by_draft_position),
        _position_table(findings, "answer", by_answer_position),
        _category_table(findings),
    ]
