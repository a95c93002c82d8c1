"""What a replay stores: counts for each request under each setting. No token of a log is kept."""

from typing import Annotated, Any

from bench.costs import StepCosts
from bench.fields import NOT_EMPTY, Amount, Count, Record, Size
from bench.runs.records import Block, Study


class Setting(Record, kw_only=True):
    """One drafter with its settings. A report needs nothing more, so it outlives the simulator's code."""

    name: str  # as --rule takes it
    rule: str
    settings: dict[str, int]
    flags: str
    releases: Annotated[tuple[str, ...], NOT_EMPTY]
    is_default: bool
    remembers: bool

    @property
    def engine(self) -> str:
        return self.rule.partition("/")[0]


class Counts(Record, kw_only=True, omit_defaults=True):
    """An entry for each request of a block."""

    steps: list[Count]
    drafted: list[Count]
    accepted: list[Count]
    step_seconds: list[Amount] = []  # projected; empty where there is no cost for one of the drafts
    spread: Amount = 0.0  # their total at the high ends of the costs' intervals, less that at the low ends


class Requests(Block, kw_only=True):
    """Consecutive requests of one log. `pair` numbers the blocks."""

    set: str
    tokens: Annotated[list[Size], NOT_EMPTY]  # of each answer, after the first, which the prompt's own step gives
    prompt_numbers: list[Count]  # in the order of first appearance, so a repeat has an earlier number
    units: list[Count] = []  # what is drawn or left out as one. Without conversations, these are the prompt numbers
    temperatures: list[Amount | None]
    categories: list[str | None]
    runaways: list[tuple[Count, Size]] = []  # each one's place in these lists, and its number among the log's requests
    recounts: list[int] = []  # where a text came with its `usage`: our count of its tokens, less the server's
    arms: dict[str, Counts]

    def __post_init__(self) -> None:
        lists: list[list[Any]] = [self.prompt_numbers, self.units or self.tokens, self.temperatures, self.categories]
        for counts in self.arms.values():
            lists += [counts.steps, counts.drafted, counts.accepted, counts.step_seconds or counts.steps]
        if any(len(entries) != len(self.tokens) for entries in lists):
            raise ValueError("a list has not one entry for each request")
        if any(index >= len(self.tokens) for index, _ in self.runaways):
            raise ValueError("a runaway answer is not among the requests")


class Replay(Study[Requests], kw_only=True, tag="replayed"):
    """`sets` are the logs, and the last is the traffic that the others stand in for."""

    block_type, uses_the_clock = Requests, False
    name: str = "replay"
    stage: str = "replay"
    models: tuple[str, ...] = ()
    seconds: Amount = 0.0
    least_pairs: Size = 1
    most_pairs: Size = 1
    settings: Annotated[tuple[Setting, ...], NOT_EMPTY]
    prices: dict[str, StepCosts] = {}  # by engine
    for_predict: bool = False  # then that command reports it

    def allows(self, block: Requests) -> bool:
        return block.set in self.sets and list(block.arms) == [setting.name for setting in self.settings]
