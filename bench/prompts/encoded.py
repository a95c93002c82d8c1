"""A prompt set as one model's token ids, with the facts that a run records of it."""

import datetime
import hashlib
import json
import random
import warnings
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from statistics import mean, median
from typing import Any, Literal

import decoder
from bench.errors import InputError
from bench.prompts import synthetic, texture
from bench.prompts.catalogue import SHIPPED_AS_CHAT, SYNTHETIC, parse_set, shipped_file
from bench.prompts.files import ReadOptions
from bench.prompts.prompt import Prompt
from bench.prompts.sample import PromptFile, read_prompts
from bench.runs.records import SetFacts
from decoder import _harness

MOST_PROMPTS = 400  # no study takes more pairs, so a larger file is sampled


@dataclass(frozen=True)
class Source:
    """A set as far as it can be read without a model, so that a bad file is refused before one is loaded."""

    name: str
    origin: Literal["synthetic", "model-written", "file"]
    file: PromptFile | None = None
    chat: bool = False
    chat_was_asked_for: bool = False
    template_options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class PromptSet:
    prompts: list[list[int]]
    categories: list[str | None]
    facts: SetFacts


def read_source(
    name: str, typed: str, options: ReadOptions, chat: bool | None, most: int | None = MOST_PROMPTS
) -> Source:
    """`chat` is the mode that --chat or --raw gives to files. A set's own suffix overrides it."""
    argument, template_options = parse_set(typed), options.template_options or {}
    source, asks_for_chat = argument.source, argument.chat is True
    if source in SYNTHETIC:
        is_chat = bool(argument.chat_or(source == "filler-chat"))
        return Source(source, "synthetic", None, is_chat, asks_for_chat, template_options if is_chat else {})
    if source in SHIPPED_AS_CHAT:
        is_chat = bool(argument.chat_or(SHIPPED_AS_CHAT[source]))
        file = read_prompts(shipped_file(source))
        return Source(name, "model-written", file, is_chat, asks_for_chat, template_options)
    file, chat = read_prompts(argument.path, options, most), argument.chat_or(chat)
    for note in file.notes:
        warnings.warn(f"{name}: {note}", stacklevel=2)
    return Source(name, "file", file, chat is not False, chat is True, template_options)


def _generated(name: str, model: decoder.Model, tokens: int) -> list[list[int]]:
    if name != "random":
        return [(synthetic.loop if name == "loop" else synthetic.filler)(model.encode, tokens)]
    tokenizer = _harness.tokenizer(model)
    size = min(model.vocab_size or 0, len(tokenizer.pieces)) if tokenizer else model.vocab_size or 0
    return synthetic.random_ids(size, {*model.eos, *(tokenizer.special_ids if tokenizer else ())}, tokens)


def _encode(prompt: Prompt, model: decoder.Model, chat: bool, options: dict[str, Any]) -> tuple[list[int], Prompt]:
    """Prefers the text to a log's token ids, which may come from another tokenizer."""
    if not prompt.text.strip():
        if max(prompt.token_ids) >= (model.vocab_size or float("inf")):
            raise InputError(f"token ids outside the vocabulary of {model.vocab_size}")
        warnings.warn("token ids went in as they are, so they must be from this model's tokenizer", stacklevel=2)
        return list(prompt.token_ids), Prompt(model.decode(prompt.token_ids) if _harness.tokenizer(model) else "")
    has_calls = any(turn.tool_calls for turn in prompt.messages)
    if not chat:
        if prompt.tools or has_calls:
            warnings.warn("raw text has no place for tools or their calls, so they were left out", stacklevel=2)
        return model.encode(prompt.whole_text()), prompt
    encode = partial(model.encode, chat=True, tools=prompt.tools or None)
    options = {**prompt.template_options, **options}
    ids = encode(prompt.turns(), template_options=options)
    if has_calls:
        with suppress(ValueError):  # if the template fails without the calls, it does use them
            if ids == encode([turn | {"tool_calls": None} for turn in prompt.turns()], template_options=options):
                warnings.warn("the model's chat template leaves out tool calls", stacklevel=2)
    return ids, prompt


def encode_set(source: Source, model: decoder.Model, new_tokens: int, day: datetime.date | None = None) -> PromptSet:
    """Prompts that leave no room for `new_tokens` are skipped and counted. A template's "today" is `day`."""
    tokenizer, file = _harness.tokenizer(model), source.file
    chat, notes = source.chat, []
    if chat and not source.chat_was_asked_for and tokenizer and not tokenizer.has_chat_template:
        chat = False
        notes.append("the model has no chat template, so the prompts went in as raw text")
    if given := ", ".join(f"{name}={json.dumps(value)}" for name, value in source.template_options.items()):
        notes.append(f"the chat template was given {given}" if chat else f"raw text makes no use of {given}")
    skipped = Counter(file.skipped if file else {})
    options = (_harness.dated(day) if day else {}) | source.template_options
    if file is None:
        generated = _generated(source.name, model, synthetic.TOKENS)
        entries = [(ids, Prompt(model.decode(ids) if tokenizer else "")) for ids in generated]
        entries = [_encode(prompt, model, chat, options) for _, prompt in entries] if chat else entries
    else:
        entries = []
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
            for prompt in file.prompts:
                try:
                    is_chat = chat and (source.chat_was_asked_for or not prompt.raw)
                    entries.append(_encode(prompt, model, is_chat, options))
                except ValueError as error:
                    skipped[str(error)] += 1
        # What a template leaves out belongs in the report too.
        for left_out in dict.fromkeys(str(item.message) for item in caught if item.category is UserWarning):
            warnings.warn(f"{source.name}: {left_out}", stacklevel=2)
            notes.append(left_out)
        random.Random(0).shuffle(entries)  # a study takes the first few, and files are often sorted by topic
    usable = []
    for ids, prompt in entries:
        if len(ids) + new_tokens > (model.context_length or float("inf")):
            skipped[f"too long for the context of {model.context_length} with {new_tokens} new tokens"] += 1
        elif not ids or _harness.is_ended(model, ids):
            skipped["empty, or already ending with an end token"] += 1
        else:
            usable.append((ids, prompt))
    if not usable:
        reasons = "; ".join(f"{reason} ({count})" for reason, count in skipped.items())
        raise InputError(f"prompt set {source.name!r} has no usable prompt: {reasons}")
    prompts, texts = [ids for ids, _ in usable], [prompt.whole_text() for _, prompt in usable]
    facts = SetFacts(
        origin=source.origin,
        chat=chat,
        prompts=len(usable),
        total=file.total if file else len(usable),
        skipped=dict(skipped),
        notes=[*(file.notes if file else ()), *notes],
        sha256=hashlib.sha256(json.dumps(prompts).encode()).hexdigest(),
        median_tokens=median(map(len, prompts)),
        distinct_word_ratio=round(mean(map(texture.distinct_word_ratio, texts)), 4),
        compressibility=round(mean(map(texture.compressibility, texts)), 4),
        looks_synthetic=file is None or mean(map(texture.looks_synthetic, texts)) >= 0.5,
    )
    return PromptSet(prompts, [prompt.category for _, prompt in usable], facts)
