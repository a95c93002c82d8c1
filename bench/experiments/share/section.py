"""The section on what a token costs."""

from functools import partial
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter, NullLocator, PercentFormatter

from bench.engines.filters import DEFAULTS_LABELS, GIVEN_SETTINGS
from bench.experiments.share import batch_section, gate_section, legend
from bench.experiments.share.analyse import SamplerCost, sampler_costs
from bench.experiments.share.spec import InPlace
from bench.lab import host
from bench.render import style, words
from bench.render.document import Column, Element, Findings, Heading, Plot, Point, Table
from bench.runs.run import Run, grouped
from bench.stats.bootstrap import Estimate

_PLOTTED: dict[str, Any] = {
    GIVEN_SETTINGS: ":",
    **{label: (0, (5, 1.5, *[1, 1.5] * dots)) for dots, label in enumerate(DEFAULTS_LABELS.values(), 1)},
    "temperature only": "-",
    "top-p 0.9": "--",
}


def _described(study: InPlace, label: str) -> str:
    if label == GIVEN_SETTINGS:
        return f"{label} ({words.filters(study.sampling)})"
    if label not in DEFAULTS_LABELS.values():
        return label
    settings = dict(study.settings(label))
    temperature, last = settings.pop("temperature"), settings.pop("temperature_last", False)
    parts = [f"T = {temperature:g}", *([words.filters(settings)] if settings else [])]
    return f"{label} ({', then '.join(parts[::-1] if last else parts)})"


def _verdict(study: InPlace, costs: list[SamplerCost]) -> Point:
    """The user's own settings come first, then an engine's."""
    own = [c for c in costs if c.model == costs[0].model and not c.resized]
    parts = []
    for sampler, its in grouped(own, lambda cost: cost.sampler).items():
        leading = [c for label in _PLOTTED for c in its if c.filter == label] or its[:1]
        figures = [
            f"{c.microseconds[0]:,.0f} µs ({c.share[0]:.1%} of a token) with {_described(study, c.filter)}"
            for c in leading
        ]
        parts.append(f"{words.sampler(sampler, its[0].on_gpu)} takes {words.listed(figures)}")
    return Point("The sampler.", f"On {words.short(costs[0].model)}, {'; '.join(parts) or 'it is not yet measured'}.")


def _declined(run: Run, study: InPlace) -> list[Point]:
    reasons = {study.arms_by_name()[arm]: why for block in run.blocks_of(study) for arm, why in block.declined.items()}
    return [
        Point("Not timed.", f"{sampler} declines {words.listed([label for _, label in arms])}: {why.rstrip('.')}.")
        for (sampler, why), arms in grouped(reasons, lambda arm: (arm[0], reasons[arm])).items()
    ]


def _stalls(run: Run, study: InPlace) -> list[Element]:
    blocks = run.blocks_of(study)
    if not (retaken := sum(block.stalls > 0 for block in blocks)):
        return []
    return [
        f"Of the sampler's {len(blocks)} blocks, {retaken} had to be taken again, because one call or step took over "
        "three times as long as the others. A stall that came back was kept, as the sampler's own."
    ]


def _draw(costs: list[SamplerCost], figure: Figure) -> None:
    time_axes, share_axes = figure.subplots(1, 2)
    models = list(dict.fromkeys(cost.model for cost in costs))
    colours = legend.colours(cost.sampler for cost in costs)
    plotted = [cost for cost in costs if cost.filter in _PLOTTED]
    for (model, sampler, name), line in grouped(plotted, lambda c: (c.model, c.sampler, c.filter)).items():
        look = {"linestyle": _PLOTTED[name], "marker": style.MARKERS[models.index(model) % len(style.MARKERS)]}
        sizes, colour = [cost.vocabulary for cost in line], colours[sampler]
        style.band(time_axes, sizes, [Estimate.of(cost.microseconds) for cost in line], colour, **look)
        style.band(share_axes, sizes, [Estimate.of(cost.share) for cost in line], colour, **look)
        time_axes.plot([], [], color=colour, linestyle=_PLOTTED[name], label=legend.entry(sampler, name))
    for index, model in enumerate(models):
        marker = style.MARKERS[index % len(style.MARKERS)]
        share_axes.plot([], [], marker, color=style.GUIDE, label=style.label(words.short(model)))
    time_axes.set(yscale="log", ylabel="Sampler time in place, µs", title="Its time")
    time_axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}" if value >= 1 else f"{value:g}"))
    time_axes.yaxis.set_minor_formatter(NullFormatter())
    share_axes.set(ylabel="Share of a token", title="Its share", ylim=(0, None))
    share_axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    sizes = sorted({cost.vocabulary for cost in costs})
    for axes in (time_axes, share_axes):
        axes.set(xscale="log", xlabel="Vocabulary, thousands of tokens")
        axes.set_xticks(sizes, [f"{size / 1000:.0f}" for size in sizes], fontsize=8)
        axes.xaxis.set_minor_locator(NullLocator())
    longest = max(len(legend.entry(cost.sampler, cost.filter)) for cost in costs)
    style.legend_below(figure, 4 if longest <= 28 else 3 if longest <= 36 else 2)


def _table(name: str, title: str, costs: list[SamplerCost], shown: bool) -> Table:
    names = [
        words.MODEL,
        Column("vocabulary", "Vocabulary", "{:,}"),
        Column("resized", "Resized"),
        words.SAMPLER,
        words.FILTER,
    ]
    names += [
        Column("in_place_microseconds", "In place, µs", "{:,.0f}"),
        Column("isolated_microseconds", "Isolated, µs", "{:,.0f}"),
        Column("share", "Share", words.PERCENT),
    ]
    rows = [
        [
            *(words.short(c.model), c.vocabulary, c.resized, c.sampler, c.filter),
            *(Estimate.of(c.microseconds), c.isolated_microseconds, Estimate.of(c.share), c.step_ms),
        ]
        for c in costs
    ]
    on_a_gpu = any(cost.on_gpu or cost.copy_microseconds for cost in costs)
    names.append(Column("step_ms", "Step, ms", "{:.2f}" if on_a_gpu else "{:.1f}"))
    if on_a_gpu:
        names += [Column("runs_on", "Runs on"), Column("copy_microseconds", "Of it, copying, µs", "{:,.0f}")]
        for row, cost in zip(rows, costs, strict=True):
            row += ["GPU", None] if cost.on_gpu else ["host", cost.copy_microseconds]
    return Table(name, title, names, rows, shown)


def findings(run: Run) -> Findings:
    costs = sampler_costs(run)
    if not costs:
        return Findings()
    selected = [c for c in costs if c.model == costs[0].model and (not c.resized or c.isolated_microseconds)]
    sweep = (
        "Rows marked as resized keep the model's body and cut or widen its output head."
        if any(cost.resized for cost in costs)
        else "This backend can't resize an output head, so only the model's own vocabulary was measured."
    )
    details: list[Element] = [
        Heading("What a token costs"),
        "Each token takes a step, which scores every entry of the vocabulary, and then the sampler, which picks one. "
        "In place, the sampler was timed behind real steps, which leave its caches cold. Isolated, pyperf timed it in "
        f"a tight loop. {sweep}",
        Plot("sampler-cost", "What does the sampler cost?", partial(_draw, costs), (9.5, 4.3)),
        _table("sampler-cost-selected", f"The sampler on {words.short(costs[0].model)}", selected, True),
        _table("sampler-cost", "Every model, vocabulary, sampler and filter", costs, False),
    ]
    rows = [[run.role_of(c.model), c.vocabulary, c.sampler, c.filter, Estimate.of(c.microseconds)] for c in costs]
    names = [
        words.MODEL,
        Column("vocabulary", "Vocabulary"),
        words.SAMPLER,
        words.FILTER,
        Column("microseconds", "µs", "{:,.0f}"),
    ]
    comparable = Table("sampler-cost", "Sampler time in place, µs", names, rows)
    study = run.measured(InPlace)[0]
    verdict = [_verdict(study, costs), *_declined(run, study), host.shares(run)]
    one_sequence = Findings(verdict=verdict, details=details, comparable=[comparable], checks=_stalls(run, study))
    return gate_section.findings(run) + batch_section.findings(run) + one_sequence
