"""Each sequence of a batch gets what it would get alone."""

import numpy as np
import pytest
from helpers import Stepper, save_tiny

import decoder
from decoder import BigramModel, PromptLookup, Sampling
from decoder._batch import Batch
from decoder._generation import Generation, shared_prefill
from decoder.models.native.passes import MAX_PASS_TOKENS, Piece, passes
from decoder.models.step import Step
from decoder.strategies.costs import BatchCosts, best_length

RANDOM = np.random.default_rng(0)
PROMPTS = [RANDOM.integers(3, 30, length).tolist() for length in (1, 7, 120, 131, 290, 40)] + [[5, 2], [4] * 298]
SAMPLINGS = [
    Sampling(temperature=0),
    Sampling(seed=1),
    Sampling(temperature=0.1, seed=2),
    Sampling(temperature=0.7, top_p=0.9, seed=3),
    Sampling(top_k=3, repetition_penalty=1.3, seed=4),
    Sampling(temperature=0, frequency_penalty=0.5),
    Sampling(),
    Sampling(temperature=0),
]
LENGTHS = [30, 30, 25, 0, 30, 9, 30, 30]
CYCLE = BigramModel(9 * np.roll(np.eye(8), 1, axis=1))


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    """One layer sees everything and the other a window, so they cut attention into different items."""
    window = {"use_sliding_window": True, "sliding_window": 100, "max_window_layers": 1}
    return decoder.load(save_tiny(tmp_path_factory.mktemp("window"), "qwen2", **window), threads=2, context_length=300)


def results(outputs):
    return [(out.tokens, out.stop_reason) for out in outputs]


@pytest.mark.parametrize(
    "strategy",
    [
        lambda model: decoder.Plain(),
        lambda model: PromptLookup(),
        lambda model: PromptLookup(16),
        lambda model: decoder.DraftModel(model, 3),
    ],
    ids=["plain", "lookup", "long lookup", "draft"],
)
def test_each_sequence_gets_its_own_tokens(native, strategy):
    options = {"eos": [2, *range(50, 60)], "strategy": strategy(native)}
    alone = [decoder.generate(native, *request, **options) for request in zip(PROMPTS, SAMPLINGS, LENGTHS, strict=True)]
    assert results(decoder.generate_batch(native, PROMPTS, SAMPLINGS, LENGTHS, **options)) == results(alone)
    assert {out.stop_reason for out in alone} == {"eos", "max_new_tokens", "context_length"}


def test_optimistic_forward_makes_no_guess_in_a_shared_step(native):
    eager = decoder.Optimistic(9)
    together = decoder.generate_batch(native, PROMPTS[:2], Sampling(), 8, (), strategy=eager)
    alone = [decoder.generate_batch(native, [prompt], Sampling(), 8, (), strategy=eager)[0] for prompt in PROMPTS[:2]]
    assert results(together) == results(alone)
    assert [out.stats.guesses for out in together + alone] == [0, 0, 7, 7]


def test_logits_are_bit_identical_however_a_step_is_shared(native):
    texts = np.random.default_rng(1).integers(3, 200, (9, 300)).tolist()
    expected = [Stepper(native).step(text, 0, 300) for text in texts]
    caches, reached, random = [native._new_cache() for _ in texts], [0] * 9, np.random.default_rng(2)
    while unfinished := [index for index in random.permutation(9) if reached[index] < 300]:
        steps = []
        for index in unfinished:
            tokens = texts[index][reached[index] :][: random.choice([1, 1, 3, 17, 110])]
            steps.append(Step(caches[index], tokens, reached[index], int(random.integers(len(tokens))) + 1))
            reached[index] += len(tokens)
        for index, step, logits in zip(unfinished, steps, native._launch(steps).wait(), strict=True):
            rows, _ = logits.to_host()
            assert (rows == expected[index][reached[index] - step.rows : reached[index]]).all()
    with pytest.raises(ValueError, match="its own cache"):
        native._launch([Step(caches[0], [1], 0, 1)] * 2)


def test_passes_stay_within_the_workspace():
    deep = [Piece([1] * 5, 12_790, 5, cache, 0) for cache in range(30)]  # 100 spans each
    assert [len(pieces) for pieces in passes(deep, 4096, 4)] == [8, 8, 8, 6]
    shallow = [Piece([1], 0, 1, cache, 0) for cache in range(100)]
    assert [len(pieces) for pieces in passes(shallow, 4096, 4)] == [MAX_PASS_TOKENS, 100 - MAX_PASS_TOKENS]


def test_a_shared_step_counts_once_and_other_backends_are_not_called_batched(native):
    for model, is_batched, steps in [(native, True, 8), (CYCLE, False, 2 + 8 + 4)]:
        batch = Batch([Generation(model, [3], Sampling(), length, ()) for length in (3, 9, 5)])
        batch.start([shared_prefill(model, [3], 9)] * 3)
        assert (len(batch.advance(4)), batch.new_tokens, batch.stop_reason) == (4, 11, None)
        outputs, stats = batch.finish(), batch.stats
        assert (batch.is_batched, stats.steps, [out.stats.steps for out in outputs]) == (is_batched, steps, [2, 8, 4])
        assert 0 < stats.step_seconds + stats.sampler_seconds < stats.decode_seconds


def test_another_backend_gives_the_same_results(tiny_folder):
    model = decoder.load(tiny_folder, "transformers", threads=1)
    alone = [decoder.generate(model, *request, 4) for request in zip(PROMPTS[:3], SAMPLINGS, strict=False)]
    assert results(decoder.generate_batch(model, PROMPTS[:3], SAMPLINGS[:3], 4)) == results(alone)


def test_any_number_of_prompts_in_any_container(native):
    assert decoder.generate_batch(native, []) == []
    many = np.arange(3, 143).reshape(70, 2)
    outputs = decoder.generate_batch(native, many, Sampling(seed=5), 2)
    assert results(outputs) == results(decoder.generate(native, prompt, Sampling(seed=5), 2) for prompt in many)


def test_a_batch_drafts_only_what_its_wider_step_repays():
    """Eight sequences, where every token past eight adds a tenth to the step."""
    costs = BatchCosts(8)
    for width in (8, 8, 11, 20, 9):
        costs.record(width, 1 + (width - 8) / 10)
    assert costs.relative[:3] == pytest.approx([1, 1.8, 2.6], rel=0.04)
    assert (best_length([0.7] * 4, costs.relative)[0], best_length([0.99] * 4, costs.relative)[0]) == (0, 4)
    for _ in range(700):
        costs.record(8, 1)
    assert costs.relative[1] == pytest.approx((1 + 15 * 0.06) / (1 + 7 * 0.06))  # the low guess, so it is tried again


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["hello"], "prompts must be a list of prompts"),
        ([[0, 1]], r"prompts\[0\] must be a flat sequence"),
        ([[[0], []]], r"prompts\[1\] is empty"),
        ([[[0], [9]]], r"prompts\[1\] has the id 9"),
        ([[[0], [1]], [Sampling()]], "sampling must be one for all prompts or one for each, not 1 for 2"),
        ([[[0]], {"temperature": 0}], "sampling must be a decoder.Sampling"),
        ([[[0]], Sampling(), [-1]], "max_new_tokens must be"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        decoder.generate_batch(CYCLE, *arguments)
