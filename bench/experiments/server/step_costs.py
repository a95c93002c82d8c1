"""What a step costs by its width, as `replay` and `tune` need it."""

from collections.abc import Iterator, Sequence
from statistics import mean

import pandas as pd

from bench.costs import StepCosts, widths_of
from bench.engines import engine_named
from bench.engines.records import Server
from bench.experiments.server.pairs import measurements, pair_up
from bench.experiments.server.spec import ComparisonBlock, ServerComparison, WidthBlock
from bench.runs.run import grouped
from bench.stats.bootstrap import Unit
from bench.stats.estimates import Row, estimate, groups

_ONE_WIDTH = 0.15  # how far a usual answer's drafted tokens a step may be from a whole number
_WIDEST_FITTED = 17


def _curve(server: Server, load: int, rounds: dict[Unit, dict[int, float]], key: str) -> StepCosts:
    return StepCosts(
        step_seconds=mean(seconds[1] for seconds in rounds.values()),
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
        step.width: max(plain + times * (step.seconds - plain), min(step.seconds, plain))
        for step in block.arms.values()
    }


def forced_costs(server: Server, blocks: Sequence[WidthBlock], key: str) -> Iterator[StepCosts]:
    """At each load where some step wider than one token could be timed."""
    usable = [block for block in blocks if "1" in block.arms and len(block.arms) > 1]
    for load, at_load in grouped(usable, lambda block: block.concurrency).items():
        yield _curve(server, load, {(key, block.pair): _if_all_drafted(block) for block in at_load}, key)


def _one_draft_length(pairs: pd.DataFrame) -> int | None:
    drafted = pairs["drafted"].fillna(0) / pairs["steps"]
    length = round(float(drafted.median()))
    return length if length and (drafted - length).abs().median() <= _ONE_WIDTH else None


def padded_costs(study: ServerComparison, blocks: Sequence[ComparisonBlock]) -> Iterator[StepCosts]:
    """Where all of a candidate's steps have one width, its real drafts time that width, with the drafter's work."""
    by_load: dict[int, dict[Unit, dict[int, float]]] = {}
    for server in study.candidates if study.baseline.drafter == "none" else ():
        if not engine_named(server.engine).pads_its_drafts:
            continue
        pairs = pair_up(measurements(blocks), server.name, study.baseline.name)
        for (name, temperature, load), rows in groups(pairs, "prompt_set", "temperature", "concurrency").items():
            if not (length := _one_draft_length(rows)):
                continue
            for (_, pair), block in groups(rows, "unit").items():
                plain = block["seconds_of_baseline"].sum() / block["work_of_baseline"].sum()
                steps = (block["steps"] * block["work"] / (block["tokens"] - 1)).sum()
                seconds = by_load.setdefault(load, {}).setdefault((f"{name} {temperature}", pair), {1: float(plain)})
                seconds[1 + length] = float(block["seconds"].sum() / steps)
    return (_curve(study.baseline, load, rounds, "raced") for load, rounds in sorted(by_load.items()))


def step_estimates(costs: StepCosts) -> Iterator[Row]:
    for width in costs.widths:
        keys = {"concurrency": costs.load, "width": width.tokens, "pairs": width.rounds}
        yield estimate("step_ms", 1e3 * costs.step_seconds * width.times, "timed", **keys)
        yield estimate("relative_step_time", width.estimate, "timed", **keys)
    # The least-squares line through width 1.
    near = [width for width in costs.widths[1:] if width.tokens <= _WIDEST_FITTED] or costs.widths[1:]
    slope = sum((w.tokens - 1) * (w.times - 1) for w in near) / sum((w.tokens - 1) ** 2 for w in near)
    yield estimate("extra_token_ms", max(0.0, 1e3 * costs.step_seconds * slope), "timed", concurrency=costs.load)
