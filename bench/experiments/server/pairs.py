"""Blocks as a table of requests, and two arms' requests side by side, ready for `stats.compare`."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from bench.engines.records import Response
from bench.experiments.server.spec import ComparisonBlock, RequestKind, RoundBlock
from bench.lab.records import LOOPS_ABOVE
from bench.stats.bootstrap import RESAMPLES, Bootstrap, Samples
from bench.stats.compare import Comparison, compare, paired

Measure = Literal["request", "round", "first"]  # the whole request, throughput, or the wait for the first token

_COLUMNS: dict[type, str] = {
    object: "unit prompt_set temperature setting arm category request_temperature session digest answer_digest",
    int: "id request concurrency tokens prompt_tokens steps work fewest most",
    float: "seconds first_seconds request_seconds round_seconds client_seconds writing drafted accepted",
    bool: "repeated has_schema failed was_retried held_back loops differs",
}


def untimed(arm: str) -> str:
    """The arm under which a candidate's further answers are listed. Only their draft counts are used."""
    return f"untimed {arm}"


def _cells_of(kind: RequestKind, response: Response) -> dict[str, Any]:
    fewest, most = response.timed_range or (response.timed_tokens, response.timed_tokens)
    copied = "tokens prompt_tokens steps seconds first_seconds drafted accepted held_back differs"
    return {name: getattr(response, name) for name in copied.split()} | {
        "category": kind.category,
        "request_temperature": kind.temperature,
        "has_schema": kind.has_schema,
        "session": kind.session,
        "digest": kind.digest,
        "answer_digest": response.digest,
        "failed": bool(response.fault),
        "loops": response.repetition > LOOPS_ABOVE,
        "request_seconds": response.first_seconds + response.seconds,
        "work": response.timed_tokens,
        "fewest": fewest,
        "most": most,
    }


def _rows(number: int, block: RoundBlock) -> Iterator[dict[str, Any]]:
    shared = {name: getattr(block, name, None) for name in ("temperature", "concurrency", "setting", "repeated")}
    # Each load numbers its own pairs, so each is a stratum of the bootstrap.
    shared |= {"id": number, "prompt_set": block.set, "unit": (f"{block.study} {block.concurrency}", block.pair)}
    for arm, round_ in block.arms.items():
        of_round = {"arm": arm, "round_seconds": round_.seconds, "client_seconds": round_.client_seconds}
        of_round |= {"writing": round_.writing, "was_retried": "server error" in round_.retries}
        for index, response in enumerate(round_.replies):
            yield shared | of_round | {"request": index} | _cells_of(block.kind(index), response)
    for arm, responses in block.counted.items() if isinstance(block, ComparisonBlock) else ():
        for index, response in enumerate(responses):
            place = {"arm": untimed(arm), "request": index, "unit": ("untimed", block.pair * len(responses) + index)}
            yield shared | place | _cells_of(RequestKind(), response)


def measurements(blocks: Sequence[RoundBlock]) -> pd.DataFrame:
    """A row for each request of each arm. `work` is the tokens that came in `seconds`, from the first to the last."""
    rows = [row for number, block in enumerate(blocks) for row in _rows(number, block)]
    parts = []
    for kind, listed in _COLUMNS.items():  # with fixed types, since pandas would turn a missing label into NaN
        names = listed.split()
        cells = pd.DataFrame([[*map(row.get, names)] for row in rows], columns=names, dtype=object)
        parts.append(cells.astype(kind))
    return pd.concat(parts, axis=1)


def _timed_alike(rows: pd.DataFrame) -> pd.DataFrame:
    """What either of two arms failed at leaves both, and what either held back is timed from sending in both."""
    if not (rows["failed"].any() or rows["held_back"].any()):
        return rows
    by_request = rows.groupby(["id", "request"])[["failed", "held_back"]]
    in_either, in_both = by_request.transform("any"), by_request.transform("all")
    # A request that only one arm failed left that arm's other requests a lighter load.
    lighter = rows["id"][in_either["failed"] & ~in_both["failed"] & (rows["concurrency"] > 1)]
    from_sending = in_either["held_back"]
    counts = {name: np.where(from_sending, rows["tokens"], rows[name]) for name in ("work", "fewest", "most")}
    timed = rows.assign(seconds=np.where(from_sending, rows["request_seconds"], rows["seconds"]), **counts)
    return timed[~(in_either["failed"] | rows["id"].isin(lighter))]


def pair_up(requests: pd.DataFrame, candidate: str, baseline: str) -> pd.DataFrame:
    """`paired` rows, with the baseline's seconds for the candidate's work by each `Measure`.

    A figure of a whole block is held by its first row, so that rows add up.
    """
    pairs = paired(_timed_alike(requests[requests["arm"].isin([candidate, baseline])]), candidate, baseline)
    block, is_first = pd.factorize(pairs["id"])[0], ~pairs["id"].duplicated().to_numpy()

    def total(values: Any) -> Samples:
        return np.asarray(np.bincount(block, values)[block], float)

    # The baseline's answers are stretched or cut to the candidate's length, at the baseline's own pace.
    pace = pairs["seconds_of_baseline"] / pairs["work_of_baseline"]
    stretched = pairs["request_seconds_of_baseline"] + (pairs["tokens"] - pairs["tokens_of_baseline"]) * pace
    rounds = {name: pairs[name] * is_first for name in ("round_seconds", "round_seconds_of_baseline")}
    length_ratio = total(pairs["tokens"]) / total(pairs["tokens_of_baseline"])
    return pairs.assign(
        **rounds,
        is_first=is_first,
        baseline_first_seconds=pairs["first_seconds_of_baseline"],
        baseline_request_seconds=np.maximum(total(stretched), total(pairs["first_seconds_of_baseline"])) * is_first,
        baseline_round_seconds=rounds["round_seconds_of_baseline"] * length_ratio,
    ).copy()  # a consolidated table is far quicker to select from


def measured_by(pairs: pd.DataFrame, measure: Measure) -> pd.DataFrame:
    """For `compare`, in place of the time per token."""
    columns = ["id", "unit", f"{measure}_seconds", f"baseline_{measure}_seconds"]
    return pairs[columns].set_axis(["id", "unit", "seconds", "baseline_seconds"], axis=1)


def _miscounts(pairs: pd.DataFrame) -> Samples:
    """Where the tokens in a first chunk aren't known, alternate resamples take the fewest and the most.

    A server's chunks are all alike, so more pairs would not average that error away.
    """

    def share(count: str, side: str) -> float:
        return float(max(1, pairs[count + side].to_numpy().sum()) / pairs["work" + side].to_numpy().sum())

    factor = np.ones(1 + RESAMPLES)
    factor[1::2] = share("fewest", "") / share("most", "_of_baseline")
    factor[2::2] = share("most", "") / share("fewest", "_of_baseline")
    return factor


def prompt_sampling_error(pairs: pd.DataFrame) -> Samples | float:
    """A factor of about 1. Timing a few prompts again and again says no more of other prompts, which resampling the
    pairs can't show. So the sessions are resampled too, as far as they were repeated.
    """
    sessions = pairs["session"].tolist()
    times_met = len({*zip(pairs["id"].tolist(), sessions, strict=True)})
    if None in sessions or len({*sessions}) == times_met:
        return 1.0
    units = [("", session) for session in sessions]
    samples = Bootstrap(units, "visits").ratio(units, pairs["baseline_seconds"], pairs["seconds"])
    return np.asarray((samples / samples[0]) ** math.sqrt(1 - len({*sessions}) / times_met))


def compare_tokens(
    pairs: pd.DataFrame,
    bootstrap: Bootstrap,
    control: pd.DataFrame | None = None,
    correction: Samples | float = 1.0,
    where: str = "",
) -> Comparison:
    """By time per token, with an interval that allows for miscounted chunks and repeated prompts."""
    return compare(pairs, bootstrap, control, correction * _miscounts(pairs) * prompt_sampling_error(pairs), where)
