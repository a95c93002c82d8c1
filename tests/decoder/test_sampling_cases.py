"""Cases that other engines got wrong, and values worked by hand."""

import math

import numpy as np
import pytest
import torch
from helpers import logs

import decoder
from decoder import Sampling
from decoder.sampling.base import History

EXACT = ["fused", "reference"]


@pytest.fixture(params=EXACT)
def distribution(request):
    def of(logits, history=(), prompt_length=0, **settings):
        sampler = decoder.make_sampler(request.param, Sampling(**settings))
        return sampler._distribution(sampler._as_row(np.asarray(logits)), History(history, prompt_length))

    return of


@pytest.mark.parametrize(
    ("logits", "settings", "expected"),
    [
        (logs([0.3, 0.1, 0.1, 0.5]), {"top_p": 0.8}, [0.375, 0, 0, 0.625]),
        (logs([0.5, 0.41, 0.09]), {"top_p": 0.9}, [50 / 91, 41 / 91, 0]),
        (logs([0.4, 0.3, 0.3, 0]), {"top_k": 2}, [4 / 7, 3 / 7, 0, 0]),
        (logs([0.4, 0.3, 0.3, 0]), {"top_p": 0.5}, [4 / 7, 3 / 7, 0, 0]),
        ([0.0, 0.0], {"top_k": 3}, [0.5, 0.5]),
        ([-0.0, 0.0, -0.0], {"top_k": 1}, [1, 0, 0]),
        (logs([0.5, 0, 0.5, 0]), {"top_k": 3}, [0.5, 0, 0.5, 0]),
        (np.array([2.875, 2.955, 11.0625], np.float16), {"temperature": 1e-4}, [0, 0, 1]),
        ([1.0, 2.0], {"temperature": 1e-300}, [0, 1]),
        ([1.0, -np.inf, 2.0], {"temperature": 1e300}, [0.5, 0, 0.5]),
        ([3e38, 3e38, -3e38, -np.inf], {"top_p": 0.9}, [0.5, 0.5, 0, 0]),
        ([1.0, 5.0, 5.0], {"temperature": 0}, [0, 1, 0]),
        (logs([0.5, 0.25, 0.2, 0.05]), {"min_p": 0.5}, [2 / 3, 1 / 3, 0, 0]),
        (logs([0.4, 0.2, 0.4]), {"min_p": 1}, [0.5, 0, 0.5]),
        # Top-p sees what top-k left, renormalised: 4/9 + 3/9 reaches 0.75, where 0.4 + 0.3 would not.
        (logs([0.4, 0.3, 0.2, 0.1]), {"top_k": 3, "top_p": 0.75}, [4 / 7, 3 / 7, 0, 0]),
        (logs([0.6, 0.3, 0.1]), {"temperature": 0.5, "top_p": 0.7}, [1, 0, 0]),
        (logs([0.6, 0.3, 0.1]), {"temperature": 0.5, "top_p": 0.7, "temperature_last": True}, [0.8, 0.2, 0]),
        # After min-p, 5/8 reaches 0.6 alone.
        (logs([0.5, 0.3, 0.1, 0.1]), {"top_p": 0.6, "min_p": 0.5}, [5 / 8, 3 / 8, 0, 0]),
        (logs([0.5, 0.3, 0.1, 0.1]), {"top_p": 0.6, "min_p": 0.5, "min_p_first": True}, [1, 0, 0, 0]),
    ],
)
def test_distribution(distribution, logits, settings, expected):
    assert distribution(logits, **settings) == pytest.approx(expected, abs=1e-6)


def test_tiny_top_p_keeps_the_top_token(distribution):
    logits = np.random.default_rng(0).random(4096).astype(np.float32) * 1e-5
    assert np.flatnonzero(distribution(logits, top_p=1e-8)).tolist() == [logits.argmax()]


def test_top_p_does_not_drift_on_a_flat_row(distribution):
    assert np.flatnonzero(distribution(np.zeros(151_936), top_p=0.9)).tolist() == list(range(136_743))


def test_penalties_by_hand(distribution):
    # Token 0 is only in the prompt, token 1 was generated twice, and token 2 once.
    settings = {"repetition_penalty": 2, "presence_penalty": 0.5, "frequency_penalty": 0.25}
    found = distribution([2.0, -1.0, 4.0, 1.0], [0, 1, 1, 2], 1, **settings)
    expected = np.exp([2 / 2, -1 * 2 - 0.5 - 2 * 0.25, 4 / 2 - 0.5 - 0.25, 1])
    assert found == pytest.approx(expected / expected.sum(), abs=1e-6)


@pytest.mark.parametrize("settings", [{}, {"top_k": 3}, {"top_p": 0.999999}, {"min_p": 1e-9}])
@pytest.mark.parametrize("uniform", [0.0, 0.33, 0.67, 1 - 2**-53, 1.0])
def test_a_masked_token_is_never_drawn(settings, uniform):
    sampler = decoder.make_sampler("fused", Sampling(**settings))
    assert sampler._draw_at(logs([0.33, 0.34, 0, 0.33]), uniform, History()) in (0, 1, 3)
    assert sampler._draw_at(logs([0] * 200 + [0.5, 0.5] + [0] * 200), uniform, History()) in (200, 201)


@pytest.mark.parametrize("name", [*EXACT, "transformers"])
@pytest.mark.parametrize("settings", [{"temperature": 0}, {}, {"top_k": 1}, {"top_p": 0.5}, {"min_p": 0.5}])
def test_no_valid_token_is_an_error(name, settings):
    sampler = decoder.make_sampler(name, Sampling(**settings))
    for place in (0, 7, 130, 299):
        for bad, message in ((math.nan, f"NaN at id {place}"), (math.inf, "inf at id")):
            row = np.linspace(-1, 1, 300)
            row[place] = bad
            with pytest.raises(ValueError, match=message):
                sampler(row, 0)
    with pytest.raises(ValueError, match="all -inf"):
        sampler([-math.inf] * 3, 0)


@pytest.mark.parametrize("name", EXACT)
def test_any_kind_of_row_is_taken_and_left_unchanged(name):
    sampler = decoder.make_sampler(name, Sampling(top_k=1, repetition_penalty=4))
    frozen = np.array([1, 3, 2], np.float32)
    frozen.flags.writeable = False
    rows = [[1, 3, 2], frozen, np.array([1, 3, 2], np.float32), np.array([1, 0, 3, 0, 2], np.float32)[::2]]
    rows += [torch.tensor([1, 3, 2], dtype=torch.bfloat16), torch.tensor([1.0, 3, 2], requires_grad=True)]
    for row in rows:
        assert (sampler(row, 0), sampler(row, 0, [1])) == (1, 2)
        assert (row if isinstance(row, list) else row.tolist()) == [1, 3, 2]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("temperature", bad) for bad in (-0.1, math.nan, math.inf, "hot", None)),
        *(("top_k", bad) for bad in (-1, 1.5, True)),
        *(("top_p", bad) for bad in (0, 1.1, math.nan)),
        *(("min_p", bad) for bad in (-0.1, 1.1)),
        *(("seed", -1), ("repetition_penalty", 0), ("presence_penalty", 3), ("frequency_penalty", math.nan)),
        ("temperature_last", "yes"),
    ],
)
def test_bad_settings_are_named(name, value):
    with pytest.raises(ValueError, match=f"{name} must be .*, not {value!r}"):
        Sampling(**{name: value})


def test_bad_calls_are_named():
    sampler = decoder.make_sampler("fused", Sampling())
    for call, message in [
        (lambda: sampler([], 0), "logits must be one row"),
        (lambda: sampler([[1.0, 2.0]], 0), r"shape \(1, 2\)"),
        (lambda: sampler([1.0], -1), "step must be"),
        (lambda: sampler([1.0], 0, [1]), "history has the id 1"),
        (lambda: decoder.make_sampler("fast", Sampling()), "sampler must be one of 'fused'"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
