"""Choose among the step costs that a run measured."""

import warnings
from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from bench.costs import StepCosts
from bench.engines import engine_named
from bench.errors import InputError
from bench.runs.run import Run, grouped


def _described(curves: Iterable[StepCosts]) -> str:
    return "; ".join(f"{curve.engine} with {curve.model} at --load {curve.load}" for curve in curves)


def _with_source(curve: StepCosts, run: Run) -> StepCosts:
    return replace(
        curve,
        source=f"the step times of {curve.model} in run {run.name}, up to {curve.widths[-1].tokens} tokens a step",
        build=engine_named(curve.engine).release_of(curve.build or ""),
        is_unsure=not run.header.finished or min(width.rounds for width in curve.widths) < 2,
    )


def measured_costs(
    run: Run, every: Sequence[StepCosts], engines: Collection[str], load: int | None, model: str | None
) -> dict[str, StepCosts]:
    """A curve for each of `engines` that the run timed: by default its first model, at the lowest load."""
    if not every:
        raise InputError(f"run {run.name!r} has no step times by width: give --costs a run of `peers` or `server`")
    fitting = [
        curve
        for curve in sorted(every, key=lambda curve: curve.load or 1)
        if curve.engine in engines and load in (None, curve.load) and (model or "").lower() in curve.model.lower()
    ]
    if not fitting:
        wanted = " or ".join(engines) + (f" with {model}" if model else "") + (f" at --load {load}" if load else "")
        raise InputError(
            f"run {run.name!r} has no step times of {wanted}, and one engine's say nothing of another's. "
            f"It has {_described(every)}"
        )
    by_engine = grouped(fitting, lambda curve: curve.engine)
    if others := [curve for curves in by_engine.values() for curve in curves[1:]]:
        warnings.warn(
            f"--load and --costs-model choose among the run's other curves: {_described(others)}", stacklevel=2
        )
    return {engine: _with_source(curves[0], run) for engine, curves in by_engine.items()}
