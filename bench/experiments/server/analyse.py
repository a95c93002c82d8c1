"""All of a server run's estimates."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd
from msgspec.structs import replace

from bench.costs import StepCosts
from bench.engines.filters import GIVEN_SETTINGS
from bench.experiments.server.advice import advice_on, gate_estimates
from bench.experiments.server.sampling_costs import filter_estimates, setting_estimates
from bench.experiments.server.spec import Filters, RoundBlock, ServerComparison, Settings, Widths, rounds_of
from bench.experiments.server.speedups import deciding_sets, speedup_estimates
from bench.experiments.server.step_costs import forced_costs, padded_costs, step_estimates
from bench.runs.run import Run, grouped, once
from bench.stats.crossover import find_crossover
from bench.stats.estimates import Row, estimate, find, groups, keys_of, rows_of, select, table_of
from bench.stats.stand_in import biases
from bench.stats.verdict import Verdict, last_win, lasting_loss


def synthetic_sets(run: Run) -> list[str]:
    return [name for name in run.sets if not run.is_realistic(name)]


def timed_speedups(estimates: pd.DataFrame) -> pd.DataFrame:
    """Without the conditions in which every pair failed."""
    speedups = select(estimates, "speedup")
    return speedups[speedups["pairs"] > 0]


@dataclass(frozen=True)
class Sweep:
    """One candidate's speed-ups that differ only `along` temperature, or only along concurrency."""

    along: str
    rows: Sequence[Row]

    @property
    def keys(self) -> dict[str, object]:
        return keys_of(self.rows[0]) | {self.along: None, "along": self.along}

    @property
    def verdicts(self) -> dict[float, Verdict]:
        return {getattr(row, self.along): row.verdict.replace("failed", "unresolved") for row in self.rows}


def sweeps(estimates: pd.DataFrame) -> Iterator[Sweep]:
    for along, fixed in (("temperature", "concurrency"), ("concurrency", "temperature")):
        for rows in groups(timed_speedups(estimates), "candidate", "prompt_set", fixed).values():
            if len(rows) > 1:
                yield Sweep(along, rows_of(rows))


def _where_the_gain_ends(sweep: Sweep) -> Iterator[Row]:
    ends = {"pays_up_to": last_win(sweep.verdicts), "loses_from": lasting_loss(sweep.verdicts)}
    yield from (estimate(name, place, "timed", **sweep.keys) for name, place in ends.items() if place is not None)
    if None not in ends.values():
        points = {getattr(row, sweep.along): row.found for row in sweep.rows}
        if (found := find_crossover(points, verdicts=[*sweep.verdicts.values()])).outcome == "crosses":
            yield estimate("crossover", found, "timed", **sweep.keys)


def _conclusions(speedups: pd.DataFrame, study: ServerComparison, synthetic: Sequence[str]) -> Iterator[Row]:
    for server in study.candidates:
        advice = advice_on(speedups, study, server, synthetic)
        yield estimate("advice", advice, "timed", candidate=server.title, baseline=study.baseline.title)
    for sweep in sweeps(speedups):
        yield from _where_the_gain_ends(sweep)
    for rows in groups(timed_speedups(speedups), "candidate").values():
        yield from biases(rows, real_set=deciding_sets(study, synthetic)[-1])
    yield from gate_estimates(speedups, study)


@once
def _sampling_costs(run: Run) -> pd.DataFrame:
    rows = [row for study in run.measured(Filters) for row in filter_estimates(study, run.blocks_of(study))]
    rows += [row for study in run.measured(Settings) for row in setting_estimates(run.blocks_of(study), study.settings)]
    return table_of(rows)


def sampler_seconds(run: Run, load: int | None) -> float:
    """What the user's own settings add to greedy, for each token. 0 where that is inside the noise."""
    wanted = {"setting": GIVEN_SETTINGS, "concurrency": load, "verdict": "measured"}
    return sum(float(row.value) / 1e6 for row in find(_sampling_costs(run), "added_microseconds", **wanted))


@once
def step_costs(run: Run) -> list[StepCosts]:
    forced = [
        replace(costs, sampler_seconds=sampler_seconds(run, costs.load), is_low=study.method == "prompt")
        for study in run.measured(Widths)
        for costs in forced_costs(study.baseline, run.blocks_of(study), study.name)
    ]
    padded = [costs for study in run.measured(ServerComparison) for costs in padded_costs(study, run.blocks_of(study))]
    return [*forced, *padded]


def client_share(study: ServerComparison, blocks: Sequence[RoundBlock]) -> float:
    """Of one core, for whichever server and load kept this program busiest."""
    return max(
        sum(round_.client_seconds for round_ in rounds) / sum(round_.seconds for round_ in rounds)
        for server in study.servers
        for rounds in grouped(rounds_of(study, blocks, server), lambda round_: len(round_.replies)).values()
    )


@once
def estimates(run: Run) -> pd.DataFrame:
    rows: list[Row] = []
    for study in run.measured(ServerComparison):
        speedups = speedup_estimates(study, run.blocks_of(study), synthetic_sets(run))
        rows += [*rows_of(speedups), *_conclusions(speedups, study, synthetic_sets(run))]
        share = client_share(study, [block for block in run.blocks if isinstance(block, RoundBlock)])
        rows.append(estimate("client_share", share, "timed"))
    rows += rows_of(_sampling_costs(run))
    return table_of([*rows, *(row for costs in step_costs(run) for row in step_estimates(costs))])
