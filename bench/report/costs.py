"""The section on what a token costs."""

from functools import partial

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter, NullLocator, PercentFormatter

from bench.analysis.bootstrap import Estimate
from bench.analysis.findings import Findings
from bench.analysis.share import SamplerCost
from bench.report import style, words
from bench.report.document import Column, Element, Heading, Plot, Point, Table

_PLOTTED = {"temperature only": "-", "top-p 0.9": "--"}


def _microseconds(cost: SamplerCost) -> str:
    return f"{cost.microseconds[0]:,.0f} µs ({cost.share[0]:.1%} of a token)"


def verdict(findings: Findings) -> list[Element]:
    own = [c for c in findings.costs if not c.resized and c.model == findings.costs[0].model and c.filter in _PLOTTED]
    if not own:
        return []
    parts = [
        f"{sampler} takes " + words.listed([f"{_microseconds(c)} with {c.filter}" for c in own if c.sampler == sampler])
        for sampler in dict.fromkeys(cost.sampler for cost in own)
    ]
    return [Point("The sampler.", f"On {words.short(own[0].model)}, {'; '.join(parts)}.")]


def _draw(costs: list[SamplerCost], figure: Figure) -> None:
    time_axes, share_axes = figure.subplots(1, 2)
    models = list(dict.fromkeys(cost.model for cost in costs))
    for model, sampler, name in dict.fromkeys((c.model, c.sampler, c.filter) for c in costs if c.filter in _PLOTTED):
        line = [cost for cost in costs if (cost.model, cost.sampler, cost.filter) == (model, sampler, name)]
        look = {"linestyle": _PLOTTED[name], "marker": style.MARKERS[models.index(model) % len(style.MARKERS)]}
        sizes, colour = [cost.vocabulary for cost in line], style.SAMPLER_COLOURS[sampler]
        style.band(time_axes, sizes, [Estimate.of(cost.microseconds) for cost in line], colour, **look)
        style.band(share_axes, sizes, [Estimate.of(cost.share) for cost in line], colour, **look)
        time_axes.plot([], [], color=colour, linestyle=_PLOTTED[name], label=f"{sampler}, {name}")
    for index, model in enumerate(models):
        marker = style.MARKERS[index % len(style.MARKERS)]
        share_axes.plot([], [], marker, color=style.GUIDE, label=style.label(words.short(model)))
    time_axes.set(yscale="log", ylabel="Sampler time in place, µs", title="Its time")
    time_axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))
    time_axes.yaxis.set_minor_formatter(NullFormatter())
    share_axes.set(ylabel="Share of a token", title="Its share", ylim=(0, min(1, 1.2 * max(c.share[0] for c in costs))))
    share_axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    sizes = sorted({cost.vocabulary for cost in costs})
    for axes in (time_axes, share_axes):
        axes.set(xscale="log", xlabel="Vocabulary, thousands of tokens")
        axes.set_xticks(sizes, [f"{size / 1000:.0f}" for size in sizes], fontsize=8)
        axes.xaxis.set_minor_locator(NullLocator())
    style.legend_below(figure)


def _table(name: str, title: str, costs: list[SamplerCost], shown: bool) -> Table:
    columns = [Column("Model"), Column("Vocabulary", "{:,}"), Column("Resized"), Column("Sampler"), Column("Filter")]
    columns += [Column("In place, µs", "{:,.0f}"), Column("Isolated, µs", "{:,.0f}"), Column("Share", words.PERCENT)]
    rows = [
        [
            *(words.short(c.model), c.vocabulary, c.resized, c.sampler, c.filter),
            *(Estimate.of(c.microseconds), c.isolated_microseconds, Estimate.of(c.share), c.step_ms),
        ]
        for c in costs
    ]
    return Table(name, title, [*columns, Column("Step, ms", "{:.1f}")], rows, shown)


def section(findings: Findings) -> list[Element]:
    costs = findings.costs
    if not costs:
        return []
    selected = [c for c in costs if c.model == costs[0].model and (not c.resized or c.isolated_microseconds)]
    sweep = (
        "Rows marked as resized keep the model's body and cut or widen its output head."
        if any(cost.resized for cost in costs)
        else "This backend can't resize an output head, so only the model's own vocabulary was measured."
    )
    return [
        Heading("What a token costs"),
        "Each token takes a step, which scores every entry of the vocabulary, and then the sampler, which picks one. "
        "In place, the sampler was timed behind real steps, which leave its caches cold. Isolated, pyperf timed it in "
        f"a tight loop. {sweep}",
        Plot("sampler-cost", "What does the sampler cost?", partial(_draw, costs), (9.5, 4.3)),
        _table("sampler-cost-selected", f"The sampler on {words.short(costs[0].model)}", selected, True),
        _table("sampler-cost", "Every model, vocabulary, sampler and filter", costs, False),
    ]
