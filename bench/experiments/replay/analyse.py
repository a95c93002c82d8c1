"""What each setting would have saved on each log, which one to use, and whether one log stands in for another."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import pandas as pd

from bench.experiments.replay.choice import Choice, choices, costing
from bench.experiments.replay.counts import Part, Replayed, breakdown, logs
from bench.experiments.replay.spec import Setting
from bench.runs.run import Run, grouped, once
from bench.stats.bootstrap import Estimate
from bench.stats.estimates import Row, estimate, keys_of, table_of
from bench.stats.stand_in import TOLERANCE, biases, judge
from bench.stats.verdict import WORTH_HAVING

__all__ = ["Replayed", "estimates", "logs"]

_EXTRA_TOKEN_SHARES = [percent / 100 for percent in range(101)]  # of a step
_MOST_UNCHOSEN = 3  # with more settings than this besides the chosen ones, only those are broken down


def _figures(part: Part, setting: Setting, **keys: Any) -> Iterator[Row]:
    log, break_even = part.log, part.break_even(setting)
    has_repeats = setting.remembers and bool((log.is_repeat & part.mask).any())
    keys |= {"prompt_set": log.name, "strategy": setting.name, "answers": part.requests}
    keys["warning"] = "repeated_requests" if has_repeats else None
    yield estimate("tokens_per_step", part.tokens_per_step(setting), "counted", **keys)
    yield estimate("tokens", part.tokens, "counted", **keys)
    for field in ("steps", "drafted", "accepted"):
        yield estimate(field, part.total(setting, field), "counted", **keys)
    yield estimate("acceptance", part.acceptance(setting), "counted", **keys)
    yield estimate("break_even_share", break_even, "counted", **keys)
    if costs := log.study.prices.get(setting.engine):
        yield estimate("break_even_ms", 1000 * costs.step_seconds * break_even, "projected", **keys)
    if log.is_priced(setting):
        yield estimate("speedup", part.compare(setting), "projected", **keys)


def _by_cost(choice: Choice) -> Iterator[Row]:
    """The best setting for each range of an extra token's cost, with its speed-up in the middle of that range.

    The last range has no `strategy`: it begins where nothing gains enough.
    """

    def fastest(share: float) -> Setting:
        return choice.chosen_on.fastest(choice.candidates, costing(share))

    def worth_using(share: float) -> Setting | None:
        setting = fastest(share)
        return setting if choice.held_out.bare_speedup(setting, costing(share)) >= WORTH_HAVING else None

    for setting, group in groupby(_EXTRA_TOKEN_SHARES, worth_using):
        shares = [*group]
        share = shares[len(shares) // 2] if setting else shares[0]
        keys: dict[str, Any] = {"prompt_set": choice.log.name, "release": choice.release}
        keys |= {
            "strategy": setting and setting.name,
            "from_share": shares[0],
            "to_share": shares[-1] if setting else 1.0,
        }
        yield estimate("speedup_by_cost", choice.held_out.compare(fastest(share), costing(share)), "projected", **keys)
        if setting is None:
            return


def _of_log(log: Replayed, found: Sequence[Choice]) -> Iterator[Row]:
    for choice in found:
        keys = {"prompt_set": log.name, "strategy": choice.setting.name, "release": choice.release}
        yield estimate("advice", choice.advice, "projected", **keys)
        yield from _figures(choice.held_out, choice.setting, release=choice.release)
        if choice.assumed_costs and choice.held_out.requests:
            yield from _by_cost(choice)
    settings, parts = log.study.settings, breakdown(log)
    for setting in settings:
        yield from _figures(log.whole, setting)
    if len(settings) > len(found) + _MOST_UNCHOSEN:
        settings = tuple({choice.setting.name: choice.setting for choice in found}.values())
    for setting in settings:
        for by, group, part in parts:
            yield from _figures(part, setting, by=by, group=group)


def _stand_in(log: Replayed, real_choices: Sequence[Choice]) -> Iterator[Row]:
    """What tuning on `log` would have promised, against what its setting gives on the real traffic.

    `forgone` is the speed-up of the traffic's own best setting over that one's.
    """
    gains, forgone = [], []
    for real, *_ in grouped(real_choices, lambda choice: choice.setting.engine).values():  # on the newest release
        if candidates := [setting for setting in real.candidates if real.assumed_costs or log.is_priced(setting)]:
            tuned = replace(real, log=log, candidates=candidates)
            delivered = real.held_out.compare(tuned.setting, real.assumed_costs)
            measure = "tokens_per_step" if real.assumed_costs else "speedup"
            keys = {"strategy": tuned.setting.name, "release": real.release}
            gains.append(estimate(measure, tuned.gain, "projected", prompt_set=log.name, **keys))
            gains.append(estimate(measure, delivered, "projected", prompt_set=real.log.name, **keys))
            forgone.append(Estimate.of(real.gain.samples / delivered.samples))
    found = biases(table_of(gains), real_choices[0].log.name)
    for bias, promised, got, ratio in zip(found, gains[::2], gains[1::2], forgone, strict=True):
        if bias.verdict == "fair" and ratio.high > TOLERANCE:  # the figure holds, but the setting may be the wrong one
            bias.verdict = "unresolved"
        yield bias
        yield estimate("promised_speedup", promised.found, "projected", **keys_of(bias))
        yield estimate("delivered_speedup", got.found, "projected", **keys_of(bias))
        is_slower = judge(ratio, bias.pairs, len(forgone)) == "overstates"
        yield estimate("forgone", ratio, "projected", verdict="slower" if is_slower else None, **keys_of(bias))


def reported_logs(run: Run) -> list[Replayed]:
    """The last is the real traffic. `predict` reports the logs that it replayed itself."""
    return [log for log in logs(run) if not log.study.for_predict]


@once
def estimates(run: Run) -> pd.DataFrame:
    found = {log: [*choices(log)] for log in reported_logs(run)}
    rows = [row for log, its_choices in found.items() for row in _of_log(log, its_choices)]
    for log in [*found][:-1]:
        rows += _stand_in(log, [*found.values()][-1])
    return table_of(rows)
