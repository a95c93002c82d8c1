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
_WITHOUT_EFFECT = """
    bos_token_id eos_token_id pad_token_id decoder_start_token_id transformers_version do_sample use_cache
    cache_implementation max_length max_new_tokens output_attentions output_hidden_states output_scores
    return_dict_in_generate
"""
_OFF = {"num_beams": 1, "typical_p": 1, "length_penalty": 1, "num_return_sequences": 1, "num_beam_groups": 1}


def load_model(options: Loading, name: str) -> decoder.Model:
    note(f"Loading {name}")
    name = locations_of(options).get(name, name)
    weights = (
        QUANTISED[1:] if name.endswith(QUANTISED) else options.weights if isinstance(options, Quantising) else None
    )
    settings = options.backend, options.threads, options.device, options.dtype, options.context_length
    return decoder.load(name.removesuffix(QUANTISED), *settings, weights=weights)


def served_settings(
    options: Serving, model: decoder.Model, logged: Mapping[str, float] | None = None
) -> dict[str, Any]:
    """The flags, then the log, then the checkpoint's generation config, then the defaults. Says which is which."""
    config = {name: value for name, value in _harness.generation_config(model).items() if value is not None}
    shipped = {name: config[name] for name in _FROM_CHECKPOINT if name in config}
    if config.get("do_sample") is False:
        shipped["temperature"] = 0.0
    if shipped.get("top_k") == -1:  # vLLM's way to turn it off
        shipped["top_k"] = 0
    given = options.settings()
    merged: dict[str, Any] = {"temperature": 1.0} | shipped | dict(logged or {}) | given
    settings: dict[str, Any] = {"temperature": merged["temperature"]} | switched_on(merged)
    sources = dict.fromkeys(shipped, "checkpoint") | dict.fromkeys(logged or (), "log") | dict.fromkeys(given, "flag")
    note(
        "In effect: "
        + ", ".join(f"{name}={value} ({sources.get(name, 'default')})" for name, value in settings.items())
    )
    for name, value in config.items():
        if (
            name not in (*_FROM_CHECKPOINT, *_WITHOUT_EFFECT.split())
            and not name.startswith("_")
            and value
            and value != _OFF.get(name)
        ):
            note(
                f"warning: the checkpoint's generation config sets {name}={value}, which can't be honoured and is "
                "left out"
            )
    decoder.Sampling(**settings)
    return settings
