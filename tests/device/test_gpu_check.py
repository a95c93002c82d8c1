"""The parts of `make gpu-check`, on a tiny stand-in."""

import numpy as np
import pytest
from helpers import Stepper, save_tiny, save_tokenizer

import decoder
from tools import gpu_check
from tools.stand_in import Shape, write_stand_in


@pytest.fixture(scope="module")
def small_and_grown(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 1, "num_key_value_heads": 1}
    tokenizer = save_tokenizer(folder, "")
    save_tiny(folder, vocab_size=len(tokenizer), num_hidden_layers=1, tie_word_embeddings=True, **sizes)
    small = decoder.load(folder, threads=1)
    return small, write_stand_in(small, Shape(48, 2, 40, 300), tmp_path_factory.mktemp("grown"))


def test_a_stand_in_has_the_small_models_logits(small_and_grown):
    small, folder = small_and_grown
    expected, grown = (Stepper(model).step([5, 6, 7], 0, 3) for model in (small, decoder.load(folder, threads=1)))
    assert grown.shape == (3, 300)
    assert np.abs(grown[:, : small.vocab_size] - expected).max() < 1e-4


def test_every_target_is_measured(small_and_grown):
    amounts = gpu_check.Amounts(
        prompt_tokens=2, new_tokens=3, repeats=1, sequences=2, draw_rows=(1,), draws_a_graph=1, guesses=(2,)
    )
    figures = list(gpu_check.model_figures(small_and_grown[1], "1.5B", amounts))
    assert [figure.at_most for figure in figures if figure.at_most] == [1.95, 3, *[16] * 6, 4.5]
    differing = [figure for figure in figures if "differ from plain's" in figure.name]
    assert [figure.values for figure in differing] == [[0], [0]]  # on both backends
    assert all(value > 0 for figure in figures if figure not in differing for value in figure.values)


def test_a_crossover_is_met_only_if_narrow_or_beyond_the_sweep():
    def verdict(outcome, low, high):
        entry = {"model": "m", "vocabulary": 9, "prompt_set": "prose", "outcome": outcome}
        (figure,) = gpu_check.crossover_figures([entry | {"temperature": {"low": low, "high": high}}])
        return str(figure).split(", ")[-1]

    assert verdict("crosses", 0.5, 0.55) == verdict("pays throughout", None, None) == "met |"
    assert verdict("crosses", 0.5, 0.6) == verdict("bounded", 1.4, None) == "MISSED |"
