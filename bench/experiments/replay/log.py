"""A request log as token ids, one request at a time."""

import hashlib
import math
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from statistics import mean, median
from typing import Literal, NamedTuple, TypeVar

from msgspec.structs import replace

from bench.engines.drafting.index import Index, Ints
from bench.engines.drafting.transcript import Transcript
from bench.errors import InputError
from bench.experiments.replay.encoding import Encoder, Unreplayable
from bench.experiments.replay.screening import Originals, digest, is_runaway
from bench.prompts import texture
from bench.prompts.files import PromptStream
from bench.prompts.prompt import Answer, Prompt
from bench.runs.records import SetFacts

T = TypeVar("T")

MOST_GENERATED = 100  # answers for one log, unless the user asks for more
_AHEAD = 8
_JUDGED = 400  # prompts whose text is judged natural or synthetic

# Given a request, its ids and its place in the log, the request again with an answer and the settings used.
Answerer = Callable[[Prompt, list[int], int], Prompt]


class Logged(NamedTuple):
    request: Transcript
    prompt_number: int
    unit: int  # the prompt number of its conversation's first request
    temperature: float | None
    category: str | None
    runaway: int | None  # its number among the log's requests, if its answer ran away
    recount: int | None  # our count of its text's tokens less the server's, where the log has that


class _Encoded(NamedTuple):
    prompt: Prompt
    ids: Ints
    digest: bytes
    answer: Sequence[int]
    trimmed: Counter[str]


@dataclass
class Progress:
    """All that has been gathered of a log. With it, reading can go on where it stopped."""

    read: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    trimmed: Counter[str] = field(default_factory=Counter)
    notes: dict[str, None] = field(default_factory=dict)
    lengths: list[int] = field(default_factory=list)
    digest: bytes = b""
    originals: Originals = field(default_factory=Originals)
    units: dict[str, int] = field(default_factory=dict)  # by conversation


def _recount(answer: Answer, tokens: int) -> int | None:
    """Only plain text is spelt the same by every server."""
    is_plain = answer.counted_tokens and not (answer.token_ids or answer.reasoning or answer.tool_calls)
    return tokens - (answer.counted_tokens or 0) if is_plain else None


def _has_answer(prompt: Prompt) -> bool:
    answer = prompt.answer or Answer()
    return bool(answer.token_ids or answer.text or answer.reasoning or answer.tool_calls)


def _read_ahead(items: Iterator[T]) -> Iterator[T]:
    """Tokenizers release the GIL, so the next few requests are encoded while these are replayed."""
    with ThreadPoolExecutor(1) as reader:
        coming = deque(reader.submit(next, items, None) for _ in range(_AHEAD))
        while (item := coming.popleft().result()) is not None:
            coming.append(reader.submit(next, items, None))
            yield item


class TokenLog:
    """Iterate over it once. `facts` is whole after that."""

    def __init__(
        self, name: str, stream: PromptStream, encoder: Encoder, most: int | None = None, is_shipped: bool = False
    ) -> None:
        """The whole file is read here once, so that a fault in it is met before any work is done or replaced."""
        self.name, self.progress, self._stream, self._encoder, self._most = name, Progress(), stream, encoder, most
        self._origin: Literal["model-written", "file"] = "model-written" if is_shipped else "file"
        self._answerer: Answerer | None = None
        self.answers, self._are_synthetic, self._texts = 0, list[bool](), list[str]()
        for prompt in stream:
            self.answers += _has_answer(prompt)
            if len(self._are_synthetic) == _JUDGED:
                continue
            if text := prompt.whole_text():
                self._texts.append(text[:10_000])
                self._are_synthetic.append(texture.looks_synthetic(text))
            else:
                self._are_synthetic.append(texture.ids_look_synthetic(prompt.token_ids))
        self.requests, self._skipped, self._notes = stream.total, Counter(stream.skipped), [*stream.notes]

    def answer_with(self, answerer: Answerer, model: str) -> None:
        self._answerer, self._most = answerer, self._most or MOST_GENERATED
        lacks = f"{self.requests - self.answers:,} requests have no answer" if self.answers else "it holds no answers"
        self._notes.append(f"{lacks}, so {model} wrote them")

    def _encoded(self, prompt: Prompt) -> _Encoded | Unreplayable:
        try:
            if not (self._answerer or _has_answer(prompt)):
                raise Unreplayable("no answer")
            ids, self._encoder.trimmed = self._encoder.prompt(prompt), Counter()
            if self._answerer and not _has_answer(prompt):
                prompt = self._answerer(prompt, ids.tolist(), len(self.progress.lengths))
            if len(answer := self._encoder.answer(prompt, ids)) < 2:
                raise Unreplayable("an answer of one token, which leaves nothing to draft")
        except Unreplayable as reason:
            return reason
        return _Encoded(prompt, ids, digest(ids), answer, +self._encoder.trimmed)

    def _logged(self, encoded: _Encoded, index: Index) -> Logged:
        (prompt, ids, key, answer, trimmed), so_far = encoded, self.progress
        request = Transcript(ids, answer, prompt.max_tokens, self._encoder.end_tokens, index)
        logged = prompt.answer or Answer()
        so_far.digest = hashlib.sha256(so_far.digest + key + digest(request.tokens[request.start :])).digest()
        so_far.lengths.append(len(ids))
        so_far.trimmed += trimmed
        so_far.notes |= self._encoder.notes
        is_cut_off = logged.finish_reason == "length" or len(answer) >= (prompt.max_tokens or math.inf)
        runaway = so_far.read if is_runaway(request, is_cut_off) else None
        unit = number = so_far.originals.number(request, key)
        if prompt.conversation:
            unit = so_far.units.setdefault(prompt.conversation, number)
        recount = None if trimmed else _recount(logged, len(answer))
        return Logged(request, number, unit, prompt.sampling.get("temperature"), prompt.category, runaway, recount)

    def __iter__(self) -> Iterator[Logged]:
        """Each request is done with once the next is asked for."""
        so_far, index = self.progress, Index()
        if len(so_far.lengths) == self._most:  # resumed after its last request
            return
        coming = map(self._encoded, islice(self._stream, so_far.read, None))
        for encoded in coming if self._answerer else _read_ahead(coming):
            so_far.read += 1
            if isinstance(encoded, Unreplayable):
                so_far.skipped[str(encoded)] += 1
                continue
            yield self._logged(encoded, index)
            if len(so_far.lengths) == self._most:
                break
        if not so_far.lengths:
            reasons = "; ".join(f"{reason} ({count:,})" for reason, count in so_far.skipped.items())
            raise InputError(f"log {self.name!r} has no request to replay: {reasons}")

    @cached_property
    def facts_before(self) -> SetFacts:
        """Before any request is replayed. Its hash is of the files and of how they are read."""

        def average(measure: Callable[[str], float]) -> float:
            return round(mean(map(measure, self._texts or [""])), 4)

        how = self._encoder.fingerprint, self._most
        return SetFacts(
            origin=self._origin,
            chat=self._encoder.chat is not False,
            prompts=self.requests,
            total=self.requests,
            skipped=dict(self._skipped),
            notes=self._notes,
            sha256=hashlib.sha256(f"{self._stream.fingerprint()} {how}".encode()).hexdigest(),
            median_tokens=0,
            distinct_word_ratio=float(average(texture.distinct_word_ratio)),
            compressibility=float(average(texture.compressibility)),
            looks_synthetic=sum(self._are_synthetic) >= max(len(self._are_synthetic), 1) / 2,
        )

    @property
    def facts(self) -> SetFacts:
        so_far = self.progress
        notes = [*self._notes, *so_far.notes]
        if left := self.requests - so_far.read:
            notes.append(f"its first {self._most:,} were taken and {left:,} left: see --requests")
        notes += [f"{count:,} answers {how}, which was left out" for how, count in so_far.trimmed.items()]
        return replace(
            self.facts_before,
            prompts=len(so_far.lengths),
            skipped=dict(so_far.skipped + self._skipped),
            notes=notes,
            sha256=so_far.digest.hex(),
            median_tokens=median(so_far.lengths),
        )
