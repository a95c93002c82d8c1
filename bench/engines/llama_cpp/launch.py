"""llama-servers that differ only in their flags."""

import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.engines.serving.launcher import serving


@dataclass(frozen=True)
class Llama:
    program: str
    gguf: Path
    threads: int | None = None  # None leaves it to the server

    @contextmanager
    def servers(self, *flags: str, slots: int = 1, context: int = 1024) -> Iterator[tuple[str, ...]]:
        """One for each string of flags. `context` is each slot's."""
        command = [self.program, "--model", str(self.gguf), "--cache-ram", "0"]
        command += ["--parallel", str(slots), "--ctx-size", str(slots * context)]
        command += ["--threads", str(self.threads)] if self.threads else []
        with ExitStack() as stack:
            started = [stack.enter_context(serving([*command, *shlex.split(words)])) for words in flags]
            yield tuple(server.address.shown for server in started)
