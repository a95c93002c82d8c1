"""Decode from a language model, one sequence at a time. Only the names in `__all__` are public."""

from decoder._generation import Output, generate, stream
from decoder._state import Stats
from decoder.models import load
from decoder.models.base import Model
from decoder.models.bigram import BigramModel
from decoder.models.function import FunctionModel
from decoder.sampling import make_sampler, probabilities
from decoder.sampling.settings import Sampling
from decoder.strategies.draft import DraftModel
from decoder.strategies.lookup import PromptLookup
from decoder.strategies.optimistic import Optimistic
from decoder.strategies.plain import Plain

__all__ = [
    "BigramModel",
    "DraftModel",
    "FunctionModel",
    "Model",
    "Optimistic",
    "Output",
    "Plain",
    "PromptLookup",
    "Sampling",
    "Stats",
    "generate",
    "load",
    "make_sampler",
    "probabilities",
    "stream",
]
