"""Sampling settings: when each is off, and what other engines use when neither the request nor the model says."""

from typing import Any

# Each of `Sampling`'s settings that has a flag of the same name, with the value that turns it off.
SETTINGS: dict[str, Any] = {
    "top_k": 0,
    "top_p": 1.0,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
    "temperature_last": False,
    "min_p_first": False,
}
ORDERS = {"temperature_last": "filter first, as llama.cpp does", "min_p_first": "min-p before top-p, as vLLM does"}
# docs/samplers.md gives the sources.
ENGINE_DEFAULTS: dict[str, dict[str, Any]] = {
    "llama.cpp": {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05, "temperature_last": True},
    "vllm": {"temperature": 1.0},
    "transformers": {"temperature": 1.0, "top_k": 50},
    "ollama": {"temperature": 0.8, "top_k": 40, "top_p": 0.9, "temperature_last": True},
}
