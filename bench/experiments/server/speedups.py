"""Each candidate against the baseline, in each condition: a prompt set at one temperature and one concurrency."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bench.engines.records import Server
from bench.experiments.server import answers
from bench.experiments.server.pairs import (
    Measure,
    compare_tokens,
    measured_by,
    measurements,
    pair_up,
    prompt_sampling_error,
    untimed,
)
from bench.experiments.server.spec import CONTROL, ComparisonBlock, ServerComparison
from bench.runs.run import grouped
from bench.stats.bootstrap import Bootstrap, Samples
from bench.stats.compare import Comparison, compare
from bench.stats.estimates import Basis, Row, estimate, groups, keys_of, rows_of, table_of

Figures = Mapping[str, Row]  # the rows that have the same keys, by quantity

OTHER_SPEEDUPS = "throughput_speedup", "request_speedup", "first_token_speedup"  # what else a user feels
_FELT_SECONDS, _FELT_SHARE = 0.1, 0.1  # a first token that is later by less than either goes unnoticed
_LEAST_TO_FIT = 20  # requests
_MOST_KINDS = 12


def conditions(estimates: pd.DataFrame, quantity: str = "speedup") -> list[Figures]:
    """For each row of `quantity`, every row with the same keys."""
    alike = grouped(rows_of(estimates), lambda row: tuple(keys_of(row).items())).values()
    return [figures for rows in alike if quantity in (figures := {row.quantity: row for row in rows})]


def place_of(row: Row) -> str:
    temperature = "" if row.temperature is None else f"T = {row.temperature:g} and "
    return f"on {row.prompt_set} at {temperature}concurrency {row.concurrency}"


@dataclass(frozen=True)
class Condition:
    keys: dict[str, Any]
    requests: pd.DataFrame  # of every arm, with those that failed
    pairs: pd.DataFrame  # the candidate's and the baseline's. Empty where none could be timed
    control: pd.DataFrame | None  # the baseline against itself, on any set at this load. None where none was run
    bootstrap: Bootstrap
    draft_correction: Samples | None

    def row(self, quantity: str, found: Any, basis: Basis = "timed", **cells: Any) -> Row:
        return estimate(quantity, found, basis, **self.keys, **cells)

    def where(self, how: str) -> str:
        return f"{how} {place_of(Row(**self.keys))}"

    def compared_by(self, measure: Measure, how: str) -> Comparison:
        control = None if self.control is None else measured_by(self.control, measure)
        error = prompt_sampling_error(self.pairs)
        return compare(measured_by(self.pairs, measure), self.bootstrap, control, error, self.where(how))

    def tokens_per_second(self, side: str) -> Samples:
        """Of all streams together, with the time to read the prompts."""
        return self.bootstrap.ratio(self.pairs["unit"], self.pairs["tokens" + side], self.pairs["round_seconds" + side])

    def token_ms(self, side: str) -> Samples:
        return 1e3 * self.bootstrap.ratio(self.pairs["unit"], self.pairs["seconds" + side], self.pairs["work" + side])


def _drafted_token_cost(pairs: pd.DataFrame) -> float | None:
    """What a request's drafted token adds to one of its steps, as a share of that step, by least squares."""
    if len(pairs) < _LEAST_TO_FIT or pairs["drafted"].isna().any():
        return None
    in_plain_steps = pairs["seconds"] * pairs["work_of_baseline"] / pairs["seconds_of_baseline"]
    step, token = np.linalg.lstsq(pairs[["steps", "drafted"]].to_numpy(float), in_plain_steps.to_numpy())[0]
    return float(np.clip(token / step, 0, 1)) if step > 0 else None


def _draft_correction(
    timed: pd.DataFrame, every_load: pd.DataFrame, further: pd.DataFrame, bootstrap: Bootstrap
) -> Samples | None:
    """A ratio estimator, which narrows a timed speed-up by the candidate's draft counts:

        speed-up = timed × (projected on all its answers ÷ projected on those that were timed)

    Counts don't depend on the load or the clock, so every load's answers serve every other. The timed answers are a
    random draw of them all, so a wrong projection widens the interval, and doesn't move the estimate.
    """
    if timed.empty or len(timed) == len(every_load) + len(further):
        return None
    load, least = timed["concurrency"].iloc[0], every_load["concurrency"].min()
    if (cost := _drafted_token_cost(every_load[every_load["concurrency"] == least])) is None:
        return None
    cost = min(1.0, load * cost / (1 + (load - least) * cost))  # every request in a step waits for each one's drafts

    def projected(rows: pd.DataFrame) -> Samples:
        return bootstrap.ratio(rows["unit"], rows["tokens"] - 1, rows["steps"] + cost * rows["drafted"].fillna(0))

    counts = ["unit", "tokens", "steps", "drafted"]
    return projected(pd.concat([every_load[counts], further[counts]])) / projected(timed)


def _conditions(
    study: ServerComparison, server: Server, requests: pd.DataFrame, pairs: pd.DataFrame, uses_counts: bool
) -> Iterator[Condition]:
    baseline, names = study.baseline.name, {"candidate": server.title, "baseline": study.baseline.title}
    control = pair_up(requests, CONTROL, baseline) if study.has_control and study.candidates else None
    met = requests[requests["id"].isin(requests["id"][requests["arm"] == server.name])]
    answered = met[~met["failed"]]
    further = answered[answered["arm"] == untimed(server.name)]
    units = groups(answered[answered["arm"].isin([baseline, untimed(server.name)])], "prompt_set")
    tried, timed, counted = (groups(rows, "prompt_set", "temperature") for rows in (met, pairs, further))
    for name in study.sets:
        bootstrap = Bootstrap(units[name]["unit"] if name in units else (), name)
        for place in ((name, temperature) for temperature in study.temperatures_of(name)):
            every_load = timed.get(place, pairs[:0])
            for load, rows in sorted(groups(tried.get(place, met[:0]), "concurrency").items()):
                kept = every_load[every_load["concurrency"] == load]
                correction = _draft_correction(kept, every_load, counted.get(place, further[:0]), bootstrap)
                keys = {"prompt_set": name, "temperature": place[1], "concurrency": load}
                yield Condition(
                    keys=keys | names if study.candidates else keys,
                    requests=rows,
                    pairs=kept,
                    control=None if control is None else control[control["concurrency"] == load],
                    bootstrap=bootstrap,
                    draft_correction=correction if uses_counts else None,
                )


def _timings(condition: Condition, side: str, prefix: str) -> Iterator[Row]:
    """One arm's figures. Percentiles are over requests."""

    def column(name: str) -> Samples:
        return condition.pairs[name + side].to_numpy(float)

    is_first, first_ms = condition.pairs["is_first"].to_numpy(), 1e3 * column("first_seconds")
    timed = {
        "token_ms_p95": 1e3 * np.percentile(column("seconds") / column("work"), 95),
        "first_token_ms": np.median(first_ms),
        "first_token_ms_p95": np.percentile(first_ms, 95),
        "request_ms": 1e3 * np.median(column("request_seconds")),
        "streams_at_once": column("writing")[is_first].mean(),
    }
    yield from (condition.row(prefix + name, float(value)) for name, value in timed.items())
    yield condition.row(prefix + "tokens_per_second", condition.tokens_per_second(side))
    yield condition.row(prefix + "answer_tokens", float(np.median(column("tokens"))), "counted")
    if not np.isnan(column("drafted")).all():
        drafted, accepted = int(np.nansum(column("drafted"))), int(np.nansum(column("accepted")))
        counts = {"drafted": drafted, "accepted": accepted} | ({"acceptance": accepted / drafted} if drafted else {})
        yield from (condition.row(prefix + name, count, "counted") for name, count in counts.items())


def _tallies(condition: Condition) -> Iterator[Row]:
    blocks = condition.pairs[condition.pairs["is_first"]]
    yield condition.row("dropped_pairs", condition.requests["id"].nunique() - len(blocks), "counted")
    yield condition.row("repeated_pairs", int(blocks["repeated"].sum()), "counted")
    if len(blocks):
        yield condition.row("client_share", float(blocks["client_seconds"].sum() / blocks["round_seconds"].sum()))


def _other_speedups(condition: Condition) -> Iterator[Row]:
    by_round = condition.compared_by("round", "by throughput")
    # The ratio of the two rates that are shown, judged against the paired comparison's noise floor.
    ratio = condition.tokens_per_second("") / condition.tokens_per_second("_of_baseline")
    ratio *= prompt_sampling_error(condition.pairs)
    yield condition.row(
        "throughput_speedup", Comparison.of(ratio, by_round.pairs, by_round.noise_floor, by_round.where)
    )
    yield condition.row("request_speedup", condition.compared_by("request", "by the whole request's time"))
    wait, wait_before = (condition.pairs[name].mean() for name in ("first_seconds", "first_seconds_of_baseline"))
    if wait - wait_before > max(_FELT_SECONDS, _FELT_SHARE * wait_before):
        yield condition.row("first_token_speedup", condition.compared_by("first", "by the wait for the first token"))


def _compared(condition: Condition, server: Server, baseline: Server) -> Iterator[Row]:
    pairs, by_arm, keys = condition.pairs, groups(condition.requests, "arm"), condition.keys
    checks = [*answers.failures(by_arm[server.name], by_arm[baseline.name], not pairs.empty, **keys)]
    if pairs.empty:
        yield from (condition.row("speedup", None, verdict="failed", pairs=0, warning="nothing_timed"), *checks)
        return
    checks += answers.loops_and_length(pairs, condition.bootstrap, **keys)
    correction, others = condition.draft_correction, [*_other_speedups(condition)]
    basis: Basis = "timed" if correction is None else "corrected"
    factor = 1.0 if correction is None else correction
    gain = compare_tokens(pairs, condition.bootstrap, condition.control, factor, condition.where("by time per token"))
    is_biased = server.may_remember and pairs["repeated"].any()
    speedup = condition.row("speedup", gain, basis, warning="repeated_prompts" if is_biased else None)
    if flaw := next((row.warning for row in checks if row.warning), None):
        speedup.verdict = "failed" if checks[0].verdict == "differs" else "unresolved"
        speedup.warning = speedup.reason = flaw
    elif gain.verdict != "loses" and (loss := next((row for row in others if row.verdict == "loses"), None)):
        speedup.verdict, speedup.reason = "loses", loss.quantity
    yield from (speedup, *others, *checks)
    # The arms' answers differ in length, so each one's own mean would weigh the requests differently, and the two
    # would disagree with the speed-up. The candidate's is therefore its time on the baseline's mix of tokens.
    yield condition.row("baseline_token_ms", before := condition.token_ms("_of_baseline"))
    yield condition.row("token_ms", before / gain.samples, basis)
    yield from (*_timings(condition, "", ""), *_timings(condition, "_of_baseline", "baseline_"))
    if is_biased and len(fresh := pairs[~pairs["repeated"]]):
        where = condition.where("on fresh prompts")
        yield condition.row("fresh_speedup", compare_tokens(fresh, condition.bootstrap, condition.control, where=where))


def _by_kind(condition: Condition) -> Iterator[Row]:
    """From timing alone. What all requests have in common is left out."""
    pairs = condition.pairs
    kinds = {
        "category": [category or "none" for category in pairs["category"]],
        "temperature": ["not logged" if value is None else f"{value:g}" for value in pairs["request_temperature"]],
        "schema": ["yes" if has_schema else "no" for has_schema in pairs["has_schema"]],
    }
    for by, labels in kinds.items():
        members = grouped(range(len(pairs)), labels.__getitem__)
        commonest = sorted(members, key=lambda label: -len(members[label]))[:_MOST_KINDS]
        for label in sorted(commonest) if len(members) > 1 else ():
            gain = compare_tokens(pairs.iloc[members[label]], condition.bootstrap)
            yield condition.row("kind_speedup", gain, answers=len(members[label]), by=by, kind=label)


def _overall(server: Server, pairs: pd.DataFrame, control: pd.DataFrame, **keys: Any) -> Iterator[Row]:
    """Over all of a candidate's conditions. `control` has the baseline's second answers."""
    for name, rows in (("greedy_unchanged", pairs), ("baseline_greedy_unchanged", control)):
        if len(greedy := rows["differs"][rows["request_temperature"] == 0]):
            yield estimate(name, float(1 - greedy.mean()), "counted", answers=len(greedy), **keys)
    if server.may_remember and pairs["repeated"].any():
        for is_repeated, rows in groups(pairs, "repeated").items():
            units = [(stratum, block) for (stratum, _), block in zip(rows["unit"], rows["id"], strict=True)]
            gain = compare_tokens(rows.assign(unit=pd.Series(units, rows.index)), Bootstrap(units, "fresh"))
            yield estimate("repeated_speedup" if is_repeated else "fresh_speedup", gain, "timed", **keys)


def deciding_sets(study: ServerComparison, synthetic: Collection[str]) -> list[str]:
    """Synthetic prompts decide nothing, unless there are no others."""
    return [name for name in study.sets if name not in synthetic] or [*study.sets]


def speedup_estimates(
    study: ServerComparison, blocks: Sequence[ComparisonBlock], synthetic: Collection[str] = (), by_kind: bool = True
) -> pd.DataFrame:
    """Every condition's figures, and a few of each candidate as a whole. One server alone gets its own timings."""
    requests, baseline, sets = measurements(blocks), study.baseline, deciding_sets(study, synthetic)
    # Without kinds, the loads shared their prompts, so their draft counts don't add up.
    uses_counts, rows = all(block.kinds for block in blocks), list[Row]()
    control = requests[(requests["arm"] == CONTROL) & ~requests["failed"]]
    for server in study.candidates or study.servers:
        pairs = pair_up(requests, server.name, baseline.name)
        for condition in _conditions(study, server, requests, pairs, uses_counts):
            if study.candidates:
                rows += [*_compared(condition, server, baseline), *_tallies(condition)]
                rows += _by_kind(condition) if by_kind else ()
            elif len(condition.pairs):
                rows.append(condition.row("token_ms", condition.token_ms(""), pairs=condition.pairs["id"].nunique()))
                rows += [*_timings(condition, "", ""), *_tallies(condition)]
        if study.candidates:
            keys = {"candidate": server.title, "baseline": baseline.title}
            rows += _overall(server, pairs[pairs["prompt_set"].isin(sets)], control, **keys)
            ours, theirs = (answers.openings_of(blocks, arm.name, sets) for arm in (server, baseline))
            rows += answers.same_openings(ours, theirs, **keys)
    return table_of(rows)
