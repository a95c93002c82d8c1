"""Explain a failed check, by finding a common bug or another engine's convention that fits the draws."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar

from bench.sampler_check.binomial import fits
from bench.sampler_check.case import Case, Drawing, Ids
from bench.sampler_check.rules import Floats, Rules
from decoder import Sampling

Fault = Callable[[Case], Rules]  # gives the rules that a sampler with that bug follows
Observed = tuple[Case, Ids]

_ONLY_TEMPERATURE: dict[str, Any] = {"temperature": 1.0, "seed": 0, "temperature_last": False}
_SHORT = 1000  # trying every fault on longer rows is slow, and they have too few draws to tell much


class _TopPOnTheWholeRow(Rules):
    def filtered(self, weights: Floats, top_p: float, min_p: float) -> Floats:
        return self.min_p(self.top_k(self.top_p(weights, top_p)), min_p)


class _TopPStopsShort(Rules):
    def top_p(self, weights: Floats, p: float) -> Floats:
        return weights[: max(1, int((weights.cumsum() / weights.sum() <= p).sum()))]


class _TopPKeepsOneMore(Rules):
    def top_p(self, weights: Floats, p: float) -> Floats:
        return weights[: len(super().top_p(weights, p)) + 1]


class _AbsoluteMinP(Rules):
    def min_p(self, weights: Floats, p: float) -> Floats:
        return weights[: np.count_nonzero(weights >= min(p * weights.sum(), weights[0]))]


class _TiesToTheHighestId(Rules):
    def ranking(self, scores: Floats) -> Ids:
        return np.argsort(scores, kind="stable")[::-1]


class _RepetitionAlwaysDivides(Rules):
    def repetition(self, scores: Floats) -> Floats:
        return scores / np.where(self.counts(self.case.history) > 0, self.sampling.repetition_penalty, 1.0)


class _RepetitionCompounds(Rules):
    def repetition(self, scores: Floats) -> Floats:
        penalty = self.sampling.repetition_penalty ** self.counts(self.case.history)
        return np.where(scores > 0, scores / penalty, scores * penalty)


class _RepetitionLast(Rules):
    def scores(self) -> Floats:
        return self.repetition(self.presence_and_frequency(self.case.logits.astype(np.float64)))


class _HalfPrecisionWeights(Rules):
    def weights(self, ranked: Floats, temperature: float) -> Floats:
        return super().weights(ranked, temperature).astype(np.float16).astype(np.float64)


class _SixteenBitIds(Rules):
    def probabilities(self) -> tuple[Floats, Floats, Floats]:
        size = len(self.case.logits)
        low, exact, high = (np.bincount(np.arange(size) % 2**16, row, size) for row in super().probabilities())
        return low.astype(np.float64), exact.astype(np.float64), high.astype(np.float64)


def _with_settings(change: Callable[[Sampling], dict[str, Any]]) -> Fault:
    return lambda case: Rules(replace(case, sampling=replace(case.sampling, **change(case.sampling))))


def _ignoring(name: str, case: Case) -> Rules:
    is_greedy = name == "temperature" and case.sampling.temperature == 0  # samplers have a separate code path for it
    return Rules(case) if is_greedy else _with_settings(lambda _: {name: getattr(Sampling(), name)})(case)


def _rounded_logits(bits: int, case: Case) -> Rules:
    mantissa, exponent = np.frexp(case.logits)
    return Rules(replace(case, logits=np.ldexp(np.round(mantissa * 2**bits) / 2**bits, exponent)))


def _scaled_temperature(scale: float) -> Fault:
    return _with_settings(lambda given: {"temperature": given.temperature * scale})


def _fitted_temperature(observed: Sequence[Observed]) -> dict[str, Fault]:
    """The maximum-likelihood scale of the temperature, from the short rows that have no other setting."""
    bare = [
        (case, ids)
        for case, ids in observed
        if replace(case.sampling, **_ONLY_TEMPERATURE) == Sampling()
        and case.sampling.temperature > 0
        and case.drawing is Drawing.STEPS
        and len(case.logits) <= _SHORT
    ]
    if not bare:
        return {}

    def negative_log_likelihood(scale: float) -> float:
        rows = [_scaled_temperature(scale)(case).probabilities()[1][ids] for case, ids in bare]
        return -float(np.log(np.concatenate(rows) + 1e-300).sum())

    scale = float(
        minimize_scalar(negative_log_likelihood, bounds=(0.25, 4), method="bounded", options={"xatol": 1e-3}).x
    )
    return {f"The temperature in effect is about {scale:.2f} times the one given.": _scaled_temperature(scale)}


_SETTINGS = "temperature", "top_k", "top_p", "min_p", "repetition_penalty", "presence_penalty", "frequency_penalty"
_FAULTS: dict[str, Fault] = {
    **{f"{name} is ignored. To decline it, raise ValueError.": partial(_ignoring, name) for name in _SETTINGS},
    "Top-k is off by one: it keeps k + 1 tokens.": _with_settings(lambda s: {"top_k": s.top_k and s.top_k + 1}),
    "Top-k is off by one: it keeps k − 1 tokens.": _with_settings(lambda s: {"top_k": s.top_k - (s.top_k > 1)}),
    "Top-p is not renormalised after top-k, or comes before it.": _TopPOnTheWholeRow,
    "Min-p comes before top-p, as in vLLM. If that is meant, pass --min-p-first.": _with_settings(
        lambda _: {"min_p_first": True}
    ),
    "Min-p comes after top-p, though min_p_first is set.": _with_settings(lambda _: {"min_p_first": False}),
    "Top-p drops the token that takes the sum past p.": _TopPStopsShort,
    "Top-p keeps one token too many.": _TopPKeepsOneMore,
    "Min-p is compared with the probability itself, not with its ratio to the top one.": _AbsoluteMinP,
    "Temperature comes after the filters, as in llama.cpp. If that is meant, pass --temperature-last.": _with_settings(
        lambda _: {"temperature_last": True}
    ),
    "Temperature comes before the filters, though temperature_last is set.": _with_settings(
        lambda _: {"temperature_last": False}
    ),
    "Logits are multiplied by the temperature, not divided.": _with_settings(
        lambda s: {"temperature": s.temperature and 1 / s.temperature}
    ),
    "Temperature is applied twice.": _with_settings(lambda s: {"temperature": s.temperature**2}),
    "A tie goes to the highest id, not the lowest.": _TiesToTheHighestId,
    "The repetition penalty divides negative logits too, which makes them likelier.": _RepetitionAlwaysDivides,
    "The repetition penalty is applied for each occurrence, not once.": _RepetitionCompounds,
    "The repetition penalty comes after presence and frequency, not before.": _RepetitionLast,
    "The repetition penalty skips the prompt.": lambda case: Rules(
        replace(case, history=case.history[case.prompt_length :], prompt_length=0)
    ),
    "Presence and frequency penalties count the prompt too.": lambda case: Rules(replace(case, prompt_length=0)),
    "Presence and frequency penalties are swapped.": _with_settings(
        lambda s: {"presence_penalty": s.frequency_penalty, "frequency_penalty": s.presence_penalty}
    ),
    "Ids are cut to 16 bits.": _SixteenBitIds,
    "The tail is lost to half precision, or to a running sum in float32.": _HalfPrecisionWeights,
    "Logits are rounded to half precision (float16).": partial(_rounded_logits, 11),
    "Logits are rounded to half precision (bfloat16).": partial(_rounded_logits, 8),
}


def likely_causes(failed: Sequence[Observed], passed: Sequence[Observed], alpha: float) -> list[str | None]:
    """For each failure, the fault that explains it and the most others, and that also fits the rows that passed."""
    if not failed:
        return []
    explained = {}
    for cause, fault in (_FAULTS | _fitted_temperature([*failed, *passed])).items():
        if all(fits(fault(case), ids, alpha) for case, ids in passed if len(case.logits) <= _SHORT):
            explained[cause] = [fits(fault(case), ids, alpha) for case, ids in failed]
    ranked = sorted(explained, key=lambda cause: -sum(explained[cause]))
    return [next((cause for cause in ranked if explained[cause][index]), None) for index in range(len(failed))]


class _KeepsEveryTie(Rules):
    def kept(self, ranked: Floats, leeway: float) -> int:
        return int((ranked >= ranked[super().kept(ranked, leeway) - 1]).sum())


class _TiesAsDrawn(Rules):
    """Each kept token is expected a hundred times or more, so those that were drawn are the ones that it keeps."""

    def __init__(self, case: Case, ids: Ids) -> None:
        super().__init__(case)
        self._never_drawn = self.counts(tuple(ids)) == 0

    def ranking(self, scores: Floats) -> Ids:
        return np.lexsort((self._never_drawn, -scores))


def tie_convention(case: Case, ids: Ids, alpha: float) -> str | None:
    """Engines differ on tokens that tie at a filter's edge. Their usual conventions are reported, and don't fail."""
    if fits(_TiesAsDrawn(case, ids), ids, alpha):
        return "it keeps the right number, but not the lowest ids"
    if fits(_KeepsEveryTie(case), ids, alpha):
        return "it keeps every tied token, and so more than the setting asks"
    return None
