"""One server's costs: of its sampling settings, and of a step by its width. `turns` has the whole answers."""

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
from bench.experiments.server import turns
from bench.experiments.server.leaving_out import uses, without
from bench.experiments.server.spec import (
    CONTROL,
    WITH,
    WITHOUT,
    Filters,
    Race,
    SettingBlock,
    Settings,
    Step,
    Turns,
    WidthBlock,
    Widths,
    widths_at,
)
from bench.experiments.server.turns import Site
from bench.experiments.server.workload import Workload
from bench.runs.run import Run
from bench.runs.schedule import Task

_TEXTS_IN_A_CONTEXT = 12
_TOKENS_A_WIDTH = 9  # narrow steps are short and noisy, so they are repeated. Every width is divided by the narrowest


def tasks(site: Site, study: Any, pair: int) -> Iterator[Task]:
    if isinstance(study, Race):
        yield from turns.tasks(site, study, pair)
        return
    for load in study.concurrency:
        if isinstance(study, Settings):
            yield from (
                Task((own, load, pair), partial(_setting, site, study, own, load, pair)) for own in study.settings
            )
        else:
            block = partial(_filters, site, study) if isinstance(study, Filters) else partial(_widths, site, study)
            yield Task((load, pair), partial(block, load, pair))


def exercises(questions: Sequence[Request], tokens: int) -> Traffic:
    return Traffic.together([replace(own, max_tokens=tokens, is_exercise=True) for own in questions])


def _in_turns(endpoint: Endpoint, arms: Mapping[str, Sequence[Request]], tokens: int, key: str) -> dict[str, Round]:
    # The first turn at a prompt pays for reading it, and would stall the streams beside it.
    endpoint.turn(exercises(next(iter(arms.values())), 4))
    order = random.Random(key).sample([*arms], len(arms))
    return {arm: endpoint.turn(exercises(arms[arm], tokens))[0] for arm in order}


def _filters(site: Site, study: Filters, load: int, pair: int) -> Turns:
    workload, positions = site.workloads[study.sets[0]], range(pair * load, (pair + 1) * load)
    questions = [workload.questions(position, None, study.max_new_tokens)[0] for position in positions]
    arms = {arm: [replace(q, settings=SETTINGS | own) for q in questions] for arm, own in study.settings.items()}
    taken = _in_turns(site.endpoints[study.baseline.name], arms, study.max_new_tokens, f"{load} {pair}")
    return Turns(pair=pair, set=study.sets[0], concurrency=load, arms=taken)


def _setting(site: Site, study: Settings, thing: str, load: int, pair: int) -> SettingBlock:
    workload = site.workloads[study.sets[0]]
    every = (own for at in range(len(workload.visits)) for own in workload.questions(at, None, study.max_new_tokens))
    using = list(islice(cycle(own for own in every if uses(own, thing)), pair * load, (pair + 1) * load))
    lacking = [without(own, thing) for own in using]
    arms = {WITH: using, WITHOUT: lacking, CONTROL: lacking}
    taken = _in_turns(site.endpoints[study.baseline.name], arms, study.max_new_tokens, f"{thing} {load} {pair}")
    return SettingBlock(pair=pair, set=study.sets[0], concurrency=load, setting=thing, arms=taken)


def _usual_context(run: Run) -> int:
    """The tokens before a step halfway through an answer."""
    taken = [turn for race in run.planned(Race) for block in run.blocks_of(race) for turn in block.arms.values()]
    lengths = [reply.prompt_tokens + reply.tokens / 2 for turn in taken for reply in turn.replies if not reply.fault]
    return round(median(lengths or [0]))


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
    steps = {str(width): Step(width, mean(own)) for width, own in sorted(times.items())}
    return WidthBlock(
        pair=pair, concurrency=load, context_tokens=len(stepper.prompt), drafting=stepper.drafting, arms=steps
    )


def _widths(site: Site, study: Widths, load: int, pair: int) -> WidthBlock:
    endpoint, workload = site.endpoints[study.baseline.name], site.workloads[study.sets[0]]
    return time_widths(endpoint, study.method, workload, widths_at(load), _usual_context(site.run), load, pair)
