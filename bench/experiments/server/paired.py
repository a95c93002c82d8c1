"""Two arms' requests side by side. What either arm failed at is dropped from both."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import NamedTuple

import numpy as np

from bench.engines.records import Response, Round
from bench.experiments.server.spec import RaceBlock, RequestKind, Turns
from bench.runs.resampler import Resampler
from bench.stats.bootstrap import Bootstrap, Samples


class Clocked(NamedTuple):
    reply: Response
    seconds: float
    tokens: int


@dataclass(frozen=True)
class Match:
    """What is left of one block for comparing two of its arms."""

    study: str
    pair: int
    source: Turns
    turns: tuple[Round, Round]  # ours, then theirs
    indexes: list[int]
    ours: list[Clocked]
    theirs: list[Clocked]

    @property
    def kinds(self) -> list[RequestKind]:
        return [*map(self.source.kind, self.indexes)] if isinstance(self.source, RaceBlock) else []

    def only(self, is_kept: Sequence[bool]) -> "Match":
        """Some of its requests, of which the turns' own seconds say nothing."""
        kept = np.flatnonzero(is_kept).tolist()
        ours, theirs = ([own[at] for at in kept] for own in (self.ours, self.theirs))
        return replace(self, indexes=[self.indexes[at] for at in kept], ours=ours, theirs=theirs)

    @property
    def our_seconds(self) -> float:
        return sum(own.seconds for own in self.ours)

    @property
    def their_seconds(self) -> float:
        """What they would take for our tokens, since the two answers may differ in length."""
        return sum(a.tokens * b.seconds / b.tokens for a, b in zip(self.ours, self.theirs, strict=True))


def _timed(reply: Response, from_sending: bool) -> Clocked:
    if from_sending:
        return Clocked(reply, reply.first_seconds + reply.seconds, reply.tokens)
    return Clocked(reply, reply.seconds, reply.timed_tokens)


def _match(block: Turns, ours: str, theirs: str) -> Match | None:
    if ours not in block.arms:  # a control runs in only some pairs
        return None
    turns = block.arms[ours], block.arms[theirs]
    both = list(zip(turns[0].replies, turns[1].replies, strict=True))
    # A request that only one arm failed left that arm's others a lighter load.
    if block.concurrency > 1 and any(bool(a.fault) != bool(b.fault) for a, b in both):
        return None
    kept = {index: (a, b) for index, (a, b) in enumerate(both) if not (a.fault or b.fault)}
    sides = [[_timed(own[side], any(r.held_back for r in own)) for own in kept.values()] for side in (0, 1)]
    stratum = f"{block.study} {block.concurrency}"  # each load numbers its own pairs
    found = Match(
        study=stratum, pair=block.pair, source=block, turns=turns, indexes=[*kept], ours=sides[0], theirs=sides[1]
    )
    return found if kept else None


def matches(blocks: Iterable[Turns], ours: str, theirs: str) -> list[Match]:
    return [found for block in blocks if (found := _match(block, ours, theirs))]


# Each gives the seconds that they would take for our work, then the seconds that we took.
Measure = Callable[[Match], tuple[float, float]]


def per_token(match: Match) -> tuple[float, float]:
    return match.their_seconds, match.our_seconds


def first_token(match: Match) -> tuple[float, float]:
    theirs, ours = (sum(own.reply.first_seconds for own in side) for side in (match.theirs, match.ours))
    return theirs, ours


def whole_request(match: Match) -> tuple[float, float]:
    """From sending to the last token. Their answers are stretched or cut to our length, at their own pace."""
    both = list(zip(match.ours, match.theirs, strict=True))
    more = sum((a.reply.tokens - b.reply.tokens) * b.seconds / b.tokens for a, b in both)
    theirs, ours = (
        sum(own.reply.first_seconds + own.reply.seconds for own in side) for side in (match.theirs, match.ours)
    )
    return max(theirs + more, first_token(match)[0]), ours


def throughput(match: Match) -> tuple[float, float]:
    our_tokens, their_tokens = (sum(own.reply.tokens for own in side) for side in (match.ours, match.theirs))
    return match.turns[1].seconds * our_tokens / their_tokens, match.turns[0].seconds


def _miscount(timed: Sequence[Clocked], end: int) -> float:
    """The fewest (0) or the most (1) tokens that may have been timed, over the number that they are taken to be."""
    counts = [
        own.reply.timed_range[end] if own.reply.timed_range and own.tokens < own.reply.tokens else own.tokens
        for own in timed
    ]
    return max(1, sum(counts)) / sum(own.tokens for own in timed)


def speedup_samples(resampler: Resampler, found: Sequence[Match], measure: Measure = per_token) -> Samples:
    samples = resampler.ratio(found, lambda match: measure(match)[0], lambda match: measure(match)[1])
    if measure is per_token:
        # A server's chunks are all alike, so more pairs don't average a miscount away.
        ours, theirs = [own for m in found for own in m.ours], [own for m in found for own in m.theirs]
        samples[1::2] *= _miscount(ours, 0) / _miscount(theirs, 1)
        samples[2::2] *= _miscount(ours, 1) / _miscount(theirs, 0)
    return samples


def sample_factor(found: Sequence[Match]) -> Samples | float:
    """About 1. Timing a few prompts again and again says no more of other prompts, which the pairs can't show."""
    requests = [
        (("", kind.visit), ours.tokens * theirs.seconds / theirs.tokens, ours.seconds)
        for match in found
        for kind, ours, theirs in zip(match.kinds, match.ours, match.theirs, strict=False)
        if kind.visit is not None
    ]
    visits = sum(len({kind.visit for kind in match.kinds}) for match in found)
    units = [own[0] for own in requests]
    if not units or len({*units}) == visits:
        return 1.0
    samples = Bootstrap(units, "visits").ratio(units, [own[1] for own in requests], [own[2] for own in requests])
    return np.asarray((samples / samples[0]) ** math.sqrt(1 - len({*units}) / visits))


@dataclass(frozen=True)
class Figures:
    """One arm's own, over the requests that count."""

    token_ms: Samples
    slow_token_ms: float  # the 95th percentile of the requests' own means
    first_token_ms: float  # the median
    request_ms: float  # the median, from sending to the last token
    tokens_per_second: Samples  # of all streams together, with the time to read the prompts
    streams_at_once: float
    answer_tokens: float  # the median
    drafted: int | None
    accepted: int | None


def figures(resampler: Resampler, found: Sequence[Match], side: int) -> Figures:
    """`side` is 0 for ours, and 1 for theirs."""

    def of(match: Match) -> list[Clocked]:
        return (match.ours, match.theirs)[side]

    def total(measure: Callable[[Clocked], float]) -> Callable[[Match], float]:
        return lambda match: sum(map(measure, of(match)))

    timed = [own for match in found for own in of(match)]
    counted = [own.reply for own in timed if own.reply.drafted is not None]
    return Figures(
        token_ms=1e3 * resampler.ratio(found, total(lambda own: own.seconds), total(lambda own: own.tokens)),
        slow_token_ms=1e3 * float(np.percentile([own.seconds / own.tokens for own in timed], 95)),
        first_token_ms=1e3 * median(own.reply.first_seconds for own in timed),
        request_ms=1e3 * median(own.reply.first_seconds + own.reply.seconds for own in timed),
        tokens_per_second=resampler.ratio(found, total(lambda own: own.reply.tokens), lambda m: m.turns[side].seconds),
        streams_at_once=float(np.mean([match.turns[side].writing for match in found])),
        answer_tokens=median(own.reply.tokens for own in timed),
        drafted=sum(reply.drafted or 0 for reply in counted) if counted else None,
        accepted=sum(reply.accepted or 0 for reply in counted) if counted else None,
    )
