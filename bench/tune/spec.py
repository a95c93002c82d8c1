"""What a tuning run stores. A command's words are stored as the `Redactor` leaves them."""

from typing import Annotated, Literal

from bench.engines.launching import Flags
from bench.engines.records import Server
from bench.experiments.server.spec import ComparisonBlock
from bench.fields import NOT_EMPTY, Amount, Count, Record, Size
from bench.runs.records import Block, Study
from bench.sampler_check.served.verdict import SamplingCheck
from bench.stats.bootstrap import Estimate

Origin = Literal["replay", "draft model", "your command", "--try"]
AS_CONFIGURED: Flags = ("(as configured)",)  # stands for the flags of a drafter that a configuration file sets


class Launch(Record, kw_only=True):
    flags: Flags  # none for the baseline
    seconds: Amount = 0.0  # until it was healthy
    server: Server | None = None
    failure: str | None = None  # follows "It"
    is_at_fault: bool = True  # for that failure. Otherwise our own flags or requests may be, and it is untested
    refuses: list[str] = []  # of the things that the log's requests use


class Projected(Record):
    load: Size
    value: Amount
    low: Amount | None
    high: Amount | None

    @classmethod
    def of(cls, load: int, speedup: Estimate) -> "Projected":
        return cls(load, speedup.value, *((speedup.low, speedup.high) if speedup.is_bounded else (None, None)))

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.value, float("-inf") if self.low is None else self.low, self.high or float("inf"))


class Candidate(Record, kw_only=True):
    flags: Flags
    origin: Origin
    projected: list[Projected] = []  # at each load
    is_timed: bool = False


class Search(Record, kw_only=True):
    """What was learnt from the half of the log that the choice was made on."""

    answers: Count
    settings: Count  # that were replayed
    candidates: list[Candidate]
    visit_seconds: list[Amount]  # of the baseline's time for one visit, at each load
    switching_off: Flags = ()  # what the baseline needs, where a configuration file sets a drafter
    files: list[str] = []  # a hash of each that the command names, but for those that the server writes


class Stage(Block, kw_only=True):
    """The search, one round of timing with a launch for each arm, or a check of one candidate's sampling."""

    launches: list[Launch]
    search: Search | None = None
    races: list[ComparisonBlock] = []
    checked: Flags = ()
    check: SamplingCheck | None = None
    least_seconds: Amount | None = None  # that a verdict would have needed, where --minutes gave less


class Tuning(Study[Stage], kw_only=True, tag="tune"):
    block_type, uses_the_clock = Stage, False
    name: str = "tune"
    stage: str = "tune"
    models: tuple[str, ...] = ()
    sets: Annotated[tuple[str, ...], NOT_EMPTY]
    command: Annotated[Flags, NOT_EMPTY]  # as it was given
    tries: tuple[Flags, ...]
    identity: str = ""  # a hash of the command and the candidates, with all that is hidden of them
    concurrency: Annotated[tuple[Size, ...], NOT_EMPTY]
