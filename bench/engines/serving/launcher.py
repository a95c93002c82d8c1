"""Start a server on loopback, and stop it whatever happens."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from bench.engines.launching import named, split_off
from bench.engines.serving.address import Address, parse_address
from bench.engines.serving.client import Client
from bench.engines.serving.command import SPECULATION_VARIABLE, on_port, words_in
from bench.errors import InputError
from bench.printable import note
from bench.runs.deadline import NO_DEADLINE, Deadline

START_SECONDS = 1800
_PROGRESS_SECONDS = 30
_LAST_LINES, _LAST_CHARACTERS, _KEPT_BYTES = 5, 1500, 2**20
_API_KEY, _KEY_VARIABLES = named("--api-key", "--api_key"), ("LLAMA_API_KEY", "VLLM_API_KEY")


def last_lines(output: str, count: int = _LAST_LINES) -> str:
    return "\n".join(output.strip().splitlines()[-count:])[-_LAST_CHARACTERS:]


class NotStarted(InputError):
    def __init__(self, how: str, output: str, has_ended: bool) -> None:
        super().__init__(f"{how}: {last_lines(output)}")
        self.how, self.output, self.has_ended = how, output, has_ended


def _key_of(command: Sequence[str]) -> str:
    """The server's first API key, from its flags or else from its environment."""
    words = words_in(command)
    given = [word.partition("=")[2] if word.startswith("--") else word for word in split_off(words, _API_KEY)[1]]
    variables = {**os.environ, **dict(word.split("=", 1) for word in words if "=" in word)}
    return next(filter(None, [*given, *(variables.get(name, "") for name in _KEY_VARIABLES)]), "").partition(",")[0]


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@dataclass(frozen=True)
class Started:
    address: Address
    process: subprocess.Popen[bytes]
    log: IO[bytes]

    def has_ended(self) -> bool:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(1)
        return self.process.returncode is not None

    def output(self) -> str:
        """It can hold anything, such as the server's whole environment, so it is never stored."""
        size = os.fstat(self.log.fileno()).st_size
        text = os.pread(self.log.fileno(), _KEPT_BYTES, max(0, size - _KEPT_BYTES)).decode(errors="replace")
        return self.address.hide(text)

    def wait_until_healthy(self, most_seconds: float, deadline: Deadline) -> None:
        begun, next_note = time.monotonic(), _PROGRESS_SECONDS
        while Client(self.address, timeout_seconds=5).ask("/health") is None:
            if (status := self.process.poll()) is not None:
                raise NotStarted(f"ended with status {status} before it was healthy", self.output(), has_ended=True)
            if (waited := time.monotonic() - begun) > most_seconds:
                raise NotStarted(f"wasn't healthy after {most_seconds:.0f} s", self.output(), has_ended=False)
            if waited > next_note:
                next_note += _PROGRESS_SECONDS
                note(f"No answer at {self.address.shown} after {waited:.0f} s. {last_lines(self.output(), 1)}")
            deadline.check()
            time.sleep(0.1)


@contextmanager
def serving(
    command: Sequence[str], key: str = "", start_seconds: float = START_SECONDS, deadline: Deadline = NO_DEADLINE
) -> Iterator[Started]:
    """`command` is run with no shell, on a port of ours. Yields once it is healthy."""
    port = free_port()
    address = replace(parse_address(f"http://127.0.0.1:{port}/v1", key or _key_of(command)), key_name="")
    environment = {name: value for name, value in os.environ.items() if not SPECULATION_VARIABLE.fullmatch(name)}
    words = [sys.executable, "-P", str(Path(__file__).with_name("keeper.py")), *on_port(command, port)]
    # Closing the keeper's input ends the server. Ctrl-C can't cut that short, as the keeper has left our group.
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            words, stdin=subprocess.PIPE, stdout=log, stderr=log, env=environment, start_new_session=True
        ) as process,
    ):
        try:
            (started := Started(address, process, log)).wait_until_healthy(start_seconds, deadline)
            yield started
        finally:
            process.communicate()
