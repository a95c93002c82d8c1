"""One server's costs: of its sampling settings, and of a step by its width. `rounds` has the whole answers."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from statistics import mean, median
from typing import Any

from bench.engines.records import Request, Round, Traffic, WidthMethod
from bench.engines.serving.endpoint import Endpoint
from bench.engines.settings import SETTINGS
from bench.experiments.server import rounds
from bench.experiments.server.leaving_out import HOST_SAMPLER, SCHEMA, uses, without, without_host_only_fields
from bench.experiments.server.rounds import LiveServers
from bench.experiments.server.spec import (
    CONTROL,
    SHORT_ANSWER,
    WITH,
    WITHOUT,
    Filters,
    RoundBlock,
    ServerComparison,
    SettingBlock,
    Settings,
    Step,
    WidthBlock,
    widths_at,
)
from bench.experiments.server.workload import Workload
from bench.runs.run import Run
from bench.runs.schedule import Task

_TEXTS_IN_A_CONTEXT = 12
_TOKENS_A_WIDTH = 9  # narrow steps are short and noisy, so they are repeated. Every width is divided by the narrowest


def tasks(live: LiveServers, study: Any, pair: int) -> Iterator[Task]:
    if isinstance(study, ServerComparison):
        yield from rounds.tasks(live, study, pair)
        return
    endpoint, workload = live.endpoints[study.baseline.name], live.workloads[study.sets[0]]
    for load in study.concurrency:
        if isinstance(study, Settings):
            temperature = max(study.temperatures, default=None)
            for setting in study.settings:
                block = partial(time_setting, endpoint, workload, study.sets[0], setting, load, pair, temperature)
                yield Task((setting, load, pair), block)
        elif isinstance(study, Filters):
            yield Task((load, pair), partial(_time_filters, endpoint, workload, study, load, pair))
        else:
            widths, context = widths_at(load), _usual_context(live.run)
            yield Task(
                (load, pair), partial(time_widths, endpoint, study.method, workload, widths, context, load, pair)
            )


def exercises(requests: Sequence[Request], tokens: int) -> Traffic:
    return Traffic.together([replace(request, max_tokens=tokens, is_exercise=True) for request in requests])


def _short_rounds(endpoint: Endpoint, arms: Mapping[str, Sequence[Request]], tokens: int, key: str) -> dict[str, Round]:
    # The first round at a prompt pays for reading it, and would stall the streams beside it.
    endpoint.run_round(exercises(next(iter(arms.values())), 4))
    order = random.Random(key).sample([*arms], len(arms))
    return {arm: endpoint.run_round(exercises(arms[arm], tokens))[0] for arm in order}


def _time_filters(endpoint: Endpoint, workload: Workload, study: Filters, load: int, pair: int) -> RoundBlock:
    positions, tokens = range(pair * load, (pair + 1) * load), study.max_new_tokens
    requests = [workload.requests(position, None, tokens)[0] for position in positions]
    sent = {
        arm: [replace(request, settings=SETTINGS | settings) for request in requests]
        for arm, settings in study.settings.items()
    }
    arms = _short_rounds(endpoint, sent, tokens, f"{load} {pair}")
    return RoundBlock(pair=pair, set=study.sets[0], concurrency=load, arms=arms)


def _with_and_without(endpoint: Endpoint, request: Request, setting: str) -> tuple[Request, Request]:
    def sampled(sent: Request, on_device: bool) -> Request:
        return replace(sent, extra={**sent.extra, **endpoint.engine.sampling_on(endpoint.server, on_device)})

    if setting == HOST_SAMPLER:
        plain = without_host_only_fields(request)
        return sampled(plain, on_device=False), sampled(plain, on_device=True)
    if setting == SCHEMA:  # a grammar keeps the sampler on the host, so the request without one must stay there too
        return sampled(request, on_device=False), sampled(without(request, setting), on_device=False)
    return request, without(request, setting)


def time_setting(
    endpoint: Endpoint,
    workload: Workload,
    prompt_set: str,
    setting: str,
    load: int,
    pair: int,
    temperature: float | None = None,
) -> SettingBlock:
    """On `load` of the requests that use the setting, all at once."""
    positions = range(len(workload.sessions))
    every = (request for position in positions for request in workload.requests(position, temperature, SHORT_ANSWER))
    using = cycle(request for request in every if setting == HOST_SAMPLER or uses(request, setting))
    versions = [
        _with_and_without(endpoint, request, setting) for request in islice(using, pair * load, (pair + 1) * load)
    ]
    having, lacking = zip(*versions, strict=True)
    sent = {WITH: having, WITHOUT: lacking, CONTROL: lacking}
    arms = _short_rounds(endpoint, sent, SHORT_ANSWER, f"{setting} {load} {pair}")
    return SettingBlock(pair=pair, set=prompt_set, concurrency=load, setting=setting, arms=arms)


def _usual_context(run: Run) -> int:
    """The tokens before a step halfway through an answer."""
    blocks = [block for study in run.planned(ServerComparison) for block in run.blocks_of(study)]
    responses = [response for block in blocks for round_ in block.arms.values() for response in round_.replies]
    return round(median([r.prompt_tokens + r.tokens / 2 for r in responses if not r.fault] or [0]))


def time_widths(
    endpoint: Endpoint,
    method: WidthMethod,
    workload: Workload,
    widths: Sequence[int],
    context: int,
    load: int,
    pair: int,
) -> WidthBlock:
    texts = [workload.at(pair + index)[0].prompt.whole_text() for index in range(_TEXTS_IN_A_CONTEXT)]
    stepper = endpoint.engine.stepper(endpoint.client.ask, method, load, texts, context)
    repeated = [width for width in widths for _ in range(max(1, _TOKENS_A_WIDTH // width))]
    times: dict[int, list[float]] = {}
    stepper.fill_cache()
    for width in random.Random(f"{load} {pair}").sample(repeated, len(repeated)):
        if seconds := stepper.seconds(width):
            times.setdefault(width, []).append(seconds)
    steps = {str(width): Step(width, mean(seconds)) for width, seconds in sorted(times.items())}
    return WidthBlock(
        pair=pair, concurrency=load, context_tokens=len(stepper.prompt), drafting=stepper.drafting, arms=steps
    )
