"""What a user asks of the sampler."""

import math
from dataclasses import dataclass

from decoder._checks import real_number, refuse, whole_number

# Logits are rounded to float32, so a sum or a ratio that is exact on paper is off by about this much.
EDGE_TOLERANCE = 1e-6


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """Applied in the order: penalties, temperature, top-k, top-p, min-p. Temperature 0 is greedy.

    With `temperature_last`, the filters see temperature 1 and the survivors are rescaled, as in llama.cpp.
    With `min_p_first`, top-p sees only what min-p has left, as in vLLM.
    """

    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    seed: int = 0
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    temperature_last: bool = False
    min_p_first: bool = False

    def __post_init__(self) -> None:
        for name, (allowed, holds) in _RANGES.items():
            object.__setattr__(self, name, real_number(name, getattr(self, name), allowed, holds))
        for name in ("top_k", "seed"):
            object.__setattr__(self, name, whole_number(name, getattr(self, name), 0))
        for name in ("temperature_last", "min_p_first"):
            if not isinstance(getattr(self, name), bool):
                refuse(name, getattr(self, name), "True or False")


_RANGES = {
    "temperature": ("a finite number of at least 0", lambda value: 0 <= value < math.inf),
    "top_p": ("above 0 and at most 1 (1 turns it off)", lambda value: 0 < value <= 1),
    "min_p": ("from 0 to 1 (0 turns it off)", lambda value: 0 <= value <= 1),
    "repetition_penalty": ("a finite number above 0 (1 turns it off)", lambda value: 0 < value < math.inf),
    "presence_penalty": ("from -2 to 2", lambda value: -2 <= value <= 2),
    "frequency_penalty": ("from -2 to 2", lambda value: -2 <= value <= 2),
}


def has_penalties(sampling: Sampling) -> bool:
    return sampling.repetition_penalty != 1 or sampling.presence_penalty != 0 or sampling.frequency_penalty != 0


def temperatures(sampling: Sampling) -> tuple[float, float]:
    """The temperature that the filters see, and the one of the draw, both kept within float32's range."""
    drawn = min(max(sampling.temperature, 1e-30), 1e30)
    return 1.0 if sampling.temperature_last else drawn, drawn


def min_p_margin(sampling: Sampling) -> float:
    """How far below the top logit a token may be and pass min-p."""
    if sampling.min_p in (0, 1):
        return 0.0 if sampling.min_p else math.inf
    return temperatures(sampling)[0] * (EDGE_TOLERANCE - math.log(sampling.min_p))
