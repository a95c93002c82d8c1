"""Keep some of a file's prompts, with what was learnt from all of them."""

import random
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from bench.prompts.files import PromptStream, ReadOptions
from bench.prompts.mix import Mix
from bench.prompts.prompt import Prompt

Item = TypeVar("Item")
_DEFAULTS = ReadOptions()


@dataclass(frozen=True)
class PromptFile:
    prompts: tuple[Prompt, ...]
    kind: str  # how the file was read, in words
    field: str | None
    chat: bool | None  # True where the format implies a chat; None where the file does not say
    total: int  # prompts in the file, before sampling
    skipped: dict[str, int]  # reason -> count
    notes: tuple[str, ...]
    mix: Mix


def read_prompts(
    path: Path, options: ReadOptions = _DEFAULTS, limit: int | None = None, seed: int | None = 0
) -> PromptFile:
    """At most `limit` prompts: a random sample, or with no `seed` the first. The whole file is checked."""
    stream, mix = PromptStream(path, options), Mix()
    prompts = tuple(reservoir(map(mix.counted, stream), limit, seed))
    notes = stream.notes
    if len(prompts) < stream.total and seed is not None:
        notes = [f"{len(prompts):,} of the {stream.total:,} prompts were sampled at random, with seed {seed}.", *notes]
    field, chat = stream.field or None, True if stream.style else None
    return PromptFile(prompts, stream.kind, field, chat, stream.total, dict(stream.skipped), tuple(notes), mix)


def reservoir(items: Iterable[Item], limit: int | None, seed: int | None) -> list[Item]:
    """Reservoir sampling (Algorithm R), with the items in their original order."""
    rng, kept = random.Random(seed), []
    for total, item in enumerate(items, start=1):
        if limit is None or total <= limit:
            kept.append((total, item))
        # Only random() is promised to give the same numbers in every Python version.
        elif seed is not None and (slot := int(rng.random() * total)) < limit:
            kept[slot] = (total, item)
    return [item for _, item in sorted(kept, key=lambda pair: pair[0])]
