"""A candidate's own draft counts, which narrow its timed speed-up.

    speed-up = timed × (projected on all its answers ÷ projected on those that were timed)

Counts don't depend on the load or the clock, so every load's answers serve every other. The timed answers are a random
draw of them all, so a wrong projection widens the interval, and doesn't move the estimate.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bench.engines.records import Response
from bench.experiments.server.paired import Match
from bench.runs.resampler import Resampler
from bench.stats.bootstrap import Samples

_LEAST_TO_FIT = 20  # requests


@dataclass(frozen=True)
class Drawn:
    study: str
    pair: int
    replies: Sequence[Response]

    @classmethod
    def of(cls, match: Match) -> "Drawn":
        return cls(match.study, match.pair, [own.reply for own in match.ours])

    def steps_saved(self, share: float) -> tuple[float, float]:
        """Its tokens, and what they cost in steps if a drafted token costs `share` of one."""
        cost = sum(reply.steps + share * (reply.drafted or 0) for reply in self.replies)
        return sum(reply.tokens - 1 for reply in self.replies), cost


def _own_token_share(found: Sequence[Match]) -> float | None:
    """What a request's own drafted token adds to one of its steps, as a share of that step."""
    both = [pair for match in found for pair in zip(match.ours, match.theirs, strict=True)]
    if len(both) < _LEAST_TO_FIT or any(ours.reply.drafted is None for ours, _ in both):
        return None
    counts = np.array([[ours.reply.steps, ours.reply.drafted] for ours, _ in both], float)
    in_plain_steps = [ours.seconds * theirs.tokens / theirs.seconds for ours, theirs in both]
    step, token = np.linalg.lstsq(counts, in_plain_steps)[0]
    return float(np.clip(token / step, 0, 1)) if step > 0 else None


@dataclass(frozen=True)
class DraftCounts:
    """Of one candidate on one set, at one temperature."""

    answers: Sequence[Drawn]
    least_loaded: Sequence[Match]

    def factor(self, resampler: Resampler, timed: Sequence[Match]) -> Samples | float:
        """1 where there are no counts to go by."""
        if (own := _own_token_share(self.least_loaded)) is None or len(self.answers) == len(timed):
            return 1.0
        # Every request in a step waits for each one's drafts.
        load, least = timed[0].source.concurrency, self.least_loaded[0].source.concurrency
        share = min(1.0, load * own / (1 + (load - least) * own))
        of_all, of_timed = (
            resampler.ratio(some, lambda a: a.steps_saved(share)[0], lambda a: a.steps_saved(share)[1])
            for some in (self.answers, [*map(Drawn.of, timed)])
        )
        return of_all / of_timed
