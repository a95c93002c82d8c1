"""Servers take turns at the same requests, in a fresh random order for each block."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, cycle, islice, product

from bench.engines import engine_named
from bench.engines.records import Response, Round, Streamed, Traffic
from bench.engines.serving.endpoint import Endpoint
from bench.engines.structure import is_structured
from bench.experiments.server.log import SavedLog
from bench.experiments.server.memory import Memory
from bench.experiments.server.spec import CONTROL, Race, RaceBlock, RequestKind
from bench.experiments.server.workload import Entry, Workload, spares_at
from bench.runs.run import Run
from bench.runs.schedule import Task

_CONTROL_EVERY = 3  # pairs
_FAR_LAP = 10**6  # its order and seeds are no timed pair's, so its answers are draws of their own


@dataclass
class Site:
    """The live servers and the prompts of one run."""

    run: Run
    endpoints: Mapping[str, Endpoint]  # by name
    workloads: Mapping[str, Workload]
    logs: Mapping[str, SavedLog] = field(default_factory=dict)
    memories: Mapping[str, Memory] = field(default_factory=dict)  # of the servers that may remember


@dataclass(frozen=True)
class Plan:
    """One block's requests."""

    set: str
    temperature: float | None
    load: int
    pair: int
    timed: Sequence[int]  # positions in the set
    spare: Sequence[int]
    is_fresh: bool
    is_a_sample: bool = False  # the run speaks for more prompts than the set has

    def __str__(self) -> str:
        temperature = "own" if self.temperature is None else f"{self.temperature:g}"
        return f"{self.set}/{temperature}/{self.load}/{self.pair}"

    def traffic(self, study: Race, workload: Workload) -> Traffic:
        return workload.traffic(self.timed, self.spare, self.load, self.temperature, study.max_new_tokens)

    def entries(self, workload: Workload) -> list[Entry]:
        return [entry for position in self.timed for entry in workload.at(position)]

    def block(self, study: Race, workload: Workload, turns: Mapping[str, tuple[Round, list[Streamed]]]) -> RaceBlock:
        for _, answers in turns.values():
            for ours, theirs in zip(answers, turns[study.baseline.name][1], strict=True):
                ours.reply.differs = not (ours.reply.fault or theirs.reply.fault) and ours.written != theirs.written
        visits = [workload.index_at(position) for position in self.timed for _ in workload.at(position)]
        requests = zip(self.entries(workload), self.traffic(study, workload).questions, visits, strict=True)
        kinds = [
            RequestKind(
                category=entry.prompt.category,
                temperature=question.settings.get("temperature"),
                has_schema=is_structured(question.extra),
                follows=question.follows,
                shares_a_prefix=bool(question.primer),
                visit=visit if self.is_a_sample else None,
            )
            for entry, question, visit in requests
        ]
        was_sent_again = any(turn.retries and self.load > 1 for turn, _ in turns.values())
        return RaceBlock(
            pair=self.pair,
            set=self.set,
            temperature=self.temperature,
            concurrency=self.load,
            repeated=was_sent_again or not self.is_fresh,
            kinds=kinds,
            arms={arm: turn for arm, (turn, _) in turns.items()},
        )


def plans_of_a_launch(name: str, workload: Workload, visits: Mapping[int, int], pair: int) -> list[Plan]:
    """For servers that start with no memory. `visits` counts those to time at each load."""
    total, spares = sum(visits.values()), sum(map(spares_at, visits))
    positions = workload.distinct_from(pair * total, total + spares)
    timed, spare = cycle(positions), cycle(positions[total:] or positions)
    is_fresh = len(positions) >= total + bool(spares)
    return [
        Plan(
            name,
            None,
            load,
            pair,
            [*islice(timed, count)],
            [*islice(spare, spares_at(load))],
            is_fresh,
            is_a_sample=True,
        )
        for load, count in visits.items()
    ]


def _plans(study: Race, name: str, size: int, round_: int) -> Iterator[Plan]:
    """Each load has prompts of its own, so that their counts add up."""
    start, ladder = round_ * study.prompts_a_round(name), study.temperatures_of(name)
    for load in study.concurrency:
        blocks = study.blocks_at(load)
        for pair, temperature in product(range(round_ * blocks, (round_ + 1) * blocks), ladder):
            used = range(start, start + study.prompts_at(load))
            start += len(used) * (study.fresh_prompts or temperature == ladder[-1])
            timed = [own for own in used[:load] if own < size or not study.is_one_pass]
            # Those that were timed last are the furthest from being timed again.
            spare = used[load:] or [(used.start - 1 - n) % size for n in range(spares_at(load))]
            if timed:
                yield Plan(name, temperature, load, pair, timed, spare, used.stop <= size or study.is_one_pass)


def tasks(site: Site, study: Race, round_: int) -> Iterator[Task]:
    plans = [plan for name in study.sets for plan in _plans(study, name, len(site.workloads[name].visits), round_)]
    if not study.is_one_pass:
        random.Random(round_).shuffle(plans)
        if round_ == 0:  # the quick loads first, in case the time runs out
            plans.sort(key=lambda plan: plan.load)
    for plan in plans:
        yield Task((plan.set, plan.temperature, plan.load, plan.pair), partial(_race, site, study, plan))


def _order(study: Race, plan: Plan, traffic: Traffic) -> list[str]:
    has_control = plan.pair == 0 or plan.pair % _CONTROL_EVERY == 1
    arms = [arm for arm in study.servers_by_arm if arm != CONTROL or has_control]
    random.Random(str(plan)).shuffle(arms)
    baseline = study.baseline
    is_forgetful = engine_named(baseline.engine).can_skip_cache and not any(own.follows for own in traffic.questions)
    # Like each candidate, the baseline must meet a prompt that it hasn't just answered.
    if CONTROL in arms and (baseline.may_remember or not is_forgetful):
        first, second = sorted((arms.index(baseline.name), arms.index(CONTROL)))
        arms[first], arms[second] = baseline.name, CONTROL
    return arms


def _with_fresh_prompts(site: Site, study: Race, plan: Plan) -> Plan:
    """Those that no candidate has met, in this run or an earlier one, while there are enough."""
    workload, wanted = site.workloads[plan.set], len(plan.timed) + len(plan.spare)
    if not (memories := [site.memories[own.name] for own in study.candidates if own.name in site.memories]):
        return plan

    def is_unmet(position: int) -> bool:
        return not any(memory.has_met(entry.content) for memory in memories for entry in workload.at(position))

    is_unshared = not any(memory.has_other_traffic for memory in memories)
    if study.is_one_pass:
        return replace(plan, is_fresh=is_unshared and all(map(is_unmet, plan.timed)))
    if len(fresh := list(islice(filter(is_unmet, range(len(workload.visits))), wanted))) < wanted:
        return replace(plan, is_fresh=False)
    return replace(plan, timed=fresh[: len(plan.timed)], spare=fresh[len(plan.timed) :], is_fresh=is_unshared)


def _turn(site: Site, server: str, traffic: Traffic) -> tuple[Round, list[Streamed]]:
    site.endpoints[server].warm_up(traffic.load, traffic.questions)
    try:
        return site.endpoints[server].turn(traffic)
    finally:
        if server in site.memories:
            site.memories[server].add(own.content for own in chain(traffic.questions, traffic.lead, traffic.tail))


def _counted(site: Site, study: Race, plan: Plan, block: RaceBlock) -> dict[str, list[Response]]:
    """Counts need no baseline and no steady load, so they cost a fraction of a timed pair."""
    if not study.counts_more or plan.load != max(study.concurrency):
        return {}
    workload, count = site.workloads[plan.set], max(2, plan.load)
    first = _FAR_LAP * len(workload.visits) + plan.pair * count
    visits = [workload.questions(first + n, plan.temperature, study.max_new_tokens) for n in range(count)]
    drafting = [
        own.name for own in study.candidates if any(r.drafted is not None for r in block.arms[own.name].replies)
    ]
    return {name: _turn(site, name, Traffic(visits, plan.load))[0].replies for name in drafting}


def _race(site: Site, study: Race, planned: Plan) -> RaceBlock:
    plan, workload = _with_fresh_prompts(site, study, planned), site.workloads[planned.set]
    traffic = plan.traffic(study, workload)
    turns = {arm: _turn(site, study.servers_by_arm[arm].name, traffic) for arm in _order(study, plan, traffic)}
    for arm, log in site.logs.items():
        for index, sent in enumerate(zip(plan.entries(workload), traffic.questions, turns[arm][1], strict=True)):
            log.add(f"{plan}/{index}", *sent, prompt_set=plan.set)
    block = plan.block(study, workload, turns)
    block.counted = _counted(site, study, plan, block)
    return block
