"""An engine's speculation flags. The defaults are those of one that can only be given the user's own."""

import re
from collections.abc import Mapping, Sequence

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


class Launching:
    counting: Flags = ()  # make a server that drafts give its counts. They are no part of any advice
    timing: Flags = ()  # with which its steps can be timed by their width
    timed_length = 0  # of every draft then, where they are padded to one
    switching_off: Flags = ()  # overrule a drafter that a configuration file sets
    shortens_by_load = False

    def draft_model(self, model: str) -> Flags | None:
        return None

    def drafts_by_a_model(self, flags: Flags) -> bool:
        """Or by heads. Then `with_lengths` can set the draft's length."""
        return False

    def longest_draft(self, flags: Flags) -> int:
        """To start it with, when the best length is looked for."""
        return LONGEST_MODEL_DRAFT

    def accepted_lengths(self, output: str) -> list[int]:
        """Where a server that wouldn't start has said which draft lengths it takes."""
        return []

    def with_lengths(self, flags: Flags, lengths: Mapping[int, int]) -> Flags:
        """`lengths` has one for each load. They differ only if `shortens_by_load`."""
        raise NotImplementedError
