"""The command line: flags to a command's options, and one call. Only the command that is named is imported."""

import argparse
import errno
import inspect
import os
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import Field, fields
from functools import cache
from importlib import import_module
from itertools import takewhile
from typing import Any, NoReturn, get_type_hints

from bench.commands.flags import Options, spelling
from bench.errors import is_bad_input
from bench.printable import printable

_QUESTIONS = {
    "All three questions at once": {"run": "Answer them on this machine, and write a report."},
    "What does my sampler cost, and is it right?": {
        "share": "Measure the sampler's time, and its share of a token.",
        "check-sampler": "Say whether a sampler or a server draws from the right distribution.",
    },
    "Does speculation pay on my vLLM or llama-server?": {
        "tune": "From a log and a launch command to the command to deploy.",
        "replay": "Project every n-gram drafter on a request log.",
        "server": "Measure the servers that you really run.",
    },
    "Does speculation pay in an engine that I build?": {
        "advise": "Say what to switch on, for one model and serving setting.",
        "crossover": "Find the temperature at which a strategy stops paying.",
        "predict": "Project the gain for an engine that was timed elsewhere.",
    },
    "Do my benchmark prompts mislead me?": {"compare": "Say whether they stand in fairly for real ones."},
    "Tools": {
        "report": "Rebuild a report, or set several runs side by side.",
        "prompts": "Show how a prompt file is read.",
        "generate": "Stream a completion, then show where the time went.",
        "peers": "Race our engine against llama.cpp and transformers.",
        "selfcheck": "Check the instrument on this machine's clock.",
    },
}
COMMANDS = tuple(name for own in _QUESTIONS.values() for name in own)
_EXAMPLES = """examples:
  decoder-bench run --preset quick
  decoder-bench check-sampler my_sampler.py:make
  decoder-bench tune requests.jsonl -- llama-server -m model.gguf -np 4
  decoder-bench advise --prompts my_prompts.jsonl --temperature 0.7 --top-p 0.9
  decoder-bench compare filler my_prompts.jsonl --no-timing
"""


def _shown(message: object) -> str:
    """A URL in the wrong place is repeated in the error, and must not bring its password."""
    return printable(re.sub(r"://\S*@", "://", str(message)))


class _Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str | None, **more: Any) -> None:
        # No abbreviations: one that works today would break when a flag is added.
        verbatim = argparse.RawDescriptionHelpFormatter
        super().__init__(prog, description=description, formatter_class=verbatim, allow_abbrev=False, **more)

    def error(self, message: str) -> NoReturn:
        super().error(_shown(message))


def _overview() -> str:
    lines = ["Measure what sampling and speculative decoding cost and gain."]
    for question, own in _QUESTIONS.items():
        lines += ["", question, *(f"  {name:<15}{summary}" for name, summary in own.items())]
    return "\n".join(lines)


def _title(kind: type[Options], name: str) -> str:
    declaring = next(own for own in kind.__mro__ if name in inspect.get_annotations(own))
    return "Main flags" if name in kind.first else str(declaring.__doc__).partition("\n")[0]


def _add(group: Any, option: Field[Any]) -> None:
    parsing, own = dict(option.metadata["parsing"]), {"dest": option.name, "default": argparse.SUPPRESS}
    if not option.kw_only:
        group.add_argument(option.name, **parsing)
    elif option.name == "chat":
        either = group.add_mutually_exclusive_group()
        either.add_argument("--chat", action="store_true", help=parsing["help"], **own)
        either.add_argument("--raw", action="store_false", **own)
    elif option.default is False:
        group.add_argument(spelling(option.name), action="store_true", help=parsing["help"], **own)
    else:
        group.add_argument(
            spelling(option.name), action="append" if option.default == () else "store", **parsing, **own
        )


def _flat(value: Any) -> tuple[Any, ...]:
    return tuple(one for part in value for one in _flat(part)) if isinstance(value, list) else (value,)


def _with_a_command(words: Sequence[str]) -> tuple[list[str], dict[str, tuple[str, ...]]]:
    """What follows -- is another program's. So is the value of --try, though it looks like a flag."""
    rest = iter(words)
    ours = [f"--try={next(rest, '')}" if word == "--try" else word for word in takewhile("--".__ne__, rest)]
    return ours, {"command": tuple(rest)}


def parse(words: Sequence[str]) -> tuple[Callable[[Any], object], Options]:
    overview = _Parser("decoder-bench", _overview(), epilog=_EXAMPLES)
    overview.add_argument("command", metavar="COMMAND", choices=COMMANDS, help="each has its own --help")
    name = overview.parse_args(words[:1]).command
    module = import_module(f"bench.commands.{name.replace('-', '_')}")
    command = getattr(module, name.replace("-", "_"))
    kind: type[Options] = get_type_hints(command)["options"]

    declared = {own.name: own for own in fields(kind) if own.metadata}
    arguments = [own.metadata["parsing"] for own in declared.values() if not own.kw_only]
    usage = ["%(prog)s", *(own["metavar"] + "..." * ("nargs" in own) for own in arguments), "[flags]"]
    words, launch = _with_a_command(words) if hasattr(kind, "command") else (words, {})
    usage += ["-- COMMAND..."] * bool(launch)
    parser, groups = _Parser(f"decoder-bench {name}", module.__doc__, usage=" ".join(usage)), dict[str, Any]()
    for own in (declared[key] for key in dict.fromkeys([*kind.first, *declared])):
        if own.kw_only and (title := _title(kind, own.name)) not in groups:
            groups[title] = parser.add_argument_group(title)
        _add(groups[_title(kind, own.name)] if own.kw_only else parser, own)
    given = vars(parser.parse_args(words[1:])) | launch
    return command, kind(**{key: _flat(value) if isinstance(value, list) else value for key, value in given.items()})


def _say(message: object) -> None:
    print(_shown(message), file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    command, options = parse(sys.argv[1:] if argv is None else argv)
    try:
        with warnings.catch_warnings():
            say_once = cache(_say)
            warnings.showwarning = lambda message, *_: say_once(f"warning: {message}")
            return status if isinstance(status := command(options), int) else 0
    except ValueError as error:
        if not is_bad_input(error):
            raise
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
