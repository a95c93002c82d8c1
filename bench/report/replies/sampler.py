"""What does my sampler cost?"""

from bench.engines.filters import GIVEN_SETTINGS
from bench.experiments.share.analyse import SamplerCost
from bench.experiments.share.spec import InPlace
from bench.render import words
from bench.render.document import Headline, Point
from bench.report.replies.overview import quoted_costs, size_of
from bench.runs.run import Run
from bench.stats.bootstrap import Estimate, show_estimate

_QUESTION = "What does my sampler cost?"
_NEGLIGIBLE = 0.03


def _is_negligible(cost: SamplerCost) -> bool:
    return Estimate.of(cost.share).high < _NEGLIGIBLE


def _action(main: SamplerCost, fused: SamplerCost | None) -> str:
    where = f"on {words.short(main.model)}"
    if _is_negligible(main):
        return f"Leave the sampler alone {where}: even one that cost nothing would give under 3% more tokens a second."
    if fused and Estimate.of(main.share - fused.share).low > 0:
        lead = "If your engine samples on the CPU, fix the sampler first."
        if fused.on_gpu:
            lead = "Fix the sampler first." if main.on_gpu else "Move the sampler to the GPU first."
        return (
            f"{lead} On {words.short(main.model)}, "
            f"{words.sampler('fused', fused.on_gpu)} draws from the same distribution in {fused.share[0]:.1%} of the "
            f"time per token, in place of {main.share[0]:.1%}."
        )
    return "The sampler's share is the most that a faster one could save."


def reply(run: Run) -> Headline | None:
    """For the largest model."""
    costs = quoted_costs(run)
    own = [cost for cost in costs if not cost.resized and cost.sampler == costs[0].sampler]
    if not own or run.measured(InPlace)[0].against:  # a gate's own verdict leads
        return None
    main, smallest = (choose(own, key=lambda cost: size_of(run, cost.model)) for choose in (max, min))
    alike = [cost for cost in costs if cost.model == main.model and cost is not main]
    settings = words.filters(run.measured(InPlace)[0].sampling) if main.filter == GIVEN_SETTINGS else main.filter
    text = (
        f"of the time per token goes to {words.sampler(main.sampler)} ({settings}), on {words.short(main.model)} with "
        f"its vocabulary of {main.vocabulary:,} tokens. The sampler ran on the {'GPU' if main.on_gpu else 'CPU'}."
    )
    if main.copy_microseconds:
        text += (
            f" Of its {main.microseconds[0]:,.0f} µs, {main.copy_microseconds:,.0f} went to copying the logits there."
        )
    if larger := [cost for cost in alike if cost.sampler == main.sampler and cost.vocabulary > main.vocabulary]:
        text += f" With the vocabulary widened to {larger[-1].vocabulary:,}, it is {larger[-1].share[0]:.1%}."
    if smallest is not main:
        text += (
            f" On the smaller {words.short(smallest.model)}, with its own vocabulary, it is {smallest.share[0]:.1%}."
        )
    if moved := [cost for cost in alike if cost.on_gpu and not (cost.resized or main.on_gpu)]:
        shares = [f"{cost.share[0]:.1%} for {words.sampler(cost.sampler, on_gpu=True)}" for cost in moved]
        text += f" On {words.short(main.model)} as it is, the share is {words.listed(shares)}."
    fused = {cost.model: cost for cost in costs if cost.sampler == "fused" and not cost.resized}
    advised = [main, smallest] if _is_negligible(main) and not _is_negligible(smallest) else [main]
    actions = [_action(cost, fused.get(cost.model)) for cost in advised]
    return Headline(_QUESTION, Point(show_estimate(Estimate.of(main.share), words.PERCENT), text), actions)
