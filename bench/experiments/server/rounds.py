"""Whole answers. Each server answers a block's requests in a round of its own, in a fresh random order."""

import hashlib
import hmac
import json
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, cycle, islice, product

from bench.engines import engine_named
from bench.engines.records import Request, Response, Round, Streamed, Traffic
from bench.engines.serving.endpoint import Endpoint
from bench.engines.structure import is_structured
from bench.experiments.server.leaving_out import without_host_only_fields
from bench.experiments.server.log import SavedLog
from bench.experiments.server.memory import Memory
from bench.experiments.server.spec import CONTROL, SHORT_ANSWER, ComparisonBlock, RequestKind, ServerComparison
from bench.experiments.server.workload import Entry, Workload, digest, spares_at
from bench.runs.run import Run
from bench.runs.schedule import Task

_CONTROL_EVERY = 3  # pairs
_FAR_LAP = 10**6  # its order and seeds are no timed pair's, so its answers are draws of their own
_OPENING_CHARACTERS, _MOST_OPENINGS = 32, 16


def _request_digest(request: Request) -> str:
    return digest([request.content, request.settings, request.extra, request.max_tokens])


def _answer_digest(request: Request, text: str) -> str:
    """An HMAC keyed by the prompt, which is not stored, so that even a short answer can't be guessed from it."""
    key = json.dumps(request.content, sort_keys=True).encode()
    return hmac.new(key, text.encode(errors="replace"), hashlib.sha256).hexdigest()[:8]


def _greedy_answers(requests: Sequence[Request], answers: Sequence[Streamed]) -> list[tuple[Request, Streamed]]:
    both = zip(requests, answers, strict=True)
    return [
        (sent, answer) for sent, answer in both if sent.settings.get("temperature") == 0 and not answer.response.fault
    ]


def _openings(requests: Sequence[Request], answers: Sequence[Streamed]) -> dict[str, str]:
    """A grammar would make any model's answer begin alike."""
    return {
        _request_digest(request): _answer_digest(request, answer.written.lstrip()[:_OPENING_CHARACTERS])
        for request, answer in _greedy_answers(requests, answers)
        if not is_structured(request.extra)
    }


@dataclass
class LiveServers:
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

    def traffic(self, study: ServerComparison, workload: Workload) -> Traffic:
        return workload.traffic(self.timed, self.spare, self.load, self.temperature, study.max_new_tokens)

    def entries(self, workload: Workload) -> list[Entry]:
        return [entry for position in self.timed for entry in workload.at(position)]

    def block(
        self, study: ServerComparison, workload: Workload, rounds: Mapping[str, tuple[Round, list[Streamed]]]
    ) -> ComparisonBlock:
        requests = self.traffic(study, workload).requests
        for _, answers in rounds.values():
            for request, answer in _greedy_answers(requests, answers):
                answer.response.digest = _answer_digest(request, answer.written)
            for ours, theirs in zip(answers, rounds[study.baseline.name][1], strict=True):
                ours.response.differs = (
                    not (ours.response.fault or theirs.response.fault) and ours.written != theirs.written
                )
        sessions = [workload.index_at(position) for position in self.timed for _ in workload.at(position)]
        kinds = [
            RequestKind(
                category=entry.prompt.category,
                temperature=request.settings.get("temperature"),
                has_schema=is_structured(request.extra),
                follows=request.follows,
                shares_a_prefix=bool(request.primer),
                session=session if self.is_a_sample else None,
                digest=_request_digest(request),
            )
            for entry, request, session in zip(self.entries(workload), requests, sessions, strict=True)
        ]
        was_sent_again = any(round_.retries and self.load > 1 for round_, _ in rounds.values())
        return ComparisonBlock(
            pair=self.pair,
            set=self.set,
            temperature=self.temperature,
            concurrency=self.load,
            repeated=was_sent_again or not self.is_fresh,
            kinds=kinds,
            arms={arm: round_ for arm, (round_, _) in rounds.items()},
            openings={arm: _openings(requests, answers) for arm, (_, answers) in rounds.items() if arm != CONTROL},
        )


def plans_of_a_launch(name: str, workload: Workload, sessions: Mapping[int, int], pair: int) -> list[Plan]:
    """For servers that start with no memory. `sessions` counts those to time at each load."""
    total, spares = sum(sessions.values()), sum(map(spares_at, sessions))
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
        for load, count in sessions.items()
    ]


def _plans(study: ServerComparison, name: str, size: int, round_: int) -> Iterator[Plan]:
    """Each load has prompts of its own, so that their counts add up."""
    start, temperatures = round_ * study.prompts_a_round(name), study.temperatures_of(name)
    for load in study.concurrency:
        blocks = study.blocks_at(load)
        for pair, temperature in product(range(round_ * blocks, (round_ + 1) * blocks), temperatures):
            used = range(start, start + study.prompts_at(load))
            if study.fresh_prompts or temperature == temperatures[-1]:  # otherwise a pair's temperatures share them
                start += len(used)
            timed = [position for position in used[:load] if position < size or not study.is_one_pass]
            # Those that were timed last are the furthest from being timed again.
            spare = used[load:] or [(used.start - 1 - n) % size for n in range(spares_at(load))]
            if timed:
                yield Plan(name, temperature, load, pair, timed, spare, used.stop <= size or study.is_one_pass)


def tasks(live: LiveServers, study: ServerComparison, round_: int) -> Iterator[Task]:
    plans = [plan for name in study.sets for plan in _plans(study, name, len(live.workloads[name].sessions), round_)]
    if not study.is_one_pass:
        random.Random(round_).shuffle(plans)
        if round_ == 0:  # the quick loads first, in case the time runs out
            plans.sort(key=lambda plan: plan.load)
    for plan in plans:
        yield Task((plan.set, plan.temperature, plan.load, plan.pair), partial(_measure_block, live, study, plan))


def _order(study: ServerComparison, plan: Plan, traffic: Traffic) -> list[str]:
    has_control = plan.pair == 0 or plan.pair % _CONTROL_EVERY == 1
    arms = [arm for arm in study.servers_by_arm if arm != CONTROL or has_control]
    random.Random(str(plan)).shuffle(arms)
    baseline = study.baseline
    has_follow_ups = any(request.follows for request in traffic.requests)
    is_forgetful = engine_named(baseline.engine).can_skip_cache and not has_follow_ups
    # Like each candidate, the baseline must meet a prompt that it hasn't just answered.
    if CONTROL in arms and (baseline.may_remember or not is_forgetful):
        first, second = sorted((arms.index(baseline.name), arms.index(CONTROL)))
        arms[first], arms[second] = baseline.name, CONTROL
    return arms


def _with_fresh_prompts(live: LiveServers, study: ServerComparison, plan: Plan) -> Plan:
    """Those that no candidate has met, in this run or an earlier one, while there are enough."""
    workload, wanted = live.workloads[plan.set], len(plan.timed) + len(plan.spare)
    if not (memories := [live.memories[s.name] for s in study.candidates if s.name in live.memories]):
        return plan

    def is_unmet(position: int) -> bool:
        return not any(memory.has_met(entry.content) for memory in memories for entry in workload.at(position))

    is_unshared = not any(memory.has_other_traffic for memory in memories)
    if study.is_one_pass:
        return replace(plan, is_fresh=is_unshared and all(map(is_unmet, plan.timed)))
    if len(fresh := list(islice(filter(is_unmet, range(len(workload.sessions))), wanted))) < wanted:
        return replace(plan, is_fresh=False)
    return replace(plan, timed=fresh[: len(plan.timed)], spare=fresh[len(plan.timed) :], is_fresh=is_unshared)


def _round(live: LiveServers, server: str, traffic: Traffic) -> tuple[Round, list[Streamed]]:
    live.endpoints[server].warm_up(traffic.load, traffic.requests)
    try:
        return live.endpoints[server].run_round(traffic)
    finally:
        if server in live.memories:
            sent = chain(traffic.requests, traffic.lead, traffic.tail)
            live.memories[server].add(request.content for request in sent)


def _counted(
    live: LiveServers, study: ServerComparison, plan: Plan, block: ComparisonBlock
) -> dict[str, list[Response]]:
    """Counts need no baseline and no steady load, so they cost a fraction of a timed pair."""
    if not study.counts_more or plan.load != max(study.concurrency):
        return {}
    workload, count = live.workloads[plan.set], max(2, plan.load)
    first = _FAR_LAP * len(workload.sessions) + plan.pair * count
    sessions = [workload.requests(first + n, plan.temperature, study.max_new_tokens) for n in range(count)]
    drafting = [
        server.name
        for server in study.candidates
        if any(r.drafted is not None for r in block.arms[server.name].replies)
    ]
    return {name: _round(live, name, Traffic(sessions, plan.load))[0].replies for name in drafting}


def _further_openings(
    live: LiveServers, study: ServerComparison, plan: Plan, traffic: Traffic
) -> dict[str, dict[str, str]]:
    """Sampled answers can't be compared, so the first few prompts are answered again, briefly and greedily.

    A gate needs that, and so does one server alone, whose run may be compared with a later one.
    """
    is_needed = study.max_slowdown is not None or not study.candidates
    is_its_place = (plan.load, plan.temperature) == (min(study.concurrency), study.temperatures_of(plan.set)[-1])
    if not (is_needed and is_its_place and plan.pair * plan.load < _MOST_OPENINGS):
        return {}
    requests = [
        replace(plain, settings={**plain.settings, "temperature": 0.0}, max_tokens=SHORT_ANSWER, is_exercise=True)
        for plain in map(without_host_only_fields, traffic.requests[:_MOST_OPENINGS])
    ]
    short = replace(Traffic.together(requests), load=min(plan.load, len(requests)))
    return {server.name: _openings(requests, _round(live, server.name, short)[1]) for server in study.servers}


def _measure_block(live: LiveServers, study: ServerComparison, planned: Plan) -> ComparisonBlock:
    plan, workload = _with_fresh_prompts(live, study, planned), live.workloads[planned.set]
    traffic = plan.traffic(study, workload)
    rounds = {arm: _round(live, study.servers_by_arm[arm].name, traffic) for arm in _order(study, plan, traffic)}
    for arm, log in live.logs.items():
        for index, sent in enumerate(zip(plan.entries(workload), traffic.requests, rounds[arm][1], strict=True)):
            log.add(f"{plan}/{index}", *sent, prompt_set=plan.set)
    block = plan.block(study, workload, rounds)
    block.counted = _counted(live, study, plan, block)
    for name, openings in _further_openings(live, study, plan, traffic).items():
        block.openings[name] |= openings
    return block
