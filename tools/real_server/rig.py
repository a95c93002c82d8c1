"""What the checks share: decoder-bench's own commands, and prompts that a choice was not made on."""

import json
import random
import shlex
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from bench.commands.flags import Options
from bench.commands.locations import command_line
from bench.commands.replay import ReplayOptions, replay
from bench.commands.server import ServerOptions, server
from bench.engines.llama_cpp.flags import LONG_DRAFTS
from bench.engines.llama_cpp.launch import Llama
from bench.prompts.catalogue import shipped_file
from bench.render.document import Table
from bench.render.write import markdown
from bench.runs.run import Run

TEMPERATURES = 0.0, 0.7
Given = TypeVar("Given", bound=Options)


def print_table(table: Table) -> None:
    """As Markdown, without the caption's link to a file that isn't written."""
    print(markdown([table]).partition("\n\n")[2])


@dataclass(frozen=True)
class Rig:
    llama: Llama
    out: Path
    tokens: int
    pairs: int | None  # in place of each run's own length

    def file(self, name: str) -> Path:
        path = self.out / "build" / "server" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def halves(self, names: Sequence[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Each shipped set as two files: one to choose flags on, and one to measure them on."""
        files: tuple[list[Path], list[Path]] = [], []
        for name in names:
            lines = shipped_file(name).read_text(encoding="utf-8").splitlines()
            random.Random(0).shuffle(lines)
            for half, own in enumerate(files):
                own.append(self.file(f"{name}-{'ab'[half]}.jsonl"))
                prompts = ({"text": json.loads(line)["text"], "category": name} for line in lines[half::2])
                own[-1].write_text("".join(json.dumps(prompt) + "\n" for prompt in prompts), encoding="utf-8")
        return tuple(map(str, files[0])), tuple(map(str, files[1]))

    def _run(self, command: Callable[[Given], Run], options: Given, is_shown: bool) -> Run:
        print(f"\n$ decoder-bench {shlex.join(command_line(options))}", file=sys.stderr, flush=True)
        with redirect_stdout(sys.stdout if is_shown else sys.stderr):
            return command(options)

    def replay(self, name: str, log: Path, costs: Path, rule: tuple[str, ...] = ()) -> Run:
        options = ReplayOptions(
            logs=(str(log),), engine="llama.cpp", rule=rule, costs=costs, name=name, out=self.out, overwrite=True
        )
        return self._run(replay, options, is_shown=not rule)

    def measure(self, name: str, options: ServerOptions, is_shown: bool = False) -> Run:
        options = replace(options, max_new_tokens=self.tokens, name=name, out=self.out, overwrite=True)
        return self._run(server, replace(options, pairs=self.pairs, minutes=None) if self.pairs else options, is_shown)

    def time_drafts(self, name: str, prompts: str, minutes: float) -> Path:
        """A run for `replay --costs`. Only a server that drafts can show what verifying a draft costs."""
        with self.llama.servers(LONG_DRAFTS) as urls:
            self.measure(name, ServerOptions(urls=urls, prompts=(prompts,), temperatures=(0.7,), minutes=minutes))
        return self.out / "results" / name
