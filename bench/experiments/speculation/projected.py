"""Crossovers projected from timed costs and clock-free hit rates: as timed, and at other lengths and vocabularies."""

import math
from dataclasses import dataclass

import numpy as np

from bench.engines.filters import GIVEN_SETTINGS
from bench.experiments.share.analyse import SamplerCost, sampler_costs
from bench.experiments.speculation.analyse import Curve, panels
from bench.experiments.speculation.cost_model import CostModel, costs_of
from bench.experiments.speculation.counted.analyse import TextCell, texts_by_model
from bench.experiments.speculation.counted.spec import LENGTHS, Curves
from bench.runs.run import Run, grouped, once
from bench.stats.bootstrap import Estimate, Samples
from bench.stats.crossover import first_crossing


@dataclass(frozen=True)
class Projected:
    curve: Curve  # whose costs it rests on
    length: int
    vocabulary: int
    temperatures: list[float]
    crossover: Estimate


def _vocabulary(run: Run, curve: Curve) -> int:
    return curve.study.vocabulary or run.conditions.models[curve.study.model].vocab_size


def _cells(run: Run, curve: Curve) -> list[TextCell]:
    return [
        cell
        for cell in texts_by_model(run).get(curve.study.model, ())
        if (cell.prompt_set, cell.study.sampling) == (curve.prompt_set, curve.study.sampling)
        and cell.temperature > 0
        and all(block.text.hit_rate_so_far for block in cell.blocks)
    ]


def _project(run: Run, curve: Curve, costs: CostModel | None, length: int, vocabulary: int) -> list[Projected]:
    """Every guess hits at T = 0, which anchors the curve."""
    if costs is None or not (cells := _cells(run, curve)):
        return []
    rungs = [cell.temperature for cell in cells]
    hit_rates = np.stack([np.ones_like(costs.hit), *(cell.hit_rate_within(length) for cell in cells)], axis=1)
    levels = costs.break_even_hit_rate
    crossings = [first_crossing([0, *rungs], own, level) for own, level in zip(hit_rates, levels, strict=True)]
    samples = np.where(np.isnan(levels), np.nan, np.maximum(crossings, 0))
    return [Projected(curve, length, vocabulary, rungs, Estimate.of(samples))]


@once
def _panel_costs(run: Run) -> dict[str, CostModel | None]:
    return {curves[0].study.name: costs_of(run, curves[0].study) for curves in panels(run)}


def _at_length(run: Run, curve: Curve, length: int) -> list[Projected]:
    return _project(run, curve, _panel_costs(run)[curve.study.name], length, _vocabulary(run, curve))


@once
def as_timed(run: Run) -> dict[tuple[str, str], Projected]:
    """By study and prompt set."""
    found = [own for curves in panels(run) for c in curves for own in _at_length(run, c, c.study.max_new_tokens)]
    return {(own.curve.study.name, own.curve.prompt_set): own for own in found}


@once
def by_length(run: Run) -> list[Projected]:
    followed = {(study.model, name) for study in run.measured(Curves) for name in study.followed}
    curves = [curve for own in panels(run) for curve in own if (curve.study.model, curve.prompt_set) in followed]
    return [own for curve in curves for length in LENGTHS for own in _at_length(run, curve, length)]


def _ideal(share: float | Samples) -> tuple[Samples, Samples]:
    """A hit takes the longer of the step and the sampler, and a miss one more step."""
    longer = np.maximum(share, 1 - share)
    return longer, longer + 1 - share


def rescaled(costs: CostModel, timed_at: SamplerCost, wanted: SamplerCost) -> CostModel:
    """At another vocabulary. What a guess costs beyond the ideal is taken to grow with the sampler's share."""
    share = costs.sampler_share
    with np.errstate(divide="ignore", invalid="ignore"):
        odds = share / (1 - share) * (1 / timed_at.share - 1) / (1 / wanted.share - 1)
        new_share = 1 - 1 / (1 + odds)
    (hit, miss), (new_hit, new_miss), growth = _ideal(share), _ideal(new_share), new_share / share
    return CostModel(new_hit + (costs.hit - hit) * growth, new_miss + (costs.miss - miss) * growth, new_share[0])


def _across_vocabularies(run: Run, heads: list[Curve]) -> list[Projected]:
    """`heads` are one model's curves on one set. Each vocabulary takes its costs from the nearest of them."""
    study, found = heads[0].study, []
    wanted = study.model, heads[0].arm.sampler, GIVEN_SETTINGS if study.sampling else "temperature only"
    shares = {c.vocabulary: c for c in sampler_costs(run) if (c.model, c.sampler, c.filter) == wanted}
    timed = {_vocabulary(run, curve): curve for curve in heads if _vocabulary(run, curve) in shares}
    for size in shares if timed and len(shares) > 1 else ():
        nearest = min(timed, key=lambda own: abs(math.log(own / size)))
        if costs := _panel_costs(run)[timed[nearest].study.name]:
            costs = rescaled(costs, shares[nearest], shares[size])
            found += _project(run, timed[nearest], costs, study.max_new_tokens, size)
    return found


@once
def by_vocabulary(run: Run) -> list[Projected]:
    waiting = [curve for own in panels(run) for curve in own if curve.arm.strategy == "wait"]
    groups = grouped(waiting, lambda curve: (curve.study.model, curve.prompt_set)).values()
    return [found for heads in groups for found in _across_vocabularies(run, heads)]
