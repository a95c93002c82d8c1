"""Totals and intervals for any part of a replayed log.

A large log under a sweep has over a million counts, so they stay in arrays, and become a table only once they are
summed by what is resampled.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bench.costs import StepCosts
from bench.experiments.replay.spec import Replay, Requests, Setting
from bench.runs.run import Run, grouped, once
from bench.stats.bootstrap import Bootstrap, Samples, Unit, unit_errors
from bench.stats.compare import Comparison, compare
from bench.stats.halves import Mask, cross_chosen, fastest

_MOST_GROUPS = 400  # a larger log's prompts are resampled in this many random groups, which bounds time and memory
_MOST_PARTS = 12  # of one breakdown; the rarest are joined
_LENGTH_EDGES = (1, 64, 256, 1024)


class Replayed:
    """One log's counts, as arrays with an entry for each request."""

    def __init__(self, name: str, study: Replay, blocks: Sequence[Requests], is_realistic: bool = True) -> None:
        self.name, self.study, self._blocks, self.is_realistic = name, study, blocks, is_realistic
        self.tokens = np.concatenate([block.tokens for block in blocks])
        numbers = np.concatenate([block.prompt_numbers for block in blocks])
        self.is_repeat: Mask = numbers <= np.maximum.accumulate(np.append(-1, numbers[:-1]))
        starts = np.cumsum([0, *(len(block.tokens) for block in blocks)])
        placed = zip(starts, blocks, strict=False)
        self.runaways = {start + place: number for start, block in placed for place, number in block.runaways}
        self.is_runaway: Mask = np.isin(np.arange(len(self.tokens)), [*self.runaways])
        # A conversation is resampled whole, and falls in one half. So does a prompt with its repeats.
        units = np.concatenate([block.units or block.prompt_numbers for block in blocks])
        units = np.unique(units, return_inverse=True)[1]
        self.groups = np.random.default_rng(0).permutation(units.max() + 1)[units] % _MOST_GROUPS
        self.bootstrap = Bootstrap((("", group) for group in range(self.groups.max() + 1)), name)
        self._counts: dict[tuple[str, str], NDArray[Any]] = {}

    def counts(self, setting: Setting, field: str) -> NDArray[Any]:
        if (key := (setting.name, field)) not in self._counts:
            self._counts[key] = np.concatenate([getattr(block.arms[setting.name], field) for block in self._blocks])
        return self._counts[key]

    def labels(self, field: str) -> list[Any]:
        return [label for block in self._blocks for label in getattr(block, field)]

    def is_priced(self, setting: Setting) -> bool:
        return len(self.counts(setting, "step_seconds")) == len(self.tokens)

    def cost_error(self, setting: Setting) -> Samples:
        """A factor for the error of the measured costs. All widths are taken to err together."""
        spread = sum(block.arms[setting.name].spread for block in self._blocks)
        return np.exp(unit_errors("costs") * float(spread / 2 / self.counts(setting, "step_seconds").sum()))

    @cached_property
    def whole(self) -> "Part":
        return Part(self, np.ones(len(self.tokens), bool))

    @cached_property
    def sound(self) -> "Part":
        """What a verdict rests on."""
        return Part(self, ~self.is_repeat & ~self.is_runaway)

    @cached_property
    def halves(self) -> tuple["Part", "Part"]:
        """One to choose on, and one to report on. A log of one prompt has only itself for both."""
        first, second = (self.sound.where(self.groups % 2 == side) for side in (1, 0))
        return (first, second) if first.requests and second.requests else (self.sound, self.sound)


@dataclass(frozen=True, eq=False)
class Part:
    """Some of a log's requests. Figures from one log are paired, whatever their part or setting."""

    log: Replayed
    mask: Mask

    @property
    def requests(self) -> int:
        return int(self.mask.sum())

    @property
    def tokens(self) -> int:
        return int(self.log.tokens[self.mask].sum())

    def total(self, setting: Setting, field: str) -> int:
        return int(self.log.counts(setting, field)[self.mask].sum())

    @cached_property
    def _groups(self) -> tuple[list[Unit], NDArray[np.intp]]:
        """Those that it has, and the place among them of each request's."""
        groups, places = np.unique(self.log.groups[self.mask], return_inverse=True)
        return [("", group) for group in groups.tolist()], places

    def _by_group(self, values: NDArray[Any]) -> NDArray[Any]:
        return np.bincount(self._groups[1], values[self.mask])

    def _ratio(self, above: NDArray[Any], below: NDArray[Any], most: float | None = None) -> Samples:
        return self.log.bootstrap.ratio(self._groups[0], self._by_group(above), self._by_group(below), most)

    def _compare(self, plain: NDArray[Any], drafting: NDArray[Any], correction: Samples | float = 1.0) -> Comparison:
        units, seconds = (
            self._groups[0],
            {"baseline_seconds": self._by_group(plain), "seconds": self._by_group(drafting)},
        )
        pairs = pd.DataFrame({"id": range(len(units)), "unit": units, **seconds})
        return compare(pairs, self.log.bootstrap, correction=correction)

    def tokens_per_step(self, setting: Setting) -> Samples:
        return np.maximum(self._ratio(self.log.tokens, self.log.counts(setting, "steps")), 1)

    def acceptance(self, setting: Setting) -> Samples:
        return self._ratio(self.log.counts(setting, "accepted"), self.log.counts(setting, "drafted"), 1)

    def break_even(self, setting: Setting) -> Samples:
        """The cost of an extra token, as a share of a step, at which the steps saved just pay for the drafts."""
        saved = self.log.tokens - self.log.counts(setting, "steps")
        return self._ratio(saved, self.log.counts(setting, "drafted"), 1)

    def _spent(self, setting: Setting, line: StepCosts | None) -> tuple[NDArray[Any], NDArray[Any]]:
        """By each request without drafts, and with them. The sampler runs once for each token either way."""
        log, costs = self.log, line or self.log.study.prices[setting.engine]
        if line:
            drafting = line.drafting_seconds(log.tokens, log.counts(setting, "steps"), log.counts(setting, "drafted"))
        else:
            drafting = log.counts(setting, "step_seconds") + log.tokens * costs.sampler_seconds
        return log.tokens * costs.token_seconds, drafting

    def compare(self, setting: Setting, line: StepCosts | None = None) -> Comparison:
        """With plain decoding, at the engine's costs or else at those of `line`."""
        return self._compare(*self._spent(setting, line), 1.0 if line else self.log.cost_error(setting))

    def speedup(self, setting: Setting, line: StepCosts | None = None) -> Samples:
        return self.compare(setting, line).samples

    def bare_speedup(self, setting: Setting, line: StepCosts) -> float:
        """Without the resamples."""
        plain, drafting = (float(seconds[self.mask].sum()) for seconds in self._spent(setting, line))
        return plain / drafting if drafting else math.nan

    def fastest(self, settings: Sequence[Setting], line: StepCosts | None = None) -> Setting:
        return settings[fastest([self._spent(setting, line)[1] for setting in settings], self.mask)]

    def best_speedup(self, settings: Sequence[Setting], line: StepCosts) -> Samples:
        """Each half takes the setting that is fastest on the other, which avoids selection bias."""
        seconds = [self._spent(setting, line)[1] for setting in settings]
        halves = (half.mask & self.mask for half in self.log.halves)
        return self._compare(self.log.tokens * line.token_seconds, cross_chosen(seconds, *halves)).samples

    def where(self, mask: Mask) -> "Part":
        return replace(self, mask=self.mask & mask)


def _by_label(whole: Part, labels: Sequence[str]) -> Iterator[tuple[str, Part]]:
    names, numbers, sizes = np.unique(np.array(labels, object), return_inverse=True, return_counts=True)
    kept = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_PARTS])
    yield from ((names[number], whole.where(numbers == number)) for number in kept)
    if len(names) > _MOST_PARTS:
        yield f"the other {len(names) - _MOST_PARTS:,}", whole.where(~np.isin(numbers, kept))


def breakdown(log: Replayed) -> list[tuple[str, str, Part]]:
    """By what, which value, and its requests. What the log doesn't record is left out."""
    parts = []
    for by, field, pattern in (("temperature", "temperatures", "{:g}"), ("category", "categories", "{}")):
        if any(label is not None for label in log.labels(field)):
            labels = ["not logged" if label is None else pattern.format(label) for label in log.labels(field)]
            parts += [(by, label, part) for label, part in _by_label(log.whole, labels)]
    for least, past in pairwise((*_LENGTH_EDGES, math.inf)):
        label = f"{least + 1} to {past} tokens" if past < math.inf else f"over {least} tokens"
        parts.append(("answer length", label, log.whole.where((log.tokens >= least) & (log.tokens < past))))
    if log.is_repeat.any():
        parts += [
            ("prompt", "new", log.whole.where(~log.is_repeat)),
            ("prompt", "repeated", log.whole.where(log.is_repeat)),
        ]
    if log.runaways:
        parts += [
            ("answer", "ran away", log.whole.where(log.is_runaway)),
            ("answer", "other", log.whole.where(~log.is_runaway)),
        ]
    return [entry for entry in parts if entry[2].requests]


@once
def logs(run: Run) -> list[Replayed]:
    return [
        Replayed(name, study, blocks, run.is_realistic(name))
        for study in run.measured(Replay)
        for name, blocks in grouped(run.blocks_of(study), lambda block: block.set).items()
    ]
