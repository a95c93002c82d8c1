"""One way to say each thing."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from bench.analysis.bootstrap import Estimate
from bench.analysis.speedup import Curve
from bench.report.document import Column, show_estimate

TIMES, PERCENT, RATE = "{:.2f}×", "{:.1%}", "{:.2f}"
SPEEDUP, TEMPERATURE, PAIRS = Column("Speed-up", TIMES), Column("T", "{:g}"), Column("Pairs")
STRATEGIES = {
    "wait": "optimistic forward, wait",
    "cancel": "optimistic forward, cancel",
    "optimistic": "optimistic forward",
    "lookup": "prompt lookup",
    "draft": "a draft model",
    "plain": "plain decoding",
}


def times(estimate: Estimate) -> str:
    return show_estimate(estimate, TIMES)


def short(model: str) -> str:
    return model.rstrip("/").rpartition("/")[2]


def listed(items: Sequence[str]) -> str:
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} and {items[-1]}"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "s")


def rungs(temperatures: Sequence[float]) -> str:
    return "T = " + listed([f"{temperature:g}" for temperature in temperatures])


def filters(sampling: Mapping[str, Any]) -> str:
    names = [f"{name.replace('_', '-')} {value:g}" if value is not True else name for name, value in sampling.items()]
    return ", ".join(names) or "temperature only"


def configuration(curve: Curve) -> str:
    study = curve.study
    return f"{short(study.model)}, {study.arm(curve.baseline).sampler}, {filters(study.sampling)}"


def contest(curve: Curve) -> str:
    ours = "plain fused" if curve.candidate == "fused" else curve.candidate
    return f"{ours} against {'plain fused' if curve.baseline == 'fused' else curve.baseline}"


def crossing(temperature: Estimate, ladder: Sequence[float]) -> str:
    """A crossing that may lie off the ladder, where no number is invented for it."""

    def place(value: float) -> str:
        return (
            f"{value:.2f}" if math.isfinite(value) else f"above {ladder[-1]:g}" if value > 0 else f"below {ladder[0]:g}"
        )

    if temperature.low == temperature.high == math.inf:
        return "pays throughout"
    if temperature.low == temperature.high == -math.inf:
        return f"doesn't pay at T = {ladder[0]:g}"
    if math.isnan(temperature.value) or (temperature.low, temperature.high) == (-math.inf, math.inf):
        return "unresolved"
    return f"{place(temperature.value)} ({place(temperature.low)} to {place(temperature.high)})"


def crossover(curve: Curve) -> str:
    found, ladder = curve.crossover, curve.temperatures
    if found.outcome == "crosses":
        return f"T = {crossing(found.temperature, ladder)}"
    if found.outcome != "unresolved":
        return found.outcome
    known = [
        f"{verdict} at {rungs(at)}"
        for verdict in ("pays", "loses")
        if (at := [rung.temperature for rung in curve.rungs if rung.verdict == verdict])
    ]
    return f"unresolved ({'; '.join(known)})" if known else "unresolved"


def outcome_sentence(curve: Curve) -> str:
    """Follows "On prose it "."""
    span = (
        rungs(curve.temperatures)
        if len(curve.rungs) == 1
        else f"T = {curve.temperatures[0]:g} to {curve.temperatures[-1]:g}"
    )
    return {
        "crosses": f"stops paying at {crossover(curve)}",
        "never pays": f"never pays over {span}",
        "pays throughout": f"pays throughout {span}",
        "unresolved": f"has a crossover that is {crossover(curve)}",
    }[curve.crossover.outcome]
