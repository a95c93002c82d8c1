"""Servers take turns at the same prompts and seeds, in a fresh random order for each block."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice, product
from statistics import mean, median
from typing import Any

from bench.engines import engine_named
from bench.engines.records import Question, Streamed, Turn
from bench.engines.serving.endpoint import Endpoint
from bench.experiments.server.log import SavedLog
from bench.experiments.server.memory import Memory
from bench.experiments.server.spec import CONTROL, Filters, Race, RaceBlock, Step, Turns, WidthBlock, Widths
from bench.experiments.server.workload import Workload
from bench.runs.run import Run
from bench.runs.schedule import Task

_SEED_SPACING, _SEEDS = 1_000_003, 2**31  # some servers take only a signed 32-bit seed
_TEXTS_IN_A_CONTEXT = 12
_TOKENS_A_WIDTH = 9  # narrow steps are short and noisy, so they are repeated. Every width is divided by the narrowest


@dataclass
class Site:
    """The live servers and the prompts of one run."""

    run: Run
    endpoints: Mapping[str, Endpoint]  # by name
    workloads: Mapping[str, Workload]
    logs: Mapping[str, SavedLog] = field(default_factory=dict)
    memories: Mapping[str, Memory] = field(default_factory=dict)  # of the servers that may remember

    def questions(
        self,
        prompt_set: str,
        positions: Sequence[int],
        settings: Mapping[str, Any],
        tokens: int,
        is_exercise: bool = False,
    ) -> list[Question]:
        questions = []
        for position in positions:
            entry, seed = self.workloads[prompt_set].at(position), (position + 1) * _SEED_SPACING % _SEEDS
            limit = tokens if is_exercise else min(tokens, entry.prompt.max_tokens or tokens)
            questions.append(Question(entry.content, settings, seed, limit, is_exercise))
        return questions


def tasks(site: Site, study: Any, pair: int) -> Iterator[Task]:
    if isinstance(study, Race):
        yield from _race_tasks(site, study, pair)
        return
    for load in study.concurrency:
        block = partial(_filters, site, study) if isinstance(study, Filters) else partial(_widths, site, study)
        yield Task((load, pair), partial(block, load, pair))


def _race_tasks(site: Site, study: Race, pair: int) -> Iterator[Task]:
    cells = list(product(study.sets, study.temperatures, study.concurrency))
    random.Random(pair).shuffle(cells)
    starts = dict.fromkeys(study.sets, pair * study.prompts_a_round)
    for name, temperature, load in cells:
        positions = range(starts[name], starts[name] + load)
        starts[name] += load * study.fresh_prompts
        yield Task((name, temperature, load, pair), partial(_race, site, study, name, temperature, positions, pair))


def _order(study: Race, key: str) -> list[str]:
    arms = random.Random(key).sample([*study.servers_by_arm], len(study.servers_by_arm))
    baseline = study.baseline
    # Like each candidate, the baseline must meet a prompt that it hasn't just answered.
    if CONTROL in arms and (baseline.may_remember or not engine_named(baseline.engine).can_skip_cache):
        first, second = sorted((arms.index(baseline.name), arms.index(CONTROL)))
        arms[first], arms[second] = baseline.name, CONTROL
    return arms


def request_id(prompt_set: str, temperature: float, concurrency: int, pair: int, index: int) -> str:
    return f"{prompt_set}/{temperature:g}/{concurrency}/{pair}/{index}"


def _fresh_positions(site: Site, study: Race, name: str, planned: range) -> tuple[Sequence[int], bool]:
    """Prompts that no candidate has met, in this run or an earlier one, and whether there are enough of them."""
    workload = site.workloads[name]
    if not (memories := [site.memories[own.name] for own in study.candidates if own.name in site.memories]):
        return planned, planned.stop <= len(workload.entries)
    unmet = (at for at in range(len(workload.entries)) if not any(m.has_met(workload.at(at).content) for m in memories))
    if len(fresh := list(islice(unmet, len(planned)))) < len(planned):
        return planned, False
    return fresh, not any(memory.has_other_traffic for memory in memories)


def _race(site: Site, study: Race, name: str, temperature: float, planned: range, pair: int) -> RaceBlock:
    positions, is_fresh = _fresh_positions(site, study, name, planned)
    settings: dict[Any, Any] = {"temperature": temperature, **study.sampling}
    questions, load = site.questions(name, positions, settings, study.max_new_tokens), len(positions)
    turns: dict[str, Turn] = {}
    answers: dict[str, Sequence[Streamed]] = {}
    for arm in _order(study, request_id(name, temperature, load, pair, 0)):
        server = study.servers_by_arm[arm].name
        try:
            turns[arm], answers[arm] = site.endpoints[server].turn(questions)
        finally:
            if server in site.memories:
                site.memories[server].add(question.content for question in questions)
    for own in answers.values():
        for answer, baseline in zip(own, answers[study.baseline.name], strict=True):
            answer.reply.differs = (
                not (answer.reply.fault or baseline.reply.fault) and answer.written != baseline.written
            )
    for arm, log in site.logs.items():
        for index, (question, answer) in enumerate(zip(questions, answers[arm], strict=True)):
            category = site.workloads[name].at(positions[index]).prompt.category or name
            log.add(request_id(name, temperature, load, pair, index), question, answer, category)
    was_sent_again = load > 1 and any(turn.retries for turn in turns.values())
    repeated = was_sent_again or not is_fresh
    return RaceBlock(pair=pair, set=name, temperature=temperature, concurrency=load, repeated=repeated, arms=turns)


def _filters(site: Site, study: Filters, load: int, pair: int) -> Turns:
    endpoint, positions = site.endpoints[study.baseline.name], range(pair * load, (pair + 1) * load)
    # The first turn at a prompt pays for reading it, and would stall the streams beside it.
    endpoint.turn(site.questions(study.sets[0], positions, study.settings[CONTROL], 4, is_exercise=True))
    turns = {}
    for arm in random.Random(f"{load} {pair}").sample([*study.settings], len(study.settings)):
        questions = site.questions(
            study.sets[0], positions, study.settings[arm], study.max_new_tokens, is_exercise=True
        )
        turns[arm] = endpoint.turn(questions)[0]
    return Turns(pair=pair, set=study.sets[0], concurrency=load, arms=turns)


def _usual_context(run: Run) -> int:
    """The tokens before a step halfway through an answer."""
    turns = [turn for race in run.planned(Race) for block in run.blocks_of(race) for turn in block.arms.values()]
    lengths = [reply.prompt_tokens + reply.tokens / 2 for turn in turns for reply in turn.replies if not reply.fault]
    return round(median(lengths or [0]))


def _widths(site: Site, study: Widths, load: int, pair: int) -> WidthBlock:
    endpoint, workload = site.endpoints[study.baseline.name], site.workloads[study.sets[0]]
    texts = [workload.at(pair + index).prompt.whole_text() for index in range(_TEXTS_IN_A_CONTEXT)]
    stepper = endpoint.engine.stepper(endpoint.client.ask, study.method, load, texts, _usual_context(site.run))
    widths = [width for width in study.widths(load) for _ in range(max(1, _TOKENS_A_WIDTH // width))]
    times: dict[int, list[float]] = {}
    stepper.fill_cache()
    for width in random.Random(f"{load} {pair}").sample(widths, len(widths)):
        if seconds := stepper.seconds(width):
            times.setdefault(width, []).append(seconds)
    steps = {str(width): Step(width, mean(own)) for width, own in sorted(times.items())}
    return WidthBlock(pair=pair, concurrency=load, context_tokens=len(stepper.prompt), arms=steps)
