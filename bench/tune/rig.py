"""The user's command, started once at a time with one candidate's flags."""

import shlex
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from bench.engines import engine_named
from bench.engines.base import Engine
from bench.engines.launching import Flags, split_off
from bench.engines.records import Round, Streamed, Traffic
from bench.engines.serving.client import Client, Unusable
from bench.engines.serving.command import closed_script_file, with_flags
from bench.engines.serving.endpoint import Endpoint, connect, listed_models
from bench.engines.serving.launcher import START_SECONDS, NotStarted, Started, last_lines, serving
from bench.errors import InputError
from bench.experiments.server.leaving_out import used_by, uses, with_only
from bench.experiments.server.workload import Workload
from bench.printable import note
from bench.render import words
from bench.runs.deadline import Deadline
from bench.tune.redaction import restored
from bench.tune.spec import AS_CONFIGURED, Launch

_SLOW_START_SECONDS = 20  # then launches are few, and long
_SLOWER_START = 5  # a candidate may load a second model, or compile


class Failed(Exception):
    """A candidate did, and the rest go on."""

    def __init__(self, output: str = "") -> None:
        self.output = output


def name_of(flags: Flags) -> str:
    return shlex.join(flags) or "no speculation"


def steady_turn(endpoint: Endpoint, traffic: Traffic) -> tuple[Round, list[Streamed]]:
    endpoint.warm_up(traffic.load, traffic.requests)
    turn, answers = endpoint.run_round(traffic)
    if hung := next((own for own in answers if own.response.fault == "stall"), None):
        raise Unusable(endpoint.explain(hung))
    return turn, answers


def command_for(plain: Flags, flags: Flags, switching_off: Flags) -> Flags:
    """One arm's, both to launch and to deploy. `plain` is the user's command without its speculation flags."""
    if flags == AS_CONFIGURED:
        return plain
    return with_flags(plain, flags if split_off(flags)[1] else (*switching_off, *flags))


@dataclass
class Rig:
    command: Flags  # with no speculation flags
    originals: Mapping[str, str]  # of the words that are stored as stand-ins
    workload: Workload
    key: str
    model: str | None
    timeout_seconds: float
    deadline: Deadline
    engine: Engine = field(default_factory=Engine)
    switching_off: Flags = ()
    baseline: Launch | None = None  # its first
    _launches: list[Launch] = field(default_factory=list)
    _takes_counting: bool | None = None  # the flags for it, which older releases lack
    _probed: set[Flags] = field(default_factory=set)

    @property
    def start_seconds(self) -> float:
        return self.baseline.seconds if self.baseline else 0.0

    @property
    def starts_slowly(self) -> bool:
        return self.start_seconds > _SLOW_START_SECONDS

    @property
    def latest(self) -> Launch:
        return self._launches[-1]

    def learn(self, baseline: Launch) -> None:
        self.baseline, self.engine = baseline, engine_named(baseline.server.engine if baseline.server else "")

    def take_launches(self) -> list[Launch]:
        launches, self._launches = self._launches, []
        return launches

    def _fail(self, how: str, output: str, is_at_fault: bool) -> Exception:
        """What it printed goes to the terminal alone."""
        launch = self.latest
        launch.failure, launch.is_at_fault = f"{how}.", is_at_fault
        note(f"With {name_of(launch.flags)}, the server {how}.{' Its last lines:' * bool(output)}")
        for line in last_lines(output).splitlines():
            note(f"    {line}")
        if launch.flags or (self.switching_off and not self.baseline):
            return Failed(output)
        return InputError(f"the command {how}, without its speculation flags. Its last lines are above")

    def _start(self, flags: Flags, stack: ExitStack) -> Started:
        command = command_for(self.command, restored(flags, self.originals), self.switching_off)
        patience = max(self.timeout_seconds, _SLOWER_START * self.start_seconds) if self.baseline else START_SECONDS
        drafts = flags == AS_CONFIGURED or split_off(flags)[1]
        counting = self.engine.launching.counting if drafts and self._takes_counting is not False else ()

        def start(more: Sequence[str]) -> Started:
            begun = time.monotonic()
            started = stack.enter_context(serving(with_flags(command, more), self.key, patience, self.deadline))
            self.latest.seconds = time.monotonic() - begun
            self._takes_counting = bool(more) if counting else self._takes_counting
            return started

        try:
            return start(counting)
        except NotStarted as error:
            if not (counting and error.has_ended and self._takes_counting is None):
                raise
        return start(())

    def _connect(self, started: Started, flags: Flags) -> Endpoint:
        client = Client(started.address, self.timeout_seconds, self.deadline)
        if not self.model and len(listed := listed_models(client)) > 1:
            self.model = listed[0]["id"]
            note(f"It lists {len(listed)} models. Requests go to {self.model}, unless --model names another")
        endpoint = connect(client, name_of(flags), self.model, self.workload.facts.chat)
        self.latest.server, endpoint.output = endpoint.server, started.output()
        return endpoint

    def _refused_by(self, endpoint: Endpoint) -> Iterator[str]:
        """Each thing that the log uses is tried once, since a rare one may be in no request that is timed."""
        questions = [self.workload.request(entry, None, 2, 0) for entry in self.workload.entries]
        for thing in used_by(questions):
            if endpoint.refuses(with_only(next(one for one in questions if uses(one, thing)), thing)):
                yield thing

    def _vet(self, endpoint: Endpoint, flags: Flags) -> None:
        """The server is asked what it does, since the flags that it was given don't settle that."""
        asks_for_a_drafter = split_off(flags)[1] and "none" not in " ".join(flags).lower()
        if asks_for_a_drafter and endpoint.server.drafts is False:
            raise self._fail("says that it has no drafter, so the flags may not have reached it", "", is_at_fault=False)
        if is_first := not self.baseline:
            self.learn(self.latest)
        if is_first or flags not in self._probed:
            self.latest.refuses = [*self._refused_by(endpoint)]
            self._probed.add(flags)
        if refused := [thing for thing in self.latest.refuses if self.baseline and thing not in self.baseline.refuses]:
            raise self._fail(f"refuses the log's requests with {words.listed(refused)}", "", is_at_fault=True)

    @contextmanager
    def launched(self, flags: Flags, is_on_trial: bool = False) -> Iterator[Endpoint]:
        """`flags` are as stored. Raises `Failed` for a candidate that won't start, crashes or hangs.

        That is held against it only if it `is_on_trial`, which is under the log's own requests.
        """
        self._launches.append(Launch(flags=flags))
        if flags not in ((), AS_CONFIGURED) and closed_script_file(self.command):
            raise self._fail('can\'t be given flags, as its script has no "$@"', "", is_at_fault=False)
        with ExitStack() as stack:
            try:
                started = self._start(flags, stack)
            except NotStarted as error:
                raise self._fail(error.how, error.output, is_at_fault=False) from None
            try:
                self._vet(endpoint := self._connect(started, flags), flags)
                yield endpoint
            except Unusable as error:
                note(str(error))
                how = "crashed" if started.has_ended() else "hung, or kept failing"
                raise self._fail(how, started.output(), is_on_trial) from None
