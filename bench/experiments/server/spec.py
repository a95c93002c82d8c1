from collections.abc import Sequence
from typing import Annotated, Any

from msgspec.structs import replace

from bench.engines.filters import DEFAULTS_LABELS, FILTERS, GIVEN_SETTINGS
from bench.engines.records import Server, Turn, WidthMethod
from bench.fields import NOT_EMPTY, Amount, Count, Record, Seconds, Size
from bench.runs.plan import Choices, Preset, Presets
from bench.runs.records import B, Block, Study

_PRESETS: Presets = {
    "race": {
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

CONTROL, GREEDY = "control", "greedy"
PROMPTS_SENT = ".prompts-sent"  # a folder beside the runs, since a server outlives them
_FILTER_TOKENS = 16  # short turns, so that the machine drifts little between them
_WIDTHS = (1, 2, 3, 4, 5, 7, 9, 13, 17, 25, 33, 49, 65)  # llama-server's longest default draft is 64
_MOST_TOKENS_IN_A_STEP = 512  # llama-server splits a larger step


class Turns(Block, kw_only=True):
    set: str
    concurrency: Size
    arms: dict[str, Turn]


class RaceBlock(Turns, kw_only=True):
    temperature: Amount
    repeated: bool = False  # a candidate may have answered one of its prompts before


class ServerStudy(Study[B], kw_only=True):
    uses_the_clock = False  # the guard against other load would take a local server for it
    models: tuple[str, ...] = ()
    sets: Annotated[tuple[str, ...], NOT_EMPTY]
    servers: Annotated[tuple[Server, ...], NOT_EMPTY]
    concurrency: Annotated[tuple[Size, ...], NOT_EMPTY]

    @property
    def baseline(self) -> Server:
        return self.servers[0]

    def _fits(self, block: Turns, arms: Sequence[str]) -> bool:
        replies = [reply for turn in block.arms.values() for reply in turn.replies if not reply.fault]
        is_whole = all(len(turn.replies) == block.concurrency for turn in block.arms.values())
        is_timed = all(r.tokens and r.first_seconds and (r.held_back or r.seconds * r.timed_tokens) for r in replies)
        is_planned = block.set in self.sets and block.concurrency in self.concurrency
        return is_planned and set(block.arms) == set(arms) and is_whole and is_timed


def _totals(turn: Turn, server: Server) -> dict[str, Any]:
    summed = {name: sum(getattr(reply, name) for reply in turn.replies) for name in ("tokens", "timed_tokens")}
    faults, seconds = sum(bool(reply.fault) for reply in turn.replies), sum(reply.seconds for reply in turn.replies)
    return summed | {"decode_seconds": seconds, "faults": faults, "server": server.name, "model": server.model}


class Race(ServerStudy[RaceBlock], kw_only=True, tag="server"):
    """Whole answers from each server. With one server there is no control."""

    block_type = RaceBlock
    temperatures: Annotated[tuple[Amount, ...], NOT_EMPTY]
    fresh_prompts: bool  # each cell has prompts of its own. Otherwise a pair's cells share theirs

    @property
    def candidates(self) -> tuple[Server, ...]:
        return self.servers[1:]

    @property
    def servers_by_arm(self) -> dict[str, Server]:
        return {server.name: server for server in self.servers} | ({CONTROL: self.baseline} if self.candidates else {})

    @property
    def prompts_a_round(self) -> int:
        return len(self.temperatures) * sum(self.concurrency) if self.fresh_prompts else max(self.concurrency)

    def allows(self, block: RaceBlock) -> bool:
        return self._fits(block, [*self.servers_by_arm]) and block.temperature in self.temperatures

    def describe(self, block: RaceBlock, arm: str | None) -> dict[str, Any]:
        return _totals(block.arms[str(arm)], self.servers_by_arm[str(arm)])


class Filters(ServerStudy[Turns], kw_only=True, tag="server-filters"):
    """Short answers under each sampling filter, with greedy run again as the control."""

    block_type = Turns
    settings: dict[str, dict[str, float | int | bool]]  # by arm

    def __post_init__(self) -> None:
        super().__post_init__()
        if GREEDY not in self.settings or not all("temperature" in own for own in self.settings.values()):
            raise ValueError("the filters lack greedy, or a temperature")

    def allows(self, block: Turns) -> bool:
        return self._fits(block, [*self.settings])

    def describe(self, block: Turns, arm: str | None) -> dict[str, Any]:
        own = {"temperature": self.settings[str(arm)]["temperature"], "filters": arm}
        return _totals(block.arms[str(arm)], self.baseline) | own


class Step(Record):
    width: Size
    seconds: Seconds


class WidthBlock(Block, kw_only=True):
    concurrency: Size
    context_tokens: Count
    arms: dict[str, Step]  # by width, without those that the server didn't take in one step


class Widths(ServerStudy[WidthBlock], kw_only=True, tag="server-widths"):
    """One step of llama-server, by the tokens that each request has in it."""

    block_type = WidthBlock
    method: WidthMethod

    def widths(self, concurrency: int) -> list[int]:
        return [width for width in _WIDTHS if width == 1 or width * concurrency <= _MOST_TOKENS_IN_A_STEP]

    def allows(self, block: WidthBlock) -> bool:
        return block.concurrency in self.concurrency


def sets_of(request: Choices) -> tuple[str, ...]:
    sets: tuple[str, ...] = _PRESETS["race"][request.preset].cells(request)["sets"]
    return sets


def _filters_for(server: Server) -> dict[str, dict[str, Any]]:
    """The engine's own defaults first, since that is how most people run it."""
    defaults = [label for engine, label in DEFAULTS_LABELS.items() if engine == server.engine]
    names = [*defaults, *(name for name in FILTERS if name not in DEFAULTS_LABELS.values())]
    return {name: FILTERS[name] for name in names if not set(FILTERS[name]) & set(server.cannot_set)}


def for_servers(
    request: Choices, servers: Sequence[Server], concurrency: Sequence[int], prompts: int, widths: WidthMethod | None
) -> list[Study[Any]]:
    """`prompts` is the size of the smallest set that isn't synthetic."""
    is_alone = len(servers) == 1
    cells = _PRESETS["answers" if is_alone else "race"][request.preset].cells(request)
    cells |= {"servers": tuple(servers), "concurrency": tuple(concurrency)}
    # One server's answers are for `replay`, where a prompt's second answer would flatter a drafter that remembers.
    fresh = is_alone or any(server.may_remember for server in servers)
    race = Race(name="answers", stage="whole answers", fresh_prompts=fresh, **cells)
    if is_alone or any(server.may_remember for server in servers[1:]):
        race = replace(race, most_pairs=max(race.least_pairs, prompts // race.prompts_a_round))
    if not is_alone:
        return request.fit([race])
    cells |= {"sets": cells["sets"][-1:], "max_new_tokens": _FILTER_TOKENS}
    given = request.sampling | {"temperature": max(race.temperatures)}
    settings = {GIVEN_SETTINGS: given} | _filters_for(servers[0]) | {CONTROL: FILTERS[GREEDY]}
    studies: list[Study[Any]] = [race, Filters(name="filters", stage="sampling filters", settings=settings, **cells)]
    if widths and (loads := tuple(load for load in concurrency if load <= (servers[0].slots or 1))):
        cells |= {"concurrency": loads, "seconds": cells["seconds"] / 2, "temperatures": (0.0,), "sampling": {}}
        studies.append(Widths(name="widths", stage="steps by width", method=widths, **cells))
    return request.fit(studies)
