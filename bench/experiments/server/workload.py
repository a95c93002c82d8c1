"""Prompt sets as requests' bodies. There is no tokenizer here: the server has it."""

import hashlib
import json
import random
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from statistics import mean
from typing import Any

from bench.prompts import synthetic, texture
from bench.prompts.encoded import Source
from bench.prompts.prompt import Prompt
from bench.runs.records import SetFacts

_ORDINARY_IDS = range(1000, 32000)  # in every common vocabulary, and clear of its special tokens


@dataclass(frozen=True)
class Entry:
    content: Mapping[str, Any]  # of a request's body
    prompt: Prompt


@cache
def _shuffled(lap: int, count: int) -> list[int]:
    return random.Random(lap).sample(range(count), count)


@dataclass(frozen=True)
class Workload:
    entries: list[Entry]
    facts: SetFacts

    def at(self, position: int) -> Entry:
        """Each pass through the set has an order of its own, or a cell could meet the same prompt every time."""
        lap, index = divmod(position, len(self.entries))
        return self.entries[_shuffled(lap, len(self.entries))[index]]


def _generated(name: str) -> list[Prompt]:
    if name == "random":
        draw = random.Random(0)
        return [Prompt("", token_ids=draw.choices(_ORDINARY_IDS, k=synthetic.TOKENS)) for _ in range(48)]
    # Each of their words is one token in any common vocabulary, so words can stand for ids.
    vocabulary: list[str] = []

    def encode(text: str) -> list[int]:
        vocabulary[:] = text.split()
        return list(range(len(vocabulary)))

    ids = (synthetic.loop if name == "loop" else synthetic.filler)(encode)
    return [Prompt(" ".join(vocabulary[index] for index in ids))]


def _content(prompt: Prompt, chat: bool, template_options: Mapping[str, Any]) -> dict[str, Any]:
    if not (prompt.text or prompt.messages):
        return {"prompt": list(prompt.token_ids)}
    if not chat:
        return {"prompt": prompt.whole_text()}
    optional = {"tools": list(prompt.tools), "chat_template_kwargs": {**prompt.template_options, **template_options}}
    return {"messages": prompt.turns()} | {name: value for name, value in optional.items() if value}


def workload_of(source: Source, chat: bool | None) -> Workload:
    """`chat` is what the user asked for. It goes for every set, since a server may have only one of the two paths."""
    file = source.file
    prompts, notes = (file.prompts, list(file.notes)) if file else (_generated(source.name), [])
    is_asked_for, chat = chat is not None, (source.chat or source.name == "filler-chat") if chat is None else chat
    entries = [
        Entry(_content(prompt, chat and (is_asked_for or not prompt.raw), source.template_options), prompt)
        for prompt in prompts
    ]
    distinct = {json.dumps(entry.content): entry for entry in entries}
    skipped = dict(file.skipped if file else {})
    if copies := len(entries) - len(distinct):
        skipped["a copy of another prompt, which caches and drafters would remember"] = copies
    if not chat and any(prompt.tools for prompt in prompts):
        notes.append("raw text has no place for tools, so they were left out")
    if any(prompt.sampling for prompt in prompts):
        notes.append("its requests' own sampling settings are replaced by this run's")
    texts = [entry.prompt.whole_text() for entry in distinct.values()]
    facts = SetFacts(
        origin=source.origin,
        chat=any("messages" in entry.content for entry in entries),
        prompts=len(distinct),
        total=file.total if file else len(entries),
        skipped=skipped,
        notes=notes,
        sha256=hashlib.sha256("".join(distinct).encode()).hexdigest(),
        median_tokens=0,  # each reply has the server's own count
        distinct_word_ratio=round(mean(map(texture.distinct_word_ratio, texts)), 4),
        compressibility=round(mean(map(texture.compressibility, texts)), 4),
        looks_synthetic=file is None or mean(map(texture.looks_synthetic, texts)) >= 0.5,
    )
    return Workload(list(distinct.values()), facts)
