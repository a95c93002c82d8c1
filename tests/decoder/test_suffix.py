"""The drafter that remembers."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import decoder
from decoder import BigramModel, FunctionModel, Sampling, SuffixLookup
from decoder.strategies.costs import MAX_DRAFT, fix_costs
from decoder.strategies.suffix.memory import Memory

GREEDY = Sampling(temperature=0)
TABLE = 2 * np.random.default_rng(0).normal(size=(12, 12))
SIZE, LENGTH = 500, 60


def line(share):
    return [1 + share * extra for extra in range(MAX_DRAFT + 1)]


def text_of(number):
    """No token comes twice in one, so only a memory can draft it."""
    return np.random.default_rng(number).permutation(SIZE)[: LENGTH + 1].tolist()


def reciting(tokens):
    return np.eye(SIZE)[text_of(tokens[0])[len(tokens)]]


def accepted(strategy, number, model=None):
    out = decoder.generate(model or FunctionModel(reciting), [number], GREEDY, LENGTH, (), strategy=strategy)
    assert out.tokens[1:] == text_of(number)[1:]
    return out.stats.accepted


@pytest.mark.parametrize("length", [None, 1, 20])
def test_it_equals_plain_decoding_at_any_temperature_alone_and_in_a_batch(length):
    model, strategy = BigramModel(TABLE), SuffixLookup(length)
    fix_costs(model, line(0.05))
    prompts, strategies = [[0, 1, 2, 0], [5], [3, 3, 3]], (decoder.Plain(), strategy)
    for seed, temperature in enumerate([0, 0.3, 1.0, 2.0]):
        sampling = Sampling(temperature=temperature, top_p=0.9, frequency_penalty=0.01, seed=seed)
        plain, out = (decoder.generate(model, prompts[0], sampling, 80, strategy=compared) for compared in strategies)
        assert (out.tokens, out.stats.steps + out.stats.accepted) == (plain.tokens, 79)
        assert out.stats.accepted > 0
        plain, out = (
            decoder.generate_batch(model, prompts, sampling, 40, strategy=compared) for compared in strategies
        )
        assert [output.tokens for output in out] == [output.tokens for output in plain]


def test_only_the_one_object_remembers():
    strategy = SuffixLookup(4)
    assert [accepted(strategy, 1), accepted(SuffixLookup(4), 1), accepted(strategy, 1)] == [0, 0, 47]


def test_the_oldest_is_forgotten_first():
    strategy = SuffixLookup(4, memory_tokens=2 * LENGTH + 70)
    for number in (1, 2, 3):
        accepted(strategy, number)
    assert accepted(strategy, 2) == 47
    assert accepted(strategy, 1) < 5
    forgetful = SuffixLookup(4, memory_tokens=0)
    assert [accepted(forgetful, 1), accepted(forgetful, 1)] == [0, 0]


def test_threads_may_share_it():
    strategy = SuffixLookup(4)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: accepted(strategy, number), range(8)))
        assert min(pool.map(lambda number: accepted(strategy, number), range(8))) > 35


def test_an_interrupted_generation_leaves_it_sound():
    def interrupted(tokens):
        if len(tokens) > 30:
            raise KeyboardInterrupt
        return reciting(tokens)

    accepted(strategy := SuffixLookup(4), 1)
    with pytest.raises(KeyboardInterrupt):
        accepted(strategy, 1, FunctionModel(interrupted))
    assert accepted(strategy, 1) == 47


def test_ids_from_a_larger_vocabulary_are_not_drafted():
    accepted(strategy := SuffixLookup(4), 1)
    first = min(text_of(1)[1:-1])
    model = BigramModel(np.eye(first + 1)[[first] * (first + 1)])
    assert decoder.generate(model, [0], GREEDY, 5, (), strategy=strategy).tokens[1:] == [first] * 5


def test_it_drafts_the_commonest_continuation_and_not_the_latest():
    memory = Memory(1000)
    for last in (7, 7, 7, 8):
        request = memory.begin([0], 10, ())
        request.add([1, 2, 3, last])
        request.finish()
    assert memory.begin([1, 2, 3], 10, ()).draft(1) == [7]


def test_it_drafts_only_as_far_as_it_pays():
    def drafted(tokens, share):
        request = Memory(0).begin([0], len(tokens), ())
        request.add(tokens)
        return len(request.draft(MAX_DRAFT, line(share)))

    loop, noise = [*range(10)] * 20, np.random.default_rng(0).integers(0, 50, 600)
    assert (drafted(loop, 0.02), drafted(loop, 1.0), drafted(noise, 0.2)) == (MAX_DRAFT, 0, 0)


@pytest.mark.parametrize("settings", [{"length": 0}, {"memory_tokens": -1}, {"memory_tokens": 2**40}])
def test_bad_settings_are_refused_by_name(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        SuffixLookup(**settings)
