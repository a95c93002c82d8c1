"""Rotary frequencies. Each operation rounds to float32 as transformers' does, since an error grows with position."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Rope = Mapping[str, Any]  # a config's `rope_parameters`


class Rotary(NamedTuple):
    frequencies: Floats  # radians a position, for each pair of a head's dimensions
    scale: float = 1.0  # of the cosines and sines


def _periods(rope: Rope, size: int) -> Floats:
    """Positions a radian. The power is taken in float64, so that it is the same on every CPU."""
    exponents = np.arange(0, size, 2, dtype=np.float32) / size
    return np.power(np.float32(rope["rope_theta"]), exponents, dtype=np.float64).astype(np.float32)


def _default(rope: Rope, size: int) -> Rotary:
    return Rotary(np.reciprocal(_periods(rope, size)))


def _linear(rope: Rope, size: int) -> Rotary:
    return Rotary(_default(rope, size).frequencies / rope["factor"])


def _llama3(rope: Rope, size: int) -> Rotary:
    """Pairs that turn seldom within the original context are slowed, and those that turn often are kept."""
    unscaled = _default(rope, size).frequencies
    seldom, often = rope["low_freq_factor"], rope["high_freq_factor"]
    wavelengths = np.reciprocal(unscaled) * math.tau
    turns = np.reciprocal(wavelengths) * rope["original_max_position_embeddings"]
    kept = np.clip((turns - seldom) / (often - seldom), 0, 1)
    return Rotary((1 - kept) * unscaled / rope["factor"] + kept * unscaled)


def _yarn_scale(rope: Rope) -> float:
    if rope.get("attention_factor") is not None:
        return float(rope["attention_factor"])
    growth = 0.1 * math.log(max(1, rope["factor"]))
    if rope.get("mscale") and rope.get("mscale_all_dim"):
        return float((1 + growth * rope["mscale"]) / (1 + growth * rope["mscale_all_dim"]))
    return 1 + growth


def _yarn(rope: Rope, size: int) -> Rotary:
    """As `_llama3`, but the blend is linear in the pair's index (arXiv 2309.00071)."""

    def pair_that_turns(times: float) -> float:
        period = rope["original_max_position_embeddings"] / (times * math.tau)
        return size / 2 * math.log(period, rope["rope_theta"])

    first, last = pair_that_turns(rope.get("beta_fast") or 32), pair_that_turns(rope.get("beta_slow") or 1)
    if rope.get("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, size - 1)
    kept = 1 - np.clip((np.arange(size // 2, dtype=np.float32) - first) / (last - first or 0.001), 0, 1)
    periods = _periods(rope, size)
    slowed = np.reciprocal(periods * rope["factor"])
    return Rotary(slowed * (1 - kept) + np.reciprocal(periods) * kept, _yarn_scale(rope))


def _longrope(rope: Rope, size: int) -> Rotary:
    """Within the original context only."""
    scale = rope.get("attention_factor")
    if scale is None:
        scale = math.sqrt(1 + math.log(max(1, rope["factor"]), rope["original_max_position_embeddings"]))
    return Rotary(np.reciprocal(np.array(rope["short_factor"], np.float32) * _periods(rope, size)), float(scale))


KINDS: Mapping[str, Callable[[Rope, int], Rotary]] = {
    "default": _default,
    "linear": _linear,
    "llama3": _llama3,
    "yarn": _yarn,
    "longrope": _longrope,
}


def read_rotary(config: Any, head_size: int) -> Rotary:
    rope = dict(config.rope_parameters)
    if original := getattr(config, "original_max_position_embeddings", None):
        rope["original_max_position_embeddings"] = original
    if rope["rope_type"] in ("yarn", "longrope") and rope.get("factor") is None:
        rope["factor"] = config.max_position_embeddings / rope["original_max_position_embeddings"]
    with np.errstate(all="ignore"):  # the caller refuses what isn't finite, by name
        return KINDS[rope["rope_type"]](rope, int(head_size * rope.get("partial_rotary_factor", 1.0)))
