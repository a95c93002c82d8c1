"""Lookup's projected speed-up against a measured one, on the same answers with a fixed draft length.

  python tools/check_lookup_projection.py [--backend transformers] [--prompts edit] [--pairs 12] [--length 4]

The costs are timed apart, on steps that draft nothing real, as a user would time them. It runs on one thread, and its
clock is the process's own. float32 keeps plain and speculative answers the same. Exits 1 past 5 points.
"""

import argparse
import sys
import time
from itertools import islice
from statistics import mean

import numpy as np

import decoder
from bench.experiments.replay.encoding import Encoder
from bench.experiments.replay.rules.lookup import Lookup
from bench.experiments.replay.rules.request import Request
from bench.prompts.catalogue import SHIPPED_AS_CHAT, shipped_file
from bench.prompts.files import stream_prompts
from bench.runs.plan import SMALL
from bench.runs.records import Block
from bench.stats.bootstrap import Estimate, Resampler, show_estimate
from decoder import _harness

SLICE_TOKENS, MOST_POINTS = 8, 5


def seconds_of(work, *args) -> float:
    started = time.process_time()
    work(*args)
    return time.process_time() - started


def one_pair(model: decoder.Model, prompt: list[int], args: argparse.Namespace, seed: int) -> dict[str, float]:
    """The arms and the cost probes take turns, so that they meet the same machine."""
    sampling, prefill = (
        decoder.Sampling(temperature=args.temperature, seed=seed),
        _harness.shared_prefill(model, prompt, args.tokens),
    )
    strategies = {"plain": decoder.Plain(), "lookup": decoder.PromptLookup(args.length)}
    runs = {
        name: _harness.Generation(model, prompt, sampling, args.tokens, strategy=way)
        for name, way in strategies.items()
    }
    states = {name: run.start(prefill) for name, run in runs.items()}
    for run in runs.values():
        run.advance(1)  # the prompt's own step gave it
    probe, position, width = prefill.cache(), len(prompt), 1 + args.length
    spent, narrow, wide = {"plain": 0.0, "lookup": 0.0}, [], []
    for reached in range(1 + SLICE_TOKENS, args.tokens + SLICE_TOKENS, SLICE_TOKENS):
        if states["plain"].stop_reason:
            break
        for name in spent:
            spent[name] += seconds_of(runs[name].advance, reached - states[name].new_tokens)
        narrow.append(seconds_of(probe.step, [0], position))
        wide.append(seconds_of(probe.step, [0] * width, position, width))
    if states["plain"].tokens != states["lookup"].tokens:
        sys.exit("The two arms gave different answers.")
    sampler = seconds_of(states["plain"].sample, prefill.row)
    step, extra = mean(narrow), (mean(wide) - mean(narrow)) / args.length
    answer = states["plain"].tokens[len(prompt) :]
    by_draft = Lookup(args.length).start()(Request(prompt, answer, args.tokens, model.eos)).by_draft
    steps, drafted, tokens = by_draft.sum(), by_draft @ np.arange(len(by_draft)), len(answer) - 1
    return spent | {
        "projected plain": tokens * (step + sampler),
        "projected lookup": steps * step + drafted * extra + tokens * sampler,
        "step": step,
        "extra": extra,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default=SMALL)
    parser.add_argument("--backend", default="transformers")
    parser.add_argument("--prompts", default="edit", choices=SHIPPED_AS_CHAT)
    parser.add_argument("--temperature", type=float, default=0.0)
    for flag, default in (("--pairs", 12), ("--length", 4), ("--tokens", 96)):
        parser.add_argument(flag, type=int, default=default)
    args = parser.parse_args()
    model = decoder.load(args.model, args.backend, threads=1, dtype="float32")
    encoder = Encoder(_harness.tokenizer(model), SHIPPED_AS_CHAT[args.prompts])
    prompts = islice(stream_prompts(shipped_file(args.prompts)), args.pairs)
    pairs = [one_pair(model, encoder.prompt(prompt), args, seed) for seed, prompt in enumerate(prompts)]
    blocks = [Block(pair=number) for number in range(len(pairs))]
    resampler = Resampler(blocks, "lookup")

    def ratio(above: str, below: str) -> np.ndarray:
        return resampler.ratio(blocks, lambda block: pairs[block.pair][above], lambda block: pairs[block.pair][below])

    measured, projected = ratio("plain", "lookup"), ratio("projected plain", "projected lookup")
    difference = Estimate.of(100 * (projected - measured))
    step, extra = (1000 * mean(pair[cost] for pair in pairs) for cost in ("step", "extra"))
    print(f"Costs:      {step:.1f} ms a step, {extra:.2f} ms an extra token")
    print(f"Measured:   {show_estimate(Estimate.of(measured), '{:.2f}×')}")
    print(f"Projected:  {show_estimate(Estimate.of(projected), '{:.2f}×')}")
    print(f"Difference: {show_estimate(difference, '{:+.1f}')} points")
    sys.exit(abs(difference.value) > MOST_POINTS)


if __name__ == "__main__":
    main()
