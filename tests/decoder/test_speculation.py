"""Drafts must lose nothing."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest
from helpers import fit, logs

import decoder
from decoder import BigramModel, DraftModel, FunctionModel, PromptLookup, Sampling
from decoder._generation import Generation
from decoder.strategies import verify
from decoder.strategies.costs import MAX_DRAFT, StepCosts, best_length, fix_costs
from decoder.strategies.lookup import NgramIndex

GREEDY = Sampling(temperature=0)
TARGET = logs([[0.1, 0.45, 0.4, 0.05], [0.5, 0.1, 0.15, 0.25], [0.3, 0.3, 0.2, 0.2], [0.05, 0.15, 0.2, 0.6]])
DRAFT = logs([[0.6, 0.3, 0.01, 0.09], [0.2, 0.5, 0.2, 0.1], [0.1, 0.1, 0.4, 0.4], [0.25, 0.25, 0.3, 0.2]])
FILTERED = {"temperature": 0.8, "top_k": 3, "top_p": 0.9, "repetition_penalty": 1.3, "frequency_penalty": 0.4}
PROMPT = [0, 1, 0, 2, 0]


def joint_fit(strategy, settings, table=TARGET, sampler="fused", runs=1500, length=4):
    model, sampling = BigramModel(table), Sampling(**settings)
    prompt = [token % len(table) for token in PROMPT]
    counts = Counter(
        tuple(
            decoder.generate(
                model, prompt, Sampling(**settings, seed=seed * 1000), length, (), sampler, strategy
            ).tokens
        )
        for seed in range(runs)
    )
    sequences = [(*prompt, *new) for new in itertools.product(range(len(table)), repeat=length)]
    exact = [
        math.prod(
            decoder.probabilities(table[tokens[at - 1]], sampling, tokens[:at], prompt_length=len(prompt))[tokens[at]]
            for at in range(len(prompt), len(tokens))
        )
        for tokens in sequences
    ]
    return fit([counts[tokens] for tokens in sequences], exact)


@pytest.mark.parametrize(
    ("strategy", "settings", "sampler"),
    [
        (DraftModel(BigramModel(DRAFT), 2), FILTERED, "fused"),
        (DraftModel(BigramModel(DRAFT), 1), FILTERED, "reference"),
        (DraftModel(BigramModel(DRAFT)), {"min_p": 0.2}, "fused"),
        (DraftModel(BigramModel(DRAFT[:3, :3]), 2), {}, "fused"),
        (DraftModel(BigramModel(np.pad(DRAFT, (0, 2))), 2), {}, "fused"),
        (PromptLookup(2), FILTERED, "fused"),
    ],
    ids=["filters", "reference", "adaptive", "narrower draft", "padded draft", "lookup"],
)
def test_whole_sequences_follow_the_exact_distribution(strategy, settings, sampler):
    assert joint_fit(strategy, settings, sampler=sampler) > 1e-3


@pytest.mark.parametrize(("draft", "target"), [([0.6, 0.4], [0.5, 0.5]), ([0.6, 0.39, 0.01], [0.1, 0.45, 0.45])])
def test_cases_that_other_verifiers_got_wrong(draft, target):
    strategy = DraftModel(BigramModel(logs([draft] * len(draft))), 1)
    assert joint_fit(strategy, {}, logs([target] * len(target)), length=3) > 1e-3


def redraws_from_the_target(token, drafted_from, target, noise):
    return token if noise.random() * drafted_from[token] < target[token] else verify.draw_from(target, noise)


def accepts_whatever_is_possible(token, drafted_from, target, noise):
    return token if target[token] else verify.draw_from(target, noise)


@pytest.mark.parametrize("broken", [redraws_from_the_target, accepts_whatever_is_possible])
def test_a_broken_acceptance_rule_is_caught(monkeypatch, broken):
    monkeypatch.setattr("decoder.strategies.draft.accept_or_correct", broken)
    assert joint_fit(DraftModel(BigramModel(DRAFT), 2), FILTERED) < 1e-6


@pytest.mark.parametrize("sampler", ["fused", "reference"])
@pytest.mark.parametrize("length", [None, 1, 20])
def test_lookup_equals_plain_at_any_temperature(sampler, length, monkeypatch):
    monkeypatch.setattr("decoder.strategies.costs.StepCosts._refresh", lambda _: None)  # so no clock sets the length
    for seed, temperature in enumerate([0, 0.3, 1.0, 2.0]):
        sampling = Sampling(**FILTERED | {"temperature": temperature, "frequency_penalty": 0.01}, seed=seed)
        plain, out = (
            decoder.generate(BigramModel(TARGET), PROMPT, sampling, 80, (), sampler, strategy)
            for strategy in (decoder.Plain(), PromptLookup(length))
        )
        assert out.tokens == plain.tokens
        assert out.stats.steps + out.stats.accepted == 79
        assert out.stats.accepted > 0


def test_a_fixed_length_repeats_with_its_seed():
    strategy = DraftModel(BigramModel(DRAFT), 3)
    first, again, other = (
        decoder.generate(BigramModel(TARGET), [0], Sampling(seed=s), strategy=strategy) for s in (1, 1, 2)
    )
    assert first.tokens == again.tokens != other.tokens


def test_a_seed_gives_one_answer_whatever_the_steps_cost():
    def decoded(share, seed):
        fix_costs(model := BigramModel(TARGET), [1 + share * extra for extra in range(MAX_DRAFT + 1)])
        return decoder.generate(model, PROMPT, Sampling(seed=seed), 200, strategy=DraftModel(BigramModel(DRAFT)))

    cheap, dear, other = decoded(0.01, 1), decoded(0.9, 1), decoded(0.01, 2)
    assert cheap.stats.drafted > 2 * dear.stats.drafted
    assert cheap.tokens == dear.tokens != other.tokens


def test_a_draft_equal_to_the_target_is_always_accepted_under_penalties():
    model = BigramModel(TARGET)
    stats = decoder.generate(model, PROMPT, Sampling(**FILTERED), 41, strategy=DraftModel(model, 4)).stats
    assert (stats.accepted, stats.drafted, stats.steps) == (32, 32, 8)


def counting(tokens):
    return 9 * np.eye(8)[(tokens[-1] + 1) % 8]


@pytest.mark.parametrize("strategy", [PromptLookup(5), DraftModel(FunctionModel(counting), 5)])
def test_an_end_token_inside_a_draft_stops_the_statistics_too(strategy):
    out = decoder.generate(FunctionModel(counting), [3, 4, 5, 6, 7, 3], GREEDY, eos=6, strategy=strategy)
    assert (out.tokens[6:], out.stats.drafted, out.stats.accepted, out.stats.steps) == ([4, 5, 6], 2, 2, 1)


@pytest.mark.parametrize("kind", ["lookup", "draft", "draft with a shorter context"])
def test_a_draft_never_overruns_a_context(kind):
    def bounded(context):
        def logits(tokens):
            assert len(tokens) <= context
            return counting(tokens)

        return FunctionModel(logits, context_length=context)

    strategy = PromptLookup(5) if kind == "lookup" else DraftModel(bounded(4093 if "shorter" in kind else 4096), 5)
    out = decoder.generate(bounded(4096), np.arange(4092) % 8, GREEDY, strategy=strategy)
    assert (out.tokens, out.stop_reason) == ([index % 8 for index in range(4096)], "context_length")
    assert 0 < out.stats.drafted < 5


def test_the_index_prefers_the_longest_match_and_follows_a_loop():
    assert NgramIndex([1, 2, 3, 7, 9, 3, 8, 2, 3]).continuation(2) == [7, 9]
    assert NgramIndex([5, 6, 5, 6]).continuation(5) == [5, 6, 5, 6, 5]
    assert NgramIndex([1, 2, 3]).continuation(5) == []


def test_the_best_length_by_hand():
    # 1.5 / 1.1, 1.75 / 1.2 and 1.875 / 1.6 tokens for the cost of a step.
    assert best_length([0.5] * 3, [1, 1.1, 1.2, 1.6]) == (2, pytest.approx(1.75 / 1.2))
    assert best_length([0.1] * 3, [1, 1.2, 1.3, 1.4]) == (0, 1)


def test_a_width_that_looked_slow_is_tried_again():
    costs = StepCosts()
    for width, seconds in [(1, 1), (1, 1), (2, 5), (2, 5)]:
        costs.record(width, seconds)
    assert costs.relative[1] == 5
    for _ in range(700):
        costs.record(1, 1)
    assert costs.relative[1] < 1.1


@pytest.mark.parametrize("kind", ["lookup", "draft"])
def test_adaptive_drafting_backs_off_and_recovers(kind, monkeypatch):
    """The text is predictable, then random, then predictable again, on a clock that only steps move."""
    text = [*range(10)] * 20 + np.random.default_rng(0).integers(0, 30, 400).tolist() + [*range(10)] * 40
    now = [0.0]
    for module in ("decoder.models.step", "decoder.strategies.draft"):
        monkeypatch.setattr(f"{module}.perf_counter", lambda: now[0])

    def costing(model, seconds):
        cache = model._new_cache()
        step = cache.step

        def timed_step(tokens, position, rows=1):
            now[0] += seconds * (0.85 + 0.15 * len(tokens))
            return step(tokens, position, rows)

        cache.step, model._new_cache = timed_step, lambda: cache
        return model

    target = costing(FunctionModel(lambda tokens: np.eye(30)[text[len(tokens)]]), 1.0)
    draft = costing(FunctionModel(lambda tokens: 20 * np.eye(30)[(tokens[-1] + 1) % 10]), 0.2)
    generation = Generation(
        target, [0], GREEDY, 990, (), strategy=PromptLookup() if kind == "lookup" else DraftModel(draft)
    )
    speedups = []
    for tokens in (200, 100, 290, 200, 190):
        began = now[0]
        speedups.append(len(generation.advance(tokens)) / (now[0] - began))
    assert speedups[0] > 1.5
    assert speedups[2] > 0.93
    assert speedups[4] > 1.5
