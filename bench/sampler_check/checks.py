"""What is checked. Each check has one setting and some rows, smallest first."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Any

from bench.sampler_check import rows
from bench.sampler_check.case import Case, Drawing
from bench.sampler_check.rows import Logits, from_probabilities, logits
from decoder import Sampling

# Odd sizes leave a remainder after any vector width. The largest needs 18 bits for an id.
_SMALL, _MEDIUM, _LARGEST = 257, 50_257, 262_144


@dataclass(frozen=True)
class Check:
    name: str
    hint: str  # shown as the likely cause when no known fault explains a failure
    cases: tuple[Case, ...]
    has_edge_ties: bool = False  # on which engines differ


def _usual_draws(size: int, sampling: Sampling) -> int:
    """Fewer on long rows, where a sampler that sorts takes tens of milliseconds."""
    if sampling.temperature == 0:
        return 16
    return 2000 if size <= _SMALL else 300 if size <= _MEDIUM else 100


def _check(
    name: str,
    hint: str,
    *logit_rows: Logits,
    draws: Sequence[int] = (),
    prompt: Sequence[int] = (),
    answer: Sequence[int] = (),
    drawing: Drawing = Drawing.STEPS,
    **settings: Any,
) -> Check:
    sampling = Sampling(**settings)
    counts = draws or [_usual_draws(len(row.values), sampling) for row in logit_rows]
    cases = (
        Case(sampling, row.values, count, (*prompt, *answer), len(prompt), drawing, row.recipe)
        for row, count in zip(logit_rows, counts, strict=True)
    )
    return Check(name, hint, tuple(cases))


_FOUR = from_probabilities(0.15, 0.5, 0.1, 0.25)


def _long_rows() -> list[Logits]:
    return [rows.power_law(size) for size in (_SMALL, _MEDIUM, _LARGEST)]


def _greedy() -> list[Check]:
    top, tie = "Temperature 0 must give the largest logit.", "A tie must go to the lowest id, as argmax does."
    tied = [rows.tied_at_the_top(size) for size in (_SMALL, _LARGEST)]
    return [
        _check("greedy", top, logits(-3, -1.001, -1, -2), *_long_rows(), temperature=0),
        _check("greedy with filters", top, _FOUR, temperature=0, top_k=3, top_p=0.9),
        _check("greedy ties", tie, logits(0, 1, 1, 1), rows.flat(4), *tied, temperature=0),
    ]


def _temperature() -> list[Check]:
    draw = "The draw doesn't follow softmax(logits / temperature)."
    shift = "Subtract the largest logit before exp, and keep logits in float32."
    # Gaps at which the top token's probability moves the most with the temperature.
    sharp = rows.one_above(4, 2.3), rows.one_above(_SMALL, 4.8)
    return [
        _check("no filter", draw, _FOUR, *_long_rows()),
        _check("temperature to within 5%", draw, *sharp, draws=(20_000, 8000), temperature=0.8),
        _check("high temperature", draw, logits(0, 4, -4, 2), temperature=3),
        _check("low temperature", shift, logits(20, 20.02, 19, 20.01), temperature=0.02),
        _check("large logits", shift, logits(300.1, 300.6, 299.4, 301.1)),
        _check("very negative logits", shift, logits(-300.1, -300.6, -299.4, -301.1)),
    ]


def _filters() -> list[Check]:
    top_k = "Top-k must keep exactly the k largest logits, or all of a shorter row."
    top_p = "Top-p must keep the fewest likeliest tokens whose sum reaches p, and at least one."
    min_p = "Min-p must drop only the tokens below min_p times the top one's probability."
    plateaus = [rows.plateau(size, 40) for size in (_SMALL, _MEDIUM, _LARGEST)]
    return [
        _check("top-k", top_k, _FOUR, top_k=2),
        _check("top-k of 1", top_k, _FOUR, top_k=1),
        _check("top-k of the whole row", top_k, _FOUR, top_k=4),
        _check("top-k of 40", top_k, _FOUR, *plateaus, draws=(2000, 2000, 1000, 100), top_k=40),
        _check("top-k of 5,000", f"{top_k} Is k capped?", rows.power_law(_MEDIUM, 0.5), top_k=5000),
        _check("top-p", top_p, _FOUR, *_long_rows(), top_p=0.8),
        _check("top-p below the top token", top_p, _FOUR, top_p=0.01),
        _check("top-p over thousands of tokens", top_p, rows.power_law(_MEDIUM, 0.5), top_p=0.7),
        _check("min-p", min_p, _FOUR, *_long_rows(), min_p=0.24),
        _check("min-p of 1", min_p, _FOUR, min_p=1),
        _check("min-p over thousands of tokens", min_p, rows.power_law(_MEDIUM, 0.5), min_p=0.01),
    ]


def _order() -> list[Check]:
    order = "The order must be temperature, top-k, top-p, min-p, each on what the last one left, renormalised."
    steady = from_probabilities(0.2, 0.4, 0.1, 0.3)
    six = from_probabilities(0.12, 0.3, 0.08, 0.22, 0.18, 0.1)
    return [
        _check("temperature with top-k", order, _FOUR, temperature=0.5, top_k=3),
        _check("temperature with top-p", order, _FOUR, temperature=0.5, top_p=0.8),
        _check("temperature with min-p", order, _FOUR, temperature=0.5, min_p=0.15),
        _check("top-k with top-p", order, steady, top_k=3, top_p=0.75),
        _check("top-k with min-p", order, steady, top_k=3, min_p=0.6),
        _check("top-p with min-p", order, steady, top_p=0.75, min_p=0.4),
        _check("every filter", order, six, *_long_rows(), temperature=1.4, top_k=5, top_p=0.85, min_p=0.05),
    ]


def _penalties() -> list[Check]:
    repetition = "It must divide a positive logit and multiply a negative one, once, for the prompt and the answer."
    presence = "It must be subtracted once from each token of the answer, and not of the prompt."
    frequency = "It must be subtracted once for each time that a token is in the answer, and not in the prompt."
    order = "Penalties come before temperature and filters, and repetition before presence and frequency."
    window = "Penalties must count the whole history, not only its last tokens."
    signed, close = logits(2, 0.5, -0.8, 0), logits(2, 1.8, 1.5, 1)
    seen: dict[str, Any] = {"prompt": [0], "answer": [1, 2, 2, 2]}
    every: dict[str, Any] = {"repetition_penalty": 2.0, "presence_penalty": 0.4, "frequency_penalty": 0.3}
    return [
        _check("repetition penalty", repetition, signed, prompt=[0], answer=[2, 2, 2], repetition_penalty=2),
        _check("presence penalty", presence, close, **seen, presence_penalty=1),
        _check("frequency penalty", frequency, close, **seen, frequency_penalty=0.5),
        _check("negative presence penalty", presence, close, **seen, presence_penalty=-1),
        _check("penalty with no history", repetition, signed, repetition_penalty=2),
        _check("penalty far back", window, signed, answer=[0, *[3] * 300], draws=[500], repetition_penalty=2),
        _check(
            "penalty on a high id", repetition, rows.power_law(_LARGEST), answer=[_LARGEST - 1], repetition_penalty=0.5
        ),
        _check("penalty with greedy", order, close, answer=[0], temperature=0, repetition_penalty=2),
        _check("penalty with top-k", order, close, answer=[0], top_k=2, repetition_penalty=3),
        _check("every penalty", order, close, **seen, **every, temperature=0.5),
    ]


def _hard_rows() -> list[Check]:
    masked = "A logit of -inf must never be drawn, and must not turn the others into NaN."
    tail = "Small probabilities are lost: to half precision, a running sum in float32, or a cut-off."
    even = "Equal logits must be equally likely. Is the random number too coarse, or part of the row left out?"
    ties = "Tokens that tie at a filter's edge may be cut in any fixed order, or all kept."
    ends, sparse = logits(-inf, 0, 1, -inf), rows.mostly_masked(_MEDIUM)
    # The last tail holds 0.65% in all, though each of its tokens is 0 in float16.
    tails = rows.one_above(_SMALL, 9), rows.one_above(_MEDIUM, 13), rows.one_above(_LARGEST, 17.5)
    tied = logits(0, 1, 0, 0)
    return [
        _check("-inf", masked, ends, sparse, temperature=0.7),
        _check("-inf with greedy", masked, logits(-inf, -2, -1, -inf), temperature=0),
        _check("-inf with top-k", masked, ends, sparse, top_k=3),
        _check("-inf with top-p", masked, ends, sparse, top_p=0.95),
        _check("-inf with min-p", masked, ends, sparse, min_p=0.01),
        _check("thin tails", tail, *tails, draws=(2000, 500, 2500)),
        _check("flat rows", even, *map(rows.flat, (4, _SMALL, _LARGEST))),
        _check("flat rows with min-p", even, *map(rows.flat, (4, _MEDIUM)), min_p=0.5),
        replace(_check("ties at top-k's edge", ties, tied, rows.flat(_SMALL), top_k=2), has_edge_ties=True),
        replace(_check("ties at top-p's edge", ties, tied, rows.flat(16), top_p=0.6), has_edge_ties=True),
    ]


def _randomness() -> list[Check]:
    seeds = "The first draw doesn't vary as it should from one sampler to the next. Is sampling.seed used?"
    pairs = "One step's draw depends on the last one's. Is a random number used twice?"
    stale = "Something worked out from an earlier row is used again."
    return [
        _check("seeds", seeds, _FOUR, draws=[300], drawing=Drawing.SEEDS),
        _check("neighbouring steps", pairs, rows.flat(4), drawing=Drawing.PAIRS),
        _check("a row that changes", stale, _FOUR, draws=[500], drawing=Drawing.ROTATING),
    ]


def batch_checks() -> list[Check]:
    """For a sampler that takes several rows in a call."""
    apart = "Each row of a batch must be sampled by itself. Does a sum, a maximum or a sort run over the wrong axis?"
    noise = "The rows of a batch must not share their random numbers."
    settings: dict[str, Any] = {
        "greedy": {"temperature": 0},
        "temperature": {"temperature": 0.7},
        "top-k": {"top_k": 2},
        "top-p": {"top_p": 0.8},
        "min-p": {"min_p": 0.24},
    }
    checks = [
        _check(f"{name} in a batch", apart, _FOUR, rows.power_law(_SMALL), drawing=Drawing.BATCH, **values)
        for name, values in settings.items()
    ]
    return [*checks, _check("neighbouring rows", noise, rows.flat(4), drawing=Drawing.BATCH_PAIRS)]


def all_checks() -> list[Check]:
    return [*_greedy(), *_temperature(), *_filters(), *_order(), *_penalties(), *_hard_rows(), *_randomness()]
