"""The flags that `tune` may add to an engine's command. By default it knows none, and tries only the user's."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from bench.engines.records import Request, Server

Flags = tuple[str, ...]
LONGEST_MODEL_DRAFT = 8

# llama-server's, vLLM's and SGLang's together, since a script may hide which it starts.
_SPECULATION = re.compile(
    r"--(no-)?spec(ulative)?[-_].*|--(.*-)?draft(-.*)?|--per[-_]request[-_]spec.*|--lookup-cache-.*"
    r"|-(sc|md|hfd|hfrd|td|tbd|ctkd|ctvd|otd|cmoed|ncmoed|devd|ngld|lcs|lcd)|-sc\..*"
)
_TAKES_NO_VALUE = re.compile(r"--spec-default|--speculative-adaptive|.*(backend-sampling|cpu-moe(-draft)?|-cmoed)")


def split_off(words: Sequence[str], flag: re.Pattern[str] = _SPECULATION) -> tuple[Flags, Flags]:
    """The command without some flags, and those flags with their values."""
    parts: tuple[list[str], list[str]] = [], []
    wants_value = False
    for word in words:
        is_flag = bool(flag.fullmatch(word.partition("=")[0]))
        parts[is_flag or (wants_value and not re.match(r"--?[a-zA-Z]", word))].append(word)
        wants_value = is_flag and "=" not in word and ("n-cpu" in word or not _TAKES_NO_VALUE.fullmatch(word))
    return tuple(parts[0]), tuple(parts[1])


def named(*flags: str) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, flags)))


def mentions(words: Sequence[str], name: re.Pattern[str]) -> bool:
    """Whether any word is such a flag, or assigns such a variable."""
    return any(name.fullmatch(word.partition("=")[0]) for word in words)


@dataclass(frozen=True)
class Lever:
    """A flag that may make a server faster, and that leaves the distribution of its answers unchanged."""

    flags: Flags
    set_by: re.Pattern[str]  # the flags and variables with which a user turns it on or off
    can_help: Callable[[Server, Sequence[str], Sequence[Request]], bool]  # given its command's words, and the log
    effect: str  # what to know before deploying it. It follows the flags in a sentence
    short: str = ""  # another way to write its flags


class Launching:
    levers: Sequence[Lever] = ()  # in the order in which they are added
    counting: Flags = ()  # make a server that drafts give its counts. They are no part of any advice
    timing: Flags = ()  # with which its steps can be timed by their width
    timed_length = 0  # of every draft under those flags, where the engine pads its drafts
    switching_off: Flags = ()  # overrule a drafter that a configuration file sets
    shortens_by_load = False  # whether it takes a draft length for each batch size

    def draft_model(self, model: str) -> Flags | None:
        return None

    def drafts_by_a_model(self, flags: Flags) -> bool:
        """Or by a model's own heads. Then `with_lengths` can set the draft's length."""
        return False

    def longest_draft(self, flags: Flags) -> int:
        """The length to start it with, while the best one is looked for."""
        return LONGEST_MODEL_DRAFT

    def accepted_lengths(self, output: str) -> list[int]:
        """Where a server that wouldn't start has said which draft lengths it takes."""
        return []

    def with_lengths(self, flags: Flags, lengths: Mapping[int, int]) -> Flags:
        """`lengths` has one for each load. They differ only if `shortens_by_load`."""
        raise NotImplementedError
