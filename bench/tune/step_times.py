"""What steps cost on the user's server, and what a draft model gains at each length."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count, pairwise
from statistics import mean

import numpy as np
from numpy.typing import NDArray

from bench.costs import StepCosts, widths_of
from bench.engines.launching import LONGEST_MODEL_DRAFT
from bench.engines.records import Reported, Response, Streamed, Traffic, WidthMethod
from bench.engines.serving.endpoint import Endpoint
from bench.experiments.server.measure import exercises, time_widths
from bench.experiments.server.spec import widths_at
from bench.experiments.server.step_costs import forced_costs
from bench.experiments.server.workload import Workload
from bench.stats.bootstrap import Bootstrap, Estimate
from bench.tune.rounds import send_warm
from bench.tune.spec import Projected

_MODEL_WIDTHS = range(1, LONGEST_MODEL_DRAFT + 2)
_LEAST_REPEATS, _MOST_REPEATS = 2, 8
_SHORT_TOKENS, _ACCEPTANCE_TOKENS = 24, 64

StepSeconds = Mapping[int, Sequence[float]]  # by load, from each of a few repeats
ByLength = NDArray[np.float64]  # a step's seconds at each draft length from 0


def repeats(loads: Sequence[int], seconds: float, least: int = _LEAST_REPEATS) -> Iterator[tuple[int, int]]:
    """Each repeat's number with each load: enough for an interval, and more while the time lasts."""
    deadline = time.monotonic() + seconds
    for number in range(_MOST_REPEATS):
        if number < least or time.monotonic() < deadline:
            yield from ((number, load) for load in loads)


def _with_counts(endpoint: Endpoint, traffic: Traffic) -> list[Streamed]:
    """The sound answers. Where only the server's own counters tell of its drafts, one that stands for them all."""
    engine, ask = endpoint.engine, endpoint.client.ask
    endpoint.warm_up(traffic.load, traffic.requests)
    total, by_position = engine.accepted(ask), engine.accepted_by_position(ask)
    answers = [answer for answer in send_warm(endpoint, traffic)[1] if not answer.response.fault]
    if total is None or not answers or any(answer.response.drafted is not None for answer in answers):
        return answers
    accepted, tokens = (engine.accepted(ask) or total) - total, sum(answer.response.tokens - 1 for answer in answers)
    seconds = sum(answer.response.seconds for answer in answers)
    reaching = [now - before for now, before in zip(engine.accepted_by_position(ask), by_position, strict=False)]
    histogram = [0, *(steps - longer for steps, longer in pairwise([*reaching, 0]))]
    response = Response(tokens=1 + tokens, seconds=seconds, accepted=accepted, drafted=accepted if reaching else None)
    return [Streamed(response, reports=[(engine.name, Reported(histogram=histogram))])]


def step_seconds(endpoint: Endpoint, workload: Workload, loads: Sequence[int], seconds: float = 0) -> StepSeconds:
    """From short answers to prompts that have been read, so that no step waits for one."""
    by_load: dict[int, list[float]] = {}
    for number, load in repeats(loads, seconds):
        requests = [workload.requests(number * load + index, None, _SHORT_TOKENS)[0] for index in range(load)]
        send_warm(endpoint, exercises(requests, 2))
        responses = [answer.response for answer in _with_counts(endpoint, exercises(requests, _SHORT_TOKENS))]
        if spent := sum(response.seconds for response in responses):
            by_load.setdefault(load, []).append(spent / sum(response.steps for response in responses))
    return by_load


def _by_width(
    endpoint: Endpoint, method: WidthMethod, workload: Workload, loads: Iterable[int], context: int, seconds: float
) -> dict[int, StepCosts]:
    at_once = {load: min(load, endpoint.server.slots or load) for load in loads}
    blocks = [
        time_widths(
            endpoint, method, workload, _MODEL_WIDTHS if method == "model" else widths_at(load), context, load, number
        )
        for number, load in repeats(sorted({*at_once.values()}), seconds)
    ]
    curves = {curve.load: curve for curve in forced_costs(endpoint.server, blocks, "widths")}
    return {load: curves[batch] for load, batch in at_once.items() if batch in curves}


def step_costs(
    endpoint: Endpoint, plain: StepSeconds, workload: Workload, context: int, seconds: float
) -> dict[int, StepCosts]:
    """By load, on a server that was started with its engine's flags for timing."""
    engine, costs = endpoint.engine, dict[int, StepCosts]()
    if engine.pads_its_drafts:
        padded, width = step_seconds(endpoint, workload, [*plain], seconds), 1 + engine.launching.timed_length
        for load in plain.keys() & padded.keys():
            both = enumerate(zip(plain[load], padded[load], strict=False))
            rounds = {("", number): {1: narrow, width: wide} for number, (narrow, wide) in both}
            costs[load] = StepCosts(step_seconds=mean(plain[load]), widths=widths_of(rounds, "padded"), load=load)
    elif engine.width_method(endpoint.client.ask, endpoint.server) == "drafts":
        costs = _by_width(endpoint, "drafts", workload, plain, context, seconds)
    return costs


def long_drafts(endpoint: Endpoint, workload: Workload, load: int, seconds: float) -> list[Streamed]:
    answers, deadline = list[Streamed](), time.monotonic() + seconds
    for start in count(0, load):
        if start >= 4 and (time.monotonic() > deadline or start >= len(workload.sessions)):
            break
        sessions = [workload.requests(start + index, None, _ACCEPTANCE_TOKENS)[:1] for index in range(load)]
        answers += _with_counts(endpoint, Traffic(sessions, load))
    return [answer for answer in answers if answer.response.drafted]


def timed_lengths(
    endpoint: Endpoint, workload: Workload, plain: Mapping[int, StepCosts], context: int, seconds: float
) -> dict[int, ByLength]:
    """By load, with the draft model's work. Much of that can be the same at every length, so each one is timed.

    Nothing where the server chooses its own lengths, as by the drafter's confidence.
    """
    curves = _by_width(endpoint, "model", workload, plain, context, seconds)
    if len(curves) < len(plain) or any(len(curve.widths) < len(_MODEL_WIDTHS) for curve in curves.values()):
        return {}
    return {load: np.array([plain[load].step_seconds, *curve.by_draft()[1:]]) for load, curve in curves.items()}


def lengths_on_a_line(
    plain: float, longest: float, costs: StepCosts | None, length: int = LONGEST_MODEL_DRAFT
) -> ByLength:
    """From a step's seconds with no draft and with the longest, of that `length`.

    What the longest costs beyond its verifying is the drafter's own time, which is taken to grow with the length.
    """
    lengths = np.arange(length + 1)
    curve = costs.by_draft() / costs.step_seconds if costs else np.ones(1)
    verifying = plain * curve[np.minimum(lengths, len(curve) - 1)]
    return np.asarray(verifying + lengths * max(0.0, longest - verifying[-1]) / length)


def project_lengths(answers: Sequence[Streamed], seconds: ByLength, beyond_step: float, load: int) -> list[Projected]:
    """At each length from 0. `beyond_step` is what a token costs whether or not it was drafted."""
    units, steps = [("", n) for n in range(len(answers))], np.array([answer.response.steps for answer in answers])
    bootstrap, projections = Bootstrap(units, "lengths"), []
    for length, step in enumerate(seconds):
        tokens = steps + [sum(min(run, length) for run in answer.accepted_in_steps) for answer in answers]
        samples = bootstrap.ratio(units, tokens * (seconds[0] + beyond_step), steps * step + tokens * beyond_step)
        projections.append(Projected.of(load, Estimate.of(samples)))
    return projections
