"""Whether to serve with each candidate, and whether it passes --max-slowdown. Both read only the estimates."""

from collections.abc import Collection, Iterator, Sequence
from statistics import geometric_mean

import pandas as pd

from bench.engines.records import Server
from bench.experiments.server.answers import flaws_in
from bench.experiments.server.spec import ServerComparison
from bench.experiments.server.speedups import OTHER_SPEEDUPS, Figures, conditions, deciding_sets, place_of
from bench.runs.run import grouped
from bench.stats import gate
from bench.stats.advice import Advice, decide
from bench.stats.bootstrap import Estimate
from bench.stats.estimates import Row, estimate, find, keys_of, select
from bench.stats.verdict import WORTH_HAVING

BUSY_CLIENT = 0.5  # of one core. Tokens come in bursts, so they wait on a client well before it is always busy
_GATED = {"speedup": "token", "request_speedup": "request"}  # each with the name of its measure
_LEAST_OPENINGS = 2
_ONLY_SYNTHETIC = "It met only synthetic prompts, which say little of real ones. Give it yours with --prompts."


def overall_figures(estimates: pd.DataFrame, server: Server) -> Figures:
    """Those that are of a candidate as a whole."""
    return {row.quantity: row for row in find(estimates, candidate=server.title, prompt_set=None)}


def _flaws(tried: Sequence[Figures], verdict: str) -> list[str]:
    return [
        f"It {did} {place_of(row)}." for figures in tried for row, did in flaws_in(figures) if row.verdict == verdict
    ]


def _gaps(tried: Sequence[Figures], planned: int) -> Iterator[str]:
    """What is missing, or may be unlike the baseline."""
    yield from (f"{flaw} More pairs would show whether that is chance." for flaw in _flaws(tried, "may_differ"))
    speedups = [figures["speedup"] for figures in tried]
    yield from (f"No request could be timed {place_of(row)}." for row in speedups if not row.pairs)
    if len(tried) < planned:
        yield f"Only {len(tried)} of {planned} conditions were measured. Resume the run, or give it more --minutes."


def _other_openings(overall: Figures, verdicts: Collection[str]) -> list[str]:
    cause = "That is more than rounding explains: check its weights, its chat template and its flags."
    return [f"It {did}. {cause}" for row, did in flaws_in(overall) if row.verdict in verdicts]


def _another_model(server: Server, baseline: Server, overall: Figures) -> Iterator[str]:
    is_an_alias = "greedy_unchanged" in overall and overall["greedy_unchanged"].value > 0.5
    sizes = {server.model_size, baseline.model_size} - {None}
    if len(sizes) > 1 or (server.model != baseline.model and not is_an_alias):
        yield (
            "It serves another model than the baseline, so a gain may be the model's. "
            "If only the names differ, add 0 to --temperatures: matching greedy answers will show that."
        )


def _bias_from_repeats(overall: Figures) -> Iterator[str]:
    """Where a drafter may remember prompts that came again, the gain must be clear on the others alone."""
    repeated, fresh = overall.get("repeated_speedup"), overall.get("fresh_speedup")
    if repeated and not (fresh and decide([fresh.found]).verdict == "on"):
        pairs = repeated.pairs + (fresh.pairs if fresh else 0)
        yield (
            f"It may remember its earlier answers to the prompts of {repeated.pairs} of {pairs} pairs, and no gain is "
            "clear without those. Restart it, and give it enough prompts for each pair to have its own."
        )


def _likely_losses(speedups: Sequence[Row]) -> Iterator[str]:
    """One setting serves every load, so a gain at one doesn't excuse what looks like a loss at another."""
    for rows in grouped(speedups, lambda row: row.concurrency).values():
        if WORTH_HAVING * geometric_mean(row.value for row in rows) < 1:
            yield f"It may be slower: {min(rows, key=lambda row: row.value).found}."


def _busy_client(tried: Sequence[Figures]) -> list[str]:
    shares = [figures["client_share"] for figures in tried if "client_share" in figures]
    said = "This program was too busy to keep up {}, which hides a difference in speed. Lower --concurrency."
    return [said.format(place_of(row)) for row in shares if row.value > BUSY_CLIENT][:1]


def advice_on(
    estimates: pd.DataFrame,
    study: ServerComparison,
    server: Server,
    synthetic: Collection[str] = (),
    concurrency: int | None = None,
    harms: Sequence[str] = (),
    doubts: Sequence[str] = (),
    biases: Sequence[str] = (),
) -> Advice:
    """For the whole mix at every load, since an engine has one setting for all requests, or else at one load.

    The last three are the caller's own sentences, as `decide` takes them.
    """
    sets, loads = deciding_sets(study, synthetic), [concurrency] if concurrency else [*study.concurrency]
    tried = conditions(select(estimates, candidate=server.title, prompt_set=sets, concurrency=loads))
    overall, planned = overall_figures(estimates, server), len(loads) * sum(len(study.temperatures_of(s)) for s in sets)
    speedups = [figures["speedup"] for figures in tried if figures["speedup"].pairs]
    advice = decide(
        [row.found for row in speedups],
        [figures[name].found for figures in tried for name in (*OTHER_SPEEDUPS, "fresh_speedup") if name in figures],
        harms=[*harms, *_flaws(tried, "differs")],
        doubts=[
            *doubts,
            *_gaps(tried, planned),
            *_another_model(server, study.baseline, overall),
            *_other_openings(overall, ["differs"]),
        ],
        biases=[
            *biases,
            *_bias_from_repeats(overall),
            *_likely_losses(speedups),
            *([_ONLY_SYNTHETIC] if sets[0] in synthetic else []),
        ],
        candidates=len(study.candidates),
    )
    if advice.verdict == "off" and advice.code != "harm" and (busy := _busy_client(tried)):
        return Advice("unresolved", [*busy, *advice.reasons], "busy_client")
    return advice


def gate_obstacles(estimates: pd.DataFrame, study: ServerComparison, server: Server) -> list[str]:
    """Why a candidate can't pass --max-slowdown, whatever its speed."""
    tried, overall = conditions(select(estimates, candidate=server.title)), overall_figures(estimates, server)
    planned = len(study.concurrency) * sum(len(study.temperatures_of(name)) for name in study.sets)
    obstacles = [*_flaws(tried, "differs"), *_other_openings(overall, ["differs", "may_differ"])]
    obstacles += [*_gaps(tried, planned), *_busy_client(tried)]
    if "same_opening" not in overall or overall["same_opening"].answers < _LEAST_OPENINGS:
        obstacles.append("Too few greedy answers could be compared with the baseline's. Give it more prompts.")
    if "repeated_speedup" in overall:
        obstacles.append("It may remember its answers to prompts that came again. Restart it, and give more prompts.")
    return obstacles


def gate_estimates(estimates: pd.DataFrame, study: ServerComparison) -> Iterator[Row]:
    """Time ratios whose intervals all hold at once, by Bonferroni's correction, and then the `gate` itself."""
    if study.max_slowdown is None:
        return
    speedups, outcomes = [row for row in find(estimates, *_GATED) if row.pairs], list[str]()
    for row in speedups:
        ratio = Estimate.of(1 / row.samples).among(len(speedups), row.pairs)
        outcomes.append(gate.outcome_of(ratio, study.max_slowdown))
        keys = keys_of(row) | {"measure": _GATED[row.quantity]}
        yield estimate("time_ratio", ratio, row.basis, pairs=row.pairs, verdict=outcomes[-1], **keys)
    outcomes += ["unresolved" for server in study.candidates if gate_obstacles(estimates, study, server)]
    yield estimate("gate", None, "timed", verdict=gate.overall(outcomes), baseline=study.baseline.title)
