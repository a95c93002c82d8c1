"""What a run of `server` plans and stores."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any

from msgspec import field
from msgspec.structs import replace

from bench.engines import engine_named
from bench.engines.filters import DEFAULTS_LABELS, FILTERS, GIVEN_SETTINGS
from bench.engines.records import Request, Response, Round, Server, WidthMethod
from bench.experiments.server.leaving_out import HOST_SAMPLER, SCHEMA, used_by
from bench.experiments.server.workload import Workload, spares_at
from bench.fields import NOT_EMPTY, Amount, Count, Record, Seconds, Size
from bench.runs.plan import Choices, Preset, Presets
from bench.runs.records import B, Block, Study

_PRESETS: Presets = {
    "comparison": {
        "quick": Preset(60, 64, sets=("chat",), temperatures=(0.0, 0.7)),
        "default": Preset(300, 256, sets=("chat",), temperatures=(0.0, 0.7, 1.0)),
        "full": Preset(1200, 256, sets=("chat",), temperatures=(0.0, 0.3, 0.7, 1.0)),
    },
    "answers": {
        "quick": Preset(25, 64, sets=("chat",), temperatures=(0.7,)),
        "default": Preset(120, 256, sets=("chat",), temperatures=(0.7,)),
        "full": Preset(480, 256, sets=("chat",), temperatures=(0.0, 0.7, 1.0)),
    },
}

CONTROL, GREEDY, WITH, WITHOUT = "control", "greedy", "with", "without"
PROMPTS_SENT = ".prompts-sent"  # a folder beside the runs, since a server outlives them
SHORT_ANSWER = 16  # tokens. Rounds are short, so that the machine drifts little between them
_MOST_SINGLES = 8
_WIDTHS = (1, 2, 3, 4, 5, 7, 9, 13, 17, 25, 33, 49, 65)  # llama-server's longest default draft is 64
_MOST_TOKENS_IN_A_STEP = 512  # llama-server splits a larger step


class RoundBlock(Block, kw_only=True):
    """Every arm answers the same requests, in a round of its own."""

    set: str
    concurrency: Size
    arms: dict[str, Round]

    def kind(self, index: int) -> "RequestKind":
        return RequestKind()


class RequestKind(Record, kw_only=True, omit_defaults=True):
    """What is stored of one request."""

    category: str | None = None
    temperature: Amount | None = None  # None where it was left to the server
    has_schema: bool = False
    follows: bool = False  # an earlier turn of its conversation, whose prompt cache it may use
    shares_a_prefix: bool = False  # with an earlier request, so that part of it may come from the cache
    # Its session's place in the set, where the set is only a sample of what the run speaks for.
    session: Count | None = field(default=None, name="visit")
    digest: str | None = None  # of its prompt and settings, by which another run's same request is found


class ComparisonBlock(RoundBlock, kw_only=True):
    temperature: Amount | None  # None for each request's own
    repeated: bool = False  # a candidate may have answered one of its prompts before
    kinds: list[RequestKind] = []
    counted: dict[str, list[Response]] = {}  # each candidate's answers to further prompts, for their draft counts
    openings: dict[str, dict[str, str]] = {}  # by server and request, a digest of how its greedy answer begins

    def kind(self, index: int) -> RequestKind:
        return self.kinds[index] if self.kinds else RequestKind(temperature=self.temperature)


class ServerStudy(Study[B], kw_only=True):
    uses_the_clock = False  # the guard against other load would take a local server for it
    models: tuple[str, ...] = ()
    sets: Annotated[tuple[str, ...], NOT_EMPTY]
    servers: Annotated[tuple[Server, ...], NOT_EMPTY]
    concurrency: Annotated[tuple[Size, ...], NOT_EMPTY]

    @property
    def baseline(self) -> Server:
        return self.servers[0]

    def _fits(self, block: RoundBlock, arms: Sequence[str]) -> bool:
        answered = [response for round_ in block.arms.values() for response in round_.replies if not response.fault]
        is_whole = len({len(round_.replies) for round_ in block.arms.values()}) == 1
        is_timed = all(r.tokens and r.first_seconds and (r.held_back or r.seconds * r.timed_tokens) for r in answered)
        is_planned = block.set in self.sets and block.concurrency in self.concurrency
        return is_planned and set(block.arms) | {CONTROL} == {*arms, CONTROL} and is_whole and is_timed


def _totals(round_: Round, server: Server) -> dict[str, Any]:
    return {
        "tokens": sum(response.tokens for response in round_.replies),
        "timed_tokens": sum(response.timed_tokens for response in round_.replies),
        "decode_seconds": sum(response.seconds for response in round_.replies),
        "faults": sum(bool(response.fault) for response in round_.replies),
        "server": server.name,
        "model": server.model,
    }


class ServerComparison(ServerStudy[ComparisonBlock], kw_only=True, tag="server"):
    """Whole answers from each server. With one server there is no control."""

    block_type = ComparisonBlock
    temperatures: Annotated[tuple[Amount, ...], NOT_EMPTY]
    fresh_prompts: bool  # each condition has prompts of its own. Otherwise a pair's temperatures share theirs
    as_logged: tuple[str, ...] = ()  # the sets whose requests keep their own temperatures
    counts_more: bool = False  # candidates also answer prompts that aren't timed
    is_one_pass: bool = False  # every request is answered once
    has_control: bool = True
    singles: Size = 1  # pairs of one request in a round, since a higher load's pair takes far longer
    max_slowdown: Amount | None = None

    @property
    def candidates(self) -> tuple[Server, ...]:
        return self.servers[1:]

    @property
    def servers_by_arm(self) -> dict[str, Server]:
        control = {CONTROL: self.baseline} if self.candidates and self.has_control else {}
        return {server.name: server for server in self.servers} | control

    def temperatures_of(self, prompt_set: str) -> Sequence[float | None]:
        return (None,) if prompt_set in self.as_logged else self.temperatures

    def blocks_at(self, load: int) -> int:
        """In one round."""
        return self.singles if load == 1 else 1

    def prompts_at(self, load: int) -> int:
        """That one block uses up. A drafter that remembers would spoil the untimed ones too."""
        return load + spares_at(load) * (self.remembers and not self.is_one_pass)

    @property
    def remembers(self) -> bool:
        return any(server.may_remember for server in self.candidates)

    def prompts_a_round(self, prompt_set: str) -> int:
        sweeps = len(self.temperatures_of(prompt_set)) if self.fresh_prompts else 1
        return sweeps * sum(self.prompts_at(load) * self.blocks_at(load) for load in self.concurrency)

    def allows(self, block: ComparisonBlock) -> bool:
        has_kinds = all(len(block.kinds) in (0, len(round_.replies)) for round_ in block.arms.values())
        is_planned = block.temperature in self.temperatures_of(block.set)
        return self._fits(block, [*self.servers_by_arm]) and has_kinds and is_planned

    def describe(self, block: ComparisonBlock, arm: str | None) -> dict[str, Any]:
        return _totals(block.arms[str(arm)], self.servers_by_arm[str(arm)])


def rounds_of(study: ServerComparison, blocks: Iterable[RoundBlock], server: Server) -> list[Round]:
    """An arm that isn't a server's name, such as a control or a filter, is the baseline's."""
    servers = study.servers_by_arm
    return [round_ for b in blocks for arm, round_ in b.arms.items() if servers.get(arm, study.baseline) is server]


class Filters(ServerStudy[RoundBlock], kw_only=True, tag="server-filters"):
    """Short answers under each sampling filter, with greedy run again as the control."""

    block_type = RoundBlock
    settings: dict[str, dict[str, float | int | bool]]  # by arm

    def __post_init__(self) -> None:
        super().__post_init__()
        if GREEDY not in self.settings or not all("temperature" in settings for settings in self.settings.values()):
            raise ValueError("the filters lack greedy, or a temperature")

    def allows(self, block: RoundBlock) -> bool:
        return self._fits(block, [*self.settings])

    def describe(self, block: RoundBlock, arm: str | None) -> dict[str, Any]:
        sampling = {"temperature": self.settings[str(arm)]["temperature"], "filters": arm}
        return _totals(block.arms[str(arm)], self.baseline) | sampling


class SettingBlock(RoundBlock, kw_only=True):
    setting: str


class Settings(ServerStudy[SettingBlock], kw_only=True, tag="server-settings"):
    """Short answers with one setting, without it, and without it again as the control.

    With no `temperatures`, each request keeps its own.
    """

    block_type = SettingBlock
    settings: Annotated[tuple[str, ...], NOT_EMPTY]

    def allows(self, block: SettingBlock) -> bool:
        return self._fits(block, [WITH, WITHOUT]) and block.setting in self.settings

    def describe(self, block: SettingBlock, arm: str | None) -> dict[str, Any]:
        return _totals(block.arms[str(arm)], self.baseline)


class Step(Record):
    width: Size
    seconds: Seconds


class WidthBlock(Block, kw_only=True):
    concurrency: Size
    context_tokens: Count
    drafting: Size | None = None  # of a step's requests, those that have the width. None for all of them
    arms: dict[str, Step]  # by width, without those that the server didn't take in one step


class Widths(ServerStudy[WidthBlock], kw_only=True, tag="server-widths"):
    """One step of llama-server, by the tokens that each request has in it."""

    block_type = WidthBlock
    method: WidthMethod

    def allows(self, block: WidthBlock) -> bool:
        return block.concurrency in self.concurrency


def widths_at(load: int) -> list[int]:
    return [width for width in _WIDTHS if width == 1 or width * load <= _MOST_TOKENS_IN_A_STEP]


def sets_of(choices: Choices) -> tuple[str, ...]:
    sets: tuple[str, ...] = _PRESETS["comparison"][choices.preset].cells(choices)["sets"]
    return sets


def _filters_for(server: Server) -> dict[str, dict[str, Any]]:
    """The engine's own defaults first, since that is how most people run it."""
    defaults = [label for engine, label in DEFAULTS_LABELS.items() if engine == server.engine]
    names = [*defaults, *(name for name in FILTERS if name not in DEFAULTS_LABELS.values())]
    return {name: FILTERS[name] for name in names if not set(FILTERS[name]) & set(server.cannot_set)}


def sampling_parts(server: Server, requests: Iterable[Request]) -> list[str]:
    """The parts of a token's time, beside the model's step, that can be timed on this server with these requests."""
    parts = [HOST_SAMPLER] if engine_named(server.engine).sampling_on(server, device=True) else []
    return parts + [setting for setting in used_by(requests) if setting == SCHEMA]


def _comparison(
    choices: Choices, cells: dict[str, Any], workloads: Mapping[str, Workload], answers_all: bool
) -> ServerComparison:
    servers = cells["servers"]
    logs = [name for name, workload in workloads.items() if any(entry.has_settings for entry in workload.entries)]
    # One server's answers are for `replay`, where a prompt's second answer would favour a drafter that remembers.
    avoids_repeats = len(servers) == 1 or any(server.may_remember for server in servers[1:])
    keeps_its_cache = not all(engine_named(server.engine).can_skip_cache for server in servers)
    study = ServerComparison(
        name="answers",
        stage="whole answers",
        fresh_prompts=avoids_repeats or answers_all or servers[0].may_remember or keeps_its_cache,
        as_logged=() if choices.temperatures else tuple(logs),
        counts_more=not (avoids_repeats or answers_all or choices.pairs),
        is_one_pass=answers_all,
        singles=1 if choices.pairs else min(max(cells["concurrency"]), _MOST_SINGLES),
        **cells,
    )
    real = [name for name in study.sets if workloads[name].facts.origin != "synthetic"]
    rounds = [len(workloads[name].sessions) / study.prompts_a_round(name) for name in real] or [0]
    if answers_all:
        return replace(study, least_pairs=(enough := max(1, math.ceil(max(rounds)))), most_pairs=enough)
    return replace(study, most_pairs=max(study.least_pairs, int(min(rounds)))) if avoids_repeats else study


def _sampling_costs(answers: ServerComparison, cells: dict[str, Any], workload: Workload) -> list[Study[Any]]:
    """A log's own settings are left out one by one. Other prompts get the common filters, against greedy."""
    requests = [workload.request(entry, None, SHORT_ANSWER, 0) for entry in workload.entries]
    settings, studies = sampling_parts(answers.baseline, requests), list[Study[Any]]()
    if answers.sets[-1] in answers.as_logged:
        settings, cells = [*dict.fromkeys([*used_by(requests), *settings])], cells | {"temperatures": ()}
    else:
        given = {str(name): value for name, value in answers.sampling.items()}
        given["temperature"] = max(answers.temperatures)
        filters = {GIVEN_SETTINGS: given} | _filters_for(answers.baseline) | {CONTROL: FILTERS[GREEDY]}
        studies.append(Filters(name="filters", stage="sampling filters", settings=filters, **cells))
    if settings:
        studies.append(Settings(name="settings", stage="settings", settings=tuple(settings), **cells))
    return studies


def for_servers(
    choices: Choices,
    servers: Sequence[Server],
    concurrency: Sequence[int],
    workloads: Mapping[str, Workload],
    widths: WidthMethod | None = None,
    answers_all: bool = False,
    max_slowdown: float | None = None,
) -> list[Study[Any]]:
    is_alone = len(servers) == 1
    cells = _PRESETS["answers" if is_alone else "comparison"][choices.preset].cells(choices)
    cells |= {"servers": tuple(servers), "concurrency": tuple(concurrency)}
    answers = _comparison(choices, cells | {"max_slowdown": max_slowdown}, workloads, answers_all)
    if not is_alone:
        return [answers] if answers_all else choices.fit([answers])
    cells |= {"sets": cells["sets"][-1:], "max_new_tokens": SHORT_ANSWER}
    costs = _sampling_costs(answers, cells, workloads[answers.sets[-1]])
    if widths and (loads := tuple(load for load in concurrency if load <= (servers[0].slots or 1))):
        cells |= {"concurrency": loads, "seconds": cells["seconds"] / 2, "temperatures": (0.0,), "sampling": {}}
        costs.append(Widths(name="widths", stage="steps by width", method=widths, **cells))
    return [answers, *choices.fit(costs)] if answers_all else choices.fit([answers, *costs])
