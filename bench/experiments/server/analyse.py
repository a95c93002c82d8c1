"""One server's costs: of each sampling filter, and of a step by its width. `race` has two servers' speed-ups."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from statistics import mean, median
from typing import Literal

import pandas as pd
from msgspec.structs import replace

from bench.costs import StepCosts, widths_of
from bench.engines import engine_named
from bench.engines.filters import GIVEN_SETTINGS
from bench.engines.records import Server
from bench.experiments.server.paired import Match, matches, speedup_samples
from bench.experiments.server.race import cells
from bench.experiments.server.spec import (
    CONTROL,
    GREEDY,
    WITH,
    WITHOUT,
    Filters,
    SettingBlock,
    Settings,
    WidthBlock,
    Widths,
)
from bench.runs.resampler import Resampler
from bench.runs.run import Run, grouped, once
from bench.stats.bootstrap import Estimate, Unit
from bench.stats.compare import Comparison, noise_floor

_ONE_WIDTH = 0.15  # how far a usual answer's drafted tokens a step may be from a whole number


@dataclass(frozen=True)
class FilterCost:
    name: str
    concurrency: int
    verdict: Literal["measured", "saves time", "unresolved"]
    extra_microseconds: Estimate  # for each token, beyond greedy
    share: Estimate  # of that filter's time per token
    greedy_ms: float  # or, for a log's setting, a token's time without it
    pairs: int


def _tokens(match: Match) -> int:
    return sum(own.tokens for own in match.ours)


def _filter_cost(resampler: Resampler, name: str, found: list[Match], controls: list[Match], looks: int) -> FilterCost:
    ratio = Estimate.of(1 / speedup_samples(resampler, found))
    floor = noise_floor(
        pd.DataFrame(
            [(n, m.their_seconds, m.our_seconds) for n, m in enumerate(controls)],
            columns=["id", "baseline_seconds", "seconds"],
        ),
        len(found),
    )
    side = Comparison(ratio, len(found), floor).against(1, looks)
    # Nothing is faster than greedy. But one filter can spare a later one its work.
    saves = side == "loses" and isinstance(found[0].source, SettingBlock)
    if not (is_clear := name != CONTROL and (side == "pays" or saves)):
        reach = max(floor, abs(ratio.value - 1))
        ratio = Estimate(ratio.value, min(ratio.low, 1 / (1 + reach)), max(ratio.high, 1 + reach))
    greedy, ends = sum(match.their_seconds for match in found) / sum(map(_tokens, found)), astuple(ratio)
    extra = Estimate(*(1e6 * greedy * (end - 1) for end in ends))
    share = Estimate(*(1 - 1 / end if 0 < end < math.inf else end for end in ends))
    load = found[0].source.concurrency
    return FilterCost(
        name,
        load,
        "saves time" if saves else "measured" if is_clear else "unresolved",
        extra,
        share,
        1e3 * greedy,
        len(found),
    )


@once
def filter_costs(run: Run) -> list[FilterCost]:
    costs = []
    for study in run.measured(Filters):
        resampler = Resampler(matches(run.blocks_of(study), GREEDY, GREEDY), study.name)
        for blocks in grouped(run.blocks_of(study), lambda block: block.concurrency).values():
            own = {name: matches(blocks, name, GREEDY) for name in study.settings if name != GREEDY}
            controls = own.get(CONTROL, [])
            costs += [_filter_cost(resampler, name, found, controls, len(own)) for name, found in own.items() if found]
    return costs


@once
def setting_costs(run: Run) -> list[FilterCost]:
    """Each on the requests that use it."""
    costs = []
    for study in run.measured(Settings):
        resampler = Resampler(matches(blocks := run.blocks_of(study), WITH, WITH), study.name)
        for (name, _), own in grouped(blocks, lambda block: (block.setting, block.concurrency)).items():
            if found := matches(own, WITH, WITHOUT):
                costs.append(_filter_cost(resampler, name, found, matches(own, CONTROL, WITHOUT), len(study.settings)))
    return costs


def sampler_seconds(run: Run, load: int) -> float:
    """What the user's own settings add to greedy, for each token. 0 where that is inside the noise."""
    own = [cost for cost in filter_costs(run) if (cost.name, cost.concurrency) == (GIVEN_SETTINGS, load)]
    return own[0].extra_microseconds.value / 1e6 if own and own[0].verdict == "measured" else 0.0


def _curve(server: Server, load: int, rounds: dict[Unit, dict[int, float]], key: str) -> StepCosts:
    return StepCosts(
        step_seconds=mean(own[1] for own in rounds.values()),
        widths=widths_of(rounds, key),
        load=load,
        engine=server.engine,
        model=server.model,
        build=server.version,
    )


def _if_all_drafted(block: WidthBlock) -> dict[int, float]:
    """A draft delays every request in its step, and `replay` charges all that to the request that drafted."""
    plain, times = block.arms["1"].seconds, block.concurrency / (block.drafting or block.concurrency)
    return {
        own.width: max(plain + times * (own.seconds - plain), min(own.seconds, plain)) for own in block.arms.values()
    }


def forced_costs(server: Server, blocks: Sequence[WidthBlock], key: str) -> Iterator[StepCosts]:
    """At each load where some step wider than one token could be timed."""
    usable = [block for block in blocks if "1" in block.arms and len(block.arms) > 1]
    for load, own in grouped(usable, lambda block: block.concurrency).items():
        rounds = {(key, block.pair): _if_all_drafted(block) for block in own}
        yield _curve(server, load, rounds, key)


def _raced_costs(run: Run) -> Iterator[StepCosts]:
    """Where all of a candidate's steps have one width, its real drafts time that width, with the drafter's work."""
    padded = [c for c in cells(run) if engine_named(c.server.engine).pads_its_drafts and c.against.drafter == "none"]
    for load, own in grouped(padded, lambda cell: cell.concurrency).items():
        rounds: dict[Unit, dict[int, float]] = {}
        for cell in own:
            replies = [timed.reply for match in cell.matches for timed in match.ours]
            drafted = [(reply.drafted or 0) / reply.steps for reply in replies]
            if not (length := round(median(drafted))) or median(abs(one - length) for one in drafted) > _ONE_WIDTH:
                continue
            for match in cell.matches:
                plain = sum(t.seconds for t in match.theirs) / sum(t.tokens for t in match.theirs)
                steps = sum(t.reply.steps * t.tokens / (t.reply.tokens - 1) for t in match.ours)
                unit = f"{cell.prompt_set} {cell.temperature}", match.pair
                rounds.setdefault(unit, {1: plain})[1 + length] = match.our_seconds / steps
        if rounds:
            yield _curve(own[0].against, load, rounds, "raced")


@once
def step_costs(run: Run) -> list[StepCosts]:
    forced = [
        replace(own, sampler_seconds=sampler_seconds(run, own.load or 1), is_low=study.method == "prompt")
        for study in run.measured(Widths)
        for own in forced_costs(study.baseline, run.blocks_of(study), study.name)
    ]
    return [*forced, *_raced_costs(run)]


def extra_token_ms(costs: StepCosts) -> float:
    """The slope of the line through width 1 that fits the widths up to 17 best."""
    near = [own for own in costs.widths[1:] if own.tokens <= 17] or costs.widths[1:]
    slope = sum((own.tokens - 1) * (own.times - 1) for own in near) / sum((own.tokens - 1) ** 2 for own in near)
    return max(0.0, 1e3 * costs.step_seconds * slope)
