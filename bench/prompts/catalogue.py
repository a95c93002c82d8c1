"""The built-in prompt sets, and how any set is written on the command line: [NAME=]SOURCE[:raw|:chat]."""

import os
from collections.abc import Container, Sequence
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path

from bench.errors import InputError

SYNTHETIC = ("filler", "filler-chat", "loop", "random")
FILLERS = SYNTHETIC[:2]  # as raw text, and as a user turn
# The model-written sets, each with whether it goes through the chat template.
SHIPPED_AS_CHAT = {"prose": False, "chat": True, "code": False, "edit": True, "document": True}
REALISTIC = tuple(SHIPPED_AS_CHAT)
DESCRIPTIONS = {
    "prose": "natural text to continue",
    "chat": "short questions and requests",
    "code": "code to continue",
    "edit": "text or code to correct, which the answer mostly copies",
    "document": "a passage to summarise or answer from",
    "filler": 'the padding of many benchmarks ("the the the …")',
    "filler-chat": "that padding as a chat message",
    "loop": "one phrase repeated",
    "random": "random tokens",
}
BUILT_IN = (*SYNTHETIC, *REALISTIC)
SET_HELP = "built-in names, files or folders, each as [NAME=]SET[:raw|:chat]"
_SUFFIXES = {None: "", False: ":raw", True: ":chat"}


@dataclass(frozen=True)
class SetArgument:
    source: str  # a built-in set's name, or a path
    name: str | None = None
    chat: bool | None = None  # None where it has no suffix

    @property
    def path(self) -> Path:
        return Path(os.path.expanduser(self.source))

    @property
    def exists(self) -> bool:
        return self.source in BUILT_IN or bool(self.source and os.path.exists(self.path))

    def chat_or(self, default: bool | None) -> bool | None:
        return default if self.chat is None else self.chat

    def without_folders(self) -> str:
        prefix = "" if self.name is None else f"{self.name}="
        return prefix + os.path.basename(os.path.abspath(self.path)) + _SUFFIXES[self.chat]

    def default_name(self) -> str:
        return (self.source if self.source in BUILT_IN else self.path.resolve().name) + _SUFFIXES[self.chat]


def parse_set(typed: str) -> SetArgument:
    """A file may have "=" or ":raw" in its name, so the most literal reading that names something is taken."""
    name, equals, rest = typed.partition("=")
    splits = [(None, typed), (name, rest)] if equals and os.sep not in name else [(None, typed)]
    readings = [
        SetArgument(source.removesuffix(suffix), name, chat)
        for name, source in splits
        for chat, suffix in _SUFFIXES.items()
        if source.endswith(suffix)
    ]
    return next((reading for reading in readings if reading.exists), readings[-1])


def shipped_file(name: str) -> Path:
    """A wheel carries the sets inside the package, and a checkout at its root."""
    installed = Path(__file__).parent / "data"
    return (installed if installed.is_dir() else Path(__file__).parents[2] / "prompts") / f"{name}.jsonl"


def is_named(typed: str) -> bool:
    """Whether it stands for a built-in set, and not for a file."""
    return parse_set(typed).source in BUILT_IN


def _check(argument: SetArgument, chosen_names: Sequence[str]) -> None:
    if not argument.exists:
        raise InputError(
            f"prompt set {argument.source!r} is neither a file, a folder, nor one of {', '.join(BUILT_IN)}"
        )
    if (name := argument.name) is None:
        return
    if not (name.strip() and name.isprintable()):
        raise InputError(f"{name!r} can't be a prompt set's name. Write NAME=FILE, such as support=requests.jsonl")
    if chosen_names.count(name) > 1:
        raise InputError(f"two prompt sets are named {name!r}. Give each a different name")
    if name in SYNTHETIC and name != argument.source:  # reports explain these sets by their names
        raise InputError(f"{name!r} is the name of a built-in synthetic set. Choose another name")


def set_names(typed_sets: Sequence[str]) -> dict[str, str]:
    """Each set as it was typed, by the name that results know it by. That name never includes a folder."""
    arguments = [parse_set(typed) for typed in typed_sets]
    chosen_names = [argument.name for argument in arguments if argument.name]
    named: dict[str, str] = {}
    for typed, argument in zip(typed_sets, arguments, strict=True):
        _check(argument, chosen_names)
        taken = {*named, *chosen_names, *(name for name in BUILT_IN if name != argument.source)}
        stem = os.fsencode(argument.default_name()).decode(errors="backslashreplace")  # it need not be UTF-8
        named[argument.name or unused_name(stem, taken)] = typed
    return named


def unused_name(stem: str, taken: Container[str]) -> str:
    """The first of "stem", "stem (2)", "stem (3)" and so on that is free."""
    numbered = (f"{stem} ({number})" for number in count(2))
    return next(name for name in chain([stem], numbered) if name not in taken)
