"""The command line: parse the flags into a command's options, and call it. Only that command is imported."""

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

_COMMANDS_BY_QUESTION = {
    "All three questions at once": {"run": "Answer them on this machine, and write a report."},
    "What does my sampler cost, and is it right?": {
        "share": "Measure the sampler's time, and its share of a token.",
        "check-sampler": "Say whether a sampler or a server draws from the right distribution.",
    },
    "Does speculation pay on my vLLM or llama-server?": {
        "tune": "Find the best speculation flags for a server and a request log.",
        "replay": "Estimate each n-gram drafter's gain from a log, with no GPU.",
        "server": "Time running servers, and compare them.",
    },
    "Does speculation pay in an engine that I build?": {
        "advise": "Say what to switch on, for one model and serving setting.",
        "crossover": "Find the temperature at which a strategy stops paying.",
        "predict": "Project the gain for an engine that was timed elsewhere.",
    },
    "Do my benchmark prompts mislead me?": {"compare": "Say whether they give the same speed-ups as real ones."},
    "Tools": {
        "report": "Rebuild a report, or set several runs side by side.",
        "prompts": "Show how a prompt file is read.",
        "generate": "Stream a completion, then show where the time went.",
        "peers": "Time our engine against llama.cpp and transformers.",
        "selfcheck": "Check that this machine can time known effects correctly.",
    },
}
COMMANDS = tuple(name for commands in _COMMANDS_BY_QUESTION.values() for name in commands)
_EXAMPLES = """examples:
  decoder-bench run --preset quick
  decoder-bench check-sampler my_sampler.py:make
  decoder-bench tune requests.jsonl -- llama-server -m model.gguf -np 4
  decoder-bench advise --prompts my_prompts.jsonl --temperature 0.7 --top-p 0.9
  decoder-bench compare filler my_prompts.jsonl --no-timing
"""


def _sanitised(message: object) -> str:
    """An error may quote a misplaced URL, so any user and password are removed."""
    return printable(re.sub(r"://\S*@", "://", str(message)))


class _Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str | None, **more: Any) -> None:
        # No abbreviations: one that works today would break when a flag is added.
        verbatim = argparse.RawDescriptionHelpFormatter
        super().__init__(prog, description=description, formatter_class=verbatim, allow_abbrev=False, **more)

    def error(self, message: str) -> NoReturn:
        super().error(_sanitised(message))


def _overview() -> str:
    lines = ["Measure what sampling and speculative decoding cost and gain."]
    for question, commands in _COMMANDS_BY_QUESTION.items():
        lines += ["", question, *(f"  {name:<15}{summary}" for name, summary in commands.items())]
    return "\n".join(lines)


def _section_title(kind: type[Options], name: str) -> str:
    """In --help, a flag is listed under the docstring of the class that declares it."""
    declaring = next(base for base in kind.__mro__ if name in inspect.get_annotations(base))
    return "Main flags" if name in kind.first else str(declaring.__doc__).partition("\n")[0]


def _add_flag(group: Any, option: Field[Any]) -> None:
    parsing = option.metadata["parsing"]
    common = {"dest": option.name, "default": argparse.SUPPRESS}  # the dataclass holds the defaults
    if option.name == "chat":
        either = group.add_mutually_exclusive_group()
        either.add_argument("--chat", action="store_true", help=parsing["help"], **common)
        either.add_argument("--raw", action="store_false", help="continue prompts as plain text instead", **common)
    elif option.default is False:
        group.add_argument(spelling(option.name), action="store_true", help=parsing["help"], **common)
    else:
        action = "append" if option.default == () else "store"
        group.add_argument(spelling(option.name), action=action, **parsing, **common)


def _parser_for(name: str, description: str | None, kind: type[Options]) -> _Parser:
    declared = {option.name: option for option in fields(kind) if option.metadata}
    positionals = {key: option.metadata["parsing"] for key, option in declared.items() if not option.kw_only}
    usage = [parsing["metavar"] + ("..." if "nargs" in parsing else "") for parsing in positionals.values()]
    usage += ["[flags] -- COMMAND..." if hasattr(kind, "command") else "[flags]"]
    parser = _Parser(f"decoder-bench {name}", description, usage=" ".join(["%(prog)s", *usage]))
    section = cache(parser.add_argument_group)
    for key in dict.fromkeys([*kind.first, *declared]):
        if key in positionals:
            parser.add_argument(key, **positionals[key])
        else:
            _add_flag(section(_section_title(kind, key)), declared[key])
    return parser


def _flattened(value: Any) -> tuple[Any, ...]:
    """A flag may be repeated, take several words, and have commas in each, so its lists can nest."""
    return tuple(item for part in value for item in _flattened(part)) if isinstance(value, list) else (value,)


def _split_off_launch_command(words: Sequence[str]) -> tuple[list[str], dict[str, tuple[str, ...]]]:
    """What follows -- belongs to another program. So does the value of --try, though it looks like a flag."""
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
    words, launch = _split_off_launch_command(words) if hasattr(kind, "command") else (words, {})
    given = vars(_parser_for(name, module.__doc__, kind).parse_args(words[1:])) | launch
    values = {key: _flattened(value) if isinstance(value, list) else value for key, value in given.items()}
    return command, kind(**values)


def _print_error(message: object) -> None:
    print(_sanitised(message), file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    command, options = parse(sys.argv[1:] if argv is None else argv)
    try:
        with warnings.catch_warnings():
            print_once = cache(_print_error)
            warnings.showwarning = lambda message, *_: print_once(f"warning: {message}")
            return status if isinstance(status := command(options), int) else 0
    except ValueError as error:
        if not is_bad_input(error):
            raise
        _print_error(". ".join([f"decoder-bench: {error}", *getattr(error, "__notes__", ())]))
        return 2
    except KeyboardInterrupt as interrupt:
        _print_error(" ".join(["decoder-bench: stopped.", *getattr(interrupt, "__notes__", ())]))
        return 130
    except OSError as error:
        if error.errno == errno.EPIPE:  # the reader has gone, as `| head` does
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        else:
            _print_error(" ".join([f"decoder-bench: {error}.", *getattr(error, "__notes__", ())]))
        return 1
