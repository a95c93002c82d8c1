"""One way to say each thing."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from bench.render.document import Column
from bench.stats.bootstrap import Estimate

TIMES, PERCENT, RATE = "{:.2f}×", "{:.1%}", "{:.2f}"
SPEEDUP, TEMPERATURE, PAIRS = (
    Column("speedup", "Speed-up", TIMES),
    Column("temperature", "T", "{:g}"),
    Column("pairs", "Pairs"),
)
PROMPT_SET = Column("prompt_set", "Prompt set")
SAMPLER = Column("sampler", "Sampler")
FILTER = Column("filter", "Filter")
BATCH = Column("batch", "Batch", shows="concurrency")
VERDICT = Column("verdict", "Verdict")
MODEL = Column("model", "Model", read=lambda row: row.model and short(row.model))
SAMPLER_QUESTION, SPECULATION_QUESTION, PROMPTS_QUESTION = QUESTIONS = (
    "What does my sampler cost?",
    "Does speculative decoding pay at my temperature?",
    "Do my benchmark prompts mislead me?",
)
USUAL_TEMPERATURE = 0.7  # at which a first answer is given, where the user named none
TUNE = "decoder-bench tune requests.jsonl -- YOUR LAUNCH COMMAND"
_ON_GPU = " on the GPU"
_SAMPLERS = {
    "reference": "a plain PyTorch sampler",
    "fused": "this library's fused sampler",
    "reference-device": f"the plain PyTorch sampler{_ON_GPU}",
    "fused-host": "this library's fused sampler on the host",
    "transformers": "transformers' sampler",
    "llama.cpp": "llama.cpp's sampler",
}


def times(estimate: Estimate) -> str:
    return estimate.show(TIMES)


def short(model: str) -> str:
    return model.rstrip("/").rpartition("/")[2]


def sampler(name: str, on_gpu: bool = False) -> str:
    described = _SAMPLERS.get(name, f"the sampler {name}")
    return described.removesuffix(_ON_GPU) + _ON_GPU if on_gpu else described


def listed(items: Sequence[str]) -> str:
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} and {items[-1]}"


def quoted(names: Iterable[str]) -> str:
    """For names that could be read as ordinary words."""
    return listed([f'"{name}"' for name in names])


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def temperatures(values: Sequence[float]) -> str:
    return "T = " + listed([f"{temperature:g}" for temperature in values])


def filters(sampling: Mapping[Any, Any]) -> str:
    names = [
        name.replace("_", " ") if value is True else f"{name.replace('_', '-')} {value:g}"
        for name, value in sampling.items()
    ]
    return ", ".join(names) or "temperature only"
