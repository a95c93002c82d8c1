"""Stop rules, statistics and bad input, for every strategy."""

import numpy as np
import pytest
import torch

import decoder
from decoder import BigramModel, FunctionModel, Sampling
from decoder.models.text_stream import text_pieces

GREEDY = Sampling(temperature=0)
CYCLE = BigramModel(9 * np.roll(np.eye(8), 1, axis=1))  # i is followed by i + 1

STRATEGIES = {
    "plain": lambda model: decoder.Plain(),
    "wait": lambda model: decoder.Optimistic(9, "wait"),
    "cancel": lambda model: decoder.Optimistic(9, "cancel"),
    "lookup": lambda model: decoder.PromptLookup(),
    "lookup 3": lambda model: decoder.PromptLookup(3),
    "draft": decoder.DraftModel,
    "draft 3": lambda model: decoder.DraftModel(model, 3),
}
every_strategy = pytest.mark.parametrize("strategy", STRATEGIES.values(), ids=STRATEGIES)


@every_strategy
@pytest.mark.parametrize("sampler", ["fused", "reference"])
@pytest.mark.parametrize(
    ("prompt", "table", "most", "eos", "expected"),
    [
        ([0], [[0, 3, 1], [0, 0, 4], [0, 0, 1]], 5, 2, [0, 1, 2]),
        ([2], [[0, 1, 2], [0, 1, 2], [0, 1, 2]], 4, 2, [2]),
        ([0], [[1, 1], [0, 1]], 2, 1, [0, 0, 0]),
    ],
)
def test_greedy_cases(strategy, sampler, prompt, table, most, eos, expected):
    model = BigramModel(table)
    arguments = {"max_new_tokens": most, "eos": eos, "sampler": sampler, "strategy": strategy(model)}
    assert decoder.generate(model, prompt, GREEDY, **arguments).tokens == expected
    assert list(decoder.stream(model, prompt, GREEDY, **arguments)) == expected[1:]


@every_strategy
def test_stop_rules(strategy):
    def run(model=CYCLE, **options):
        out = decoder.generate(
            model, [0, 1, 2, 3, 4, 5, 0], Sampling(temperature=0.1), strategy=strategy(model), **options
        )
        return out.tokens[7:], out.stop_reason

    assert run(eos=[7, 3, 5]) == ([1, 2, 3], "eos")
    assert run(max_new_tokens=2) == ([1, 2], "max_new_tokens")
    assert run(max_new_tokens=0) == ([], "max_new_tokens")
    bounded = FunctionModel(lambda tokens: CYCLE._table[tokens[-1]], context_length=11, eos=2)
    assert run(bounded) == ([1, 2], "eos")
    assert run(bounded, eos=()) == ([1, 2, 3, 4], "context_length")


def test_statistics_of_plain_decoding():
    stats = decoder.generate(CYCLE, [0], GREEDY, max_new_tokens=5).stats
    assert (stats.steps, stats.guesses, stats.hits, stats.drafted, stats.accepted) == (4, 0, 0, 0, 0)
    assert 0 < stats.step_seconds + stats.sampler_seconds < stats.decode_seconds


@pytest.mark.parametrize("prompt", [[0, 1], (0, 1), np.array([0, 1], np.int32), torch.tensor([0, 1])])
def test_any_kind_of_prompt_is_taken_and_left_unchanged(prompt):
    tokens = decoder.generate(CYCLE, prompt, GREEDY, max_new_tokens=1).tokens
    assert (tokens, {type(token) for token in tokens}, len(prompt)) == ([0, 1, 2], {int}, 2)


def test_the_first_new_token_is_step_0_and_penalties_skip_the_prompt():
    table = np.random.default_rng(0).normal(size=(9, 9))
    sampling = Sampling(seed=4, presence_penalty=2)
    sampler, tokens = decoder.make_sampler("fused", sampling), [3, 4]
    for step in range(12):
        tokens.append(sampler(table[tokens[-1]], step, tokens, prompt_length=2))
    assert decoder.generate(BigramModel(table), [3, 4], sampling, max_new_tokens=12).tokens == tokens


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: decoder.stream(CYCLE, []), "prompt is empty"),
        (lambda: decoder.stream(CYCLE, [8]), "prompt has the id 8.* 0 to 7"),
        (lambda: decoder.stream(CYCLE, [-1]), "prompt has the id -1"),
        (lambda: decoder.stream(CYCLE, [0.5]), "whole-number"),
        (lambda: decoder.stream(CYCLE, "hello"), "model.encode"),
        (lambda: decoder.stream(CYCLE, [0], max_new_tokens=-1), "max_new_tokens must be"),
        (lambda: decoder.stream(CYCLE, [0], eos=99), "eos has the id 99"),
        (lambda: decoder.stream(CYCLE, [0], strategy="lookup"), "strategy must be"),
        (lambda: decoder.stream(CYCLE, [0], 0.7), "sampling must be"),
        (lambda: decoder.stream("gpt2", [0]), "model must be"),
        (lambda: decoder.stream(FunctionModel(list, context_length=2), [0] * 3), "3 tokens, more than .* 2"),
        (lambda: decoder.generate(FunctionModel(lambda tokens: [0, 1]), [5]), "prompt has the id 5"),
        (lambda: decoder.generate(FunctionModel(lambda tokens: [0] * len(tokens)), [0]), "one length"),
        (lambda: BigramModel([[0, 1], [0]]), "ragged"),
        (lambda: BigramModel([[0, 1, 2], [0, 1, 2]]), "square"),
        (lambda: decoder.Optimistic(on_miss="retry"), "on_miss must be"),
        (lambda: decoder.Optimistic(float("nan")), "max_temperature must be"),
        (lambda: decoder.PromptLookup(0), "length must be"),
        (lambda: decoder.DraftModel("small"), "draft_model must be"),
        (lambda: CYCLE.encode("hello"), "no tokenizer"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_character_split_across_tokens_is_streamed_once():
    pieces = text_pieces(lambda ids: bytes(ids).decode(errors="replace"), b"a", [0xC4, 0x8F, ord("!")])
    assert list(pieces) == ["ď", "!"]
