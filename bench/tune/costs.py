"""What steps cost on the user's server, and what a draft model gains at each length."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count, pairwise
from statistics import mean

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from bench.costs import StepCosts, widths_of
from bench.engines.launching import LONGEST_MODEL_DRAFT
from bench.engines.records import Reported, Response, Server, Streamed, Traffic, WidthMethod
from bench.engines.serving.endpoint import Endpoint
from bench.experiments.server.measure import exercises, time_widths
from bench.experiments.server.spec import widths_at
from bench.experiments.server.step_costs import forced_costs
from bench.experiments.server.workload import Workload
from bench.stats.bootstrap import Bootstrap, Estimate
from bench.tune.rig import steady_turn

_MODEL_WIDTHS = range(1, LONGEST_MODEL_DRAFT + 2)
_LEAST_ROUNDS, _MOST_ROUNDS = 2, 8
_PACE_TOKENS, _ACCEPTANCE_TOKENS = 24, 64

Pace = Mapping[int, Sequence[float]]  # by load: a step's seconds, in a few rounds
InSteps = NDArray[np.float64]  # what a step costs at each draft length from 0, in plain steps


def _rounds(loads: Sequence[int], seconds: float) -> Iterator[tuple[int, int]]:
    """Each round's number with each load, while the time lasts."""
    deadline = time.monotonic() + seconds
    for pair in range(_MOST_ROUNDS):
        if pair < _LEAST_ROUNDS or time.monotonic() < deadline:
            yield from ((pair, load) for load in loads)


def _with_counts(endpoint: Endpoint, traffic: Traffic) -> list[Streamed]:
    """The sound answers. Where only the server's own counters tell of its drafts, one that stands for them all."""
    engine, ask = endpoint.engine, endpoint.client.ask
    endpoint.warm_up(traffic.load, traffic.requests)
    total, by_position = engine.accepted(ask), engine.accepted_by_position(ask)
    answers = [answer for answer in steady_turn(endpoint, traffic)[1] if not answer.response.fault]
    if total is None or not answers or any(answer.response.drafted is not None for answer in answers):
        return answers
    accepted, tokens = (engine.accepted(ask) or total) - total, sum(answer.response.tokens - 1 for answer in answers)
    seconds = sum(answer.response.seconds for answer in answers)
    reaching = [now - before for now, before in zip(engine.accepted_by_position(ask), by_position, strict=False)]
    histogram = [0, *(steps - longer for steps, longer in pairwise([*reaching, 0]))]
    reply = Response(tokens=1 + tokens, seconds=seconds, accepted=accepted, drafted=accepted if reaching else None)
    return [Streamed(reply, reports=[(engine.name, Reported(histogram=histogram))])]


def pace_of(endpoint: Endpoint, workload: Workload, loads: Sequence[int], seconds: float = 0) -> Pace:
    """On prompts that have been read, so that no step waits for one."""
    found: dict[int, list[float]] = {}
    for pair, load in _rounds(loads, seconds):
        questions = [workload.requests(pair * load + own, None, _PACE_TOKENS)[0] for own in range(load)]
        steady_turn(endpoint, exercises(questions, 2))
        replies = [answer.response for answer in _with_counts(endpoint, exercises(questions, _PACE_TOKENS))]
        if spent := sum(own.seconds for own in replies):
            found.setdefault(load, []).append(spent / sum(own.steps for own in replies))
    return found


def _by_width(
    endpoint: Endpoint, method: WidthMethod, workload: Workload, loads: Iterable[int], context: int, seconds: float
) -> dict[int, StepCosts]:
    at_once = {load: min(load, endpoint.server.slots or load) for load in loads}
    blocks = [
        time_widths(
            endpoint, method, workload, _MODEL_WIDTHS if method == "model" else widths_at(load), context, load, pair
        )
        for pair, load in _rounds(sorted({*at_once.values()}), seconds)
    ]
    curves = {own.load: own for own in forced_costs(endpoint.server, blocks, "widths")}
    return {load: curves[own] for load, own in at_once.items() if own in curves}


def step_costs(
    endpoint: Endpoint, baseline: Server, plain: Pace, workload: Workload, context: int, seconds: float
) -> dict[int, StepCosts]:
    """By load, on a server that was started with its engine's flags for timing."""
    engine = endpoint.engine
    if engine.pads_its_drafts:
        padded, found = pace_of(endpoint, workload, [*plain], seconds), {}
        for load in plain.keys() & padded.keys():
            pairs = enumerate(zip(plain[load], padded[load], strict=False))
            rounds = {("", pair): {1: own[0], 1 + engine.launching.timed_length: own[1]} for pair, own in pairs}
            found[load] = StepCosts(step_seconds=mean(plain[load]), widths=widths_of(rounds, "padded"), load=load)
    elif engine.width_method(endpoint.client.ask, endpoint.server) == "drafts":
        found = _by_width(endpoint, "drafts", workload, plain, context, seconds)
    else:
        return {}
    build = engine.release_of(baseline.version or "")
    return {load: replace(own, engine=engine.name, build=build) for load, own in found.items()}


def long_drafts(endpoint: Endpoint, workload: Workload, load: int, seconds: float) -> list[Streamed]:
    answers, deadline = list[Streamed](), time.monotonic() + seconds
    for start in count(0, load):
        if start >= 4 and (time.monotonic() > deadline or start >= len(workload.sessions)):
            break
        visits = [workload.requests(own, None, _ACCEPTANCE_TOKENS)[:1] for own in range(start, start + load)]
        answers += _with_counts(endpoint, Traffic(visits, load))
    return [answer for answer in answers if answer.response.drafted]


def timed_lengths(
    endpoint: Endpoint, workload: Workload, plain: Mapping[int, StepCosts], context: int, seconds: float
) -> dict[int, InSteps]:
    """By load, with the draft model's work. Much of that can be the same at every length, so each one is timed.

    Nothing where the server chooses its own lengths, as by the drafter's confidence.
    """
    curves = _by_width(endpoint, "model", workload, plain, context, seconds)
    if len(curves) < len(plain) or any(len(own.widths) < len(_MODEL_WIDTHS) for own in curves.values()):
        return {}
    return {load: np.array([1, *own.by_draft()[1:] / plain[load].step_seconds]) for load, own in curves.items()}


def lengths_on_a_line(
    plain: float, longest: float, costs: StepCosts | None, length: int = LONGEST_MODEL_DRAFT
) -> InSteps:
    """From a step's seconds with no draft and with the longest, of that `length`.

    What the longest costs beyond its verifying is the drafter's own time, which is taken to grow with the length.
    """
    lengths = np.arange(length + 1)
    curve = costs.by_draft() / costs.step_seconds if costs else np.ones(1)
    verifying = curve[np.minimum(lengths, len(curve) - 1)]
    return np.asarray(verifying + lengths * max(0.0, longest / plain - verifying[-1]) / length)


def by_length(answers: Sequence[Streamed], in_steps: InSteps) -> dict[int, Estimate]:
    """The speed-up at each length from 0."""
    units, steps = [("", number) for number in range(len(answers))], np.array([own.response.steps for own in answers])
    draws, found = Bootstrap(units, "lengths"), {}
    for length, cost in enumerate(in_steps):
        accepted = [sum(min(run, length) for run in own.accepted_in_steps) for own in answers]
        found[length] = Estimate.of(draws.ratio(units, steps + accepted, steps * cost))
    return found
