"""Optimistic forward on several guesses, and the rival rows under it."""

import numpy as np
import pytest
from helpers import Stepper, logs, save_tiny

import decoder
from decoder import BigramModel, FunctionModel, InputError, Optimistic, Sampling, _harness
from decoder.models.native import scheduler
from decoder.models.step import Step, keep_row
from decoder.sampling.likeliest import likeliest

TABLE = np.random.default_rng(0).normal(0, 2, (12, 12)).astype(np.float32)
TOKENS = np.random.default_rng(0).integers(3, 200, 300).tolist()
both_modes = pytest.mark.parametrize("on_miss", ["wait", "cancel"])


@pytest.fixture(scope="module", params=["bigram", "function", "native", "transformers"])
def model(request, tiny_folder):
    if request.param == "bigram":
        return BigramModel(TABLE)
    if request.param == "function":
        return FunctionModel(lambda tokens: TABLE[tokens[-1]] + TABLE[sum(tokens) % 12])
    return decoder.load(tiny_folder, request.param, threads=2)


def launched_tokens(model, monkeypatch):
    """Fills with the tokens of each step that runs beside the sampler."""
    seen, launch = [], model._launch

    def recording(steps, overlap=None):
        if overlap:
            seen.append(list(steps[0].tokens))
        return launch(steps, overlap)

    monkeypatch.setattr(model, "_launch", recording)
    return seen


def rank_sampler(rank):
    """A user's sampler that always draws the token of this rank, counted from 0."""
    return lambda sampling: lambda logits, step, history, prompt_length: np.argsort(-logits, kind="stable")[rank]


@both_modes
def test_tokens_equal_plain_and_more_guesses_hit_more(model, on_miss):
    sampling = Sampling(temperature=0.9, top_p=0.95, repetition_penalty=1.2, frequency_penalty=0.1, seed=3)
    expected, hits = decoder.generate(model, [3, 4], sampling, 24, ()).tokens, []
    for guesses in (1, 3, 16):
        out = decoder.generate(model, [3, 4], sampling, 24, (), strategy=Optimistic(1, on_miss, guesses))
        assert out.tokens == expected
        assert out.stats.guesses == 23
        assert out.stats.steps == 23 + out.stats.guesses - out.stats.hits
        hits.append(out.stats.hits)
    assert hits[0] < hits[1] < hits[2]
    assert list(decoder.stream(model, [3, 4], sampling, 6, (), strategy=Optimistic(1, on_miss, 4))) == expected[2:8]


@pytest.mark.parametrize(("rank", "hits"), [(2, 7), (3, 0)])
def test_a_users_sampler_hits_exactly_when_it_draws_one_of_the_likeliest(model, rank, hits):
    plain, out = (
        decoder.generate(model, [3], Sampling(), 8, (), rank_sampler(rank), strategy)
        for strategy in (decoder.Plain(), Optimistic(1, guesses=3))
    )
    assert out.tokens == plain.tokens
    assert (out.stats.guesses, out.stats.hits) == (7, hits)


def test_the_guesses_are_made_after_penalties():
    sampling = Sampling(temperature=5, top_k=3, frequency_penalty=2)
    stats = decoder.generate(BigramModel(TABLE), [0], sampling, strategy=Optimistic(5, guesses=3)).stats
    assert stats.hits == stats.guesses == 63


def test_end_tokens_and_impossible_tokens_get_no_row(monkeypatch):
    model = BigramModel([logs([0.2, 0.5, 0, 0.3])] * 4)
    seen = launched_tokens(model, monkeypatch)
    out = decoder.generate(model, [0], Sampling(), 9, 3, rank_sampler(1), Optimistic(1, guesses=16))
    assert seen == [[1, 0]]
    assert (out.tokens, out.stop_reason) == ([0, 3], "eos")
    assert (out.stats.guesses, out.stats.hits) == (1, 1)


def test_a_row_with_no_valid_token_is_refused_as_in_plain_decoding():
    with pytest.raises(InputError, match="NaN at id 0"):
        decoder.generate(BigramModel([[np.nan] * 2] * 2), [0], strategy=Optimistic(1, guesses=2))


@pytest.mark.parametrize("guesses", [0, -1, 17, 2.0, True, "4", None])
def test_a_bad_number_of_guesses_is_refused(guesses):
    with pytest.raises(InputError, match="guesses must be a whole number"):
        Optimistic(guesses=guesses)


@pytest.mark.parametrize("size", [1, 5, 64, 1003])
def test_the_likeliest_are_a_stable_sorts_first(size):
    random = np.random.default_rng(size)
    for row in (random.normal(size=size), random.integers(3, size=size), np.arange(size)):
        for count in (2, 7, 16):
            assert likeliest(row.astype(np.float32), count) == np.argsort(-row, kind="stable")[:count].tolist()


@pytest.mark.parametrize("guesses", [1, 4])
@pytest.mark.parametrize("right", [True, False])
def test_forced_guesses_all_hit_or_all_miss_at_full_width(monkeypatch, guesses, right):
    model, sampling = BigramModel(TABLE + 99 * (np.arange(12) == 11)), Sampling()  # the end token is always a guess
    answer = decoder.generate(model, [0], sampling, 9, 11, rank_sampler(2)).tokens[1:]
    generation = _harness.Generation(model, [0], sampling, 9, 11, rank_sampler(2), Optimistic(1, guesses=guesses))
    _harness.force_guesses(generation, answer, right)
    seen = launched_tokens(model, monkeypatch)
    out = generation.finish()
    assert out.tokens[1:] == answer
    assert out.stats.hits == (8 if right else 0)
    assert [len(set(tokens)) for tokens in seen] == [guesses] * 8
    assert _harness.most_guesses(model) == 16


@pytest.fixture(scope="module")
def windowed_folder(tmp_path_factory):
    settings = {"use_sliding_window": True, "sliding_window": 37, "max_window_layers": 1}
    return save_tiny(tmp_path_factory.mktemp("windowed"), "qwen2", max_position_embeddings=260, **settings)


@pytest.mark.parametrize("weights", [None, "q8_0"])
@pytest.mark.parametrize("overlap", [None, "wait", "cancel"])
def test_native_rivals_are_bit_identical_to_single_steps(windowed_folder, overlap, weights):
    """Across the edges of spans and of a window, and up to the context's last position."""
    model, random = decoder.load(windowed_folder, threads=3, weights=weights), np.random.default_rng(1)
    expected, cache = Stepper(model).step(TOKENS[:260], 0, 260), Stepper(model)
    cache.step(TOKENS[:120], 0)
    for position in range(120, 260):
        tokens = random.integers(200, size=random.integers(2, 17)).tolist()
        tokens[row := int(random.integers(len(tokens)))] = TOKENS[position]
        step = Step(cache.cache, tokens, position, len(tokens), rivals=True)
        assert (keep_row(model._launch([step], overlap), step, row).to_host()[0] == expected[position]).all()


@pytest.mark.parametrize(("overlap", "rows_scored"), [("wait", [0, 1, 2]), ("cancel", [1])])
def test_a_hit_drops_the_other_rivals_only_under_cancel(tiny_folder, monkeypatch, overlap, rows_scored):
    model, start = decoder.load(tiny_folder, threads=2), scheduler.start
    cache = Stepper(model)
    cache.step([5, 6], 0)
    step = Step(cache.cache, [7, 8, 9], 2, 3, rivals=True)
    if overlap == "cancel":  # with no worker invited, the pass can't end before the hit
        monkeypatch.setattr(scheduler, "start", lambda board, job, workers: start(board, job, 0))
    pending = model._launch([step], overlap)
    pending.narrow(1)
    assert np.flatnonzero(pending.wait()[0].to_host()[0].any(1)).tolist() == rows_scored


@pytest.mark.parametrize(
    ("family", "settings", "reason"),
    [
        ("bloom", {}, "place in the cache"),
        ("llama4_text", {"head_dim": 12, "intermediate_size_mlp": 16, "num_local_experts": 1}, "chunked_attention"),
    ],
)
def test_a_family_that_cannot_have_rivals_is_refused_with_the_cause(tmp_path, family, settings, reason):
    model = decoder.load(save_tiny(tmp_path, family, **settings), "transformers", threads=2)
    with pytest.raises(InputError, match=f"4 guesses at once, since .*{reason}.*use guesses=1"):
        decoder.stream(model, [3], strategy=Optimistic(1, guesses=4))
    assert _harness.most_guesses(model) == 1
    assert decoder.generate(model, [3], Sampling(), 3, (), strategy=Optimistic(1)).stats.guesses == 2


def test_a_network_that_ignores_our_mask_is_refused(tiny_folder):
    model = decoder.load(tiny_folder, "transformers", threads=2)
    model._network.register_forward_pre_hook(
        lambda _, arguments, options: (arguments, options | {"attention_mask": None}), with_kwargs=True
    )
    with pytest.raises(InputError, match="custom attention mask its logits differ"):
        decoder.stream(model, [3], strategy=Optimistic(1, guesses=2))
