"""The named sampling settings whose cost is measured."""

from typing import Any

from bench.engines import ENGINES

SERVED_TEMPERATURE = 0.8
GIVEN_SETTINGS = "your settings"
ENGINE_DEFAULTS = {name: dict(engine.defaults) for name, engine in ENGINES.items() if engine.defaults}
DEFAULTS_LABELS = {engine: f"{engine} defaults" for engine in ENGINE_DEFAULTS}
FILTERS: dict[str, dict[str, Any]] = {
    "greedy": {"temperature": 0.0},
    "temperature only": {"temperature": SERVED_TEMPERATURE},
    "top-k 40": {"temperature": SERVED_TEMPERATURE, "top_k": 40},
    "top-p 0.9": {"temperature": SERVED_TEMPERATURE, "top_p": 0.9},
    "min-p 0.05": {"temperature": SERVED_TEMPERATURE, "min_p": 0.05},
    "all three filters": {"temperature": SERVED_TEMPERATURE, "top_k": 40, "top_p": 0.95, "min_p": 0.05},
    **{DEFAULTS_LABELS[engine]: settings for engine, settings in ENGINE_DEFAULTS.items()},
}
