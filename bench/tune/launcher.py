"""Start the user's command with one arm's flags, one server at a time, and keep a record of each launch."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from bench.engines import engine_named
from bench.engines.base import Engine
from bench.engines.launching import Flags, split_off
from bench.engines.serving.client import Client, Unusable
from bench.engines.serving.command import closed_script_file, with_flags
from bench.engines.serving.endpoint import Endpoint, connect, listed_models
from bench.engines.serving.launcher import START_SECONDS, NotStarted, Started, last_lines, serving
from bench.errors import InputError
from bench.experiments.server.leaving_out import used_by, uses, with_only
from bench.experiments.server.workload import Workload
from bench.printable import note
from bench.render import words
from bench.runs import gpus
from bench.runs.deadline import Deadline
from bench.tune.redaction import restored
from bench.tune.spec import AS_CONFIGURED, Launch, name_of

_SLOW_START_SECONDS = 20  # then launches are few, and long
_SLOWER_START = 5  # a candidate may load a second model, or compile
_LEAST_GPU_BYTES = 2**28


class Failed(Exception):
    """One arm's server failed, and the others go on."""

    def __init__(self, output: str = "") -> None:
        self.output = output


def _drafts(flags: Flags) -> bool:
    return AS_CONFIGURED in flags or bool(split_off(flags)[1])


def command_for(plain: Flags, flags: Flags, switching_off: Flags) -> Flags:
    """One arm's, both to launch and to deploy. `plain` is the user's command without its speculation flags."""
    added = [word for word in flags if word != AS_CONFIGURED]
    return with_flags(plain, added if _drafts(flags) else [*switching_off, *added])


def _gpus_taken(memory_before: Sequence[int]) -> list[str] | None:
    """By their memory, since the driver's process ids say nothing of a server in a container."""
    cards = zip(gpus.gpus_here(), memory_before, gpus.memory_in_use(), strict=False)
    return [gpu.name for gpu, before, now in cards if now - before > _LEAST_GPU_BYTES] if memory_before else None


@dataclass
class Launcher:
    command: Flags  # with no speculation flags
    originals: Mapping[str, str]  # of the words that are stored redacted
    workload: Workload
    key: str
    model: str | None
    timeout_seconds: float
    deadline: Deadline
    switching_off: Flags = ()
    baseline: Launch | None = None  # its first launch
    launches: list[Launch] = field(default_factory=list)  # that are not stored yet
    _takes_counting_flags: bool | None = None  # older releases lack them
    _probed: set[Flags] = field(default_factory=set)

    @property
    def engine(self) -> Engine:
        return engine_named(self.baseline.server.engine if self.baseline and self.baseline.server else "")

    @property
    def start_seconds(self) -> float:
        return self.baseline.seconds if self.baseline else 0.0

    @property
    def starts_slowly(self) -> bool:
        return self.start_seconds > _SLOW_START_SECONDS

    @property
    def latest(self) -> Launch:
        return self.launches[-1]

    def _fail(self, how: str, output: str = "", is_at_fault: bool = False) -> Exception:
        """What it printed goes to the terminal alone."""
        launch = self.latest
        launch.failure, launch.is_at_fault = f"{how}.", is_at_fault
        note(f"With {name_of(launch.flags)}, the server {how}.{' Its last lines:' if output else ''}")
        for line in last_lines(output).splitlines():
            note(f"    {line}")
        if launch.flags or (self.switching_off and not self.baseline):
            return Failed(output)
        return InputError(f"the command {how}, without its speculation flags. Its last lines are above")

    def _start(self, flags: Flags, stack: ExitStack) -> Started:
        command = command_for(self.command, restored(flags, self.originals), self.switching_off)
        patience = max(self.timeout_seconds, _SLOWER_START * self.start_seconds) if self.baseline else START_SECONDS
        counting = self.engine.launching.counting if _drafts(flags) and self._takes_counting_flags is not False else ()

        def start(more: Sequence[str]) -> Started:
            begun, memory = time.monotonic(), gpus.memory_in_use()
            started = stack.enter_context(serving(with_flags(command, more), self.key, patience, self.deadline))
            self.latest.seconds, self.latest.gpus = time.monotonic() - begun, _gpus_taken(memory)
            if counting:
                self._takes_counting_flags = bool(more)
            return started

        try:
            return start(counting)
        except NotStarted as error:
            if not (counting and error.has_ended and self._takes_counting_flags is None):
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
        """Each setting that the log uses is tried once, since a rare one may be in no request that is timed."""
        requests = [self.workload.request(entry, None, 2, 0) for entry in self.workload.entries]
        for setting in used_by(requests):
            if endpoint.refuses(with_only(next(request for request in requests if uses(request, setting)), setting)):
                yield setting

    def _vet(self, endpoint: Endpoint, flags: Flags) -> None:
        """The server is asked what it does, since the flags that it was given don't settle that."""
        asks_for_a_drafter = split_off(flags)[1] and "none" not in " ".join(flags).lower()
        if asks_for_a_drafter and endpoint.server.drafts is False:
            raise self._fail("says that it has no drafter, so the flags may not have reached it")
        if not self.baseline or flags not in self._probed:
            self.latest.refuses = [*self._refused_by(endpoint)]
            self._probed.add(flags)
        self.baseline = self.baseline or self.latest
        if refused := [setting for setting in self.latest.refuses if setting not in self.baseline.refuses]:
            raise self._fail(f"refuses the log's requests with {words.listed(refused)}", is_at_fault=True)

    @contextmanager
    def launched(self, flags: Flags, is_on_trial: bool = False) -> Iterator[Endpoint]:
        """`flags` are as stored. Raises `Failed` for a candidate that won't start, crashes or hangs.

        That is held against it only if it `is_on_trial`, which is under the log's own requests.
        """
        self.launches.append(Launch(flags=flags))
        if set(flags) - {AS_CONFIGURED} and closed_script_file(self.command):
            raise self._fail('can\'t be given flags, as its script has no "$@"')
        with ExitStack() as stack:
            try:
                started = self._start(flags, stack)
            except NotStarted as error:
                raise self._fail(error.how, error.output) from None
            try:
                self._vet(endpoint := self._connect(started, flags), flags)
                yield endpoint
            except Unusable as error:
                note(str(error))
                how = "crashed" if started.has_ended() else "hung, or kept failing"
                raise self._fail(how, started.output(), is_on_trial) from None
