"""Judge the self-check: three measurements whose right answers are known."""

from dataclasses import dataclass
from typing import Literal

from bench.experiments.speculation.analyse import Curve
from bench.stats.bootstrap import Estimate

_CLOSE_ENOUGH = 0.10  # an interval wider than this on either side agrees with anything
# A check fails only outside an interval that holds for this many at once, so a sound clock fails under one run in 100.
_LOOKS = 30
# On shared cores a whole run can lean this far, which its own pairs can't show. No advice rests on so small a gain.
_RUNS_DIFFER = 0.01

Status = Literal["passed", "failed", "too noisy to say"]


@dataclass(frozen=True)
class SelfCheck:
    name: str
    status: Status
    expected: str
    measured: dict[str, Estimate]


def _delay(curve: Curve) -> SelfCheck:
    truth, found = 1 / (1 + curve.arm.delay), curve.rungs[0].speedup
    status: Status = "passed" if found.high < 1 else "too noisy to say"
    wide = found.among(_LOOKS, curve.rungs[0].gain.pairs)
    status = status if wide.low - _RUNS_DIFFER <= truth <= wide.high + _RUNS_DIFFER else "failed"
    expected = f"{truth:.3f}× to within {_RUNS_DIFFER}, and clear of 1"
    return SelfCheck("An injected delay is recovered", status, expected, {"delayed against best": found})


def _wrong_guesses(curves: list[Curve]) -> SelfCheck:
    rungs = {f"{curve.candidate} against {curve.baseline}": curve.rungs[0] for curve in curves}
    status: Status = (
        "passed" if all(rung.speedup.high < 1 + _CLOSE_ENOUGH for rung in rungs.values()) else "too noisy to say"
    )
    status = "failed" if any(rung.gain.against(1, _LOOKS) == "pays" for rung in rungs.values()) else status
    return SelfCheck(
        "With every guess wrong, no mode wins", status, "no win", {k: rung.speedup for k, rung in rungs.items()}
    )


def _slices(slices: Curve, wholes: Curve) -> SelfCheck:
    first, second = slices.rungs[0], wholes.rungs[0]
    ratio = Estimate.of(first.samples / second.samples)
    status: Status = (
        "passed" if ratio.low > 1 - _CLOSE_ENOUGH and ratio.high < 1 + _CLOSE_ENOUGH else "too noisy to say"
    )
    status = status if ratio.among(_LOOKS, min(first.gain.pairs, second.gain.pairs)).includes(1) else "failed"
    measured = {"slices": first.speedup, "wholes": second.speedup, "their ratio": ratio}
    return SelfCheck("Slices agree with whole generations", status, "a ratio of 1", measured)


def self_checks(curves: list[Curve]) -> list[SelfCheck]:
    delay, wrong, slices, wholes = (
        [curve for curve in curves if curve.study.purpose == purpose]
        for purpose in ("delay", "wrong guesses", "slices", "wholes")
    )
    checks = [_delay(delay[0])] if delay else []
    checks += [_wrong_guesses(wrong)] if wrong else []
    return checks + ([_slices(slices[0], wholes[0])] if slices and wholes else [])
