"""Race our samplers and engine against llama.cpp and transformers."""

import argparse

from bench import presets
from bench.commands import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_measuring_arguments(parser, several_models=True)


def main(args: argparse.Namespace) -> None:
    request = options.request_of(args)
    if any(model.lower().endswith(".gguf") for model in (*request.models, request.draft_model or "")):
        raise ValueError(
            "peers gives every engine the same weights, so --model must be the checkpoint, not a .gguf file"
        )
    from bench.commands import measuring
    from bench.report import peers

    findings = measuring.measure(args, presets.peers(request))
    measuring.show(findings, *peers.section(findings))
