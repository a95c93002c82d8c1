"""Decide from the evidence whether a server samples correctly. A correct one fails fewer than 1 check in 100."""

import math
import time
from collections.abc import Iterator, Sequence
from statistics import mean
from typing import Literal, NamedTuple

import numpy as np
from scipy.stats import binom

from bench.engines.logprobs import FILTERS
from bench.engines.records import Request, Server
from bench.engines.serving.endpoint import Endpoint
from bench.fields import Amount, Count, Record
from bench.sampler_check.served.gather import Evidence, gather
from bench.sampler_check.served.position import Position
from bench.sampler_check.served.tilt import LARGEST_THETA, Tilt, fit_tilt
from bench.stats.verdict import is_clearly_commoner

_ALPHA = 1e-3  # the false-alarm rate of each binomial test
_OUTLIER_RATE = 3e-4  # the share of tokens that rounding may move by more than ROUNDING_NATS
# A cause is named if it accounts for this share of the outliers: an ignored setting, or copies of earlier text.
_EXPLAINS, _COPIES = 0.7, 0.5
_LEAST_TOKENS, _LEAST_DRAFTED = 200, 10  # with fewer, even a server that is always greedy may pass
ANSWER_TOKENS = 96  # many short answers show more than a few long ones
TOO_OFTEN = "Drafts are accepted too often"


class Departure(Record):
    """The first token of a greedy answer that was not the likeliest."""

    answer: Count
    token: Count
    margin: Amount  # how far its logprob is below the top token's


class SamplingCheck(Record, kw_only=True):
    verdict: Literal["right", "wrong", "untested"]
    reasons: list[str]  # the likeliest fault first
    tests_speculation: bool = False
    sampled_tokens: Count = 0
    greedy_tokens: Count = 0
    drafted_tokens: Count | None = None
    ruled_out: Count = 0
    greedy_identical: tuple[Count, Count] = (0, 0)  # a count, and the total
    control_identical: tuple[Count, Count] = (0, 0)
    departures: list[Departure] = []
    valid: tuple[Count, Count] = (0, 0)
    valid_against: tuple[Count, Count] = (0, 0)
    smallest_temperature_error: Amount | None = None  # that would be detected, as a share of the temperature
    smallest_share_ruled_out: Amount | None = None
    limits: list[str] = []


class _Tilts(NamedTuple):
    temperature: Tilt
    copies: Tilt  # towards what an n-gram drafter proposes, as when drafts aren't verified
    penalties: Tilt


def _tilts(sampled: Sequence[Position]) -> _Tilts:
    return _Tilts(
        fit_tilt(sampled, lambda position: position.logprobs / position.sampling.temperature, tolerance=0.02),
        fit_tilt(sampled, lambda position: 1.0 * (np.arange(len(position.logprobs)) == position.copy), tolerance=0.05),
        fit_tilt(sampled, lambda position: position.penalties / position.sampling.temperature, tolerance=0.05),
    )


def _most_outliers(tokens: int) -> int:
    return int(binom.isf(_ALPHA, tokens, _OUTLIER_RATE)) if tokens else 0


def _outliers(positions: Sequence[Position]) -> list[Position]:
    """The tokens that the settings rule out, if a one-sided binomial test finds too many for rounding to explain."""
    ruled_out = [position for position in positions if position.is_ruled_out]
    return ruled_out if len(ruled_out) > _most_outliers(len(positions)) else []


def _explained(outliers: Sequence[Position], setting: str) -> float:
    """The share of them that would be allowed if the server ignored this setting."""
    return mean(not position.without(setting).is_ruled_out for position in outliers) if outliers else 0.0


def _temperature_fault(tilt: Tilt, sampled: Sequence[Position]) -> str:
    asked, factor = {position.sampling.temperature for position in sampled}, 1 / max(1 + tilt.theta, 0.01)
    if tilt.theta >= LARGEST_THETA:
        return "It is greedy: it takes the likeliest token whatever the temperature."
    if len(asked) == 1:
        return f"It samples at about T = {factor * min(asked):.2f}, not {min(asked):g}."
    return f"It samples at about {factor:.2f} times the temperature that a request asks for."


def _filter_fault(outliers: Sequence[Position], tokens: int) -> str:
    size = f"{len(outliers):,} of {tokens:,} sampled tokens"
    name = max(reversed(FILTERS), key=lambda setting: _explained(outliers, setting))
    if _explained(outliers, name) < _EXPLAINS:
        return f"The filters are ignored: they rule out {size}."
    return f"{name.replace('_', '-').capitalize()} is ignored: it rules out {size}."


def _token_faults(evidence: Evidence, tilts: _Tilts) -> Iterator[str]:
    """One fault can fail several tests, so only the one that best explains the others is named."""
    greedy = [position for answer in evidence.greedy for position in answer]
    outliers, greedy_outliers = _outliers(evidence.sampled), _outliers(greedy)
    best = max(tilts, key=lambda tilt: (tilt.is_significant, tilt.log_likelihood_ratio))
    # No filter and no temperature changes a greedy answer.
    if greedy_outliers and _explained(greedy_outliers, "penalties") < _EXPLAINS:
        size = f"{len(greedy_outliers):,} of {len(greedy):,} greedy tokens were far from the likeliest"
        yield f"{TOO_OFTEN}: {size}." if evidence.accepted else f"Greedy answers are not greedy: {size}."
    elif outliers and evidence.accepted and mean(position.is_copy for position in outliers) > _COPIES:
        yield f"{TOO_OFTEN}: the filters rule out {len(outliers):,} tokens that it wrote, and most copy earlier text."
    elif best is tilts.penalties and best.is_significant:
        strength = max(0.0, 1 + best.theta)
        yield f"The penalties are {'ignored' if strength < 0.3 else 'wrong'}: they have {strength:.0%} of their effect."
    elif greedy_outliers or _explained(outliers, "penalties") >= _EXPLAINS:
        yield f"The penalties are ignored: they rule out {len(greedy_outliers + outliers):,} tokens that it wrote."
    elif best is tilts.copies and best.is_significant:
        lead = TOO_OFTEN if evidence.accepted and best.theta > 0 else "It copies earlier text at the wrong rate"
        yield f"{lead}: a copy of earlier text has {math.exp(best.theta):.2f} times the odds that it should."
    else:
        if outliers:
            yield _filter_fault(outliers, len(evidence.sampled))
        if tilts.temperature.is_significant:
            yield _temperature_fault(tilts.temperature, evidence.sampled)


def _structure_faults(evidence: Evidence) -> Iterator[str]:
    invalid = [not valid for valid in evidence.valid]
    invalid_against = [not valid for valid in evidence.valid_against]
    if any(invalid) and (not any(invalid_against) or is_clearly_commoner(invalid, invalid_against)):
        lead = "The schema is ignored" if mean(invalid) > 0.5 else "The schema is sometimes broken"
        yield f"{lead}: {sum(invalid):,} of {len(invalid):,} answers lack the JSON or the tool call that was required."


def _departures(evidence: Evidence) -> Iterator[Departure]:
    for number, answer in enumerate(evidence.greedy):
        for index, position in enumerate(answer):
            if position.margin:
                yield Departure(number, index, round(position.margin, 3))
                break


def _shortfalls(evidence: Evidence, server: Server) -> Iterator[str]:
    """Reasons why there isn't enough evidence yet."""
    has_a_drafter = server.drafts or server.drafter or evidence.accepted is not None
    if (tokens := len(evidence.sampled) or sum(map(len, evidence.greedy))) < _LEAST_TOKENS:
        yield f"Only {tokens} tokens were scored. Give it more --minutes."
    elif has_a_drafter and server.drafter != "none" and (evidence.accepted or 0) < _LEAST_DRAFTED:
        yield "It has a drafter, but hardly a token came from a draft. Give it --prompts whose answers repeat them."
    for kind in sorted(evidence.waiting):
        yield f"No request with {kind} could be checked."


def judged(evidence: Evidence, server: Server) -> SamplingCheck:
    """It passes only if no fault was found, and every kind of request was tested with its own settings."""
    tilts, sampled, greedy = _tilts(evidence.sampled), len(evidence.sampled), sum(map(len, evidence.greedy))
    faults, departures = [*_token_faults(evidence, tilts), *_structure_faults(evidence)], [*_departures(evidence)]
    gaps = [*evidence.obstacles] or [*_shortfalls(evidence, server)]
    detectable = tilts.temperature.detectable
    return SamplingCheck(
        verdict="wrong" if faults else "untested" if gaps else "right",
        reasons=faults or gaps,
        tests_speculation=(evidence.accepted or 0) >= _LEAST_DRAFTED,
        sampled_tokens=sampled,
        greedy_tokens=greedy,
        drafted_tokens=evidence.accepted and min(evidence.accepted, sampled + greedy),
        ruled_out=sum(position.is_ruled_out for position in evidence.sampled),
        greedy_identical=(len(evidence.greedy) - len(departures), len(evidence.greedy)),
        control_identical=(sum(evidence.controls), len(evidence.controls)),
        departures=departures,
        valid=(sum(evidence.valid), len(evidence.valid)),
        valid_against=(sum(evidence.valid_against), len(evidence.valid_against)),
        smallest_temperature_error=detectable if math.isfinite(detectable) else None,
        smallest_share_ruled_out=min(1.0, (2 * _most_outliers(sampled) + 2) / sampled) if sampled else None,
        limits=evidence.limits,
    )


def check_server(
    endpoint: Endpoint,
    against: Endpoint | None,
    requests: Sequence[Request],
    load: int,
    seconds: float,
    spare_seconds: float = 0.0,
    most_tokens: int = ANSWER_TOKENS,
) -> tuple[SamplingCheck, list[str]]:
    """Also returns the start of each greedy answer, for the terminal only.

    It runs for `seconds`, and for up to `spare_seconds` more if there isn't enough evidence by then.
    """
    begun = time.monotonic()

    def is_done(evidence: Evidence) -> bool:
        return time.monotonic() - begun > seconds + spare_seconds * any(_shortfalls(evidence, endpoint.server))

    evidence = gather(endpoint, against, requests, load, most_tokens, is_done)
    return judged(evidence, endpoint.server), evidence.openings
