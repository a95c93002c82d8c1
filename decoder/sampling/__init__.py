"""Settings, the filtered distribution, and one module a sampler."""

from importlib import import_module
from typing import Any

from decoder._checks import logits_row, one_of, refuse
from decoder.sampling.base import Row, Sampler, checked_history
from decoder.sampling.custom import Factory, from_factory
from decoder.sampling.settings import Sampling

# Imported on first use, so that each costs only those who ask for it.
SAMPLERS = {
    "fused": ("decoder.sampling.fused.sampler", "FusedSampler"),
    "fused-host": ("decoder.sampling.fused.sampler", "HostFusedSampler"),
    "reference": ("decoder.sampling.reference", "ReferenceSampler"),
    "reference-device": ("decoder.sampling.reference", "DeviceReferenceSampler"),
    "transformers": ("decoder.sampling.transformers", "TransformersSampler"),
    "llama.cpp": ("decoder.sampling.llamacpp", "LlamaCppSampler"),
}


def make_sampler(name: str | Factory, sampling: Sampling) -> Sampler:
    """A callable `(logits, step, history=()) -> id`. A named one's draw depends on nothing else but `sampling`.

    In place of a name, give a function that takes `sampling` and returns such a callable of your own.
    """
    if not isinstance(sampling, Sampling):
        refuse("sampling", sampling, "a decoder.Sampling")
    if callable(name):
        return from_factory(name, sampling)
    module, class_name = SAMPLERS[one_of("sampler", name, SAMPLERS)]
    sampler: Sampler = getattr(import_module(module), class_name)(sampling)
    return sampler


def probabilities(logits: Any, sampling: Sampling, history: Any = (), *, prompt_length: int = 0) -> Row:
    """The distribution after penalties, temperature and filters, in id order.

    Presence and frequency penalties skip the first `prompt_length` tokens of `history`.
    """
    sampler = make_sampler("reference", sampling)
    row = sampler._as_row(logits_row(logits))
    return sampler._distribution(row, checked_history(history, prompt_length, len(row)))
