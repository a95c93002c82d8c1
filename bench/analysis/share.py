"""What the sampler costs, and which thread count is best."""

from collections import Counter
from dataclasses import dataclass
from statistics import mean

from bench.analysis.bootstrap import Resampler, Samples
from bench.results.run import Block, Run


@dataclass(frozen=True)
class SamplerCost:
    model: str
    vocabulary: int
    resized: bool
    sampler: str
    filter: str
    tokens: int
    microseconds: Samples
    share: Samples
    step_ms: float
    isolated_microseconds: float | None


def _cost(run: Run, resampler: Resampler, blocks: list[Block], sampler: str, label: str) -> SamplerCost:
    arm, first = f"{sampler}/{label}", blocks[0]
    cell = {"model": first["model"], "vocabulary": first["vocabulary"], "sampler": sampler, "filter": label}
    alone = [
        block for study in run.measured("isolated") for block in run.own_blocks(study) if cell.items() <= block.items()
    ]
    steps = sum(block["arms"][arm]["steps"] for block in blocks)

    def sampler_seconds(block: Block) -> float:
        return float(block["arms"][arm]["sampler_seconds"])

    return SamplerCost(
        **cell,
        resized=first["resized"],
        tokens=steps,
        microseconds=1e6 * resampler.ratio(blocks, sampler_seconds, lambda block: block["arms"][arm]["steps"]),
        share=resampler.ratio(blocks, sampler_seconds, lambda block: block["arms"][arm]["seconds"], 1),
        step_ms=1e3 * sum(block["arms"][arm]["step_seconds"] for block in blocks) / steps,
        isolated_microseconds=1e6 * mean(alone[0]["seconds"]) if alone else None,
    )


def sampler_costs(run: Run) -> list[SamplerCost]:
    costs = []
    for study in run.measured("share"):
        blocks = run.own_blocks(study)
        resampler = Resampler(blocks, study.name)
        for model in study.models:
            for size in sorted({block["vocabulary"] for block in blocks if block["model"] == model}):
                cell = [block for block in blocks if (block["model"], block["vocabulary"]) == (model, size)]
                costs += [
                    _cost(run, resampler, cell, name, label) for name in study.samplers for label in study.filters
                ]
    return costs


def best_threads(run: Run, model: str) -> int | None:
    seconds: Counter[int] = Counter()
    for study in run.measured("threads"):
        for block in run.own_blocks(study) if study.model == model else ():
            seconds.update({int(threads): arm["seconds"] for threads, arm in block["arms"].items()})
    return min(seconds, key=seconds.__getitem__, default=None)
