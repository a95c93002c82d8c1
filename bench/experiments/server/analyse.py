"""One server's costs: of each sampling filter, and of a step by its width. `race` has two servers' speed-ups."""

import math
from dataclasses import astuple, dataclass
from statistics import mean
from typing import Literal

from bench.costs import StepCosts, widths_of
from bench.engines.filters import GIVEN_SETTINGS
from bench.experiments.server.paired import Match, matches, speedup_samples
from bench.experiments.server.spec import CONTROL, GREEDY, Filters, Widths
from bench.runs.resampler import Resampler
from bench.runs.run import Run, grouped, once
from bench.stats.bootstrap import Estimate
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


@once
def step_costs(run: Run) -> list[StepCosts]:
    """At each load where some step wider than one token could be timed."""
    found = []
    for study in run.measured(Widths):
        usable = [block for block in run.blocks_of(study) if "1" in block.arms and len(block.arms) > 1]
        for load, blocks in grouped(usable, lambda block: block.concurrency).items():
            rounds = {(study.name, b.pair): {step.width: step.seconds for step in b.arms.values()} for b in blocks}
            costs = StepCosts(
                step_seconds=mean(block.arms["1"].seconds for block in blocks),
                sampler_seconds=sampler_seconds(run, load),
                widths=widths_of(rounds, study.name),
                load=load,
                engine=study.baseline.engine,
                model=study.baseline.model,
                build=study.baseline.version,
                is_low=study.method == "prompt",
            )
            found.append(costs)
    return found


def extra_token_ms(costs: StepCosts) -> float:
    """The slope of the line through width 1 that fits the widths up to 17 best."""
    near = [own for own in costs.widths[1:] if own.tokens <= 17] or costs.widths[1:]
    slope = sum((own.tokens - 1) * (own.times - 1) for own in near) / sum((own.tokens - 1) ** 2 for own in near)
    return max(0.0, 1e3 * costs.step_seconds * slope)
