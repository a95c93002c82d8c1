"""The user's command, started once at a time with one candidate's flags."""

import shlex
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from bench.engines import engine_named
from bench.engines.base import Engine
from bench.engines.launching import Flags, split_off
from bench.engines.records import Streamed, Traffic, Turn
from bench.engines.serving.client import Client, Unusable
from bench.engines.serving.endpoint import Endpoint, connect
from bench.engines.serving.launcher import START_SECONDS, NotStarted, serving
from bench.printable import note, printable
from bench.tune.spec import Launch
from bench.tune.words import Disguise

_SLOW_START_SECONDS = 20  # then launches are few, and long
_SLOWER_START = 5  # a candidate may load a second model, or compile


class Failed(Exception):
    """A candidate did, and the rest go on."""


def name_of(flags: Flags) -> str:
    return shlex.join(flags) or "no speculation"


def steady_turn(endpoint: Endpoint, traffic: Traffic) -> tuple[Turn, list[Streamed]]:
    endpoint.warm_up(traffic.load, traffic.questions)
    turn, answers = endpoint.turn(traffic)
    if hung := next((own for own in answers if own.reply.fault == "stall"), None):
        raise Unusable(endpoint.explain(hung))
    return turn, answers


@dataclass
class Rig:
    command: Flags  # with no speculation flags
    disguise: Disguise
    key: str
    timeout_seconds: float
    chat: bool
    engine: Engine = field(default_factory=Engine)
    start_seconds: float | None = None  # the baseline's
    _launches: list[Launch] = field(default_factory=list)

    @property
    def starts_slowly(self) -> bool:
        return (self.start_seconds or 0) > _SLOW_START_SECONDS

    def learn(self, launch: Launch) -> None:
        """From the baseline's first."""
        if self.start_seconds is None and launch.server:
            self.engine, self.start_seconds = engine_named(launch.server.engine), launch.seconds

    def take_launches(self) -> list[Launch]:
        launches, self._launches = self._launches, []
        return launches

    def _fail(self, launch: Launch, how: str, last_lines: str, may_hold_text: bool) -> Exception:
        launch.failure = (
            f"{how}." if may_hold_text else f"{how}. Its last lines: {self.disguise.stored_text(last_lines)}"
        )
        note(f"With {name_of(launch.flags)}, the server {how}. Its last lines:")
        print("\n".join(f"    {printable(line)}" for line in last_lines.splitlines()), file=sys.stderr)
        return (
            Failed()
            if launch.flags
            else ValueError(f"the command {how}, with no speculation. Its last lines are above")
        )

    @contextmanager
    def launched(self, flags: Flags) -> Iterator[Endpoint]:
        """`flags` are as stored. Raises `Failed` for a candidate that won't start, crashes or hangs."""
        self._launches.append(launch := Launch(flags=flags))
        counting = self.engine.launching.counting if split_off(flags)[1] else ()
        words, begun = [*self.command, *self.disguise.real(flags), *counting], time.monotonic()
        patience = (
            max(self.timeout_seconds, _SLOWER_START * self.start_seconds) if self.start_seconds else START_SECONDS
        )
        try:
            with serving(words, self.key, patience) as started:
                launch.seconds = time.monotonic() - begun
                try:
                    endpoint = connect(Client(started.address, self.timeout_seconds), name_of(flags), None, self.chat)
                    launch.server = endpoint.server
                    self.learn(launch)
                    yield endpoint
                    if endpoint.client.ask("/health") is None:
                        raise Unusable("it no longer answers")
                except Unusable as error:
                    note(str(error))
                    how = "crashed" if started.has_ended() else "hung, or kept failing"
                    raise self._fail(launch, how, started.last_lines(), may_hold_text=True) from None
        except NotStarted as error:
            raise self._fail(launch, error.how, error.last_lines, may_hold_text=False) from None
