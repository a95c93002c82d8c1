"""Start a server on loopback, and stop it whatever happens."""

import os
import re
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

START_SECONDS = 1800
_LAST_LINES, _LAST_BYTES = 5, 1500
_PLACE = named("--host", "--port")
_SECRET_FLAG = re.compile(r"--([\w-]+[-_])?(api[-_]key|hf[-_]token|password|secret|auth[-_]token)|-hft")
_SECRET_SETTING = re.compile(r"\b[A-Z_]*(?:KEY|TOKEN|SECRET|PASSWORD)=(.+)|://[^/@]*:([^/@]+)@")
_API_KEY, _KEY_VARIABLES = named("--api-key", "--api_key"), ("LLAMA_API_KEY", "VLLM_API_KEY")
_HIDDEN_FLAGS = re.compile(r"LLAMA_ARG_(.*(SPEC_|DRAFT).*|HOST|PORT)")


class NotStarted(ValueError):
    def __init__(self, how: str, last_lines: str) -> None:
        super().__init__(f"{how}: {last_lines}")
        self.how, self.last_lines = how, last_lines


def _values(words: Sequence[str], flag: re.Pattern[str]) -> list[str]:
    found = [word.partition("=")[2] if word.startswith("-") else word for word in split_off(words, flag)[1]]
    return [own for value in found for own in value.split(",") if own]


def secrets_in(words: Sequence[str]) -> list[str]:
    """Flags' values, settings such as `env` takes, and passwords in URLs."""
    settings = [own for word in words for groups in _SECRET_SETTING.findall(word) for own in groups if own]
    return [*_values(words, _SECRET_FLAG), *settings]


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

    def last_lines(self) -> str:
        size = os.fstat(self.log.fileno()).st_size
        text = self.address.hide(
            os.pread(self.log.fileno(), 8 * _LAST_BYTES, max(0, size - 8 * _LAST_BYTES)).decode(errors="replace")
        )
        return "\n".join(text.strip().splitlines()[-_LAST_LINES:])[-_LAST_BYTES:]


@contextmanager
def serving(command: Sequence[str], key: str = "", start_seconds: float = START_SECONDS) -> Iterator[Started]:
    """`command` is run with no shell, and given our own --host and --port. Yields once it is healthy."""
    port, keys = free_port(), [key, *_values(command, _API_KEY), *(os.environ.get(own, "") for own in _KEY_VARIABLES)]
    address = parse_address(f"http://127.0.0.1:{port}/v1", next(filter(None, keys), ""))
    address = replace(address, secrets=(*address.secrets, *secrets_in(command)), key_name="")
    words = [*split_off(command, _PLACE)[0], "--host", "127.0.0.1", "--port", str(port)]
    environment = {name: value for name, value in os.environ.items() if not _HIDDEN_FLAGS.fullmatch(name)}
    keeper = [sys.executable, "-P", str(Path(__file__).with_name("keeper.py"))]
    # Closing the keeper's input ends the server. Ctrl-C can't cut that short, as the keeper has left our group.
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            [*keeper, *words], stdin=subprocess.PIPE, stdout=log, stderr=log, env=environment, start_new_session=True
        ) as process,
    ):
        started, deadline = Started(address, process, log), time.monotonic() + start_seconds
        try:
            while Client(address, timeout_seconds=5).ask("/health") is None:
                if process.poll() is not None:
                    raise NotStarted(
                        f"ended with status {process.returncode} before it was healthy", started.last_lines()
                    )
                if time.monotonic() > deadline:
                    raise NotStarted(f"wasn't healthy after {start_seconds:.0f} s", started.last_lines())
                time.sleep(0.1)
            yield started
        finally:
            process.communicate()
