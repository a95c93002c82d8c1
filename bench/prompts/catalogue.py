"""The sets that have names."""

import os
from collections.abc import Sequence
from pathlib import Path

from bench.errors import InputError

SYNTHETIC = ("filler", "filler-chat", "loop", "random")
FILLERS = SYNTHETIC[:2]  # as raw text, and as a user turn
# Model-written, each with whether it goes through the chat template.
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


def shipped_file(name: str) -> Path:
    """A wheel carries the sets inside the package, and a checkout at its root."""
    installed = Path(__file__).parent / "data"
    return (installed if installed.is_dir() else Path(__file__).parents[2] / "prompts") / f"{name}.jsonl"


def is_named(source: str) -> bool:
    return source in SYNTHETIC or source in REALISTIC


def set_names(sources: Sequence[str]) -> dict[str, str]:
    """A short name for each source. A file goes by its own name, and its folders stay out of the results."""
    names: dict[str, str] = {}
    for source in sources:
        if not is_named(source) and not Path(source).expanduser().exists():
            known = ", ".join((*SYNTHETIC, *REALISTIC))
            raise InputError(f"prompt set {source!r} is neither a file, a folder, nor one of {known}")
        base = source if is_named(source) else Path(source).expanduser().resolve().name
        name = base = os.fsencode(base).decode(errors="backslashreplace")  # a file's name need not be UTF-8
        copies = 1
        while name in names or (is_named(name) and not is_named(source)):
            copies += 1
            name = f"{base} ({copies})"
        names[name] = source
    return names
