"""A server's launch command, as people write one: after variables, inside a shell's -c, or in a container."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from bench.engines.launching import Flags, named, split_off
from bench.errors import InputError
from bench.printable import printable

PORT = "{port}"
SPECULATION_VARIABLE = re.compile(r"LLAMA_ARG_\w*(SPEC_|DRAFT)\w*")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_SHELLS, _CONTAINERS = ("sh", "bash", "dash", "zsh", "ksh"), ("docker", "podman", "nerdctl")
_PLACE, _NETWORK = named("--host", "--port"), named("--network", "--net")
_NOT_PLAIN_HTTP = re.compile(r"--(uds|api[-_]prefix|ssl[-_](key|cert)-?file)")
_BACKGROUND_OR_TERMINAL = named("-d", "--detach", "-it", "-ti", "-dit", "-itd")
_PASSES_ARGUMENTS = re.compile(r"\$\{?[@*]")
_PORT_FLAG = re.compile(r"""--port[ =]+["']?\{port\}["']?""")


def _program_at(command: Sequence[str]) -> int:
    """The index of the program, after any `env` and the variables that it sets or unsets."""
    at = int(os.path.basename(command[0]) == "env")
    while at < len(command) and (command[at] == "-u" or _ASSIGNMENT.match(command[at])):
        at += 2 if command[at] == "-u" else 1
    return at


def _script_at(command: Sequence[str]) -> int | None:
    """The index of the script that a shell's -c runs."""
    shell = next((at for at, word in enumerate(command) if os.path.basename(word) in _SHELLS), len(command))
    return next((at + 1 for at in range(shell, len(command) - 1) if re.fullmatch(r"-[a-z]*c", command[at])), None)


def words_in(command: Sequence[str]) -> list[str]:
    """The command's words, with any script of a shell's -c split into words too."""
    with suppress(ValueError):  # the shell will say what is wrong with it
        if at := _script_at(command):
            return [*command[:at], *shlex.split(command[at]), *command[at + 1 :]]
    return [*command]


def _closed_script_at(command: Sequence[str]) -> int | None:
    """The index of a -c script that doesn't pass on the arguments after it."""
    at = _script_at(command)
    return None if at and command[at + 1 :] and _PASSES_ARGUMENTS.search(command[at]) else at


def closed_script_file(command: Sequence[str]) -> str | None:
    """The shell script that is run, if it doesn't pass its arguments on."""
    at = _program_at(command)
    is_a_shell = os.path.basename(command[at]) in _SHELLS
    for script in command[at + 1 : at + 2] if is_a_shell else [command[at]]:
        with suppress(OSError), Path(script).open(errors="replace") as file:
            text = file.read(2**20)
            if (is_a_shell or re.match(r"#!.*sh\b", text)) and not _PASSES_ARGUMENTS.search(text):
                return script
    return None


def _drops_added_flags(command: Sequence[str]) -> str | None:
    """The wrapper, if any, that would keep a --port appended to the command from reaching the server."""
    if _closed_script_at(command):
        return "a shell's -c"
    if script := closed_script_file(command):
        return f'{script}, which has no "$@"'
    shares_our_network = any(word.endswith("host") for word in split_off(command, _NETWORK)[1])
    return None if shares_our_network else _container(command)


def _container(words: Sequence[str]) -> str | None:
    return next((name for name in map(os.path.basename, words) if name in _CONTAINERS), None)


def check_launchable(command: Sequence[str]) -> None:
    """Refuses a command whose server would never answer on our port, or would outlive us."""
    if not command or _program_at(command) >= len(command):
        raise InputError("give the command that starts your server after --, as in: tune LOG -- llama-server -m FILE")
    words = words_in(command)
    if flags := split_off(words, _NOT_PLAIN_HTTP)[1]:
        raise InputError(f"the server is reached by plain HTTP on loopback: leave out {flags[0].partition('=')[0]}")
    if _container(words) and (flag := next(filter(_BACKGROUND_OR_TERMINAL.fullmatch, words), None)):
        raise InputError(f"the container must run in the foreground, with no terminal: leave out {flag}")
    if not any(PORT in word for word in command) and (wrapper := _drops_added_flags(command)):
        raise InputError(
            f"an added --port wouldn't get through {wrapper}. Write {PORT} where the port goes, as in: "
            f'bash -c "vllm serve MODEL --port {PORT}", or docker run --rm -p 127.0.0.1:{PORT}:8000 IMAGE ...'
        )


def self_contained(command: Sequence[str], environment: Mapping[str, str]) -> Flags:
    """The command in a form that runs without a shell, with any inherited speculation variables written into it."""
    inherited = sorted(filter(SPECULATION_VARIABLE.fullmatch, environment))
    if not (inherited or _ASSIGNMENT.match(command[0])):
        return tuple(command)
    unset = [word for name in inherited for word in ("-u", name)]
    rest = command[1:] if os.path.basename(command[0]) == "env" else command
    return with_flags(("env", *unset, *rest), [f"{name}={environment[name]}" for name in inherited])


def _is_speculation_variable(word: str) -> bool:
    return "=" in word and bool(SPECULATION_VARIABLE.fullmatch(word.partition("=")[0]))


def without_speculation(command: Sequence[str]) -> tuple[Flags, Flags]:
    """Splits the command into the rest of it, and its speculation variables and flags."""
    at = _program_at(command)
    rest, flags = split_off(command[at:])
    kept = [word for word in command[:at] if not _is_speculation_variable(word)]
    return (*kept, *rest), (*filter(_is_speculation_variable, command[:at]), *flags)


def with_flags(command: Sequence[str], flags: Sequence[str]) -> Flags:
    """Adds flags and variables to the command, each where it will reach the server."""
    words, variables = [*command], [*filter(_is_speculation_variable, flags)]
    flags = [word for word in flags if word not in variables]
    if flags and (at := _closed_script_at(words)):
        script = words[at].rstrip("; \n")
        end = port.end() if (port := _PORT_FLAG.search(script)) else len(script)  # a pipe may follow the server
        words[at] = f"{script[:end]} {shlex.join(flags)}{script[end:]}"
    else:
        words += flags
    if variables and os.path.basename(words[0]) != "env":
        words.insert(0, "env")
    first = next((at for at in range(1, _program_at(words)) if _ASSIGNMENT.match(words[at])), _program_at(words))
    return *words[:first], *variables, *words[first:]


def on_port(command: Sequence[str], port: int) -> list[str]:
    if any(PORT in word for word in command):
        return [word.replace(PORT, str(port)) for word in command]
    return [*split_off(command, _PLACE)[0], "--host", "127.0.0.1", "--port", str(port)]


def shell_line(command: Sequence[str]) -> str:
    """A line to paste. A tab or a line break wouldn't survive a terminal, so its word is written as $'...'."""

    def escaped(char: str) -> str:
        is_plain = printable(char) == char and char not in "\\'"
        return char if is_plain else "".join(f"\\{byte:03o}" for byte in os.fsencode(char))

    return " ".join(
        shlex.quote(word) if printable(word) == word else f"$'{''.join(map(escaped, word))}'" for word in command
    )
