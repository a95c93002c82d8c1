"""Whether a candidate's answers are of the same kind as the baseline's. If they aren't, its speed shows nothing.

No text is stored, so this goes by counts and digests. Each row's verdict is "alike", "may_differ" or "differs", and
one that isn't "alike" has a warning's code.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd
from scipy import special

from bench.experiments.server.spec import ComparisonBlock
from bench.render import words
from bench.stats.bootstrap import Bootstrap, Estimate
from bench.stats.estimates import Row, estimate
from bench.stats.verdict import BY_CHANCE, is_clearly_commoner

_COMPARISONS = 10  # for Bonferroni's correction: each test is made in every condition, and a run has about this many
# Short of being clear, so much more than the baseline leaves the question open.
_MORE_FAILURES, _MORE_LOOPS, _FAR_OTHER_LENGTH = 0.05, 0.34, 2.0
_OTHER_LENGTH = 1.25
# Rounding tips a near-tie now and then, so it changes many whole answers, but few of their first tokens.
_OPENINGS_CHANGED_BY_ROUNDING = 0.25


def _judged(code: str, is_clear: bool, is_open: bool) -> dict[str, Any]:
    verdict = "differs" if is_clear else "may_differ" if is_open else "alike"
    return {"verdict": verdict, "warning": None if verdict == "alike" else code}


def failures(ours: pd.DataFrame, theirs: pd.DataFrame, has_pairs: bool, **keys: Any) -> Iterator[Row]:
    """From each arm's requests, paired or not. Fisher's exact test decides what is clear."""
    failed, failed_before = ((rows["failed"].to_numpy() | rows["was_retried"].to_numpy()) for rows in (ours, theirs))
    is_more = failed.mean() - failed_before.mean() > _MORE_FAILURES
    is_clear = is_more and (not has_pairs or is_clearly_commoner(failed.tolist(), failed_before.tolist(), _COMPARISONS))
    judged = _judged("more_failures", is_clear, is_more)
    yield estimate("failures", int(failed.sum()), "counted", answers=len(failed), **judged, **keys)
    yield estimate("baseline_failures", int(failed_before.sum()), "counted", answers=len(failed_before), **keys)


def loops_and_length(pairs: pd.DataFrame, bootstrap: Bootstrap, **keys: Any) -> Iterator[Row]:
    loops, loops_before, count = pairs["loops"].tolist(), pairs["loops_of_baseline"].tolist(), pairs["id"].nunique()
    is_more = sum(loops) - sum(loops_before) > _MORE_LOOPS * len(pairs)
    judged = _judged("more_loops", is_clearly_commoner(loops, loops_before, _COMPARISONS), is_more)
    yield estimate("loops", sum(loops), "counted", answers=len(pairs), **judged, **keys)
    yield estimate("baseline_loops", sum(loops_before), "counted", answers=len(pairs), **keys)
    ratio = Estimate.of(bootstrap.ratio(pairs["unit"], pairs["tokens"], pairs["tokens_of_baseline"]))
    times = max(ratio.value, 1 / ratio.value)
    is_clear = times > _OTHER_LENGTH and not ratio.among(_COMPARISONS, count).includes(1)
    judged = _judged("other_length", is_clear, times > _FAR_OTHER_LENGTH)
    yield estimate("answer_length_ratio", ratio, "counted", pairs=count, answers=len(pairs), **judged, **keys)


def openings_of(blocks: Sequence[ComparisonBlock], arm: str, sets: Collection[str]) -> dict[str, str]:
    return dict(item for block in blocks if block.set in sets for item in block.openings.get(arm, {}).items())


def same_openings(ours: Mapping[str, str], theirs: Mapping[str, str], **keys: Any) -> Iterator[Row]:
    """The share of greedy answers that begin as the baseline's do. A damaged model can write fluent text of the usual
    length, which only this notices. A binomial test against what rounding does decides what is clear.
    """
    if changed := [ours[request] != theirs[request] for request in ours.keys() & theirs.keys()]:
        is_most = 2 * sum(changed) > len(changed)
        by_rounding = float(special.bdtrc(sum(changed) - 1, len(changed), _OPENINGS_CHANGED_BY_ROUNDING))
        is_clear = is_most and by_rounding < BY_CHANCE
        judged, share = _judged("other_openings", is_clear, is_most), 1 - sum(changed) / len(changed)
        yield estimate("same_opening", share, "counted", answers=len(changed), **judged, **keys)


def flaws_in(figures: Mapping[str, Row]) -> Iterator[tuple[Row, str]]:
    """Of some rows with the same keys, by quantity: each that isn't alike, with words that follow "It"."""
    for name, row in figures.items():
        if row.verdict not in ("differs", "may_differ"):
            continue
        if name == "answer_length_ratio":
            yield row, f"wrote answers {words.times(row.estimate)} as long as the baseline's"
        elif name == "same_opening":
            yield row, f"began {changed_answers(row)} of {row.answers} greedy answers differently from the baseline"
        else:
            did = "failed {} of {} requests" if name == "failures" else "looped in {} of {} answers"
            before = figures[f"baseline_{name}"].value
            yield row, f"{did.format(row.value, row.answers)}, against the baseline's {before},"


def changed_answers(unchanged: Row) -> int:
    return round(float((1 - unchanged.value) * unchanged.answers))
