"""Each contestant's time against ours in the rounds where they met, step costs, and quantised weights' quality."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np

from bench.costs import StepCosts, Width, widths_of
from bench.experiments.peers.spec import Agreement, Peers, PeersBlock, step_width
from bench.render import words
from bench.runs.resampler import Resampler
from bench.runs.run import Run, grouped, once
from bench.stats.bootstrap import Estimate, Samples


@dataclass(frozen=True)
class Standing:
    model: str
    work: str
    unit: str | None
    contestant: str
    family: str
    is_peer: bool
    rounds: int
    seconds: float  # for one unit
    over_ours: Estimate  # its time over ours, so above 1 means that ours is faster


def _standing(key: str, blocks: list[PeersBlock], name: str) -> Standing:
    first, ours, lap = blocks[0], next(iter(blocks[0].arms)), blocks[0].arms[name]
    blocks = [block for block in blocks if name in block.arms and ours in block.arms]
    ratio = Estimate.of(Resampler(blocks, key).ratio(blocks, lambda b: b.arms[name].each, lambda b: b.arms[ours].each))
    seconds, is_peer = sum(block.arms[name].each for block in blocks) / len(blocks), lap.is_peer and name != ours
    return Standing(first.model, first.work, first.unit, name, lap.family, is_peer, len(blocks), seconds, ratio)


@once
def standings(run: Run) -> list[Standing]:
    found = []
    for study in run.measured(Peers):
        races = (block for block in run.blocks_of(study) if block.arms and block.engine == "decoder")
        for work, blocks in grouped(races, lambda block: block.work).items():
            found += [_standing(f"{study.name} {work}", blocks, name) for name in blocks[0].arms]
    return found


def fastest(family: Sequence[Standing]) -> Standing:
    """Of the settings that stayed in the race to its end."""
    return min(family, key=lambda standing: (-standing.rounds, standing.seconds))


def _cost_curve(run: Run, blocks: list[PeersBlock]) -> StepCosts:
    """Each width is set against the single step of its own round, since the machine's speed drifts."""
    first = blocks[0]
    rounds = {
        ("", number): {step_width(name): lap.each for name, lap in block.arms.items()}
        for number, block in enumerate(blocks)
    }

    def at_the_median(width: Width) -> Width:
        """A median shrugs off a round that stalled. The interval, which is the mean's, is stretched to hold it."""
        times = median(seconds[width.tokens] / seconds[1] for seconds in rounds.values() if width.tokens in seconds)
        ends = min(times, width.estimate.low), max(times, width.estimate.high)
        return Width.of(width.tokens, Estimate(times, *ends), width.rounds)

    facts = run.conditions.models[first.model]
    precision = first.precision or f"{facts.dtype} on {facts.backend}"
    return StepCosts(
        engine=first.engine,
        model=f"{words.short(first.model)}, {precision}",
        load=1,
        step_seconds=median(seconds[1] for seconds in rounds.values()),
        widths=tuple(map(at_the_median, widths_of(rounds, first.engine))),
        build=f"llama-cpp-python {run.conditions.software.llama_cpp_python}" if first.engine == "llama.cpp" else None,
    )


def step_costs(run: Run) -> list[StepCosts]:
    """One for each model, engine and precision whose steps were timed by width."""
    blocks = (block for study in run.measured(Peers) for block in run.blocks_of(study) if block.unit == "step")
    return [_cost_curve(run, own) for own in grouped(blocks, lambda b: (b.model, b.engine, b.precision)).values()]


@dataclass(frozen=True)
class Quality:
    """A quantised engine against float32, along the same answers as ours."""

    model: str
    engine: str
    tokens: int
    divergence: Estimate  # KL, in nats a token
    same_top_token: Estimate
    ours_over_divergence: Estimate
    points_over_ours: Estimate  # of `same_top_token`


def _divergence(found: Agreement) -> float:
    return found.kl_divergence or 0.0


def _same_top_token(found: Agreement) -> float:
    return found.same_top_token


def _quality(key: str, blocks: list[PeersBlock], name: str) -> Quality:
    resampler, ours = Resampler(blocks, key), next(iter(blocks[0].agreement))

    def mean(engine: str, figure: Callable[[Agreement], float], most: float | None = None) -> Samples:
        def tokens(block: PeersBlock) -> int:
            return block.agreement[engine].tokens

        return resampler.ratio(blocks, lambda block: figure(block.agreement[engine]) * tokens(block), tokens, most)

    divergence, same_top = mean(name, _divergence), mean(name, _same_top_token, 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        ours_over = mean(ours, _divergence) / divergence
    points = 100 * (same_top - mean(ours, _same_top_token, 1))
    total = sum(block.agreement[name].tokens for block in blocks)
    return Quality(blocks[0].model, name, total, *map(Estimate.of, (divergence, same_top, ours_over, points)))


@once
def qualities(run: Run) -> list[Quality]:
    found = []
    for study in run.measured(Peers):
        if study.part == "quality":
            blocks = run.blocks_of(study)
            for name in blocks[0].agreement:
                found.append(_quality(study.name, [block for block in blocks if name in block.agreement], name))
    return found
