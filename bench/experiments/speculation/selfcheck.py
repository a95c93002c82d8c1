"""The self-check: three timings whose right answers are known."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import pandas as pd
from msgspec.structs import replace

from bench.engines.local.strategies import Arm
from bench.experiments.speculation.spec import Timed, optimistic, plain, timed
from bench.runs.plan import USUAL_SAMPLER, Choices, by_preset
from bench.stats.compare import Comparison
from bench.stats.estimates import Row, estimate, find

_PRESETS = {
    "delay": by_preset((6, 100, 220), 32, ("prose",), (0.7,)),
    "wrong guesses": by_preset((2, 40, 40), 32, ("prose",), (0.7,)),
    "slices": by_preset((3, 50, 110), 32, ("prose",), (0.2,)),
}
_INJECTED_DELAY = 0.03
_CLOSE_ENOUGH = 0.10  # an interval wider than this on either side agrees with anything
# A check fails only under Bonferroni's correction for this many, so a sound clock fails under one run in 100.
_COMPARISONS = 30
# On shared cores a whole run can lean this far, which its own pairs can't show. No advice rests on so small a gain.
_RUNS_DIFFER = 0.01


class Check(NamedTuple):
    name: str
    expected: str
    measured: list[Row]
    status: Literal["passed", "failed", "too noisy to say"]


def studies(choices: Choices) -> list[Timed]:
    model, sampler = choices.model, choices.sampler or USUAL_SAMPLER
    cells: dict[str, dict[str, Any]] = {
        name: presets[choices.preset].cells(choices) | {"purpose": name} for name, presets in _PRESETS.items()
    }
    delayed = Arm("delayed", "plain", sampler, "best", delay=_INJECTED_DELAY)
    delay = timed("delay", model, [(delayed, plain("best", sampler))], control_every=8, **cells["delay"])
    wrong = optimistic("wrong guesses", model, sampler, ["wait", "cancel"], control_every=1, **cells["wrong guesses"])
    wrong.arms = tuple(replace(arm, forced="wrong") if arm.traits.is_optimistic else arm for arm in wrong.arms)
    cells["slices"] |= {"sampling": {"top_p": 0.9}, "stage": "slices and wholes", "control_every": 8}
    slices = optimistic("slices", model, sampler, ["cancel"], **cells["slices"])
    return [delay, wrong, slices, replace(slices, name="wholes", purpose="wholes", slice_tokens=slices.max_new_tokens)]


def slices_over_wholes(estimates: pd.DataFrame) -> Iterator[Row]:
    both = zip(find(estimates, "speedup", check="slices"), find(estimates, "speedup", check="wholes"), strict=False)
    for slices, wholes in both:
        ratio = Comparison.of(slices.samples / wholes.samples, min(slices.pairs, wholes.pairs))
        yield estimate("slices_over_wholes", ratio, "timed", model=slices.model, check="slices over wholes")


def _check(name: str, expected: str, measured: list[Row], has_failed: bool, is_precise: bool) -> Check:
    return Check(name, expected, measured, "failed" if has_failed else "passed" if is_precise else "too noisy to say")


def checks(estimates: pd.DataFrame) -> Iterator[Check]:
    for row in find(estimates, "speedup", check="delay"):
        truth, wide = 1 / (1 + _INJECTED_DELAY), row.estimate.among(_COMPARISONS, row.pairs)
        has_failed = not wide.low - _RUNS_DIFFER <= truth <= wide.high + _RUNS_DIFFER
        expected = f"{truth:.3f}× to within {_RUNS_DIFFER}, and clear of 1"
        yield _check("An injected delay is recovered", expected, [row], has_failed, row.high < 1)
    if rows := find(estimates, "speedup", check="wrong guesses"):
        wins = any(row.found.against(1, _COMPARISONS) == "pays" for row in rows)
        is_precise = all(row.high < 1 + _CLOSE_ENOUGH for row in rows)
        yield _check("With every guess wrong, no mode wins", "no speed-up above 1", rows, wins, is_precise)
    for row in find(estimates, "slices_over_wholes"):
        differs = row.found.against(1, _COMPARISONS) != "unresolved"
        is_precise = row.low > 1 - _CLOSE_ENOUGH and row.high < 1 + _CLOSE_ENOUGH
        yield _check("Taking turns agrees with timing whole answers", "a ratio of 1", [row], differs, is_precise)
