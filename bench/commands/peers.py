"""Race our samplers and engine against llama.cpp and transformers."""

import argparse

from bench.commands import options
from bench.experiments.peers import spec


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_measuring_arguments(parser, several_models=True)


def main(args: argparse.Namespace) -> None:
    options.refuse_several(args)
    request = options.request_of(args)
    if any(model.lower().endswith(".gguf") for model in (*request.models, request.draft_model or "")):
        raise ValueError(
            "peers gives every engine the same weights, so --model must be the checkpoint, not a .gguf file"
        )
    if args.weights:
        raise ValueError("peers enters the weights both as stored and as q8_0, so leave out --weights")
    from bench.commands.measuring import measure

    measure(args, spec.contests(request))
