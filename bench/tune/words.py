"""A command's words as they are stored: results get forwarded, so with no folder and no key."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence

from bench.engines.launching import Flags
from bench.engines.serving.launcher import secrets_in

_PATH_IN_TEXT = re.compile(r"""(?<![\w:/.…~])(?:~|\.\.?)?/[^\s"',;()]*[^\s"',;():.]""")
_PIECES = re.compile(r"""[^\s"',=]+""")


def _is_path(text: str) -> bool:
    return "/" in text and (text.startswith(("/", "~", ".")) or text.endswith(".gguf") or os.path.exists(text))


def _swapped(text: str, swaps: Mapping[str, str]) -> str:
    known = "|".join(map(re.escape, sorted(swaps, key=len, reverse=True)))
    return re.sub(rf"(?<![\w/.-])(?:{known})(?![\w/.-])", lambda found: swaps[found[0]], text) if swaps else text


def with_folders(words: Iterable[str], locations: Mapping[str, str]) -> Flags:
    return tuple(_swapped(word, locations) for word in words)


class Disguise:
    """Made from all that the user typed, so that a resumed run can read its stored flags back."""

    def __init__(self, typed: Sequence[str]) -> None:
        keys = dict.fromkeys(secrets_in(typed))
        self._keys = {f"KEY{number if len(keys) > 1 else ''}_HIDDEN": key for number, key in enumerate(keys, 1)}
        self.locations: dict[str, str] = {}
        for word in typed:
            whole = word.partition("=")[2] if word.startswith("-") else word
            for path in filter(_is_path, [whole] if _is_path(whole) else _PIECES.findall(whole)):
                name = f"…/{os.path.basename(path.rstrip('/'))}"
                while path not in keys and self.locations.setdefault(name, path) != path:
                    name = f"…/{name}"

    def stored(self, words: Iterable[str]) -> Flags:
        swaps = {real: name for name, real in (self.locations | self._keys).items()}
        return tuple(_swapped(word, swaps) for word in words)

    def real(self, words: Iterable[str]) -> Flags:
        return with_folders(words, self.locations | self._keys)

    def stored_text(self, text: str) -> str:
        """What a server printed, which names files of its own too."""
        return _PATH_IN_TEXT.sub(lambda found: f"…/{os.path.basename(found[0])}", self.stored([text])[0])
