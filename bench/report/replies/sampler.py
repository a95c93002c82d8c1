"""What does my sampler cost?"""

import textwrap
from functools import partial

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from bench.engines.filters import DEFAULTS_LABELS, GIVEN_SETTINGS
from bench.experiments.share.analyse import SamplerCost, sampler_costs
from bench.experiments.share.spec import InPlace
from bench.render import style, words
from bench.render.document import Headline, Plot, Point
from bench.runs.run import Run, grouped
from bench.stats.bootstrap import Estimate, show_estimate

_QUESTION = "What does my sampler cost?"
# The first that was measured is the one in words.
_SHOWN = GIVEN_SETTINGS, *DEFAULTS_LABELS.values(), "temperature only", "top-p 0.9"
_NEGLIGIBLE = 0.03


def _percent(cost: SamplerCost) -> str:
    return show_estimate(Estimate.of(cost.share), words.PERCENT)


def _draw(costs: list[SamplerCost], figure: Figure) -> None:
    axes, places = figure.subplots(), list(dict.fromkeys((cost.model, cost.filter) for cost in costs))
    by_sampler = grouped(costs, lambda cost: cost.sampler)
    height = 0.8 / len(by_sampler)
    for index, (sampler, own) in enumerate(by_sampler.items()):
        rows = [places.index((cost.model, cost.filter)) + (index + 0.5) * height - 0.4 for cost in own]
        shares, colour = [Estimate.of(cost.share) for cost in own], style.SAMPLER_COLOURS.get(sampler, "#0072B2")
        axes.barh(
            rows, [share.value for share in shares], height, color=colour, label=style.label(words.sampler(sampler))
        )
        for row, share in zip(rows, shares, strict=True):
            axes.plot([share.low, share.high], [row, row], color="black", linewidth=1)
    labels = [f"{textwrap.fill(style.label(words.short(model)), 22)}\n{name}" for model, name in places]
    axes.set_yticks(range(len(places)), labels, fontsize=8)
    axes.invert_yaxis()
    axes.grid(axis="y", visible=False)
    axes.set(xlabel="Share of the time per token", xlim=(0, None))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    style.legend_below(figure, 1)


def _action(main: SamplerCost, fused: SamplerCost | None) -> str:
    if Estimate.of(main.share).high < _NEGLIGIBLE:
        return "Nothing. Even a sampler that cost nothing would give under 3% more tokens a second."
    if fused and Estimate.of(main.share - fused.share).low > 0:
        return (
            "If your engine samples on the CPU, fix the sampler first: "
            f"{words.sampler('fused')} draws from the same distribution in {fused.share[0]:.1%} of the time per token, "
            f"in place of {main.share[0]:.1%}."
        )
    return "That share is the most that a faster sampler could save. Give it more --minutes to narrow the range."


def reply(run: Run) -> Headline | None:
    own = [cost for cost in sampler_costs(run) if not cost.resized and cost.filter in _SHOWN]
    if not own or run.measured(InPlace)[0].against:  # a gate's own verdict leads
        return None
    main = min(own, key=lambda cost: (cost.model != own[0].model, _SHOWN.index(cost.filter)))
    twins = [c for c in own if (c.model, c.filter, c.sampler) == (main.model, main.filter, "fused") and c is not main]
    settings = words.filters(run.measured(InPlace)[0].sampling if main.filter == GIVEN_SETTINGS else {})
    text = (
        f"of the time per token goes to {words.sampler(main.sampler)}, on {words.short(main.model)} with "
        f"{main.filter if main.filter != GIVEN_SETTINGS else settings}."
    )
    alike = [c for c in own if (c.filter, c.sampler) == (main.filter, main.sampler) and c.model != main.model]
    text += f" On {words.short(alike[-1].model)} it is {alike[-1].share[0]:.1%}." if alike else ""
    plot = Plot("answer-sampler", _QUESTION, partial(_draw, own), style.SMALL_INCHES)
    return Headline(_QUESTION, Point(_percent(main), text), _action(main, next(iter(twins), None)), plot)
