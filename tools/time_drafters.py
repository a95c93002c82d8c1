"""Time the lookup drafters against each other and plain decoding, on a file's requests in their order.

  python -m tools.time_drafters examples/support.jsonl [--temperature 1.5] [--batch 16] [--plain] [--no-memory]

`crossover` sets each against plain decoding alone. Here all take turns at the same requests, with one prefill.
"""

import argparse
import random
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path

import decoder
from bench.lab.pairing import alternate
from bench.prompts.files import PromptStream
from bench.runs.plan import MEDIUM
from bench.stats.bootstrap import Bootstrap, Estimate
from decoder._batch import Batch
from decoder._generation import Generation, shared_prefill
from decoder.strategies.base import Strategy

_TURN_TOKENS = 8


def seconds_of(
    model: decoder.Model, prompts: Sequence[list[int]], arms: Mapping[str, Strategy], settings: argparse.Namespace
) -> list[dict[str, float]]:
    """For each batch."""
    found = []
    for start in range(0, len(prompts), settings.batch):
        together = prompts[start : start + settings.batch]
        prefills = [shared_prefill(model, prompt, settings.tokens) for prompt in together]
        samplings = [decoder.Sampling(temperature=settings.temperature, seed=start + n) for n in range(len(together))]
        batches = {
            name: Batch(
                [
                    Generation(model, prompt, sampling, settings.tokens, strategy=arm)
                    for prompt, sampling in zip(together, samplings, strict=True)
                ]
            )
            for name, arm in arms.items()
        }
        for batch in batches.values():
            batch.start(prefills)
        found.append(alternate(batches, _TURN_TOKENS, random.Random(start)))
        for batch in batches.values():
            batch.close()
    return found


def main(more_arms: Mapping[str, Strategy] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", default=MEDIUM)
    for name, default in {"--temperature": 0.7, "--batch": 1, "--tokens": 96, "--requests": 100}.items():
        parser.add_argument(name, type=type(default), default=default)
    for name in ("--raw", "--plain", "--no-memory"):
        parser.add_argument(name, action="store_true")
    settings = parser.parse_args()
    model = decoder.load(settings.model)
    prompts = [
        model.encode(prompt.whole_text() if settings.raw else prompt.turns(), chat=not settings.raw)
        for prompt in islice(PromptStream(settings.file), settings.requests)
    ]
    arms: dict[str, Strategy] = {"plain": decoder.Plain()} if settings.plain else {"lookup": decoder.PromptLookup()}
    arms |= {"no memory": decoder.SuffixLookup(memory_tokens=0)} if settings.no_memory else {}
    timed = seconds_of(model, prompts, arms | {"suffix": decoder.SuffixLookup(), **(more_arms or {})}, settings)
    units = [("", number) for number in range(len(timed))]
    for ours, theirs in ((a, b) for place, a in enumerate(timed[0]) for b in [*timed[0]][:place]):
        samples = Bootstrap(units, "").ratio(units, [row[theirs] for row in timed], [row[ours] for row in timed])
        print(f"{settings.file.name}: {ours} over {theirs}, {Estimate.of(samples).show('{:.3f}×')}")


if __name__ == "__main__":
    main()
