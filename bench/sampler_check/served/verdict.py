"""From the evidence to the likely fault. A right server fails under one check in 100."""

import math
import time
from collections.abc import Iterator, Sequence
from statistics import mean
from typing import Literal

import numpy as np
from scipy.stats import binom

from bench.engines.records import Request, Server
from bench.engines.serving.endpoint import Endpoint
from bench.fields import Amount, Count, Record
from bench.sampler_check.served.gather import Evidence, gather
from bench.sampler_check.served.position import FILTERS, Position
from bench.sampler_check.served.tilt import FURTHEST, Tilt, tilt
from bench.stats.verdict import is_clearly_commoner

_RISK = 1e-3  # of each count
_STRAYS = 3e-4  # the share of tokens that rounding may put further out than ROUNDING_NATS
_EXPLAINS, _COPIES = 0.7, 0.5  # shares of the tokens that were ruled out
# The leans that rounding may excuse: of the temperature, of a copy's log odds, and of the penalties.
_EXCUSED = 0.02, 0.05, 0.05
_LEAST_TOKENS, _LEAST_DRAFTED = 200, 10  # with fewer, even a server that is always greedy may pass
ANSWER_TOKENS = 96  # many short answers show more than a few long ones
TOO_OFTEN = "Drafts are accepted too often"


class Departure(Record):
    answer: Count
    token: Count
    margin: Amount  # in logprob, behind the likeliest


class SamplingCheck(Record, kw_only=True):
    verdict: Literal["right", "wrong", "untested"]
    reasons: list[str]  # the likeliest fault first
    tests_speculation: bool = False
    sampled_tokens: Count = 0
    greedy_tokens: Count = 0
    drafted_tokens: Count | None = None
    ruled_out: Count = 0
    greedy_identical: tuple[Count, Count] = (0, 0)  # so many, of so many
    control_identical: tuple[Count, Count] = (0, 0)
    departures: list[Departure] = []
    valid: tuple[Count, Count] = (0, 0)
    valid_against: tuple[Count, Count] = (0, 0)
    smallest_temperature_error: Amount | None = None  # as a share of it
    smallest_share_ruled_out: Amount | None = None
    limits: list[str] = []


def _most_strays(tokens: int) -> int:
    return int(binom.isf(_RISK, tokens, _STRAYS)) if tokens else 0


def _strays(positions: Sequence[Position]) -> list[Position]:
    """The tokens that were ruled out, if there are too many for rounding."""
    found = [own for own in positions if own.is_ruled_out]
    return found if len(found) > _most_strays(len(positions)) else []


def _explained(strays: Sequence[Position], name: str) -> float:
    return mean(not own.without(name).is_ruled_out for own in strays) if strays else 0.0


def _tilts(sampled: Sequence[Position]) -> tuple[Tilt, Tilt, Tilt]:
    return (
        tilt(sampled, lambda own: own.logprobs / own.sampling.temperature, _EXCUSED[0]),
        tilt(sampled, lambda own: 1.0 * (np.arange(len(own.logprobs)) == own.copy), _EXCUSED[1]),
        tilt(sampled, lambda own: own.penalties / own.sampling.temperature, _EXCUSED[2]),
    )


def _temperature(found: Tilt, sampled: Sequence[Position]) -> str:
    asked, times = {own.sampling.temperature for own in sampled}, 1 / max(1 + found.lean, 0.01)
    if found.lean >= FURTHEST:
        return "It is greedy: it takes the likeliest token whatever the temperature."
    if len(asked) == 1:
        return f"It samples at about T = {times * min(asked):.2f}, not {min(asked):g}."
    return f"It samples at about {times:.2f} times the temperature that a request asks for."


def _filters(strays: Sequence[Position], tokens: int) -> str:
    size = f"{len(strays):,} of {tokens:,} sampled tokens"
    if _explained(strays, name := max(FILTERS, key=lambda own: _explained(strays, own))) < _EXPLAINS:
        return f"The filters are ignored: they rule out {size}."
    return f"{name.replace('_', '-').capitalize()} is ignored: it rules out {size}."


def _token_faults(evidence: Evidence, tilts: tuple[Tilt, Tilt, Tilt]) -> Iterator[str]:
    """One fault bends several tests, so only the one that explains the others is named."""
    greedy = [own for answer in evidence.greedy for own in answer]
    (temperature, copies, penalties), strays, departures = tilts, _strays(evidence.sampled), _strays(greedy)
    leading = max(tilts, key=lambda own: (own.is_clear, own.fit))
    # No filter and no temperature changes a greedy answer.
    if departures and _explained(departures, "penalties") < _EXPLAINS:
        size = f"{len(departures):,} of {len(greedy):,} greedy tokens were far from the likeliest"
        yield f"{TOO_OFTEN}: {size}." if evidence.accepted else f"Greedy answers are not greedy: {size}."
    elif strays and evidence.accepted and mean(own.is_copy for own in strays) > _COPIES:
        yield f"{TOO_OFTEN}: the filters rule out {len(strays):,} tokens that it wrote, and most copy earlier text."
    elif leading is penalties and penalties.is_clear:
        strength = max(0.0, 1 + penalties.lean)
        yield f"The penalties are {'ignored' if strength < 0.3 else 'wrong'}: they have {strength:.0%} of their effect."
    elif departures or _explained(strays, "penalties") >= _EXPLAINS:
        yield f"The penalties are ignored: they rule out {len(departures) + len(strays):,} tokens that it wrote."
    elif leading is copies and copies.is_clear:
        lead = TOO_OFTEN if evidence.accepted and copies.lean > 0 else "It copies earlier text at the wrong rate"
        yield f"{lead}: a copy of earlier text has {math.exp(copies.lean):.2f} times the odds that it should."
    else:
        yield from [_filters(strays, len(evidence.sampled))] if strays else ()
        yield from [_temperature(temperature, evidence.sampled)] if temperature.is_clear else ()


def _structure_faults(evidence: Evidence) -> Iterator[str]:
    ours, theirs = ([not valid for valid in own] for own in (evidence.valid, evidence.valid_against))
    if any(ours) and (not any(theirs) or is_clearly_commoner(ours, theirs)):
        lead = "The schema is ignored" if mean(ours) > 0.5 else "The schema is sometimes broken"
        yield f"{lead}: {sum(ours):,} of {len(ours):,} answers lack the JSON or the tool call that was required."


def _departures(evidence: Evidence) -> Iterator[Departure]:
    for number, answer in enumerate(evidence.greedy):
        if first := next(((index, own) for index, own in enumerate(answer) if own.margin), None):
            yield Departure(number, first[0], round(first[1].margin, 3))


def _shortfalls(evidence: Evidence, server: Server) -> Iterator[str]:
    """What more answers could make up for."""
    has_a_drafter = server.drafts or server.drafter or evidence.accepted is not None
    if (tokens := len(evidence.sampled) or sum(map(len, evidence.greedy))) < _LEAST_TOKENS:
        yield f"Only {tokens} tokens were scored. Give it more --minutes."
    elif has_a_drafter and server.drafter != "none" and (evidence.accepted or 0) < _LEAST_DRAFTED:
        yield "It has a drafter, but hardly a token came from a draft. Give it --prompts whose answers repeat them."
    for kind in sorted(evidence.waiting):
        yield f"No answer was judged of the requests with {kind}."


def judged(evidence: Evidence, server: Server) -> SamplingCheck:
    """It passes only if no fault was found, and every kind of request was tested with its own settings."""
    tilts, sampled, greedy = _tilts(evidence.sampled), len(evidence.sampled), sum(map(len, evidence.greedy))
    faults, departures = [*_token_faults(evidence, tilts), *_structure_faults(evidence)], [*_departures(evidence)]
    gaps = [*evidence.obstacles] or [*_shortfalls(evidence, server)]
    return SamplingCheck(
        verdict="wrong" if faults else "untested" if gaps else "right",
        reasons=faults or gaps,
        tests_speculation=(evidence.accepted or 0) >= _LEAST_DRAFTED,
        sampled_tokens=sampled,
        greedy_tokens=greedy,
        drafted_tokens=evidence.accepted and min(evidence.accepted, sampled + greedy),
        ruled_out=sum(own.is_ruled_out for own in evidence.sampled),
        greedy_identical=(len(evidence.greedy) - len(departures), len(evidence.greedy)),
        control_identical=(sum(evidence.controls), len(evidence.controls)),
        departures=departures,
        valid=(sum(evidence.valid), len(evidence.valid)),
        valid_against=(sum(evidence.valid_against), len(evidence.valid_against)),
        smallest_temperature_error=tilts[0].smallest if math.isfinite(tilts[0].smallest) else None,
        smallest_share_ruled_out=min(1.0, (2 * _most_strays(sampled) + 2) / sampled) if sampled else None,
        limits=evidence.limits,
    )


def check_server(
    endpoint: Endpoint,
    against: Endpoint | None,
    questions: Sequence[Request],
    load: int,
    seconds: float,
    spare_seconds: float = 0.0,
    most_tokens: int = ANSWER_TOKENS,
) -> tuple[SamplingCheck, list[str]]:
    """With how each greedy answer opens, which is never stored. It takes `spare_seconds` only if it can't tell yet."""
    begun = time.monotonic()

    def is_done(evidence: Evidence) -> bool:
        return time.monotonic() - begun > seconds + spare_seconds * any(_shortfalls(evidence, endpoint.server))

    evidence = gather(endpoint, against, questions, load, most_tokens, is_done)
    return judged(evidence, endpoint.server), evidence.openings
