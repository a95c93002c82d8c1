"""What a tuning run stores. A command's words are stored as the `Redactor` leaves them."""

import math
import shlex
from typing import Annotated, Literal

from msgspec import field

from bench.costs import StepCosts
from bench.engines.launching import Flags
from bench.engines.records import Server
from bench.experiments.server.spec import ComparisonBlock, SettingBlock
from bench.fields import NOT_EMPTY, Amount, Count, Record, Size
from bench.runs.records import Block, Study
from bench.sampler_check.served.verdict import SamplingCheck
from bench.stats.bootstrap import Estimate

Origin = Literal["levers", "your command", "--try", "draft model", "replay"]
# An "untimed" lever is kept too. There was no time to try it alone, so only the whole command is timed.
LeverOutcome = Literal["kept", "untimed", "no gain", "set by your command", "not in this build", "failed"]
AS_CONFIGURED = "(as configured)"  # stands for the flags of a drafter that a configuration file sets


def name_of(flags: Flags) -> str:
    """Of the arm that adds these flags to the baseline."""
    return shlex.join(flags) or "no speculation"


class Launch(Record, kw_only=True):
    flags: Flags  # none for the baseline
    seconds: Amount = 0.0  # until it was healthy
    server: Server | None = None
    gpus: list[str] | None = None  # the cards on which it took memory. None where no driver could say
    failure: str | None = None  # follows "It" in a sentence
    is_at_fault: bool = True  # for that failure. Otherwise our own flags or requests may be, and it is untested
    refuses: list[str] = []  # of the settings that the log's requests use


class LeverTrial(Record, kw_only=True):
    flags: Flags
    outcome: LeverOutcome
    added_to: Flags = ()  # the levers that were on in both arms of its comparison

    @property
    def arm(self) -> Flags:
        return *self.added_to, *self.flags


class Projected(Record):
    """A drafter's speed-up at one load, over the levers alone."""

    load: Size
    value: Amount
    low: Amount | None
    high: Amount | None
    drafted: Amount | None = None  # tokens, for each token that is written

    @classmethod
    def of(cls, load: int, speedup: Estimate, drafted: float | None = None) -> "Projected":
        low, high = (speedup.low, speedup.high) if speedup.is_bounded else (None, None)
        return cls(load, speedup.value, low, high, drafted)

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.value, -math.inf if self.low is None else self.low, self.high or math.inf)


class Candidate(Record, kw_only=True):
    flags: Flags  # all that it adds to the baseline, with the levers first
    origin: Origin
    projected: list[Projected] = []
    is_timed: bool = False  # whatever its projection says


class Search(Record, kw_only=True):
    """What was learnt from the half of the log that the choice is made on."""

    answers: Count = 0
    settings: Count = 0  # of n-gram drafters, that were replayed
    candidates: list[Candidate] = []
    session_seconds: list[Amount] = field(default=[], name="visit_seconds")  # a launch's, for each that it times
    token_parts: list[SettingBlock] | None = None  # None in a run from before they were timed
    lever_trials: list[LeverTrial] = []
    lever_blocks: list[ComparisonBlock] = []
    step_costs: list[StepCosts] = []  # that n-gram drafters were projected with, at each load
    skipped_token_parts: bool = False  # for lack of time
    skipped_drafters: bool = False
    switching_off: Flags = ()  # what the baseline needs, where a configuration file sets a drafter
    files: list[str] = []  # a hash of each that the command names, but for those that the server writes

    @property
    def kept_trials(self) -> list[LeverTrial]:
        return [trial for trial in self.lever_trials if trial.outcome in ("kept", "untimed")]

    @property
    def levers(self) -> Flags:
        """The flags that every candidate is built on."""
        return tuple(word for trial in self.kept_trials for word in trial.flags)


class Stage(Block, kw_only=True):
    """The search, one round of timing with a launch for each arm, or a check of one candidate's sampling."""

    launches: list[Launch]
    search: Search | None = None
    blocks: list[ComparisonBlock] = field(default=[], name="races")  # a round's, one for each load
    checked: Flags = ()
    check: SamplingCheck | None = None
    check_load: Size = 1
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
