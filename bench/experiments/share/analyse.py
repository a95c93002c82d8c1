"""The sampler's time and its share of a token, and whether one sampler is slower than another."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from bench.experiments.share.spec import InPlace, Isolated
from bench.runs.measurements import measurements
from bench.runs.run import Run, once
from bench.stats import gate
from bench.stats.bootstrap import Bootstrap, geometric_mean
from bench.stats.compare import compare, paired
from bench.stats.estimates import Found, Row, estimate, find, groups, table_of


def _conditions(study: InPlace, timed: pd.DataFrame) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    """The keys and the measurements of each model, vocabulary and batch size."""
    found = groups(timed, "model", "vocabulary", "batch", "resized")
    for key in sorted(found, key=lambda key: (study.models.index(key[0]), *key[1:])):
        yield dict(zip(("model", "vocabulary", "concurrency", "resized"), key, strict=True)), found[key]


def _cost(rows: pd.DataFrame, bootstrap: Bootstrap, isolated_seconds: float | None, **keys: Any) -> Iterator[Row]:
    """Of one sampler with one filter. Its `work` is the number of calls."""
    on_gpu, calls = rows["sampled_on_gpu"].iloc[0], rows["work"].sum()
    keys["runs_on"] = "GPU" if on_gpu else "host"

    def timed(quantity: str, found: Found) -> Row:
        return estimate(quantity, found, "timed", pairs=len(rows), **keys)

    yield timed("sampler_microseconds", 1e6 * bootstrap.ratio(rows["unit"], rows["sampler_seconds"], rows["work"]))
    yield timed("sampler_share", bootstrap.ratio(rows["unit"], rows["sampler_seconds"], rows["seconds"], most=1))
    yield timed("step_ms", float(1e3 * rows["step_seconds"].sum() / rows["steps"].sum()))
    yield timed("tokens_per_second", float(calls / rows["seconds"].sum()))
    if not on_gpu and (copy_seconds := rows["copy_seconds"].sum()):
        yield timed("copy_microseconds", float(1e6 * copy_seconds / calls))
    if isolated_seconds and keys["concurrency"] == 1:
        yield estimate("isolated_microseconds", 1e6 * isolated_seconds, "timed", **keys)


def _costs(study: InPlace, timed: pd.DataFrame, isolated: pd.DataFrame) -> Iterator[Row]:
    bootstrap = Bootstrap(timed["unit"], study.name)
    alone = {(row["model"], row["vocabulary"], row["sampler"], row["filters"]): row for _, row in isolated.iterrows()}
    for keys, rows in _conditions(study, timed):
        by_arm = groups(rows, "arm")
        for sampler, label in dict.fromkeys(study.arms_by_name().values()):
            if (arm := f"{sampler}/{label}") in by_arm:
                in_a_loop = alone.get((keys["model"], keys["vocabulary"], sampler, label))
                seconds = None if in_a_loop is None else in_a_loop["seconds"]
                yield from _cost(by_arm[arm], bootstrap, seconds, sampler=sampler, filters=label, **keys)


def _time_ratios(study: InPlace, timed: pd.DataFrame) -> Iterator[Row]:
    """The sampler's time over that of `--against`, with Bonferroni's correction for each condition and stretch."""
    compared = []
    for keys, rows in _conditions(study, timed.assign(seconds=timed["sampler_seconds"])):
        for label in study.filters:
            # A time ratio is the speed-up that going back to the other sampler would give.
            new, old = study.compared_arms(label)
            if len(pairs := paired(rows, candidate=old, baseline=new)):
                compared.append((keys | {"filters": label}, pairs))
    for keys, pairs in compared:
        keys |= {"candidate": study.samplers[0], "baseline": study.against, "pairs": len(pairs)}
        ratio = compare(pairs, bootstrap=None).speedup.among(len(compared) * study.stretches, len(pairs))
        yield estimate("time_ratio", ratio, "timed", verdict=gate.outcome_of(ratio, study.max_slowdown or 0.0), **keys)
        for side, seconds in (("candidate", pairs["baseline_seconds"]), ("baseline", pairs["seconds"])):
            yield estimate(f"{side}_microseconds", 1e6 * geometric_mean(seconds / pairs["work"]).value, "timed", **keys)


@once
def estimates(run: Run) -> pd.DataFrame:
    rows: list[Row] = []
    for study in run.measured(InPlace):
        timed = measurements(run, [study])
        rows += _costs(study, timed, measurements(run, run.measured(Isolated)))
        rows += _time_ratios(study, timed) if study.against else ()
    return table_of(rows)


def gate_outcome(run: Run) -> gate.Outcome:
    return gate.overall(row.verdict for row in find(estimates(run), "time_ratio"))
