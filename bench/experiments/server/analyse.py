"""One server's costs: of each sampling filter, and of a step by its width. `race` has two servers' speed-ups."""

import math
from dataclasses import astuple, dataclass
from statistics import median
from typing import Literal

import numpy as np

from bench.experiments.replay.costs import CostCurve
from bench.experiments.server.paired import Match, matches, speedup_samples
from bench.experiments.server.spec import CONTROL, GREEDY, Filters, WidthBlock, Widths
from bench.experiments.share.spec import GIVEN_SETTINGS
from bench.runs.run import Run, grouped, once
from bench.stats.bootstrap import Estimate, Resampler
from bench.stats.verdict import Gain, noise_floor


@dataclass(frozen=True)
class FilterCost:
    name: str
    concurrency: int
    verdict: Literal["measured", "unresolved"]
    extra_microseconds: Estimate  # for each token, beyond greedy
    share: Estimate  # of that filter's time per token
    greedy_ms: float
    pairs: int


def _tokens(match: Match) -> int:
    return sum(own.tokens for own in match.ours)


def _filter_cost(resampler: Resampler, name: str, found: list[Match], controls: list[Match], looks: int) -> FilterCost:
    ratio = Estimate.of(1 / speedup_samples(resampler, found))
    floor = noise_floor([own.their_seconds for own in controls], [own.our_seconds for own in controls], len(found))
    is_clear = name != CONTROL and Gain(ratio, len(found), floor).against(1, looks) == "pays"
    if not is_clear:  # no filter makes a token faster, so whatever seems to is noise
        reach = max(floor, abs(ratio.value - 1))
        ratio = Estimate(ratio.value, min(ratio.low, 1 / (1 + reach)), max(ratio.high, 1 + reach))
    greedy, ends = sum(match.their_seconds for match in found) / sum(map(_tokens, found)), astuple(ratio)
    extra = Estimate(*(1e6 * greedy * (end - 1) for end in ends))
    share = Estimate(*(1 - 1 / end if 0 < end < math.inf else end for end in ends))
    load = found[0].source.concurrency
    return FilterCost(name, load, "measured" if is_clear else "unresolved", extra, share, 1e3 * greedy, len(found))


@once
def filter_costs(run: Run) -> list[FilterCost]:
    costs = []
    for study in run.measured(Filters):
        resampler = Resampler(run.blocks_of(study), study.name)
        for blocks in grouped(run.blocks_of(study), lambda block: block.concurrency).values():
            own = {name: matches(blocks, name, GREEDY) for name in study.settings if name != GREEDY}
            controls = own.get(CONTROL, [])
            costs += [_filter_cost(resampler, name, found, controls, len(own)) for name, found in own.items() if found]
    return costs


def sampler_seconds(run: Run, load: int) -> float:
    """What the user's own settings add to greedy, for each token. 0 where that is inside the noise."""
    own = [cost for cost in filter_costs(run) if (cost.name, cost.concurrency) == (GIVEN_SETTINGS, load)]
    return own[0].extra_microseconds.value / 1e6 if own and own[0].verdict == "measured" else 0.0


@dataclass(frozen=True)
class StepCost:
    concurrency: int
    width: int
    milliseconds: float
    relative: Estimate  # to a step of one token, in the same blocks
    context_tokens: float
    pairs: int


def _step_costs(resampler: Resampler, blocks: list[WidthBlock]) -> list[StepCost]:
    """Each width is paired with width 1, so that one that is missing from a slow block doesn't look cheap."""
    narrowest_ms, costs = 1e3 * float(np.mean([block.arms["1"].seconds for block in blocks])), []
    for width in sorted({step.width for block in blocks for step in block.arms.values()}):
        own, arm = [block for block in blocks if str(width) in block.arms], str(width)
        ratio = resampler.ratio(own, lambda b: b.arms[arm].seconds, lambda b: b.arms["1"].seconds)  # noqa: B023
        context = median(block.context_tokens for block in own)
        costs.append(
            StepCost(own[0].concurrency, width, narrowest_ms * ratio[0], Estimate.of(ratio), context, len(own))
        )
    return costs


@once
def step_costs(run: Run) -> dict[int, list[StepCost]]:
    """By load, where some step wider than one token could be timed."""
    found = {}
    for study in run.measured(Widths):
        usable = [block for block in run.blocks_of(study) if "1" in block.arms and len(block.arms) > 1]
        for load, blocks in grouped(usable, lambda block: block.concurrency).items():
            found[load] = _step_costs(Resampler(blocks, study.name), blocks)
    return found


def extra_token_ms(costs: list[StepCost]) -> float:
    """The slope of the line through width 1 that fits the widths up to 17 best."""
    near = [cost for cost in costs[1:] if cost.width <= 17] or costs[1:]
    rises = sum((cost.width - 1) * (cost.milliseconds - costs[0].milliseconds) for cost in near)
    return max(0.0, rises / sum((cost.width - 1) ** 2 for cost in near))


def cost_curves(run: Run) -> list[CostCurve]:
    return [
        CostCurve(
            engine=study.baseline.engine,
            model=study.baseline.model,
            load=load,
            step_seconds={cost.width: float(cost.milliseconds) / 1e3 for cost in costs},
            sampler_seconds=sampler_seconds(run, load),
            build=study.baseline.version or "",
            rounds=min(cost.pairs for cost in costs),
            is_low=study.method == "prompt",
        )
        for study in run.measured(Widths)
        for load, costs in step_costs(run).items()
    ]
