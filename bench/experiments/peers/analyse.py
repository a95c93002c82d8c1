"""Each peer's time over ours, the engine's targets, step times by width, and the quality of quantised weights."""

from collections.abc import Iterator
from functools import partial
from statistics import median
from typing import NamedTuple

import numpy as np
import pandas as pd

from bench.costs import StepCosts, Width, widths_of
from bench.experiments.peers import spec
from bench.experiments.peers.spec import BATCH, DECODING, PREFILL, Q8, WIDTHS, Peers, PeersBlock, step_width, work_at
from bench.render import words
from bench.runs.measurements import measurements
from bench.runs.run import Run, grouped, once
from bench.stats.bootstrap import Bootstrap, Estimate, Samples
from bench.stats.compare import compare, paired
from bench.stats.estimates import Basis, Row, estimate, find, groups, select, table_of
from bench.stats.verdict import side_of


class _Target(NamedTuple):
    """What the engine aims for. In a speed target, the fastest of `families` takes `bound` times as long as ours."""

    what: str
    against: str
    bound: float
    work: str = ""
    families: tuple[str, ...] = ()
    is_ceiling: bool = False


_SIXTEEN_BIT, _Q8_0, _Q4_0 = "llama.cpp", "llama.cpp Q8_0", "llama.cpp Q4_0"
_TOGETHER, _ALONE, _DECODING_Q8 = f"{spec.BATCH_SIZE} sequences", f"1 sequence, {Q8}", work_at(DECODING, Q8)
_SPEED_TARGETS = [
    _Target(_TOGETHER, "one at a time", 4.0, BATCH, (spec.ONE_AT_A_TIME,)),
    _Target(_TOGETHER, "llama.cpp 16-bit", 1.5, BATCH, (_SIXTEEN_BIT,)),
    _Target(f"{_TOGETHER}, {Q8}", _Q8_0, 1.5, work_at(BATCH, Q8), (_Q8_0,)),
    _Target(_ALONE, "ours as stored", 1.5, _DECODING_Q8, ("native",)),
    _Target(_ALONE, _Q8_0, 1.4, _DECODING_Q8, (_Q8_0,)),
    _Target(_ALONE, _Q4_0, 1.0, _DECODING_Q8, (_Q4_0,)),
    _Target(_ALONE, "reading weights", 0.8, _DECODING_Q8, (spec.FLOOR,)),
    _Target(f"4-token step, {Q8}", "a single step", 1.4, work_at(WIDTHS, Q8), (spec.step_name(4),), is_ceiling=True),
    _Target(f"prefill, {Q8}", "llama.cpp's best", 1.0, work_at(PREFILL, Q8), (_SIXTEEN_BIT, _Q8_0, _Q4_0)),
]
_DIVERGENCE_TARGET = _Target(f"KL, {Q8}", _Q8_0, 1.1, is_ceiling=True)  # ours over theirs
_TOP_TOKEN_TARGET = _Target("top-1 points lost", _Q8_0, 1.0, is_ceiling=True)


def _judged(target: _Target, measured: Estimate, model: str, basis: Basis) -> Row:
    """It is met or missed only if the whole interval says so."""
    side, wanted = side_of(measured, target.bound), "loses" if target.is_ceiling else "pays"
    verdict = "unsure" if side == "unresolved" else "met" if side == wanted else "missed"
    keys = {"model": model, "work": target.what, "baseline": target.against}
    bound = f"{'≤' if target.is_ceiling else '≥'} {target.bound:g}"
    return estimate("against_target", measured, basis, verdict=verdict, target=bound, **keys)


def _speeds(study: Peers, rounds: pd.DataFrame) -> Iterator[Row]:
    """Each arm against the first, which is ours, in the rounds where both ran. Every round has the same weight."""
    for (work, per), rows in groups(rounds, "work", "per").items():
        rows, ours = rows.assign(seconds=rows["seconds"] / rows["units"], work=1), rows["arm"].iloc[0]
        for arm in find(select(rows, id=rows["id"].iloc[0])):
            pairs = paired(rows, ours, arm.arm)
            keys = {"model": study.model, "part": study.part, "work": work, "per": per, "candidate": ours}
            keys |= {"baseline": arm.arm, "family": arm.family, "is_peer": arm.is_peer and arm.arm != ours}
            yield estimate("speedup", compare(pairs, Bootstrap(pairs["unit"], f"{study.name} {work}")), "timed", **keys)
            yield estimate(
                "baseline_seconds", float(pairs["baseline_seconds"].mean()), "timed", pairs=len(pairs), **keys
            )


def fastest_of_each_family(found: pd.DataFrame) -> list[tuple[Row, Row]]:
    """The `speedup` and the `baseline_seconds` of the fastest setting, among those that were timed to the end."""
    arms = zip(find(found, "speedup"), find(found, "baseline_seconds"), strict=True)
    families = grouped(arms, lambda arm: (arm[0].model, arm[0].work, arm[0].family))
    return [min(family, key=lambda arm: (-arm[1].pairs, arm[1].value)) for family in families.values()]


def _speed_targets(speeds: pd.DataFrame) -> Iterator[Row]:
    for model, rows in groups(speeds, "model").items():
        for target in _SPEED_TARGETS:
            if rivals := fastest_of_each_family(select(rows, work=target.work, family=[*target.families])):
                speedup, _ = min(rivals, key=lambda arm: arm[1].value)
                yield _judged(target, speedup.estimate, model, "timed")


def _quality(study: Peers, scored: pd.DataFrame) -> Iterator[Row]:
    """Each quantised engine against float32, along the same answers. Every token has the same weight."""
    bootstrap, by_engine = Bootstrap(scored["unit"], study.name), groups(scored, "arm")

    def mean(engine: str, column: str, most: float | None = None) -> Samples:
        rows = by_engine[engine]
        return bootstrap.ratio(rows["unit"], rows[column] * rows["tokens"], rows["tokens"], most)

    for engine, rows in by_engine.items():
        counted = partial(estimate, basis="counted", model=study.model, part=study.part, candidate=engine)
        yield counted("scored_tokens", int(rows["tokens"].sum()))
        yield counted("kl_divergence", mean(engine, "kl_divergence"), answers=len(rows))
        yield counted("same_top_token", mean(engine, "same_top_token", 1), answers=len(rows))
    if _Q8_0 in by_engine:
        ours = next(iter(by_engine))
        with np.errstate(divide="ignore", invalid="ignore"):
            divergence = mean(ours, "kl_divergence") / mean(_Q8_0, "kl_divergence")
        points_lost = 100 * (mean(_Q8_0, "same_top_token", 1) - mean(ours, "same_top_token", 1))
        yield _judged(_DIVERGENCE_TARGET, Estimate.of(divergence), study.model, "counted")
        yield _judged(_TOP_TOKEN_TARGET, Estimate.of(points_lost), study.model, "counted")


def _of_study(study: Peers, rows: pd.DataFrame) -> Iterator[Row]:
    keys = {"model": study.model, "part": study.part}
    if study.part == "quality":
        yield from _quality(study, rows)
    elif study.part == "agreement":
        for row in find(rows):
            yield estimate("largest_error", row.largest_error, "counted", candidate=row.arm, **keys)
            yield estimate("same_top_token", row.same_top_token, "counted", candidate=row.arm, **keys)
    elif study.part == "start-up":
        seconds = float(rows["first_token_seconds"].median())
        yield estimate("first_token_seconds", seconds, "timed", pairs=len(rows), **keys)
        yield estimate("peak_megabytes", float(rows["peak_bytes"].max() / 1e6), "counted", **keys)
    else:
        yield from _speeds(study, select(rows, engine="decoder"))


def _weights(run: Run, block: PeersBlock) -> str:
    facts = run.conditions.models[block.model]
    return block.precision or f"{facts.dtype} on {facts.backend}"


def _cost_curve(run: Run, blocks: list[PeersBlock]) -> StepCosts:
    """Each width is set against the single step of its own round, since the machine's speed drifts."""
    first = blocks[0]
    rounds = {
        ("", number): {step_width(name): arm.each for name, arm in block.arms.items()}
        for number, block in enumerate(blocks)
    }

    def at_the_median(width: Width) -> Width:
        """A median shrugs off a round that stalled. The interval, which is the mean's, is stretched to hold it."""
        times = median(seconds[width.tokens] / seconds[1] for seconds in rounds.values() if width.tokens in seconds)
        ends = min(times, width.estimate.low), max(times, width.estimate.high)
        return Width.of(width.tokens, Estimate(times, *ends), width.rounds)

    return StepCosts(
        engine=first.engine,
        model=f"{words.short(first.model)}, {_weights(run, first)}",
        load=1,
        step_seconds=median(seconds[1] for seconds in rounds.values()),
        widths=tuple(map(at_the_median, widths_of(rounds, first.engine))),
        build=f"llama-cpp-python {run.conditions.software.llama_cpp_python}" if first.engine == "llama.cpp" else None,
    )


def _blocks_by_curve(run: Run) -> list[list[PeersBlock]]:
    blocks = (block for study in run.measured(Peers) for block in run.blocks_of(study) if block.unit == "step")
    return [*grouped(blocks, lambda block: (block.model, block.engine, block.precision)).values()]


def step_costs(run: Run) -> list[StepCosts]:
    """One for each model, engine and precision whose steps were timed by width."""
    return [_cost_curve(run, blocks) for blocks in _blocks_by_curve(run)]


def _step_times(run: Run) -> Iterator[Row]:
    for blocks in _blocks_by_curve(run):
        curve, first = _cost_curve(run, blocks), blocks[0]
        keys = {"model": first.model, "engine": first.engine, "weights": _weights(run, first)}
        for width in curve.widths:
            milliseconds = 1e3 * curve.step_seconds * width.times
            yield estimate("step_ms", milliseconds, "timed", width=width.tokens, pairs=width.rounds, **keys)


@once
def estimates(run: Run) -> pd.DataFrame:
    rows: list[Row] = []
    for study in run.measured(Peers):
        # A block's stored `unit` is what its time is per. Rounds are what is resampled.
        measured = measurements(run, [study]).rename(columns={"unit": "per"})
        rows += _of_study(study, measured.assign(unit=measured[["study", "pair"]].apply(tuple, axis=1)))
    return table_of([*_speed_targets(table_of(rows)), *rows, *_step_times(run)])
