"""What the timed pairs alone say."""

from collections.abc import Sequence

import pandas as pd

from bench.experiments.speculation.spec import CONTROL, Timed, TimedBlock
from bench.runs.resampler import Resampler
from bench.runs.run import Run
from bench.stats.bootstrap import Samples
from bench.stats.compare import noise_floor


def baseline_seconds(block: TimedBlock, candidate: str, baseline: str) -> float:
    """What the baseline would take for the candidate's tokens. The first is the prefill's, and isn't counted."""
    ours, theirs = block.arms[candidate], block.arms[baseline]
    return theirs.seconds * (ours.tokens - 1) / (theirs.tokens - 1)


def block_speedup(block: TimedBlock, candidate: str, baseline: str) -> float:
    return baseline_seconds(block, candidate, baseline) / block.arms[candidate].seconds


def having(blocks: Sequence[TimedBlock], *arms: str) -> list[TimedBlock]:
    """The blocks in which all of `arms` ran, and took at least one step."""
    return [block for block in blocks if all(arm in block.arms and block.arms[arm].tokens > 1 for arm in arms)]


def all_blocks(run: Run, study: Timed) -> list[TimedBlock]:
    """With those that were added near its crossover."""
    parts = [study, *(other for other in run.planned(Timed) if other.focuses == study.name)]
    return [block for part in parts for block in run.blocks_of(part)]


def speedup_samples(resampler: Resampler, blocks: Sequence[TimedBlock], candidate: str, baseline: str) -> Samples:
    """Total time over total time: a median would hide the misses."""
    return resampler.ratio(
        blocks,
        lambda block: baseline_seconds(block, candidate, baseline),
        lambda block: block.arms[candidate].seconds,
    )


def study_floor(run: Run, study: Timed, pairs: int) -> float:
    """How far from 1 plain against plain would come out, 19 times in 20, over this many pairs of the study."""
    baseline = study.comparisons[0][1]
    blocks = having(all_blocks(run, study), CONTROL, baseline)
    baselines = [baseline_seconds(block, CONTROL, baseline) for block in blocks]
    return noise_floor(
        pd.DataFrame(
            {
                "id": range(len(blocks)),
                "baseline_seconds": baselines,
                "seconds": [block.arms[CONTROL].seconds for block in blocks],
            }
        ),
        pairs,
    )
