"""What changed from one run to another, worked out from their tables of estimates."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from bench.experiments.server import across_runs
from bench.experiments.server.spec import ServerComparison
from bench.render.charts import basis_of, is_finite
from bench.report import drift
from bench.runs.run import Run
from bench.stats import gate
from bench.stats.bootstrap import Estimate
from bench.stats.estimates import Basis, Row, find, keys_of, rows_of
from bench.studies import estimates

_TIME, _RATE = re.compile(r"(^|_)(ms|microseconds|seconds)($|_)"), re.compile("per_second$")
_SMALLEST_SHOWN = 0.005  # a smaller change would print as 1.00×
_MANY_PAIRS = 1000  # for a row that doesn't say how many it rests on
_WITH_NO_RATIO = math.log(1.25)  # where a change of verdict is ranked among the ratios
_BY_REQUEST = {"time_ratio": "time_per_token", "answer_length_ratio": "answer_length"}
_NO_INTERVAL = -math.inf, math.inf


@dataclass(frozen=True)
class Change:
    """One figure in two runs. `old` and `new` are None where the runs were compared request by request."""

    quantity: str
    keys: dict[str, Any]
    old_run: int  # places among the runs
    new_run: int
    old: Row | None
    new: Row | None
    ratio: Estimate  # new over old, with a 95% interval that holds only the runs' sampling error
    basis: Basis
    pairs: int
    drift: float  # what a clock's figure is widened by, and 0 for any other

    @property
    def is_time(self) -> bool:
        return self.drift > 0

    def interval(self, comparisons: int = 1) -> Estimate:
        """Drift is common to a run's figures, so Bonferroni's correction applies only to the sampling error."""
        ratio = self.ratio.among(comparisons, self.pairs)
        return Estimate(ratio.value, ratio.low / (1 + self.drift), ratio.high * (1 + self.drift))

    def is_clear(self, comparisons: int) -> bool:
        if self.ratio.is_bounded:
            return not self.interval(comparisons).includes(1) and abs(self.ratio.value - 1) >= _SMALLEST_SHOWN
        if self.is_time or not (self.old and self.new):
            return False
        if self.old.value is None and self.new.value is None:  # advice, which has only a verdict
            return {self.old.verdict, self.new.verdict} == {"on", "off"}
        if self.old.low is None or self.new.low is None:
            return False
        # A rate of 0, or a crossover that lies off the sweep, has no ratio.
        return bool(self.old.high < self.new.low or self.new.high < self.old.low)

    @property
    def as_time(self) -> "Change":
        """Above 1 the new run is slower, whether the figure is a time or a rate."""
        if not _RATE.search(self.quantity):
            return self
        bounds = (1 / self.ratio.high, 1 / self.ratio.low) if self.ratio.is_bounded else _NO_INTERVAL
        return replace(self, ratio=Estimate(1 / self.ratio.value, *bounds))


def _as_estimate(row: Row) -> Estimate:
    return Estimate(*(number if is_finite(number) else math.nan for number in (row.value, row.low, row.high)))


def lines_up_by_role(old: Run, new: Run) -> bool:
    """Only where neither run has the other's main model, so that a model is compared with itself if it can be."""
    first, second = [*old.conditions.models], [*new.conditions.models]
    return bool(first and second) and first[0] not in second and second[0] not in first


def _server_titles(run: Run) -> list[str]:
    return [server.title for study in run.measured(ServerComparison) for server in study.servers]


def _by_identity(run: Run, other: Run) -> dict[Any, Row]:
    """By quantity and keys. What the other run knows by another name is known by its role.

    A main model brings its real vocabulary, whatever size that is. A server's title changes with its version.
    """
    models = run.conditions.models if lines_up_by_role(run, other) else {}
    places = {title: f"server {place}" for place, title in enumerate(_server_titles(run), 1)}
    places = {title: place for title, place in places.items() if title not in _server_titles(other)}
    rows = {}
    for row in rows_of(estimates(run)):
        keys = keys_of(row)
        keys |= {name: places[keys[name]] for name in ("candidate", "baseline") if keys.get(name) in places}
        if row.model in models:
            keys["model"] = run.role_of(row.model)
            if row.vocabulary == models[row.model].vocab_size:
                del keys["vocabulary"]
        rows[row.quantity, frozenset(keys.items())] = row
    return rows


def by_request(old: Run, new: Run) -> pd.DataFrame:
    """The first server of each run, on the requests that both answered."""
    if (by_request, old) not in new.worked_out:
        new.worked_out[by_request, old] = across_runs.estimates(old, new)
    found: pd.DataFrame = new.worked_out[by_request, old]
    return found


def _between(runs: Sequence[Run], before: int, after: int) -> Iterator[Change]:
    old, new = runs[before], runs[after]
    allowance = drift.allowance([old, new])
    for row in find(by_request(old, new), *_BY_REQUEST):
        yield Change(
            _BY_REQUEST[row.quantity],
            keys_of(row),
            before,
            after,
            old=None,
            new=None,
            ratio=row.estimate or Estimate(math.nan, *_NO_INTERVAL),
            basis=row.basis,
            pairs=row.pairs or _MANY_PAIRS,
            drift=allowance if row.basis == "timed" else 0.0,
        )
    new_rows = _by_identity(new, old)
    for (quantity, keys), old_row in _by_identity(old, new).items():
        if new_row := new_rows.get((quantity, keys)):
            is_absolute = old_row.basis != "counted" and (_TIME.search(quantity) or _RATE.search(quantity))
            yield Change(
                quantity,
                {name: dict(keys)[name] for name in keys_of(old_row) if name in dict(keys)},
                before,
                after,
                old=old_row,
                new=new_row,
                ratio=_as_estimate(new_row).over(_as_estimate(old_row)),
                basis=basis_of(old_row) if basis_of(old_row) == basis_of(new_row) else "projected",
                pairs=min(old_row.pairs or _MANY_PAIRS, new_row.pairs or _MANY_PAIRS),
                drift=allowance if is_absolute else 0.0,
            )


def changes(runs: Sequence[Run]) -> list[Change]:
    """Each run's figures against those of the first run that has them, the largest change first."""
    found: dict[Any, Change] = {}
    for before, after in combinations(range(len(runs)), 2):
        for change in _between(runs, before, after):
            found.setdefault((after, change.quantity, frozenset(change.keys.items())), change)
    return sorted(
        found.values(), key=lambda change: -np.nan_to_num(abs(np.log(change.ratio.value)), nan=_WITH_NO_RATIO)
    )


def sets_that_differ(old: Run, new: Run) -> list[str]:
    """Those with one name and different prompts."""
    return [name for name, facts in old.sets.items() if name in new.sets and facts.sha256 != new.sets[name].sha256]


@dataclass(frozen=True)
class Gate:
    outcome: gate.Outcome
    reason: str  # "times", or why they could not decide
    max_slowdown: float
    times: list[tuple[Change, gate.Outcome]]  # each as the new time over the old


def _outcome(time: Change, comparisons: int, max_slowdown: float) -> gate.Outcome:
    """Any one time can fail the gate, so its lower bound has Bonferroni's correction.

    Passing takes all of them, which is an intersection-union test and needs none.
    """
    return gate.outcome_of(replace(time.interval(), low=time.interval(comparisons).low), max_slowdown)


def _obstacle(old: Run, new: Run) -> str | None:
    """Why a run can't pass, whatever its times. A broken model may be fast, so a server's answers must be checked."""
    if not new.header.finished:
        return "partial_run"
    if not new.measured(ServerComparison):
        return None
    if any(row.warning for row in rows_of(by_request(old, new))) or find(estimates(new), verdict="differs"):
        return "other_answers"
    return None if find(by_request(old, new), "same_opening") else "answers_unchecked"


def judge(old: Run, new: Run, found: Sequence[Change], max_slowdown: float) -> Gate:
    """On the times that both runs measured on the same prompts.

    One that never has an interval can't be shown to be slower. It only keeps the gate from passing if it looks so.
    """
    timed = [change for change in found if change.is_time and change.basis == "timed"]
    paired = [change for change in timed if not change.old]
    times = [
        change.as_time
        for change in timed
        if change.old and change.keys.get("prompt_set") not in sets_that_differ(old, new)
        if change.old.low is not None or change.as_time.ratio.value > (1 + max_slowdown) * (1 + change.drift)
    ]
    if paired:  # they cover the first server, which leaves each other server's time per token
        times = [*paired, *(time for time in times if time.quantity == "token_ms" and "candidate" in time.keys)]
    outcomes = [(time, _outcome(time, len(times), max_slowdown)) for time in times]
    outcome = gate.overall(outcome for _, outcome in outcomes)
    if times and outcome != "slower" and (obstacle := _obstacle(old, new)):
        return Gate("unresolved", obstacle, max_slowdown, outcomes)
    return Gate(outcome, "times" if times else "no_shared_time", max_slowdown, outcomes)
