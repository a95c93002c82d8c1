"""Each contestant's time against ours, from the rounds in which they met."""

from dataclasses import dataclass

from bench.analysis.bootstrap import Estimate, Resampler
from bench.results.run import Block, Run


@dataclass(frozen=True)
class Standing:
    model: str
    work: str
    unit: str
    contestant: str
    is_ours: bool
    rounds: int
    seconds: float  # for one unit
    over_ours: Estimate  # its time over ours, so above 1 means that ours is faster


def _unit_seconds(block: Block, name: str) -> float:
    return float(block["arms"][name]["seconds"] / block["arms"][name]["units"])


def _standing(resampler: Resampler, blocks: list[Block], name: str) -> Standing:
    first = blocks[0]
    ours = next(iter(first["arms"]))
    ratio = resampler.ratio(blocks, lambda block: _unit_seconds(block, name), lambda block: _unit_seconds(block, ours))
    seconds = sum(_unit_seconds(block, name) for block in blocks) / len(blocks)
    return Standing(
        first["model"], first["work"], first["unit"], name, name == ours, len(blocks), seconds, Estimate.of(ratio)
    )


def standings(run: Run) -> list[Standing]:
    found = []
    for study in run.measured("peers"):
        raced = [block for block in run.own_blocks(study) if "arms" in block]
        for work in dict.fromkeys(block["work"] for block in raced):
            blocks = [block for block in raced if block["work"] == work]
            resampler = Resampler(blocks, f"{study.name} {work}")
            found += [_standing(resampler, blocks, name) for name in blocks[0]["arms"]]
    return found
