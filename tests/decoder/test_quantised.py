"""`load(weights="q8_0")`. Its kernels are in `test_kernels.py`."""

import numpy as np
import pytest
from helpers import SMOL, Stepper, needs_llama_cpp, save_tiny
from safetensors.torch import load_file, save_file
from scipy.special import log_softmax

import decoder
from decoder.models.native import panels, quantised

TOKENS = np.random.default_rng(0).integers(3, 200, 150).tolist()


def rounded(values):
    matrix = np.zeros(panels.packed_shape(*values.shape, panels.Q8), np.int8)
    quantised.pack(values, np.arange(len(values)), matrix)
    return quantised.unpack(matrix, np.arange(len(values)))[:, : values.shape[1]]


@pytest.mark.parametrize(
    "settings",
    [
        {"attention_bias": True, "mlp_bias": True},
        {"family": "qwen3", "head_dim": 24, "dtype": "bfloat16", "tie_word_embeddings": True},
        {"family": "phi3", "dtype": "float16", "sliding_window": 40},
    ],
    ids=["llama", "qwen3", "phi3"],
)
def test_logits_are_those_of_the_rounded_weights_at_any_width_and_threads(tmp_path, settings):
    model, alone = (decoder.load(save_tiny(tmp_path, **settings), threads=n, weights="q8_0") for n in (2, 1))
    logits = Stepper(model).step(TOKENS, 0, len(TOKENS))
    cache = Stepper(alone)
    assert all((cache.step([token], at)[0] == logits[at]).all() for at, token in enumerate(TOKENS))
    stored = Stepper(decoder.load(tmp_path, threads=1)).step(TOKENS, 0, len(TOKENS))
    tensors = {name: tensor.float().clone() for name, tensor in load_file(tmp_path / "model.safetensors").items()}
    for values in (tensor.numpy() for tensor in tensors.values() if tensor.ndim == 2):
        values[:] = rounded(values)
    save_file(tensors, tmp_path / "model.safetensors", {"format": "pt"})
    exact = Stepper(decoder.load(tmp_path, threads=1)).step(TOKENS, 0, len(TOKENS))
    assert np.abs(logits - exact).max() < 0.05 * np.abs(stored - exact).max()


@needs_llama_cpp
def test_the_weights_are_those_of_llama_cpps_q8_0():
    import gguf

    values = panels.widen(panels.narrow(np.random.default_rng(0).normal(0, 0.1, (70, 96)).astype("f"), 0), 0)
    kind = gguf.GGMLQuantizationType.Q8_0
    assert (rounded(values) == gguf.quants.dequantize(gguf.quants.quantize(values, kind), kind)).all()


def test_a_real_model_takes_half_the_memory_and_keeps_its_distribution(smol):
    model = decoder.load(SMOL, threads=2, weights="q8_0")
    assert (model._facts["dtype"], model._facts["weight_bytes"]) == ("q8_0", smol._facts["weight_bytes"] * 17 // 32)
    text = smol.encode("Why is the sky blue at noon, but red when the sun sets over the sea?", chat=True)
    exact, ours = (log_softmax(Stepper(variant).step(text, 0, len(text)), axis=1) for variant in (smol, model))
    assert 0 < (np.exp(exact) * (exact - ours)).sum(axis=1).mean() < 0.01


def test_batches_drafts_guesses_and_resized_heads_work_on_it(tiny_folder):
    model, sampling = decoder.load(tiny_folder, threads=2, weights="q8_0"), decoder.Sampling(temperature=0.2)
    prompts = [TOKENS[:5], TOKENS[:140], [7]]
    guessed = [
        decoder.generate(model, prompt, sampling, 12, strategy=decoder.Optimistic()).tokens for prompt in prompts
    ]
    outputs = decoder.generate_batch(model, prompts, sampling, 12, strategy=decoder.PromptLookup(4))
    assert [out.tokens for out in outputs] == guessed
    real, cut, wide = (Stepper(variant).step([7], 0)[0] for variant in (model, *model._with_head_sizes([100, 999])))
    assert (cut.tolist(), wide[:203].tolist(), len(set(wide.tolist())) > 900) == (
        real[:100].tolist(),
        real.tolist(),
        True,
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "q4_0"}, "weights must be one of 'q8_0'"),
        ({"backend": "transformers"}, "needs backend 'native'"),
        ({"dtype": "float32"}, "no dtype"),
        ({"model": "model.gguf"}, "no .gguf file"),
        ({"device": "cuda"}, "device must be 'cpu'"),
    ],
)
def test_what_cannot_be_quantised_is_refused(tiny_folder, options, message):
    with pytest.raises(ValueError, match=message):
        decoder.load(**{"model": tiny_folder, "weights": "q8_0"} | options)


def test_a_model_that_native_cannot_run_does_not_fall_back_unquantised(tmp_path):
    with pytest.raises(ValueError, match="hidden_act 'gelu'"):
        decoder.load(save_tiny(tmp_path, hidden_act="gelu"), weights="q8_0")
