"""How timed drafts fared: in all, by place in the draft, by place in the answer, and by category."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from bench.analysis.bootstrap import Estimate
from bench.analysis.speedup import Curve, Rung, block_speedup
from bench.results.run import Block

ANSWER_BANDS = (0, 16, 32, 64, 128)  # where each band of the answer starts


@dataclass(frozen=True)
class DraftSummary:
    acceptance: Estimate  # accepted over drafted
    tokens_per_step: Estimate
    spread: tuple[float, float]  # the worst and the best prompt's speed-up
    cut_off: int


def summarise(curve: Curve, rung: Rung) -> DraftSummary:
    arm = curve.candidate
    per_step = curve.resampler.ratio(
        rung.blocks, lambda b: b["arms"][arm]["tokens"] - 1, lambda b: b["arms"][arm]["steps"]
    )
    speedups = [block_speedup(block, arm, curve.baseline) for block in rung.blocks]
    cut_off = sum(block["arms"][arm]["cut_off"] for block in rung.blocks)
    return DraftSummary(
        curve.rate(rung, "accepted", "drafted"), Estimate.of(per_step), (min(speedups), max(speedups)), cut_off
    )


def _drafts(blocks: list[Block], arm: str) -> list[list[int]]:
    return [draft for block in blocks for draft in block["arms"][arm].get("drafts", ())]


def by_draft_position(blocks: list[Block], arm: str) -> dict[int, tuple[int, int]]:
    """For the nth token of a draft: how often it was accepted, and how often all before it had been."""
    accepted_at: Counter[int] = Counter()
    reached: Counter[int] = Counter()
    for _, drafted, accepted in _drafts(blocks, arm):
        accepted_at.update(range(1, accepted + 1))
        reached.update(range(1, min(drafted, accepted + 1) + 1))
    return {place: (accepted_at[place], reached[place]) for place in sorted(reached)}


def by_answer_position(blocks: list[Block], arm: str) -> dict[int, tuple[int, int]]:
    """For each band of the answer: the tokens accepted, and those drafted."""
    totals: defaultdict[int, list[int]] = defaultdict(lambda: [0, 0])
    for position, drafted, accepted in _drafts(blocks, arm):
        band = totals[max(start for start in ANSWER_BANDS if start <= position)]
        band[0] += accepted
        band[1] += drafted
    return {start: (totals[start][0], totals[start][1]) for start in sorted(totals)}
