"""Load a command's models, and settle the sampling settings that they are served with."""

from collections.abc import Mapping
from typing import Any

import decoder
from bench.commands.locations import locations_of
from bench.commands.options import Loading, Quantising, Serving, switched_on
from bench.engines.settings import ORDERS, SETTINGS
from bench.printable import note
from bench.runs.plan import QUANTISED
from decoder import _harness

_FROM_CHECKPOINT = ("temperature", *(name for name in SETTINGS if name not in ORDERS))
# Entries of a generation config that don't change what is sampled, and the values at which some others are off.
_HARMLESS = """
    bos_token_id eos_token_id pad_token_id decoder_start_token_id transformers_version do_sample use_cache
    cache_implementation max_length max_new_tokens output_attentions output_hidden_states output_scores
    return_dict_in_generate
"""
_OFF = {"num_beams": 1, "typical_p": 1, "length_penalty": 1, "num_return_sequences": 1, "num_beam_groups": 1}


def load_model(options: Loading, name: str) -> decoder.Model:
    note(f"Loading {name}")
    name = locations_of(options).get(name, name)
    weights = options.weights if isinstance(options, Quantising) else None
    if name.endswith(QUANTISED):
        name, weights = name.removesuffix(QUANTISED), QUANTISED[1:]
    settings = options.backend, options.threads, options.device, options.dtype, options.context_length
    return decoder.load(name, *settings, weights=weights)


def _checkpoint_settings(model: decoder.Model) -> dict[str, Any]:
    """The sampling settings in a model's generation config. Warns of any that `decoder` doesn't have."""
    config = _harness.generation_config(model)
    for name, value in config.items():
        is_known = name in (*_FROM_CHECKPOINT, *_HARMLESS.split()) or name.startswith("_")
        if value and not is_known and value != _OFF.get(name):
            note(f"warning: the checkpoint's generation config sets {name}={value}, which can't be honoured here")
    settings = {name: config[name] for name in _FROM_CHECKPOINT if config.get(name) is not None}
    if config.get("do_sample") is False:
        settings["temperature"] = 0.0
    if settings.get("top_k") == -1:  # which is how vLLM turns it off
        settings["top_k"] = 0
    return settings


def served_settings(
    options: Serving, model: decoder.Model, logged: Mapping[str, float] | None = None
) -> dict[str, Any]:
    """Flags override the log, and the log overrides the checkpoint. Prints where each setting came from."""
    layers: dict[str, Mapping[str, Any]] = {
        "default": {"temperature": 1.0},
        "checkpoint": _checkpoint_settings(model),
        "log": logged or {},
        "flag": options.settings(),
    }
    merged = {name: value for layer in layers.values() for name, value in layer.items()}
    sources = {name: source for source, layer in layers.items() for name in layer}
    settings: dict[str, Any] = {"temperature": merged["temperature"]} | switched_on(merged)
    note("In effect: " + ", ".join(f"{name}={value} ({sources[name]})" for name, value in settings.items()))
    decoder.Sampling(**settings)  # raises for bad values
    return settings
