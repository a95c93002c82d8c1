"""Decode from a language model. Only the names in `__all__` are public."""

from decoder._batch import generate_batch
from decoder._errors import InputError
from decoder._generation import Output, generate, stream
from decoder._state import Stats
from decoder.models import load
from decoder.models.base import Model
from decoder.models.bigram import BigramModel
from decoder.models.function import FunctionModel
from decoder.sampling import make_sampler, probabilities
from decoder.sampling.settings import Sampling
from decoder.sampling.tensors import on_device
from decoder.strategies.draft import DraftModel
from decoder.strategies.lookup import PromptLookup
from decoder.strategies.optimistic import Optimistic
from decoder.strategies.plain import Plain
from decoder.strategies.suffix import SuffixLookup

__all__ = [
    "BigramModel",
    "DraftModel",
    "FunctionModel",
    "InputError",
    "Model",
    "Optimistic",
    "Output",
    "Plain",
    "PromptLookup",
    "Sampling",
    "Stats",
    "SuffixLookup",
    "generate",
    "generate_batch",
    "load",
    "make_sampler",
    "on_device",
    "probabilities",
    "stream",
]
