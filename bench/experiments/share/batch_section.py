"""What `share --batch` says: a batch shares its step, but pays the sampler once for each sequence."""

from functools import partial
from itertools import cycle

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, PercentFormatter

from bench.engines.filters import GIVEN_SETTINGS
from bench.experiments.share import legend
from bench.experiments.share.analyse import SamplerCost, costs_by_batch
from bench.render import as_json, style, words
from bench.render.document import Column, Element, Findings, Heading, Plot, Point, Table
from bench.runs.run import Run, grouped
from bench.stats.bootstrap import Estimate, show_estimate


def _share_in_words(cost: SamplerCost) -> str:
    return f"{show_estimate(Estimate.of(cost.share), words.PERCENT)} with {words.counted(cost.batch, 'sequence')}"


def _verdict(costs: list[SamplerCost]) -> Point:
    label = GIVEN_SETTINGS if any(cost.filter == GIVEN_SETTINGS for cost in costs) else costs[0].filter
    parts = [
        f"{words.sampler(sampler, own[0].on_gpu)} takes " + words.listed([_share_in_words(cost) for cost in own])
        for sampler, own in grouped((c for c in costs if c.filter == label), lambda cost: cost.sampler).items()
    ]
    return Point("In a batch.", f"Of the decoding time with {label}, {'; '.join(parts)}.")


def _draw(costs: list[SamplerCost], figure: Figure) -> None:
    axes = figure.subplots()
    colours = legend.colours(cost.sampler for cost in costs)
    dashes = dict(zip(dict.fromkeys(cost.filter for cost in costs), cycle(("-", "--", ":", "-.", (0, (8, 2))))))
    for (sampler, label), line in grouped(costs, lambda cost: (cost.sampler, cost.filter)).items():
        shares, name = [Estimate.of(cost.share) for cost in line], legend.entry(sampler, label)
        style.band(axes, [cost.batch for cost in line], shares, colours[sampler], linestyle=dashes[label], label=name)
    axes.set(xscale="log", xlabel="Sequences decoded together", ylabel="Sampler's share of the time", ylim=(0, None))
    sizes = sorted({cost.batch for cost in costs})
    axes.set_xticks(sizes, list(map(str, sizes)))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    style.legend_below(figure, 2)


def _table(costs: list[SamplerCost]) -> Table:
    names = [
        words.MODEL,
        Column("vocabulary", "Vocabulary", "{:,}"),
        words.SAMPLER,
        words.FILTER,
        Column("batch", "Batch"),
        Column("share", "Share", words.PERCENT),
    ]
    names += [
        Column("microseconds_a_call", "Microseconds a call", "{:,.0f}"),
        Column("step_ms", "Step, ms", "{:.1f}"),
        Column("tokens_a_second", "Tokens a second", "{:,.1f}"),
    ]
    rows = [
        [
            *(words.short(c.model), c.vocabulary, c.sampler, c.filter, c.batch),
            *(Estimate.of(c.share), Estimate.of(c.microseconds), c.step_ms, c.tokens_a_second),
        ]
        for own in grouped(costs, lambda c: (c.model, c.vocabulary, c.sampler, c.filter)).values()
        for c in own
    ]
    return Table("sampler-by-batch", "The sampler's share by batch size", names, rows)


def findings(run: Run) -> Findings:
    batched = {(cost.model, cost.vocabulary) for cost in costs_by_batch(run) if cost.batch > 1}
    costs = [cost for cost in costs_by_batch(run) if (cost.model, cost.vocabulary) in batched]
    if not costs:
        return Findings()
    lead = next((cost for cost in costs if not cost.resized), costs[0])
    leading = [cost for cost in costs if (cost.model, cost.vocabulary) == (lead.model, lead.vocabulary)]
    details: list[Element] = [
        Heading("The sampler in a batch"),
        "Sequences that are decoded together share one step. A sampler on the host is then called for each in turn, on "
        "one thread. One that takes tensors is called once for all, and its time is divided among them. Each sequence "
        "has its own prompt. Tokens a second counts all of them.",
        Plot(
            "sampler-by-batch", "How does the sampler's share grow with the batch?", partial(_draw, leading), (9.5, 5)
        ),
        table := _table(costs),
    ]
    return Findings(verdict=[_verdict(leading)], details=details, data={"batches": as_json.records(table)})
