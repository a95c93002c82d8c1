"""Where a candidate's answers are not of the same kind as the baseline's, so that its speed shows nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mean
from typing import Literal

from bench.experiments.server.paired import Match
from bench.experiments.server.spec import RaceBlock
from bench.lab.records import LOOPS_ABOVE
from bench.runs.resampler import Resampler
from bench.stats.bootstrap import Estimate, show_estimate
from bench.stats.verdict import is_clearly_commoner

_LOOKS = 10  # each test is made in every cell, and a run has about this many
# Short of being clear, so much more than the baseline leaves the question open.
_MORE_FAILURES, _MORE_LOOPS, _FAR_OTHER_LENGTH = 0.05, 0.34, 2.0
_OTHER_LENGTH = 1.25


@dataclass(frozen=True)
class Flaw:
    kind: Literal["fails", "loops", "length"]
    is_clear: bool
    text: str  # follows "It"


def _failures(name: str, baseline: str, blocks: Sequence[RaceBlock], has_pairs: bool) -> Flaw | None:
    def failed(arm: str) -> list[bool]:
        turns = [block.arms[arm] for block in blocks]
        return [bool(reply.fault) or "server error" in turn.retries for turn in turns for reply in turn.replies]

    if mean(ours := failed(name)) - mean(theirs := failed(baseline)) <= _MORE_FAILURES:
        return None
    is_clear = not has_pairs or is_clearly_commoner(ours, theirs, _LOOKS)
    return Flaw("fails", is_clear, f"failed {sum(ours)} of {len(ours)} requests, against the baseline's {sum(theirs)},")


def _loops(found: Sequence[Match]) -> Flaw | None:
    ours = [own.reply.repetition > LOOPS_ABOVE for match in found for own in match.ours]
    theirs = [own.reply.repetition > LOOPS_ABOVE for match in found for own in match.theirs]
    is_clear = is_clearly_commoner(ours, theirs, _LOOKS)
    if not is_clear and mean(ours) - mean(theirs) <= _MORE_LOOPS:
        return None
    return Flaw(
        "loops", is_clear, f"looped in {sum(ours)} of {len(ours)} answers, against the baseline's {sum(theirs)},"
    )


def _length(found: Sequence[Match], resampler: Resampler) -> Flaw | None:
    ratio = Estimate.of(
        resampler.ratio(
            found, lambda m: sum(t.reply.tokens for t in m.ours), lambda m: sum(t.reply.tokens for t in m.theirs)
        )
    )
    times = max(ratio.value, 1 / ratio.value)
    is_clear = times > _OTHER_LENGTH and not ratio.among(_LOOKS, len(found)).includes(1)
    if not is_clear and times <= _FAR_OTHER_LENGTH:
        return None
    return Flaw("length", is_clear, f"wrote answers {show_estimate(ratio, '{:.2f}×')} as long as the baseline's")


def flaws_of(
    name: str, baseline: str, blocks: Sequence[RaceBlock], found: Sequence[Match], resampler: Resampler
) -> list[Flaw]:
    flaws = [
        _failures(name, baseline, blocks, bool(found)),
        *([_loops(found), _length(found, resampler)] if found else ()),
    ]
    return [flaw for flaw in flaws if flaw]
