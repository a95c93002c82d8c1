"""Parse a streamed answer's timestamped bytes into its text, token counts and timings."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from bench.engines import ENGINES
from bench.engines.chunks import Chunk, Usage, UsageDetails
from bench.engines.records import Fault, Response, Streamed
from bench.engines.structure import at
from bench.prompts import texture

Read = tuple[float, bytes]  # with the seconds since the request was sent

_FASTEST_TOKEN_SECONDS = 1e-4  # no engine writes one stream faster, so such tokens were waiting in a buffer
_ESTIMATE_MARGIN = 0.5  # how far an estimate of one chunk's tokens may be off, as a share of it
_PARSERS_CHUNKS = 4
_TOO_LONG = re.compile(r"context[ _](length|size|window)|too long|longer than|max_model_len|maximum.*length", re.I)
_LINE_END = re.compile(rb"\r\n|\r|\n")
_FAULTS_BY_CODE: dict[str, Fault] = {"400": "refused", "429": "rate limit"}
_DECODER = msgspec.json.Decoder(Chunk)


def failed(fault: Fault, detail: str = "") -> Streamed:
    """Servers give any status for a prompt that is too long, so the message decides."""
    is_too_long = fault in ("refused", "server error") and _TOO_LONG.search(detail)
    return Streamed(Response(fault="prompt too long" if is_too_long else fault), detail)


def message_of(error: Any) -> str:
    while isinstance(error, dict) and (inner := error.get("error") or error.get("message") or error.get("detail")):
        error = inner
    return str(error)


def _error(error: Any) -> Streamed:
    """SGLang says that its queue is full in a stream that began well."""
    code = str(at(error, "code"))
    answer = failed(_FAULTS_BY_CODE.get(code, "server error"), message_of(error))
    answer.is_turned_away = code in ("429", "503")
    return answer


def _lines(reads: Sequence[Read]) -> Iterator[Read]:
    """A line is timed by its first bytes. It was all written by then, though a proxy may delay the rest."""
    rest, begun, ended_in_cr = b"", 0.0, False
    for seconds, data in reads:
        begun = begun if rest else seconds
        *lines, rest = _LINE_END.split(rest + (data.removeprefix(b"\n") if ended_in_cr else data))
        ended_in_cr = data.endswith(b"\r")
        for line in lines:
            yield begun, line
            begun = seconds
    if rest.strip().endswith(b"[DONE]"):
        yield reads[-1][0], b"data: [DONE]"


def _is_whole(data: bytes) -> bool:
    with suppress(msgspec.DecodeError, RecursionError):
        return bool(msgspec.json.decode(data, type=msgspec.Raw))
    return data == b"[DONE]"


def _events(reads: Sequence[Read]) -> Iterator[Read]:
    """An event's data may span lines. Not every server sends the blank line that should end it."""
    pending = b""
    for seconds, line in _lines(reads):
        name, _, value = line.partition(b":")
        if name == b"error":  # older llama-servers
            yield seconds, b'{"error":' + value + b"}"
        elif name == b"data":
            pending = (pending + b"\n" + value).strip()
        if pending and (not line or _is_whole(pending)):
            yield seconds, pending
            pending = b""


@dataclass(frozen=True)
class _FirstRead:
    """What arrived in the first read that held a token. These tokens predate the timing, so they are left out."""

    chunks: int
    characters: int
    tokens: int | None  # where the server keeps a running count

    def tokens_among(self, tokens: int, chunks: int, characters: int) -> tuple[int, int, int]:
        """The fewest that it can have held, the likeliest number and the most, given the whole answer's totals."""
        # A proxy may have flushed several chunks because the next one didn't fit, so that one may predate the read too.
        overflow = round(tokens / chunks) if self.chunks > 1 else 0
        if self.tokens is not None:
            counted = max(self.tokens, self.chunks)
            return counted, counted, counted + overflow
        most = max(self.chunks, tokens - (chunks - self.chunks))  # each later chunk held at least one
        by_text, by_chunks = tokens * self.characters / characters, tokens * self.chunks / chunks
        low, high = min(by_text, by_chunks) * (1 - _ESTIMATE_MARGIN), max(by_text, by_chunks) * (1 + _ESTIMATE_MARGIN)
        fewest, likeliest, most = (min(max(round(count), self.chunks), most) for count in (low, by_text, high))
        return fewest, likeliest, most + overflow


def read_answer(reads: Sequence[Read]) -> Streamed:
    answer, is_done, arrivals = Streamed(), False, list[float]()
    ended = first_read = tokens = None
    for seconds, data in _events(reads):
        if is_done := data == b"[DONE]":
            break
        try:
            chunk = _DECODER.decode(text := data.decode(errors="replace"))
            reports = [(name, report) for name, engine in ENGINES.items() if (report := engine.reported(text))]
        except (msgspec.DecodeError, RecursionError) as error:
            return failed("bad stream", str(error))
        if chunk.error:
            return _error(chunk.error)
        answer.chunks.append(chunk)
        answer.reports += reports
        counts = chunk.usage and chunk.usage.completion_tokens, *(report.tokens_so_far for _, report in reports)
        so_far = next((count for count in counts if count is not None), None)
        tokens = tokens if so_far is None else so_far
        answer.prompt_token_ids = answer.prompt_token_ids or chunk.prompt_token_ids or []
        for choice in (chunk.choices or [])[:1]:
            if answer.add(choice):
                arrivals.append(seconds)
                if seconds == arrivals[0]:
                    counted = max(len(answer.token_ids), so_far or 0) or None
                    first_read = _FirstRead(len(arrivals), len(answer.written), counted)
            if choice.finish_reason and ended is None:
                answer.finish_reason, ended = choice.finish_reason, seconds
    tokens = len(answer.token_ids) if tokens is None else tokens
    has_usage = any(chunk.usage and (ended or not chunk.choices) for chunk in answer.chunks[-1:])
    if not (is_done or (ended and has_usage)) or not (ended or has_usage) or answer.finish_reason in ("abort", "error"):
        return failed("cut short")
    if first_read is None or not answer.written.strip():
        return failed("empty answer")
    if not tokens:
        return failed("no usage")
    # An end token has no text, and shows only as the reason for finishing.
    last = arrivals[-1] if answer.finish_reason == "length" else max(arrivals[-1], ended or 0)
    return _measured(answer, tokens, first_read, arrivals, last)


def _reasoning_counted_apart(answer: Streamed, usage: Usage, tokens: int, chunks: int) -> int:
    """OpenAI's `completion_tokens` include the reasoning. Some servers' don't, and then their counts don't add up."""
    deltas = [choice.delta for chunk in answer.chunks for choice in chunk.choices or () if choice.delta]
    streamed = sum(bool(delta.reasoning_content or delta.reasoning) for delta in deltas)
    beyond = (usage.total_tokens or 0) - usage.prompt_tokens - tokens if usage.prompt_tokens else 0
    if not (reasoning := (usage.completion_tokens_details or UsageDetails()).reasoning_tokens or 0) and not streamed:
        return 0
    if beyond > 0:
        return reasoning or beyond
    # Each chunk holds a token at least, but for a few that a parser of reasoning or of tool calls adds.
    reasoning, visible = reasoning or streamed, chunks - streamed
    uncounted = visible + reasoning - tokens
    is_apart = visible <= tokens and uncounted > max(_PARSERS_CHUNKS, min(reasoning / 2, visible))
    return reasoning if is_apart else 0


def _measured(
    answer: Streamed, tokens: int, first_read: _FirstRead, arrivals: Sequence[float], last: float
) -> Streamed:
    usage = next((chunk.usage for chunk in reversed(answer.chunks) if chunk.usage), Usage())
    tokens += _reasoning_counted_apart(answer, usage, tokens, len(arrivals))
    reports = [report for _, report in reversed(answer.reports)]
    drafted, accepted = next((report.drafts for report in reports if report.drafts), (None, None))
    if accepted and (steps := max(sum(report.histogram) for report in reports)):  # vLLM counts past the end
        accepted = max(0, min(accepted, tokens - 1 - steps))
    server_ms = next((report.milliseconds for report in reports if report.milliseconds), None)
    cached = [report.cached_tokens for report in reports]
    unseen = 0 if answer.reasoning else (usage.completion_tokens_details or UsageDetails()).reasoning_tokens or 0
    if tokens - unseen < 2:
        return failed("empty answer")
    with_text = tokens - unseen - (answer.finish_reason == "stop")  # an end token has none
    early = first_read.tokens_among(with_text, len(arrivals), len(answer.written))
    most, timed, fewest = (max(0, tokens - unseen - count) for count in early)
    first = arrivals[0]
    answer.response = Response(
        tokens=tokens,
        first_seconds=first,
        seconds=last - first,
        timed_tokens=timed,
        timed_range=(fewest, most) if fewest < most else None,
        held_back=timed < early[1] or last - first < timed * _FASTEST_TOKEN_SECONDS,
        server_seconds=server_ms / 1e3 if server_ms else None,
        prompt_tokens=usage.prompt_tokens or 0,
        cached_tokens=max([(usage.prompt_tokens_details or UsageDetails()).cached_tokens or 0, *cached]),
        drafted=drafted,
        accepted=accepted,
        cut_off=answer.finish_reason == "length",
        repetition=round(texture.text_repetition(answer.written), 3),
    )
    return answer
