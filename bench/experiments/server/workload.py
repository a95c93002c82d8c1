"""Prompt sets as requests' bodies. There is no tokenizer here: the server has it."""

import hashlib
import json
import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from statistics import mean
from typing import Any

from bench.engines.records import Request, Traffic
from bench.engines.settings import SETTINGS
from bench.experiments.server.prefixes import nearest_earlier, primer_for
from bench.prompts import synthetic, texture
from bench.prompts.encoded import MOST_PROMPTS, Source
from bench.prompts.prompt import Answer, Prompt
from bench.render.words import USUAL_TEMPERATURE
from bench.runs.plan import WHOLE_ANSWER
from bench.runs.records import SetFacts

_ORDINARY_IDS = range(1000, 32000)  # in every common vocabulary, and clear of its special tokens
_SEED_SPACING, _SEEDS = 1_000_003, 2**31  # some servers take only a signed 32-bit seed
_MOST_TURNS = 8  # of a conversation in one session, so that a long one doesn't hold up the other arms
_LONGEST_LEAD = 32  # tokens
_LETTERS_A_TOKEN = 3
_CHOICES = ("n", "best_of")  # the reader has made a request of each
_IN_OPENAIS_WORDS = {"stop_sequences": "stop"}


@dataclass(frozen=True)
class Entry:
    content: Mapping[str, Any]  # of a request's body
    prompt: Prompt
    nearest: Sequence[Mapping[str, Any]] = ()  # of the earlier requests' contents, those that begin most like it

    @cached_property
    def primer(self) -> Mapping[str, Any] | None:
        return primer_for(self.content, self.nearest)

    @property
    def has_settings(self) -> bool:
        return bool(self.prompt.sampling.keys() - {"seed"})


@dataclass(frozen=True)
class Overrides:
    """What the user's flags set. Nothing else changes a logged request."""

    settings: Mapping[str, Any] = field(default_factory=dict)
    max_tokens: int | None = None


_NO_FLAGS = Overrides()
Session = Sequence[Entry]  # one request, or some turns of a conversation in their order


@cache
def _shuffled(lap: int, count: int) -> list[int]:
    return random.Random(lap).sample(range(count), count)


@dataclass(frozen=True)
class Workload:
    sessions: Sequence[Session]
    facts: SetFacts
    overrides: Overrides
    loads: Sequence[int] = ()  # the median and the 95th percentile, where a log has times
    is_in_order: bool = False

    @property
    def entries(self) -> list[Entry]:
        return [entry for session in self.sessions for entry in session]

    def index_at(self, position: int) -> int:
        """Each pass through the set has an order of its own, or a condition could meet the same prompt every time."""
        lap, index = divmod(position, len(self.sessions))
        return index if self.is_in_order else _shuffled(lap, len(self.sessions))[index]

    def at(self, position: int) -> Session:
        return self.sessions[self.index_at(position)]

    def distinct_from(self, start: int, wanted: int) -> list[int]:
        """The next positions whose sessions differ, while there are any. A pass can begin as the last one ended."""
        found: dict[int, int] = {}
        for position in range(start, start + 2 * len(self.sessions)):
            if len(found) < wanted:
                found.setdefault(self.index_at(position), position)
        return [*found.values()]

    def request(self, entry: Entry, temperature: float | None, usual_tokens: int, seed: int) -> Request:
        """A logged request leaves the rest to the server, as it did in service. Other prompts get every setting."""
        prompt, logged = entry.prompt, entry.prompt.answer or Answer()
        unsaid = {} if entry.has_settings else SETTINGS | {"temperature": USUAL_TEMPERATURE}
        settings = {**unsaid, **prompt.sampling, **self.overrides.settings}
        settings |= {} if temperature is None else {"temperature": temperature}
        was = logged.counted_tokens or len(logged.token_ids) or len(logged.as_message().all_text()) // _LETTERS_A_TOKEN
        limit = self.overrides.max_tokens or prompt.max_tokens or max(usual_tokens, was)
        extra = {
            _IN_OPENAIS_WORDS.get(name, name): value for name, value in prompt.extra.items() if name not in _CHOICES
        }
        return Request(entry.content, settings, seed, limit, extra)

    def for_a_check(self, temperature: float | None, usual_temperature: float) -> list[Request]:
        """Every request, with `usual_temperature` only where the user gives no settings of their own."""
        usual = usual_temperature if temperature is None else temperature
        return [
            self.request(entry, temperature if entry.has_settings else usual, WHOLE_ANSWER, 0) for entry in self.entries
        ]

    def requests(self, position: int, temperature: float | None, usual_tokens: int) -> list[Request]:
        seed = (position + 1) * _SEED_SPACING
        first, *rest = (
            self.request(entry, temperature, usual_tokens, (seed + turn) % _SEEDS)
            for turn, entry in enumerate(self.at(position))
        )
        return [replace(first, primer=self.at(position)[0].primer), *(replace(later, follows=True) for later in rest)]

    def traffic(
        self, timed: Sequence[int], spare: Sequence[int], load: int, temperature: float | None, usual_tokens: int
    ) -> Traffic:
        """The sessions at the `timed` positions, with those at the `spare` ones to hold the load at each end."""
        untimed = [self.requests(position, temperature, usual_tokens)[0] for position in spare]
        lead = [
            replace(request, max_tokens=max(2, min(request.max_tokens, _LONGEST_LEAD) * place // load))
            for place, request in enumerate(untimed[:load], 1)
        ]
        sessions = [self.requests(position, temperature, usual_tokens) for position in timed]
        return Traffic(sessions, load, lead, untimed[load:])


def spares_at(load: int) -> int:
    """The untimed requests of a round: one to open each place, and one to close all but the last."""
    return 2 * load - 1 if load > 1 else 0


def _sessions(entries: Iterable[Entry]) -> list[Session]:
    sessions, latest = list[list[Entry]](), dict[str | None, list[Entry]]()
    for entry in entries:
        conversation = entry.prompt.conversation
        if not conversation or len(latest.get(conversation, ())) in (0, _MOST_TURNS):
            sessions.append([])
            latest[conversation] = sessions[-1]
        latest[conversation].append(entry)
    return [*sessions]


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


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def workload_of(source: Source, chat: bool | None, overrides: Overrides = _NO_FLAGS) -> Workload:
    """`chat` is what the user asked for. It goes for every set, since a server may have only one of the two paths."""
    file = source.file
    prompts, notes = (file.prompts, list(file.notes)) if file else (_generated(source.name), [])
    is_asked_for, chat = chat is not None, (source.chat or source.name == "filler-chat") if chat is None else chat
    entries = [
        Entry(_content(prompt, chat and (is_asked_for or not prompt.raw), source.template_options), prompt)
        for prompt in prompts
    ]
    distinct = {digest([entry.content, entry.prompt.sampling, entry.prompt.extra]): entry for entry in entries}
    skipped = dict(file.skipped if file else {})
    if copies := len(entries) - len(distinct):
        skipped["a copy of another prompt, which caches and drafters would remember"] = copies
    if not chat and any(prompt.tools for prompt in prompts):
        notes.append("raw text has no place for tools, so they were left out")
    texts = [entry.prompt.whole_text() for entry in list(distinct.values())[:MOST_PROMPTS]]
    facts = SetFacts(
        origin=source.origin,
        chat=any("messages" in entry.content for entry in entries),
        prompts=len(distinct),
        total=file.total if file else len(entries),
        skipped=skipped,
        notes=notes,
        sha256=hashlib.sha256(f"{[*distinct]} {overrides}".encode()).hexdigest(),
        median_tokens=0,  # each response has the server's own count
        distinct_word_ratio=round(mean(map(texture.distinct_word_ratio, texts)), 4),
        compressibility=round(mean(map(texture.compressibility, texts)), 4),
        looks_synthetic=file is None or mean(map(texture.looks_synthetic, texts)) >= 0.5,
    )
    nearest = nearest_earlier([entry.content for entry in distinct.values()])
    entries = [replace(entry, nearest=found) for entry, found in zip(distinct.values(), nearest, strict=True)]
    return Workload(_sessions(entries), facts, overrides, (file and file.mix.load()) or ())
