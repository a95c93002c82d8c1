"""What each sampling setting adds to a token, and so where a token's time goes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from typing import Any

import pandas as pd

from bench.experiments.server.leaving_out import HOST_SAMPLER, SCHEMA
from bench.experiments.server.pairs import compare_tokens, measurements, pair_up
from bench.experiments.server.spec import CONTROL, GREEDY, WITH, WITHOUT, Filters, RoundBlock, SettingBlock
from bench.stats.bootstrap import Bootstrap, Estimate
from bench.stats.compare import Comparison
from bench.stats.estimates import Row, estimate, groups


def _cost(pairs: pd.DataFrame, control: pd.DataFrame, bootstrap: Bootstrap, comparisons: int, **keys: Any) -> list[Row]:
    """A cost that isn't clear, with Bonferroni's correction, gets an interval that includes 0 and the noise floor."""
    speedup = compare_tokens(pairs, bootstrap, control)
    slowdown = Comparison.of(1 / speedup.samples, speedup.pairs, speedup.noise_floor)
    ratio, side, verdict = slowdown.speedup, slowdown.against(1, comparisons), "unresolved"
    if side == "pays" and keys["setting"] != CONTROL:
        verdict = "measured"
    elif side == "loses" and "baseline" not in keys:  # one filter can spare a later one work, but none beats greedy
        verdict = "saves time"
    else:
        reach = 1 + max(slowdown.noise_floor, abs(ratio.value - 1))
        ratio = Estimate(ratio.value, min(ratio.low, 1 / reach), max(ratio.high, reach))
    without_ms = float(1e3 * pairs["baseline_seconds"].sum() / pairs["work"].sum())
    figures: dict[str, Estimate | float] = {
        "added_microseconds": Estimate(*(1e3 * without_ms * (end - 1) for end in astuple(ratio))),
        "setting_share": Estimate(*(1 - 1 / end if 0 < end < math.inf else end for end in astuple(ratio))),
        "token_ms_without": without_ms,
        "token_ms_with": without_ms * ratio.value,
    }
    return [
        estimate(name, found, "timed", verdict=verdict, pairs=speedup.pairs, **keys) for name, found in figures.items()
    ]


def _units(requests: pd.DataFrame, arm: str) -> "pd.Series[Any]":
    return requests["unit"][(requests["arm"] == arm) & ~requests["failed"]]


def filter_estimates(study: Filters, blocks: Sequence[RoundBlock]) -> Iterator[Row]:
    """Each filter against greedy, which is their `baseline`."""
    requests = measurements(blocks)
    bootstrap = Bootstrap(_units(requests, GREEDY), study.name)
    pairs = {name: pair_up(requests, name, GREEDY) for name in study.settings if name != GREEDY}
    control = pair_up(requests, CONTROL, GREEDY)
    for name, rows in pairs.items():
        for load, at_load in groups(rows, "concurrency").items():
            keys = {"setting": name, "concurrency": load, "baseline": GREEDY}
            yield from _cost(at_load, control[control["concurrency"] == load], bootstrap, len(pairs), **keys)


def _token_parts(costs: dict[str, list[Row]], load: int) -> Iterator[Row]:
    """The step is what is left with the sampler on the device. Without that, the step and the sampler are one part."""
    parts: dict[str, Row] = {}
    if SCHEMA in costs:
        names = "grammar_ms", "grammar_share", "plain_token_ms", "constrained_token_ms"
        parts |= zip(names, costs[SCHEMA], strict=True)
    if HOST_SAMPLER in costs:
        names = "host_sampler_ms", "host_sampler_share", "model_step_ms", "plain_token_ms"
        parts |= zip(names, costs[HOST_SAMPLER], strict=True)
    for name, row in parts.items():
        in_microseconds = row.quantity == "added_microseconds"
        found = Estimate(*(end / 1e3 for end in astuple(row.estimate))) if in_microseconds else row.estimate
        yield estimate(name, found, "timed", concurrency=load, pairs=row.pairs, verdict=row.verdict)


def setting_estimates(blocks: Sequence[SettingBlock], settings: Sequence[str]) -> Iterator[Row]:
    """Each of the `settings` that were planned, on the requests that use it. Then a token's parts at each load."""
    requests = measurements(blocks)
    bootstrap, control = Bootstrap(_units(requests, WITH), "settings"), pair_up(requests, CONTROL, WITHOUT)
    controls, by_load = groups(control, "setting", "concurrency"), dict[int, dict[str, list[Row]]]()
    for (name, load), pairs in groups(pair_up(requests, WITH, WITHOUT), "setting", "concurrency").items():
        noise = controls.get((name, load), control[:0])
        rows = _cost(pairs, noise, bootstrap, len(settings), setting=name, concurrency=load)
        by_load.setdefault(load, {})[name] = rows
        yield from rows
    for load, costs in by_load.items():
        yield from _token_parts(costs, load)
