"""A config read without transformers has the values that transformers gives it."""

import dataclasses
import json

import numpy as np
import pytest
import torch
import transformers
from families.catalogue import FAMILIES, ORIGINAL_CONTEXT, SIZES
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from decoder.models.config import read_config
from decoder.models.native import architecture
from decoder.models.native.rotary import read_rotary
from decoder.models.plain_config import read_plain_config

LEAST = SIZES | {"vocab_size": 99, "max_position_embeddings": 1024, "rms_norm_eps": 1e-4, "pad_token_id": 0}
LEAST |= {"hidden_size": 256, "num_attention_heads": 32, "num_hidden_layers": 30}
del LEAST["num_key_value_heads"]
PUBLISHED = {name: family.config for name, family in FAMILIES.items()}
YARN = {"rope_type": "yarn", "factor": 4.0}
PLAIN = {
    **{name: config for name, config in PUBLISHED.items() if config["model_type"] in architecture.FAMILIES},
    **{f"defaults of {family}": {"model_type": family} for family in architecture.FAMILIES},
    "default window": {"model_type": "qwen2", "use_sliding_window": True},
    "listed windows": PUBLISHED["Qwen3"]
    | {"use_sliding_window": True, "sliding_window": 9, "layer_types": ["sliding_attention", "full_attention"]},
    "no window": {"model_type": "mistral", "sliding_window": None, "head_dim": None},
    "biases and ends": {"model_type": "llama", "attention_bias": True, "mlp_bias": True, "eos_token_id": [4, 5]},
    "both spellings": {"model_type": "llama", "rope_scaling": YARN, "rope_parameters": {"rope_theta": 50.0}},
    "two thetas": {"model_type": "llama", "rope_theta": 70, "rope_parameters": {"rope_theta": 50.0}},
    "older type": {"model_type": "qwen2", "rope_scaling": {"type": "linear", "factor": 2}},
}


def both_readings(folder, settings):
    (folder / "config.json").write_text(json.dumps(stored := LEAST | settings))
    return read_plain_config(folder, stored), read_config("model", folder)


def what_is_used(config):
    shape = dataclasses.asdict(architecture.read_architecture(config, ORIGINAL_CONTEXT))
    shape["frequencies"] = shape["frequencies"].tolist()
    return shape, config.eos_token_id, config.max_position_embeddings


@pytest.mark.parametrize("settings", PLAIN.values(), ids=PLAIN)
def test_both_readings_agree(tmp_path, settings):
    plain, full = both_readings(tmp_path, settings)
    assert what_is_used(plain) == what_is_used(full)


@pytest.mark.parametrize("family", architecture.FAMILIES)
def test_what_transformers_saves_is_plain_and_its_weights_are_counted(tmp_path, family):
    transformers.AutoConfig.for_model(family, **LEAST | {"num_hidden_layers": 2}).save_pretrained(tmp_path)
    plain, full = both_readings(tmp_path, json.loads((tmp_path / "config.json").read_text()))
    assert what_is_used(plain) == what_is_used(full)
    with torch.device("meta"):
        weights = transformers.AutoModelForCausalLM.from_config(full).parameters()
    assert architecture.read_architecture(plain, None).weight_count == sum(w.numel() for w in weights if w.ndim == 2)


@pytest.mark.parametrize(
    "settings",
    [
        {"model_type": "gemma2"},
        {"model_type": "llama", "a_later_feature": True},
        {"model_type": "llama", "original_max_position_embeddings": 64, "rope_scaling": YARN},
        {"model_type": "llama", "rope_scaling": {"rope_type": "dynamic", "factor": 2.0}},
        {"model_type": "mistral", "layer_types": ["full_attention"] * 30},  # which transformers takes for Ministral
        {"model_type": "mistral", "use_sliding_window": False},
        {"model_type": "phi3", "rope_scaling": YARN | {"short_factor": [1] * 4, "long_factor": [2] * 4}},
    ],
    ids=str,
)
def test_anything_unusual_is_left_to_transformers(tmp_path, settings):
    assert both_readings(tmp_path, settings)[0] is None


@pytest.mark.parametrize(
    "rope",
    [
        {"rope_type": "linear", "factor": 3.0},
        {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0},
        YARN,
        YARN | {"factor": None, "truncate": False, "beta_fast": 16, "beta_slow": 2},
        YARN | {"mscale": 1.0, "mscale_all_dim": 0.7},
        YARN | {"attention_factor": 1.5, "beta_fast": 4, "beta_slow": 4, "truncate": False},
        {"rope_type": "longrope", "short_factor": np.linspace(1, 3, 64).tolist(), "long_factor": [9] * 64},
        {"rope_type": "longrope", "short_factor": [1] * 64, "long_factor": [9] * 64, "attention_factor": 1.5},
    ],
    ids=lambda rope: rope["rope_type"],
)
def test_rotary_frequencies_equal_torchs_but_for_the_rounding_of_its_powers(rope):
    rope = rope | {"rope_theta": 5e5, "original_max_position_embeddings": 8192}
    config = transformers.LlamaConfig(rope_parameters=rope, max_position_embeddings=32768)
    ours, (exact, scale) = read_rotary(config, config.head_dim), ROPE_INIT_FUNCTIONS[rope["rope_type"]](config)
    np.testing.assert_array_max_ulp(ours.frequencies, exact.numpy(), 4)
    assert (ours.frequencies == exact.numpy()).mean() > 0.9
    assert ours.scale == pytest.approx(scale, rel=1e-12)
