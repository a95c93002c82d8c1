"""The samplers against each other, and their draws against their distributions."""

import tracemalloc

import numpy as np
import pytest
import torch
from helpers import fit, logs, needs_llama_cpp
from hypothesis import given, settings
from hypothesis import strategies as st

import decoder
from decoder import Sampling
from decoder.sampling.base import History

ALL = ["fused", "reference", "transformers", pytest.param("llama.cpp", marks=needs_llama_cpp)]

shared = {
    "temperature": st.sampled_from([0, 0.05, 0.7, 1.0, 3.0]),
    "top_k": st.sampled_from([0, 0, 1, 5, 40, 1000]),
    "top_p": st.sampled_from([1, 1, 0.01, 0.5, 0.9, 0.999]),
    "min_p": st.sampled_from([0, 0, 0.001, 0.1]),
    "repetition_penalty": st.sampled_from([1, 0.8, 1.3]),
    "temperature_last": st.booleans(),
    "min_p_first": st.booleans(),
}
sizes, seeds = st.sampled_from([1, 2, 17, 127, 128, 129, 1000, 9000]), st.integers(0, 10**6)


def distribution(name, sampling, row, history):
    return decoder.make_sampler(name, sampling)._distribution(row, History(history, len(history) // 2))


@settings(max_examples=400)
@given(
    st.builds(
        Sampling, **shared, presence_penalty=st.sampled_from([0, 0.5]), frequency_penalty=st.sampled_from([0, -0.25])
    ),
    sizes,
    seeds,
    st.sampled_from(["normal", "tied", "flat", "masked", "narrow"]),
)
def test_fused_equals_reference(sampling, size, seed, shape):
    random = np.random.default_rng(seed)
    row = random.normal(0, 3, size)
    masked = np.where((random.random(size) < 0.7) & (row < row.max()), -np.inf, row)
    row = {"normal": row, "tied": row.round(), "flat": row * 0, "masked": masked, "narrow": 9 + row * 1e-4}[shape]
    row, history = row.astype(np.float32), random.integers(0, size, 12).tolist()
    fused, reference = (distribution(name, sampling, row, history) for name in ("fused", "reference"))
    assert ((fused > 1e-30) == (reference > 1e-30)).all()
    assert fused == pytest.approx(reference, rel=1e-4, abs=1e-9)
    assert fused[decoder.make_sampler("fused", sampling)(row, seed, history, prompt_length=6)] > 0


@settings(max_examples=200)
@given(st.builds(Sampling, **shared), sizes, seeds)
def test_reference_equals_transformers_processors(sampling, size, seed):
    random = np.random.default_rng(seed)
    row, history = random.normal(0, 3, size).astype(np.float32), random.integers(0, size, 12).tolist()
    theirs = distribution("transformers", sampling, row, history)
    # Its float32 running sum can move the edge by a token of negligible mass.
    assert np.abs(decoder.probabilities(row, sampling, history) - theirs).sum() < 1e-4


def test_reference_draws_as_multinomial_does():
    row, sampling = np.random.default_rng(0).normal(size=50), Sampling(top_p=0.9, seed=11)
    probabilities = torch.from_numpy(decoder.probabilities(row, sampling))
    sampler = decoder.make_sampler("reference", sampling)
    for step in range(30):
        assert sampler(row, step) == torch.multinomial(
            probabilities, 1, generator=torch.Generator().manual_seed(11 + step)
        )


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize(
    "chosen",
    [
        {"temperature": 1.3},
        {"top_k": 20},
        {"temperature": 0.8, "top_p": 0.8},
        {
            "temperature": 2,
            "top_k": 60,
            "top_p": 0.95,
            "min_p": 0.05,
            "temperature_last": True,
            "repetition_penalty": 1.5,
        },
    ],
)
def test_draws_fit_the_distribution(name, chosen):
    row = np.random.default_rng(1).normal(0, 2, 300).astype(np.float32)
    history, sampling = [int(row.argmax())], Sampling(**chosen, seed=5)
    sampler = decoder.make_sampler(name, sampling)
    counts = np.bincount([sampler(row, step, history) for step in range(3000)], minlength=300)
    assert fit(counts, decoder.probabilities(row, sampling, history)) > 1e-3
    assert fit(counts, decoder.probabilities(row * 1.3, sampling, history)) < 1e-3  # so the test can fail


def long_tailed(shape):
    """Rows on which `fused` leaves blocks unweighed, though they hold much of the mass."""
    random = np.random.default_rng(2)
    row = random.normal(-8.5, 0.8, 3000)
    row[random.choice(1000, 6, replace=False)] = [0, -0.5, -1, -2, -3, -4]
    if shape == "sparse":  # ceilings are nearly all slack, so throws often run out
        row = np.where(np.arange(12_000) % 128 == 5, -9.0, -np.inf)
        row[[0, 700]] = 0, -1
    return (row.round() if shape == "tied" else row).astype(np.float32)


@pytest.mark.parametrize("top_p", [1, 0.995, 0.9, 0.8, 0.5])
@pytest.mark.parametrize("shape", ["smooth", "tied", "sparse"])
def test_fused_draws_fit_on_long_tails(shape, top_p):
    row, sampling = long_tailed(shape), Sampling(top_p=top_p, seed=7)
    sampler, exact = decoder.make_sampler("fused", sampling), decoder.probabilities(row, sampling)
    counts = np.bincount([sampler(row, step) for step in range(10_000)], minlength=len(row))
    assert not counts[exact == 0].any()
    ranked = np.argsort(-exact, kind="stable")
    edges = [0, 1, 2, 3, 4, 6, 20, 50, 100, 200, 400, 800, 1600]
    assert fit(np.add.reduceat(counts[ranked], edges), np.add.reduceat(exact[ranked], edges)) > 1e-3


@pytest.mark.parametrize("name", ALL)
def test_neighbouring_seeds_draw_apart_and_a_draw_repeats(name):
    draws = [decoder.make_sampler(name, Sampling(seed=seed))([0, 0, 0], 0) for seed in range(200)]
    assert fit(np.bincount(draws), [1, 1, 1]) > 1e-3
    sampler = decoder.make_sampler(name, Sampling(seed=3))
    assert len({sampler(np.zeros(1000), 9) for _ in range(5)}) == 1


@needs_llama_cpp
def test_llama_cpp_is_greedy_refuses_nan_and_refuses_a_sampled_draft():
    assert decoder.make_sampler("llama.cpp", Sampling(temperature=0))([1, 5, 5], 0) == 1
    with pytest.raises(ValueError, match="NaN"):
        decoder.make_sampler("llama.cpp", Sampling())([0, np.nan], 0)
    model = decoder.BigramModel(logs([[0.5, 0.5]] * 2))
    with pytest.raises(ValueError, match="needs the sampler's distribution"):
        decoder.generate(model, [0], sampler="llama.cpp", strategy=decoder.DraftModel(model))


def test_transformers_refuses_penalties_that_it_lacks():
    with pytest.raises(ValueError, match="no presence_penalty"):
        decoder.make_sampler("transformers", Sampling(presence_penalty=1))


def test_fused_allocates_nothing_of_the_vocabularys_size():
    row = np.random.default_rng(0).normal(size=100_000).astype(np.float16)
    sampler = decoder.make_sampler("fused", Sampling(top_p=0.9, repetition_penalty=1.1))
    sampler(row, 0, [1])
    tracemalloc.start()
    sampler(row, 1, [1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000
