"""What an engine's steps cost, by the tokens in them."""

import warnings
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench.experiments import modules
from bench.experiments.replay.rules.base import llama_release
from bench.experiments.replay.spec import LONGEST_DRAFT, Price
from bench.runs.records import Amount, Record, Seconds, Size
from bench.runs.run import Run, grouped


class CostCurve(Record, kw_only=True):
    """One engine's measured step time. An experiment offers some with `cost_curves(run)` in its `analyse` module."""

    engine: str  # as a rule's name starts: "llama.cpp", "vllm" or "decoder"
    model: str  # for display, with its precision or backend if those are known
    load: Size = 1  # requests decoded together
    step_seconds: Mapping[int, Seconds]  # by width: the tokens of one request in a step, so 1 and its draft
    sampler_seconds: Amount = 0.0  # for each token written; 0 where the step's time includes it

    build: str | None = None  # as the engine names it, or "" if it doesn't
    rounds: Size = 3  # the fewest in which a width was timed
    is_low: bool = False  # wide steps were timed by a stand-in that is known to be cheaper

    def __post_init__(self) -> None:
        if min(self.step_seconds, default=0) != 1:
            raise ValueError("a cost curve starts at a width of 1")


class Costs(NamedTuple):
    """An engine's price, with the seconds of a step for each draft length from 0, as far as they are known."""

    price: Price
    by_draft: NDArray[np.float64]


def straight_line(step_ms: float, sampler_ms: float, extra_token_ms: float | None, load: int | None = None) -> Costs:
    source = f"a {step_ms:g} ms step, a {sampler_ms:g} ms sampler"
    step, extra = step_ms / 1000, None if extra_token_ms is None else extra_token_ms / 1000
    price = Price(
        source=source if extra is None else f"{source} and {extra_token_ms:g} ms for each extra token",
        load=load,
        step_seconds=step,
        sampler_seconds=sampler_ms / 1000,
        extra_token_seconds=extra,
    )
    return Costs(price, np.empty(0) if extra is None else step + extra * np.arange(LONGEST_DRAFT + 1))


def _of_curve(curve: CostCurve, run: Run) -> Costs:
    """Widths between those measured are interpolated. Nothing is assumed past the widest."""
    widths = sorted(curve.step_seconds)
    price = Price(
        source=f"the step times of {curve.model} in run {run.name}",
        load=curve.load,
        step_seconds=curve.step_seconds[1],
        sampler_seconds=curve.sampler_seconds,
        widest=widths[-1],
        build=None if curve.build is None else llama_release(curve.build),
        is_low=curve.is_low,
        is_unsure=not run.header.finished or curve.rounds < 2,
    )
    return Costs(price, np.interp(np.arange(1, widths[-1] + 1), widths, [curve.step_seconds[w] for w in widths]))


def curves_of(run: Run) -> list[CostCurve]:
    return [curve for analyse in modules("analyse") for curve in getattr(analyse, "cost_curves", lambda _: [])(run)]


def _described(curves: Iterable[CostCurve]) -> str:
    return "; ".join(f"{curve.engine} with {curve.model} at --load {curve.load}" for curve in curves)


def measured_costs(run: Run, engines: Collection[str], load: int | None, model: str | None) -> dict[str, Costs]:
    """A curve for each of `engines` that the run timed: by default its first model, at the lowest load."""
    if not (every := curves_of(run)):
        raise ValueError(f"run {run.name!r} has no step times by width: give --costs a run of `peers` or `server`")
    fitting = [
        curve
        for curve in sorted(every, key=lambda curve: curve.load)
        if curve.engine in engines and load in (None, curve.load) and (model or "").lower() in curve.model.lower()
    ]
    if not fitting:
        wanted = " or ".join(engines) + (f" with {model}" if model else "") + (f" at --load {load}" if load else "")
        raise ValueError(
            f"run {run.name!r} has no step times of {wanted}, and one engine's say nothing of another's. "
            f"It has {_described(every)}"
        )
    by_engine = grouped(fitting, lambda curve: curve.engine)
    if others := [curve for curves in by_engine.values() for curve in curves[1:]]:
        warnings.warn(
            f"--load and --costs-model choose among the run's other curves: {_described(others)}", stacklevel=2
        )
    return {engine: _of_curve(curves[0], run) for engine, curves in by_engine.items()}
