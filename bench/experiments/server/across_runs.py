"""The first server of two runs that were made at different times, paired by request."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from bench.experiments.server import answers
from bench.experiments.server.analyse import synthetic_sets
from bench.experiments.server.pairs import compare_tokens, measurements, pair_up
from bench.experiments.server.spec import ServerComparison
from bench.experiments.server.speedups import deciding_sets
from bench.runs.run import Run, grouped
from bench.stats.bootstrap import Bootstrap
from bench.stats.estimates import Row, estimate, groups, table_of

_KEYS = "prompt_set", "temperature", "concurrency"


def _requests(run: Run) -> pd.DataFrame:
    (study,) = run.measured(ServerComparison)
    requests = measurements(run.blocks_of(study))
    return requests[requests["arm"] == study.baseline.name]


def _identities(run: Run, requests: pd.DataFrame, has_digests: bool) -> list[Any]:
    """Without digests, a request is known by its set's contents, its prompt's length and its kind."""
    if has_digests:
        return requests["digest"].tolist()
    (study,) = run.measured(ServerComparison)
    contents = [(run.sets[name].sha256, study.max_new_tokens) for name in requests["prompt_set"]]
    known = (requests[name].tolist() for name in ("prompt_tokens", "category", "request_temperature"))
    return [*zip(contents, *known, strict=True)]


def _joined(old: Run, new: Run) -> pd.DataFrame:
    """Both runs' requests as two arms of the new run's blocks. A request's repeats are matched in their order."""
    before, after = _requests(old), _requests(new)
    has_digests = bool(before["digest"].notna().all() and after["digest"].notna().all())

    def places(run: Run, requests: pd.DataFrame) -> dict[Any, list[int]]:
        identities = _identities(run, requests, has_digests)
        keys = [*zip(identities, requests["temperature"], requests["concurrency"], strict=True)]
        return grouped(range(len(keys)), keys.__getitem__)

    earlier = places(old, before)
    matched = [
        pair for key, later in places(new, after).items() for pair in zip(earlier.get(key, ()), later, strict=False)
    ]
    before, after = before.iloc[[pair[0] for pair in matched]], after.iloc[[pair[1] for pair in matched]]
    before = before.set_axis(after.index).assign(**{name: after[name] for name in ("id", "request", *_KEYS)})
    return pd.concat([before.assign(arm="old"), after.assign(arm="new")], ignore_index=True)


def _changes(pairs: pd.DataFrame, **keys: Any) -> Iterator[Row]:
    bootstrap, units = Bootstrap(pairs["unit"], "across runs"), pairs["unit"]
    speedup = compare_tokens(pairs, bootstrap)
    yield estimate("time_ratio", 1 / speedup.samples, "timed", pairs=speedup.pairs, answers=len(pairs), **keys)
    yield from answers.loops_and_length(pairs, bootstrap, **keys)
    if pairs["drafted"].sum() and pairs["drafted_of_baseline"].sum():
        now, before = (
            bootstrap.ratio(units, pairs["accepted" + side].fillna(0), pairs["drafted" + side].fillna(0), most=1)
            for side in ("", "_of_baseline")
        )
        yield estimate("acceptance_change", now - before, "counted", pairs=speedup.pairs, answers=len(pairs), **keys)
    if len(greedy := pairs.dropna(subset=["answer_digest", "answer_digest_of_baseline"])):
        unchanged = float(np.mean(greedy["answer_digest"] == greedy["answer_digest_of_baseline"]))
        yield estimate("greedy_unchanged", unchanged, "counted", answers=len(greedy), **keys)


def _openings(run: Run) -> dict[str, str]:
    (study,) = run.measured(ServerComparison)
    return answers.openings_of(run.blocks_of(study), study.baseline.name, deciding_sets(study, synthetic_sets(run)))


def estimates(old: Run, new: Run) -> pd.DataFrame:
    """Empty where they share no request. A quantity has no row where it isn't known.

    `time_ratio` is the new time per token over the old. Its interval doesn't allow for the machine's drift between the
    runs. It has a `warning` where the new answers are of another kind, and no value where all of them failed.
    """
    if not (old.measured(ServerComparison) and new.measured(ServerComparison)):
        return table_of([])
    requests, rows = _joined(old, new), list[Row]()
    openings = [*answers.same_openings(_openings(new), _openings(old))]
    paired = groups(pair_up(requests, "new", "old"), *_KEYS)
    for place, tried in groups(requests, *_KEYS).items():
        keys, by_arm = dict(zip(_KEYS, place, strict=True)), groups(tried, "arm")
        found = (
            [*_changes(paired[place], **keys)] if place in paired else [estimate("time_ratio", None, "timed", **keys)]
        )
        found += answers.failures(by_arm["new"], by_arm["old"], place in paired, **keys)
        flaws = [row.warning for row in (*found, *openings) if row.warning]
        found[0].warning = next(iter(flaws), None if place in paired else "nothing_timed")
        rows += found
    return table_of([*rows, *openings])
