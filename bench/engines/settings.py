"""Sampling settings, and the value at which each is off."""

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
# The settings that change the order of the filters, each with its help.
ORDERS = {
    "temperature_last": "apply the temperature after the filters, as llama.cpp does",
    "min_p_first": "apply min-p before top-p, as vLLM does",
}
