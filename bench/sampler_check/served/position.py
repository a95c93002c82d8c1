"""One token that a server generated, with the top logprobs at its position."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bench.engines.logprobs import FILTERS, Logprobs, Scores, Token, Written
from bench.engines.settings import SETTINGS
from bench.sampler_check.case import Case
from bench.sampler_check.rules import Floats, Rules
from decoder import Sampling

# Verifying several tokens at once, or another batch size, changes floating-point rounding. This is how far that may
# move one logprob against another. It reaches 0.3 with Q8_0 weights, and bfloat16 logits are coarser still.
ROUNDING_NATS = 0.75
_SAFE_NATS = 0.25  # a token this far inside every filter's edge passes whatever the rounding
_LARGEST_VOCABULARY = 2**18
_NGRAM_SIZES = (12, 6, 4, 3, 2, 1)


@dataclass(frozen=True, eq=False)
class Position:
    sampling: Sampling
    logprobs: Floats  # with any penalties, from the likeliest down
    penalties: Floats  # what they added to each
    rank: int  # of the generated token, or the list's length if it isn't listed
    copy: int | None = None  # the rank of the token that an n-gram drafter would have proposed
    is_copy: bool = False  # whether that token was generated, listed or not
    measures_top_p_first: bool = False  # on the whole distribution, before top-k cuts it

    @property
    def margin(self) -> float:
        """How far its logprob is below the top token's. For an unlisted token, this is a lower bound."""
        return float(self.logprobs[0] - self.logprobs[min(self.rank, len(self.logprobs) - 1)])

    def _kept(self, ranked: Floats, upper_bound: bool, stricter_by: float = 0.0) -> int:
        """How many tokens pass the filters. The unlisted tail is unknown, so this is an upper or a lower bound."""
        if self.measures_top_p_first and self.sampling.top_k:
            return min(self.sampling.top_k, self.without("top_k")._kept(ranked, upper_bound, stricter_by))
        sampling, rules = self.sampling, Rules(Case(self.sampling, np.empty(0, np.float32), 0))
        power = 1.0 if sampling.temperature_last else 1 / sampling.temperature
        weights, rest = rules.weights(ranked, 1 / power), max(0.0, 1 - float(np.exp(self.logprobs).sum()))
        # At the extremes, unlisted tokens are as likely as the last listed one, or spread over the whole vocabulary.
        extremes = (self.logprobs[-1], math.log(max(rest, 1e-300) / _LARGEST_VOCABULARY))
        tails = [rest * math.exp(min(700, power * (logprob - ranked[0]) - logprob)) for logprob in extremes]
        is_cut = sampling.top_k > 0 or (sampling.min_p_first and sampling.min_p > 0)
        tail = max(tails) if upper_bound else min(tails) * (not is_cut)
        if 0 < sampling.top_k <= len(weights) or (sampling.min_p_first and weights[-1] < sampling.min_p):
            tail = 0.0
        stricter = math.exp(stricter_by * power)
        top_p = sampling.top_p / (sampling.top_p + (1 - sampling.top_p) * stricter) * (1 + tail / weights.sum())
        return max(1, len(rules.filtered(weights, top_p if sampling.top_p < 1 else np.inf, sampling.min_p * stricter)))

    @cached_property
    def is_ruled_out(self) -> bool:
        """Whether the filters exclude the token, even if rounding had lowered every likelier one."""
        if self.sampling.temperature == 0:
            return self.margin > ROUNDING_NATS
        scores = np.append(self.logprobs, self.logprobs[-1]) if self.rank == len(self.logprobs) else self.logprobs
        scores = scores - ROUNDING_NATS * (np.arange(len(scores)) < self.rank)
        return int((scores > scores[self.rank]).sum()) >= self._kept(np.sort(scores)[::-1], upper_bound=True)

    @cached_property
    def safely_kept(self) -> int:
        """How many tokens pass the filters whatever the rounding. Their relative probabilities are known."""
        if self.sampling.temperature == 0:
            return 1
        first_out = self.logprobs[self.sampling.top_k] if 0 < self.sampling.top_k < len(self.logprobs) else -np.inf
        clear = int((self.logprobs > first_out + _SAFE_NATS).sum())
        return min(clear, self._kept(self.logprobs, upper_bound=False, stricter_by=_SAFE_NATS))

    def without(self, name: str) -> "Position":
        """The same position if the server had ignored one filter, or the "penalties"."""
        if name in FILTERS:
            return replace(self, sampling=replace(self.sampling, **{name: SETTINGS[name]}))
        order = np.argsort(-(raw := self.logprobs - self.penalties), kind="stable")
        rank = int(np.argsort(order)[self.rank]) if self.rank < len(order) else self.rank
        return replace(self, logprobs=raw[order], penalties=np.zeros(len(raw)), rank=rank, copy=None)


def _copies(prompt: Sequence[Token], tokens: Sequence[Token]) -> Iterator[Token | None]:
    """What an n-gram drafter would have offered for each token."""
    every, followers = [*prompt, *tokens], dict[tuple[Token, ...], Token]()
    for end, token in enumerate(every):
        runs = [tuple(every[end - size : end]) for size in _NGRAM_SIZES if size <= end]
        if end >= len(prompt):
            yield next((followers[run] for run in runs if run in followers), None)
        followers.update(dict.fromkeys(runs, token))


def _penalised(sampling: Sampling, raw: Logprobs, history: Sequence[Token]) -> Logprobs:
    """Applies presence and frequency penalties. A token that falls below the list has no known rank, so it goes."""
    if not (sampling.presence_penalty or sampling.frequency_penalty):
        return raw
    listed, before = {token: place for place, token in enumerate(raw)}, np.array([*raw.values()])
    case = Case(sampling, before.astype(np.float32), 0, tuple(listed[token] for token in history if token in listed))
    after = Rules(case).presence_and_frequency(before)
    total = math.log(np.exp(after).sum() + max(0.0, 1 - np.exp(before).sum()))
    floor = min(before.min(), after.max())
    return {token: logprob - total for token, logprob in zip(raw, after, strict=True) if logprob >= floor}


def positions_of(
    settings: Mapping[str, Any], written: Written, scores: Scores, measures_top_p_first: bool = False
) -> list[Position]:
    sampling, found = Sampling(**settings), []
    for index, copy in enumerate(_copies(written.prompt, written.tokens)):
        if not (raw := scores.raw[index]) or (scores.penalised and not scores.penalised[index]):
            continue
        row = scores.penalised[index] if scores.penalised else _penalised(sampling, raw, written.tokens[:index])
        ranks = {token: rank for rank, token in enumerate(sorted(row, key=row.__getitem__, reverse=True))}
        logprobs, lowest = np.array([row[token] for token in ranks]), min(raw.values())
        penalties = logprobs - [raw.get(token, lowest) for token in ranks]
        rank = ranks.get(written.tokens[index], len(ranks))
        copy_rank = None if copy is None else ranks.get(copy)
        is_copy = copy == written.tokens[index]
        found.append(Position(sampling, logprobs, penalties, rank, copy_rank, is_copy, measures_top_p_first))
    return found
