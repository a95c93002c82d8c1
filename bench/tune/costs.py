"""What steps cost on the user's server, and what a draft model gains at each length."""

import time
from collections.abc import Mapping, Sequence
from itertools import count
from statistics import mean

import numpy as np
from msgspec.structs import replace

from bench.costs import StepCosts, widths_of
from bench.engines.records import Server, Streamed, Traffic
from bench.engines.serving.endpoint import Endpoint
from bench.experiments.server.analyse import forced_costs
from bench.experiments.server.measure import exercises, time_widths
from bench.experiments.server.spec import WidthBlock, widths_at
from bench.experiments.server.workload import Workload
from bench.stats.bootstrap import Draws, Estimate
from bench.tune.rig import steady_turn

LONGEST_MODEL_DRAFT = 8
_LEAST_ROUNDS, _MOST_ROUNDS = 2, 8
_PACE_TOKENS, _ACCEPTANCE_TOKENS = 24, 64

Pace = Mapping[int, Sequence[float]]  # by load: a step's seconds, in a few rounds


def pace_of(endpoint: Endpoint, workload: Workload, loads: Sequence[int]) -> Pace:
    """On prompts that have been read, so that no step waits for one."""
    found: dict[int, list[float]] = {}
    for load in loads:
        for pair in range(_LEAST_ROUNDS):
            questions = [workload.questions(pair * load + own, None, _PACE_TOKENS)[0] for own in range(load)]
            steady_turn(endpoint, exercises(questions, 2))
            replies = [own for own in endpoint.turn(exercises(questions, _PACE_TOKENS))[0].replies if not own.fault]
            if seconds := sum(own.seconds for own in replies):
                found.setdefault(load, []).append(seconds / sum(own.steps for own in replies))
    return found


def _by_width(
    endpoint: Endpoint, workload: Workload, loads: Sequence[int], context: int, seconds: float
) -> list[StepCosts]:
    blocks, deadline = list[WidthBlock](), time.monotonic() + seconds
    for pair in range(_MOST_ROUNDS):
        if pair < _LEAST_ROUNDS or time.monotonic() < deadline:
            blocks += [time_widths(endpoint, "drafts", workload, widths_at(own), context, own, pair) for own in loads]
    return [*forced_costs(endpoint.server, blocks, "widths")]


def step_costs(
    endpoint: Endpoint, baseline: Server, plain: Pace, workload: Workload, context: int, seconds: float
) -> dict[int, StepCosts]:
    """By load, on a server that was started with its engine's flags for timing."""
    engine, at_once = endpoint.engine, {load: min(load, baseline.slots or load) for load in plain}
    if engine.pads_its_drafts:
        padded, found = pace_of(endpoint, workload, [*plain]), {}
        for load in plain.keys() & padded.keys():
            pairs = enumerate(zip(plain[load], padded[load], strict=False))
            rounds = {("", pair): {1: own[0], 1 + engine.launching.timed_length: own[1]} for pair, own in pairs}
            found[load] = StepCosts(step_seconds=mean(plain[load]), widths=widths_of(rounds, "padded"), load=load)
    elif engine.width_method(endpoint.client.ask, endpoint.server) == "drafts":
        curves = {own.load: own for own in _by_width(endpoint, workload, sorted({*at_once.values()}), context, seconds)}
        found = {load: curves[own] for load, own in at_once.items() if own in curves}
    else:
        return {}
    build = engine.release_of(baseline.version or "")
    return {load: replace(own, engine=engine.name, build=build) for load, own in found.items()}


def long_drafts(endpoint: Endpoint, workload: Workload, load: int, seconds: float) -> list[Streamed]:
    answers, deadline = list[Streamed](), time.monotonic() + seconds
    for start in count(0, load):
        if len(answers) >= 4 and (time.monotonic() > deadline or start >= len(workload.visits)):
            break
        visits = [workload.questions(own, None, _ACCEPTANCE_TOKENS)[:1] for own in range(start, start + load)]
        answers += steady_turn(endpoint, Traffic(visits, load))[1]
    return [own for own in answers if not own.reply.fault and own.reply.drafted]


def by_length(answers: Sequence[Streamed], plain: float, longest: float, costs: StepCosts | None) -> list[Estimate]:
    """The speed-up at each length from 0, given a step's seconds with no draft and with the longest.

    What the longest costs beyond its verifying is the drafter's own time, which grows with the length.
    """
    lengths = np.arange(LONGEST_MODEL_DRAFT + 1)
    curve = costs.by_draft() / costs.step_seconds if costs else np.ones(1)
    verifying = curve[np.minimum(lengths, len(curve) - 1)]
    in_steps = verifying + lengths * max(0.0, longest / plain - verifying[-1]) / LONGEST_MODEL_DRAFT
    units, steps = [("", number) for number in range(len(answers))], np.array([own.reply.steps for own in answers])
    draws, found = Draws(units, "lengths"), []
    for length, cost in enumerate(in_steps):
        accepted = [sum(min(run, length) for run in own.accepted_in_steps) for own in answers]
        found.append(Estimate.of(draws.ratio(units, steps + accepted, steps * cost)))
    return found
