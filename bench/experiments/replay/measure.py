"""Replay a log under each drafter, in the log's order."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np

import decoder
from bench.costs import StepCosts
from bench.engines.drafting.simulator import DrafterSimulator, Drafting, Steps
from bench.experiments.replay.checkpoint import Checkpoint
from bench.experiments.replay.encoding import Unreplayable
from bench.experiments.replay.log import Answerer, Logged, Progress, TokenLog
from bench.experiments.replay.spec import Counts, Replay, Requests, Setting
from bench.lab.lab import seed_of
from bench.prompts.prompt import Answer, Prompt
from bench.runs.plan import WHOLE_ANSWER

_BLOCK_REQUESTS = 500


def _setting(drafter: DrafterSimulator) -> Setting:
    return Setting(
        name=str(drafter),
        rule=drafter.name,
        settings=drafter.settings,
        flags=drafter.flags,
        releases=drafter.releases,
        is_default=drafter == type(drafter)(),
        remembers=drafter.remembers,
    )


def plan_replay(
    drafters: Sequence[DrafterSimulator], costs: dict[str, StepCosts], logs: Sequence[TokenLog], **fields: Any
) -> Replay:
    return Replay(settings=tuple(map(_setting, drafters)), prices=costs, sets=tuple(log.name for log in logs), **fields)


def _counts(steps: Sequence[Steps], costs: StepCosts | None) -> Counts:
    by_draft = np.array([request.by_draft for request in steps])
    lengths = np.arange(by_draft.shape[1])
    counts = Counts(
        steps=by_draft.sum(axis=1).tolist(),
        drafted=(by_draft @ lengths).tolist(),
        accepted=[request.accepted for request in steps],
    )
    if costs and not by_draft[:, len(seconds := costs.by_draft()) :].any():
        priced = min(len(lengths), len(seconds))
        counts.step_seconds = (by_draft[:, :priced] @ seconds[:priced]).tolist()
        counts.spread = float(
            by_draft[:, :priced].sum(axis=0) @ (costs.by_draft("high") - costs.by_draft("low"))[:priced]
        )
    return counts


@dataclass
class _State:
    logs: list[Progress]
    at: int = 0  # the log in hand
    blocks: int = 0  # of it, that are done
    servers: list[Drafting] = field(default_factory=list)


def _block(
    log: TokenLog, number: int, rows: list[Any], drafters: Sequence[DrafterSimulator], costs: Mapping[str, StepCosts]
) -> Requests:
    tokens, prompt_numbers, units, temperatures, categories, runaways, recounts, steps = map(
        list, zip(*rows, strict=True)
    )
    by_drafter = zip(drafters, zip(*steps, strict=True), strict=True)
    return Requests(
        id=f"['replay', {log.name!r}, {number}]",
        study="replay",
        pair=number,
        set=log.name,
        tokens=tokens,
        prompt_numbers=prompt_numbers,
        units=[] if units == prompt_numbers else units,
        temperatures=temperatures,
        categories=categories,
        runaways=[(index, record) for index, record in enumerate(runaways) if record],
        recounts=[recount for recount in recounts if recount is not None],
        arms={str(drafter): _counts(taken, costs.get(drafter.engine)) for drafter, taken in by_drafter},
    )


def replayed(
    logs: Sequence[TokenLog],
    drafters: Sequence[DrafterSimulator],
    costs: Mapping[str, StepCosts],
    checkpoint: Checkpoint | None = None,
) -> Iterator[Requests]:
    """Each drafter meets each log as a freshly started server would. Store a block before asking for the next."""
    state: _State = (checkpoint and checkpoint.load()) or _State([log.progress for log in logs])

    def served(logged: Logged) -> tuple[Any, ...]:
        request, *facts = logged
        return len(request.places) - 1, *facts, [server(request) for server in state.servers]

    for log, progress in zip(logs, state.logs, strict=True):
        log.progress = progress
    for log in logs[state.at :]:
        state.servers = state.servers or [drafter.start_at(costs.get(drafter.engine)) for drafter in drafters]
        requests, started = iter(log), time.perf_counter()
        while rows := [served(logged) for logged in islice(requests, _BLOCK_REQUESTS)]:
            block = _block(log, state.blocks, rows, drafters, costs)
            block.wall_seconds, state.blocks = round(time.perf_counter() - started, 3), state.blocks + 1
            yield block
            if checkpoint:
                checkpoint.save_if_due(state)
            started = time.perf_counter()
        state.at, state.blocks, state.servers = state.at + 1, 0, []


def answerer(model: decoder.Model, defaults: Mapping[str, Any], given: Mapping[str, Any], most: int | None) -> Answerer:
    """The user's flags come first, then the request's own settings, then `defaults`."""

    def answered(prompt: Prompt, ids: list[int], number: int) -> Prompt:
        settings = {**defaults, **prompt.sampling, **given, "seed": seed_of(number)}
        limit = most or prompt.max_tokens or WHOLE_ANSWER
        try:
            output = decoder.generate(model, ids, decoder.Sampling(**settings), limit)
        except ValueError as error:
            raise Unreplayable(str(error)) from error
        if len(output.tokens) == len(ids):
            raise Unreplayable("a prompt that fills the context, or ends with an end token")
        return replace(prompt, sampling=settings, max_tokens=limit, answer=Answer(token_ids=output.tokens[len(ids) :]))

    return answered
