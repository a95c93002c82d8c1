"""Run the device tests on a real card, and measure the GPU's targets there.

python -m tools.gpu_check [tests] [1.5B] [7B] [bench] [--small FOLDER]

With no part named it runs them all. It downloads only SmolLM2-135M, or nothing with --small. It exits 1 if a test
fails. A target that is missed is a finding, and not a failure.
"""

import argparse
import gc
import importlib.util
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import torch

import decoder
from bench.runs.gpus import gpus_here
from bench.runs.plan import SMALL
from decoder import _device, _harness
from decoder.sampling.base import TensorRow
from tools.stand_in import SHAPES, write_stand_in

ROOT = Path(__file__).parents[1]
# On an H100, in milliseconds: a token on `native`, a token on `transformers`, and a step of 64 sequences.
_TARGETS = {"1.5B": (1.95, 4.5, 3.0), "7B": (5.8, 8.5, 8.0)}
_DRAW_MICROSECONDS, _CROSSOVER_WIDTH, _BENCH_MINUTES = 16, 0.03, 5
_SAMPLING = decoder.Sampling(temperature=0.8, top_p=0.9)
_FILTERS = {
    "temperature": {},
    "top-p 0.9": {"top_p": 0.9},
    "top-k 50": {"top_k": 50},
    "top-k 50 and top-p 0.9": {"top_k": 50, "top_p": 0.9},
    "top-k 2,000": {"top_k": 2000},
    "min-p 0.05": {"min_p": 0.05},
}


@dataclass(frozen=True)
class Amounts:
    """How much is measured."""

    prompt_tokens: int = 192
    new_tokens: int = 128
    repeats: int = 7
    sequences: int = 64
    draw_rows: tuple[int, ...] = (1, 8, 64, 256)
    draws_a_graph: int = 20
    guesses: tuple[int, ...] = (1, 4, 16)


class Figure(NamedTuple):
    name: str
    values: list[float]
    unit: str
    at_most: float | None = None

    def __str__(self) -> str:
        middle, spread = median(self.values), f" ({min(self.values):.3g} to {max(self.values):.3g})"
        verdict = "" if self.at_most is None else f"{self.at_most:.3g}, {'met' if middle <= self.at_most else 'MISSED'}"
        return f"| {self.name} | {middle:.3g} {self.unit}{spread * (len(self.values) > 1)} | {verdict} |"


def _prompts(model: decoder.Model, count: int, length: int) -> list[list[int]]:
    texts = [json.loads(line)["text"] for line in (ROOT / "prompts/prose.jsonl").read_text("utf-8").splitlines()]
    return [(model.encode(texts[index % len(texts)]) * length)[:length] for index in range(count)]


def _milliseconds_a_step(model: decoder.Model, sequences: int, amounts: Amounts) -> list[float]:
    """Through `generate`'s own loop, with the sampler and Python's time. The first run only warms up."""
    prompts, values = _prompts(model, sequences, amounts.prompt_tokens), []
    for repeat in range(amounts.repeats + 1):
        samplings = [replace(_SAMPLING, seed=repeat * sequences + index) for index in range(sequences)]
        stats = decoder.generate_batch(model, prompts, samplings, amounts.new_tokens, ())[0].stats
        values.append(1e3 * stats.decode_seconds / stats.steps)
    return values[1:]


def guess_figures(model: decoder.Model, name: str, amounts: Amounts) -> Iterator[Figure]:
    """Optimistic forward against plain decoding, with `reference` on the host. The first round only warms up."""
    counts = [count for count in amounts.guesses if count <= _harness.most_guesses(model)]
    strategies = {0: decoder.Plain()} | {count: decoder.Optimistic(1, guesses=count) for count in counts}
    speedups: dict[int, list[float]] = {count: [] for count in counts}
    differing = dict.fromkeys(counts, 0)
    for repeat, prompt in enumerate(_prompts(model, amounts.repeats + 1, amounts.prompt_tokens)):
        request = model, prompt, replace(_SAMPLING, seed=repeat * amounts.new_tokens), amounts.new_tokens, ()
        order = random.Random(repeat).sample(list(strategies), len(strategies))
        outputs = {count: decoder.generate(*request, "reference", strategies[count]) for count in order}
        for count in counts:
            speedups[count].append(outputs[0].stats.decode_seconds / outputs[count].stats.decode_seconds)
            differing[count] += outputs[count].tokens != outputs[0].tokens
    most_differing = 0 if _harness.facts(model)["same_logits_at_any_width"] else None
    for count in counts:
        label = f"{name}, `Optimistic(guesses={count})`"
        yield Figure(f"{label}, speed-up over plain", speedups[count][1:], "×")
        yield Figure(f"{label}, answers that differ from plain's", [differing[count]], "", most_differing)


def _microseconds(works: dict[str, Callable[[], object]], amounts: Amounts) -> dict[str, list[float]]:
    """Each in a graph, on the card's clock, taking turns."""
    device, times = _device.open_device("cuda"), range(amounts.draws_a_graph)
    graphs = device.capture([lambda work=work: [work() for _ in times] for work in works.values()])  # type: ignore[misc]
    values: dict[str, list[float]] = {name: [] for name in works}
    for _ in range(amounts.repeats + 1):
        for name, replay in zip(works, graphs, strict=True):
            replay()  # so that the timed one is queued before it is due
            stopwatch = device.stopwatch()
            replay()
            stopwatch.stop()
            values[name].append(1e6 * stopwatch.seconds / len(times))
    return {name: each[1:] for name, each in values.items()}


def _flashinfer(logits: torch.Tensor, sampling: decoder.Sampling) -> object:
    from flashinfer import sampling as theirs

    probabilities = theirs.softmax(logits, sampling.temperature)
    if sampling.min_p:
        return theirs.min_p_sampling_from_probs(probabilities, sampling.min_p)
    if sampling.top_k:
        return theirs.top_k_top_p_sampling_from_probs(probabilities, sampling.top_k, sampling.top_p)
    if sampling.top_p < 1:
        return theirs.top_p_sampling_from_probs(probabilities, sampling.top_p)
    return theirs.sampling_from_probs(probabilities)


def sampler_figures(model: decoder.Model, amounts: Amounts) -> Iterator[Figure]:
    """On real rows, from a prompt. Against FlashInfer, if that is installed."""
    from decoder.sampling.fused.cuda.draw import method_for, packed_settings, queue_draws

    device, most = _device.open_device("cuda"), max(amounts.draw_rows)
    (prompt,) = _prompts(model, 1, most + amounts.prompt_tokens // 8)
    real = device.send(_harness.step(model, model._new_cache(), prompt, 0, most))
    for label, filters in _FILTERS.items():
        sampling = decoder.Sampling(temperature=_SAMPLING.temperature, **filters)
        for count in amounts.draw_rows:
            settings = device.send(
                packed_settings([TensorRow(sampling, row, _harness.History()) for row in range(count)])
            )
            works = {"fused": partial(queue_draws, real[:count], settings, method_for(sampling))}
            if importlib.util.find_spec("flashinfer"):
                works["FlashInfer"] = partial(_flashinfer, real[:count], sampling)
            found, name = _microseconds(dict(works), amounts), f"{label}, {count} × {real.shape[1]:,} logits"
            theirs = median(found["FlashInfer"]) if "FlashInfer" in found else None
            yield Figure(f"`fused`, {name}", found["fused"], "µs", _DRAW_MICROSECONDS if count == 1 else theirs)
            if theirs:
                yield Figure(f"FlashInfer, {name}", found["FlashInfer"], "µs")


def model_figures(folder: Path, size: str, amounts: Amounts) -> Iterator[Figure]:
    native, under_graphs, batch = _TARGETS[size]
    model = decoder.load(folder, "native", device="cuda")
    yield Figure(f"{size}, a token on `native`", _milliseconds_a_step(model, 1, amounts), "ms", native)
    together = _milliseconds_a_step(model, amounts.sequences, replace(amounts, repeats=min(3, amounts.repeats)))
    yield Figure(f"{size}, a step of {amounts.sequences} sequences", together, "ms", batch)
    yield from guess_figures(model, f"{size} on `native`", amounts)
    if size == next(iter(_TARGETS)):
        yield from sampler_figures(model, amounts)
    del model
    gc.collect()
    model = decoder.load(folder, "transformers", device="cuda")
    yield Figure(f"{size}, a token on `transformers`", _milliseconds_a_step(model, 1, amounts), "ms", under_graphs)
    yield from guess_figures(model, f"{size} on `transformers`", amounts)


def crossover_figures(crossovers: list[dict]) -> Iterator[Figure]:  # type: ignore[type-arg]
    """One that lies beyond the sweep has no width. One that the run left unbounded has missed."""
    for entry in crossovers:
        found, name = entry["temperature"], f"{entry['model']} at {entry['vocabulary']:,} on {entry['prompt_set']}"
        if entry["outcome"] in ("never pays", "pays throughout"):
            half_width = 0.0
        else:
            half_width = float("inf") if None in (found["low"], found["high"]) else (found["high"] - found["low"]) / 2
        yield Figure(f"Crossover's ±, {name} ({entry['outcome']})", [half_width], "", _CROSSOVER_WIDTH)


def bench_figures(models: list[str]) -> Iterator[Figure]:
    command = [sys.executable, "-m", "bench", "run", "--device", "cuda", "--json", "--name", "gpu-check", "--overwrite"]
    started = time.monotonic()
    done = subprocess.run([*command, *(f"--model={name}" for name in models)], stdout=subprocess.PIPE, check=True)
    yield Figure("`make bench`", [(time.monotonic() - started) / 60], "minutes", _BENCH_MINUTES)
    yield from crossover_figures(
        [each for each in json.loads(done.stdout)["crossovers"] if each["strategy"] == "optimistic"]
    )


def main() -> int:
    parts = ("tests", *SHAPES, "bench")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--small", default=SMALL, metavar="FOLDER", help="a copy of SmolLM2-135M-Instruct")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}: choose from {', '.join(parts)}")
    if not torch.cuda.is_available():
        parser.error(f"torch {torch.__version__} sees no CUDA device. `make test-device` runs the tests without one")
    chosen, status = options.parts or parts, 0
    if "tests" in chosen:
        status = subprocess.run([sys.executable, "-m", "pytest", "tests/device"], cwd=ROOT).returncode
    drivers = "".join(f", driver {gpu.driver}" for gpu in gpus_here()[:1])
    print(f"\n{torch.cuda.get_device_name()}{drivers}, torch {torch.__version__}. The targets are for an H100.\n")
    print("| | Median (least to most) | At most |\n|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory() as scratch:

        def stand_in(size: str) -> Path:
            folder = Path(scratch, f"stand-in-{size}")
            return folder if folder.exists() else write_stand_in(decoder.load(options.small), SHAPES[size], folder)

        if "bench" in chosen:  # before this process takes its own share of the card
            print(*bench_figures([options.small, str(stand_in("1.5B"))]), sep="\n", flush=True)
        for size in (size for size in SHAPES if size in chosen):
            for figure in model_figures(stand_in(size), size, Amounts()):
                print(figure, flush=True)
    return int(bool(status))


if __name__ == "__main__":
    sys.exit(main())
