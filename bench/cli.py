"""The command line. Commands import what is slow inside their `main`, so that --help answers at once."""

import argparse
import errno
import os
import re
import sys
import textwrap
import time
import warnings
from collections.abc import Mapping, Sequence
from importlib import import_module
from types import ModuleType
from typing import NoReturn

from bench.printable import printable

_GROUPS = {
    "All three questions at once": ("run",),
    "What does my sampler cost, and is it right?": ("share", "check-sampler"),
    "Does speculation pay on my vLLM or llama-server?": ("replay", "server"),
    "Does speculation pay in an engine that I build?": ("advise", "crossover", "predict"),
    "Do my benchmark prompts mislead me?": ("compare",),
    "Tools": ("report", "prompts", "generate", "peers", "selfcheck"),
}
COMMANDS = tuple(name for names in _GROUPS.values() for name in names)

_EXAMPLES = """examples:
  decoder-bench run --preset quick
  decoder-bench check-sampler my_sampler.py:make
  decoder-bench replay requests.jsonl --tokenizer MODEL --engine vllm
  decoder-bench advise --prompts my_prompts.jsonl --temperature 0.7 --top-p 0.9
  decoder-bench compare filler my_prompts.jsonl --no-timing
"""


def _shown(message: object) -> str:
    """A URL in the wrong place is repeated in the error, and must not bring its password."""
    return printable(re.sub(r"://\S*@", "://", str(message)))


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(_shown(message))


def _overview(modules: Mapping[str, ModuleType]) -> str:
    lines = ["Measure what sampling and speculative decoding cost and gain."]
    for question, names in _GROUPS.items():
        lines += ["", question]
        for name in names:
            summary = (modules[name].__doc__ or "").partition("\n")[0]
            lines += textwrap.wrap(summary, 79, initial_indent=f"  {name:<15}", subsequent_indent=" " * 17)
    return "\n".join(lines)


def _parser() -> argparse.ArgumentParser:
    modules = {name: import_module(f"bench.commands.{name.replace('-', '_')}") for name in COMMANDS}
    verbatim = argparse.RawDescriptionHelpFormatter
    parser = _Parser("decoder-bench", description=_overview(modules), epilog=_EXAMPLES, formatter_class=verbatim)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True, help="each has its own --help")
    for name, module in modules.items():
        # No abbreviations: one that works today would break when a flag is added.
        own = commands.add_parser(name, description=module.__doc__, formatter_class=verbatim, allow_abbrev=False)
        module.add_arguments(own)
        own.set_defaults(main=module.main)
    return parser


def _say(message: object) -> None:
    print(_shown(message), file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    args = _parser().parse_args(words)
    args.words, args.started = words, time.monotonic()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: _say(f"warning: {message}")
            return args.main(args) or 0
    except ValueError as error:
        _say(". ".join([f"decoder-bench: {error}", *getattr(error, "__notes__", ())]))
        return 2
    except KeyboardInterrupt as interrupt:
        _say(" ".join(["decoder-bench: stopped.", *getattr(interrupt, "__notes__", ())]))
        return 130
    except OSError as error:
        if error.errno == errno.EPIPE:  # the reader has gone, as `| head` does
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        else:
            _say(" ".join([f"decoder-bench: {error}.", *getattr(error, "__notes__", ())]))
        return 1
