"""Start a server on loopback, and stop it whatever happens."""

import os
import shlex
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from bench.engines.serving.address import parse_address
from bench.engines.serving.client import Client

_START_SECONDS, _STOP_SECONDS = 180, 10


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@contextmanager
def serving(command: Sequence[str]) -> Iterator[str]:
    """`command` is given --host and --port. Yields its URL once it is healthy."""
    port = free_port()
    client = Client(parse_address(f"http://127.0.0.1:{port}/v1", "", 1), timeout_seconds=5)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_")}  # hidden flags
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        words = [*command, "--host", "127.0.0.1", "--port", str(port)]
        process = subprocess.Popen(words, stdout=log, stderr=log, env=environment)
        try:
            deadline = time.monotonic() + _START_SECONDS
            while client.ask("/health") is None:
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise ValueError(f"{shlex.join(command)} didn't start: {' '.join(log.readlines()[-3:])}")
                time.sleep(0.1)
            yield client.address.shown
        finally:
            process.terminate()
            try:
                process.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
