"""A request log as token ids, one request at a time."""

import hashlib
import math
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cached_property
from statistics import mean, median
from typing import Literal, NamedTuple

from bench.engines.drafting.transcript import Transcript
from bench.experiments.replay.encoding import Encoder, Unreplayable
from bench.experiments.replay.screening import Originals, is_runaway
from bench.prompts import texture
from bench.prompts.files import PromptStream
from bench.prompts.prompt import Answer, Prompt
from bench.runs.records import SetFacts

MOST_GENERATED = 100  # answers for one log, unless the user asks for more
_AHEAD = 8
_JUDGED = 400  # prompts whose text is judged natural or synthetic
_LARGEST_ID = 2**31 - 1  # engines keep ids in 32 bits

# Given a request, its ids and its place in the log, the request again with an answer and the settings used.
Answerer = Callable[[Prompt, list[int], int], Prompt]


class Logged(NamedTuple):
    request: Transcript
    prompt_number: int
    temperature: float | None
    category: str | None
    runaway: int | None  # its record's number in the file, if its answer ran away
    recount: int | None  # our count of its text's tokens less the server's, where the log has that


def _recount(answer: Answer, tokens: int) -> int | None:
    """Only plain text is spelt the same by every server."""
    is_plain = answer.counted_tokens and not (answer.token_ids or answer.reasoning or answer.tool_calls)
    return tokens - (answer.counted_tokens or 0) if is_plain else None


def _has_answer(prompt: Prompt) -> bool:
    answer = prompt.answer or Answer()
    return bool(answer.token_ids or answer.text or answer.reasoning or answer.tool_calls)


def _read_ahead(requests: Generator[Logged, None, None]) -> Iterator[Logged]:
    """Tokenizers release the GIL, so the next few requests are encoded while these are replayed."""
    with ThreadPoolExecutor(1) as reader:
        try:
            coming = deque(reader.submit(next, requests, None) for _ in range(_AHEAD))
            while logged := coming.popleft().result():
                coming.append(reader.submit(next, requests, None))
                yield logged
        finally:
            reader.submit(requests.close)  # a reader's SQLite connection must close in the thread that opened it


class TokenLog:
    """Iterate over it once. `facts` is whole after that."""

    def __init__(
        self, name: str, stream: PromptStream, encoder: Encoder, most: int | None = None, is_shipped: bool = False
    ) -> None:
        self.name, self._stream, self._encoder, self._most = name, stream, encoder, most
        self._origin: Literal["model-written", "file"] = "model-written" if is_shipped else "file"
        self._answerer: Answerer | None = None
        self._skipped, self._notes = Counter[str](), dict[str, None]()
        self._originals = Originals()
        self._digest = hashlib.sha256()
        self._lengths: list[int] = []
        self._texts: list[str] = []

    @cached_property
    def has_answers(self) -> bool:
        return any(map(_has_answer, self._stream))

    def answer_with(self, answerer: Answerer, model: str) -> None:
        self._answerer, self._most = answerer, self._most or MOST_GENERATED
        self._notes[f"it holds no answers, so {model} wrote them"] = None

    def _logged(self, prompt: Prompt) -> Logged:
        if not (self._answerer or _has_answer(prompt)):
            raise Unreplayable("no answer")
        ids = self._encoder.prompt(prompt)
        if self._answerer:
            prompt = self._answerer(prompt, ids, len(self._lengths))
        trimmed, logged = self._encoder.trimmed.total(), prompt.answer or Answer()
        answer = self._encoder.answer(prompt, ids)
        recount = _recount(logged, len(answer)) if trimmed == self._encoder.trimmed.total() else None
        if len(answer) < 2:
            raise Unreplayable("an answer of one token, which leaves nothing to draft")
        if max(max(ids), max(answer)) > _LARGEST_ID:
            raise Unreplayable("a token id that no engine could hold")
        request = Transcript(ids, answer, prompt.max_tokens, self._encoder.end_tokens)
        key = hashlib.blake2b(request.tokens[: request.start].tobytes(), digest_size=16).digest()
        self._digest.update(key + request.tokens[request.start :].tobytes())
        self._lengths.append(len(ids))
        if len(self._texts) < _JUDGED and (text := prompt.whole_text()):
            self._texts.append(text[:10_000])
        is_cut_off = logged.finish_reason == "length" or len(answer) >= (prompt.max_tokens or math.inf)
        runaway = self._stream.total + self._stream.skipped.total() if is_runaway(request, is_cut_off) else None
        temperature = prompt.sampling.get("temperature")
        return Logged(request, self._originals.number(request), temperature, prompt.category, runaway, recount)

    def __iter__(self) -> Iterator[Logged]:
        return self._read() if self._answerer else _read_ahead(self._read())

    def _read(self) -> Generator[Logged, None, None]:
        self._encoder.notes = self._notes
        with closing(prompt for prompt in self._stream) as prompts:
            for prompt in prompts:
                try:
                    yield self._logged(prompt)
                except Unreplayable as reason:
                    self._skipped[str(reason)] += 1
                if len(self._lengths) == self._most and (left := sum(1 for _ in prompts)):
                    self._notes[f"its first {self._most:,} were taken and {left:,} left: see --requests"] = None
        if not self._lengths:
            reasons = "; ".join(f"{reason} ({count:,})" for reason, count in self._skipped.items())
            raise ValueError(f"log {self.name!r} has no request to replay: {reasons}")

    @property
    def facts(self) -> SetFacts:
        def average(measure: Callable[[str], float]) -> float:
            return round(mean(map(measure, self._texts or [""])), 4)

        trimmed = [f"{count:,} answers {how}, which was left out" for how, count in (+self._encoder.trimmed).items()]
        return SetFacts(
            origin=self._origin,
            chat=self._encoder.chat is not False,
            prompts=len(self._lengths),
            total=self._stream.total,
            skipped=dict(self._skipped + Counter(self._stream.skipped)),
            notes=[*self._stream.notes, *self._notes, *trimmed],
            sha256=self._digest.hexdigest(),
            median_tokens=median(self._lengths),
            distinct_word_ratio=float(average(texture.distinct_word_ratio)),
            compressibility=float(average(texture.compressibility)),
            looks_synthetic=average(texture.looks_synthetic) >= 0.5,
        )
