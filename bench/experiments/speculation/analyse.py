"""Every estimate about speculation in this process."""

from collections.abc import Iterator

import pandas as pd

from bench.experiments.speculation.counts import counts, stand_ins
from bench.experiments.speculation.selfcheck import slices_over_wholes
from bench.experiments.speculation.spec import Counted, Timed
from bench.experiments.speculation.speedups import speedups
from bench.runs.run import Run, once
from bench.stats.crossover import difference
from bench.stats.estimates import Row, estimate, find, keys_of, table_of
from bench.stats.verdict import side_of

_DIRECTIONS = {"pays": "higher", "loses": "lower", "unresolved": "unresolved"}


def _crossover_differences(run: Run, table: pd.DataFrame) -> Iterator[Row]:
    """Each stand-in's crossover less the real set's."""
    real_set, names = stand_ins(run)
    for ours in find(table, "crossover", prompt_set=names):
        for theirs in find(table, "crossover", **keys_of(ours) | {"prompt_set": real_set}):
            found = difference(ours.found, theirs.found)
            verdict, about = _DIRECTIONS[side_of(found, 0)], keys_of(ours) | {"real_set": real_set}
            yield estimate("crossover_difference", found, ours.basis, verdict=verdict, **about)


@once
def estimates(run: Run) -> pd.DataFrame:
    rows = [row for study in run.measured(Timed) for row in speedups(run, study)]
    rows += [row for study in run.measured(Counted) if not study.for_drafts for row in counts(run, study)]
    table = table_of(rows)
    return table_of([*rows, *_crossover_differences(run, table), *slices_over_wholes(table)])
