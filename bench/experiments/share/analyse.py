from dataclasses import dataclass
from statistics import mean

from bench.experiments.share.spec import InPlace, Isolated, ShareBlock
from bench.runs.resampler import Resampler
from bench.runs.run import Run, grouped, once
from bench.stats.bootstrap import Samples


@dataclass(frozen=True)
class SamplerCost:
    model: str
    vocabulary: int
    resized: bool
    sampler: str
    filter: str
    microseconds: Samples
    share: Samples
    step_ms: float
    isolated_microseconds: float | None
    batch: int = 1
    tokens_a_second: float | None = None  # of all the sequences
    on_gpu: bool = False
    copy_microseconds: float = 0.0  # the part of `microseconds` that went to fetching logits from a GPU


def _cost(run: Run, resampler: Resampler, blocks: list[ShareBlock], sampler: str, label: str) -> SamplerCost:
    first, arm = blocks[0], f"{sampler}/{label}"
    alone = [
        1e6 * mean(block.seconds)
        for study in run.measured(Isolated)
        for block in run.blocks_of(study)
        if (block.model, block.vocabulary, block.sampler, block.filter)
        == (first.model, first.vocabulary, sampler, label)
    ]
    timings = [block.arms[arm] for block in blocks]
    calls = sum(block.calls(arm) for block in blocks)
    return SamplerCost(
        *(first.model, first.vocabulary, first.resized, sampler, label),
        microseconds=1e6 * resampler.ratio(blocks, lambda b: b.arms[arm].sampler_seconds, lambda b: b.calls(arm)),
        share=resampler.ratio(blocks, lambda b: b.arms[arm].sampler_seconds, lambda b: b.arms[arm].seconds, 1),
        step_ms=1e3 * sum(own.step_seconds for own in timings) / sum(own.steps for own in timings),
        isolated_microseconds=next(iter(alone), None),
        batch=first.batch,
        tokens_a_second=calls / sum(timing.seconds for timing in timings),
        on_gpu=timings[0].sampled_on_gpu,
        copy_microseconds=1e6 * sum(timing.copy_seconds for timing in timings) / calls,
    )


def cells_of(run: Run, study: InPlace) -> list[list[ShareBlock]]:
    """The blocks of each model, vocabulary and batch size."""
    cells = grouped(
        run.blocks_of(study), lambda block: (study.models.index(block.model), block.vocabulary, block.batch)
    )
    return [cells[cell] for cell in sorted(cells)]


@once
def costs_by_batch(run: Run) -> list[SamplerCost]:
    costs = []
    for study in run.measured(InPlace):
        resampler = Resampler(run.blocks_of(study), study.name)
        for blocks in cells_of(run, study):
            for sampler, label in dict.fromkeys(study.arms_by_name().values()):
                if timed := [block for block in blocks if f"{sampler}/{label}" in block.arms]:
                    costs.append(_cost(run, resampler, timed, sampler, label))
    return costs


def sampler_costs(run: Run) -> list[SamplerCost]:
    """For one sequence at a time."""
    return [cost for cost in costs_by_batch(run) if cost.batch == 1]
