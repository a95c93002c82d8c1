"""Compare our samplers and engine with llama.cpp and transformers."""

from dataclasses import dataclass

from bench.commands import measuring
from bench.commands.options import InProcess, Temperatures, WithDraftModel
from bench.errors import InputError
from bench.experiments.peers import spec
from bench.runs.run import Run


@dataclass(frozen=True, kw_only=True)
class PeersOptions(InProcess, WithDraftModel, Temperatures):
    first = "model", "preset", "minutes", "threads", "name"


def peers(options: PeersOptions) -> Run:
    if any(model.lower().endswith(".gguf") for model in (*options.model, options.draft_model or "")):
        raise InputError(
            "peers gives every engine the same weights, so --model must be the checkpoint, not a .gguf file"
        )
    return measuring.measure(options, spec.plan(options.one_cell()))
