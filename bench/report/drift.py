"""How far a time may move between two runs when nothing has changed but the day."""

import math
from collections.abc import Iterable

import numpy as np
import pandas as pd

from bench.runs.measurements import measurements
from bench.runs.run import Run, once

# A run lasts minutes, and can't see what changes over days. This is a convention and not a measurement: it is the
# smallest speed-up that any report calls worth having.
LEAST_ALLOWANCE = 0.03
_STRETCHES, _LEAST_ROUNDS_IN_A_STRETCH = 4, 2
_CONDITIONS = "arm", "model", "vocabulary", "batch", "concurrency", "prompt_set", "temperature", "setting"


def _slowness_by_round(rows: pd.DataFrame) -> "pd.Series[float]":
    """The logarithm of each round's time over the usual time for the same work, in the order of measuring."""
    if "replies" in rows:  # a server's whole round includes reading the prompts, which varies with their lengths
        seconds = [sum(response.seconds for response in replies) for replies in rows["replies"]]
        tokens = [sum(response.timed_tokens for response in replies) for replies in rows["replies"]]
        rows = rows.assign(seconds=seconds, work=tokens)
    numbers = rows.select_dtypes("number")
    work = next((numbers[name] for name in ("work", "tokens") if name in numbers), 1)
    rows = rows.assign(seconds_each=(rows["seconds"] / work).astype(float))
    rows = rows[rows["seconds_each"].between(0, math.inf, inclusive="neither")]
    logs = rows["seconds_each"].map(math.log)
    names = [*_CONDITIONS] if "work" in numbers else [*_CONDITIONS, "work"]  # peers name their work, and don't count it
    usual = logs.groupby([rows[name] for name in names if name in rows], dropna=False).transform("mean")
    return (logs - usual).groupby(rows["pair"], sort=False).mean()


@once
def slow_variance(run: Run) -> float:
    """The variance of the machine's log speed between stretches of a run, by a one-way random-effects model.

    What the scatter of rounds within a stretch explains is taken off, since the run's intervals already hold it.
    """
    variances, weights = [], []
    for study in run.studies:
        rows = measurements(run, [study])
        if rows.empty or "seconds" not in rows:
            continue
        rounds = _slowness_by_round(rows).to_numpy()
        if (count := min(_STRETCHES, len(rounds) // _LEAST_ROUNDS_IN_A_STRETCH)) > 1:
            stretches = np.array_split(rounds, count)
            between = np.var([stretch.mean() for stretch in stretches], ddof=1)
            variances.append(between - np.mean([stretch.var(ddof=1) / len(stretch) for stretch in stretches]))
            weights.append(len(rounds))
    return max(0.0, float(np.average(variances, weights=weights))) if variances else 0.0


def allowance(runs: Iterable[Run]) -> float:
    """The share by which to widen each side of an interval on the ratio of these runs' times."""
    return max(LEAST_ALLOWANCE, math.expm1(1.96 * math.sqrt(sum(map(slow_variance, runs)))))
