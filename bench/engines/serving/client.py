"""The HTTP client. While answers stream it only timestamps their bytes, and parses them after the timing has ended.

No proxy is used and no redirect is followed, so nothing goes anywhere but to the address that was given.
"""

import asyncio
import json
import math
import re
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import cycle, islice
from typing import Any

import aiohttp
import numpy as np

from bench.engines.records import Fault, Round, Streamed
from bench.engines.serving.address import Address
from bench.engines.serving.stream import Read, failed, message_of, read_answer
from bench.runs.deadline import NO_DEADLINE, Deadline, OutOfTime

RETRY_SECONDS = (0.5, 1.0, 2.0)
_LONGEST_RETRY_SECONDS = 30  # whatever Retry-After says
_LONGEST_GET_SECONDS = 5
_MOST_BYTES, _MOST_BYTES_A_TOKEN = 2**23, 2**12
_SHOWN_CHARACTERS = 300
_SPARE_EVENTS = 8  # beyond one for each token: the role, the reason for finishing, the usage and so on
_MOST_EVENTS_A_TOKEN = 8  # a proxy may send a token letter by letter
_MOST_TAILS = 16  # untimed requests for each worker. Without a limit, they would hide a timed request's stall
_TRANSIENT: tuple[Fault, ...] = ("no connection", "rate limit", "server error")
_TOKEN = re.compile(rb'"(?:content|text|reasoning\w*|arguments)":\s*"[^"]')  # a keep-alive is not progress

Body = dict[str, Any]
Call = tuple[str, Body | None]  # a path, with a body to post there or None to get it


class Unusable(OSError):
    """The server can't be measured, and trying again wouldn't help."""


@dataclass(frozen=True)
class Calls:
    """A `Traffic` whose requests have been turned into paths and bodies."""

    sessions: Sequence[Sequence[Call]]
    load: int = 1
    lead: Sequence[Call] = ()
    tail: Sequence[Call] = ()
    primers: Sequence[Call | None] = ()  # untimed, each just before its session


@dataclass
class _Exchange:
    call: Call
    is_timed: bool = True
    sent: float = 0.0
    status: int = 0
    reads: list[Read] = field(default_factory=list)
    first_token: float | None = None  # seconds after `sent`
    retry_after: float = 0.0
    fault: Fault | None = "stall"  # until it ends some other way
    detail: str = ""

    @property
    def text(self) -> str:
        return b"".join(data for _, data in self.reads).decode(errors="replace")

    @property
    def seconds(self) -> float:
        return self.reads[-1][0] if self.reads else 0.0


def _writing(exchanges: Sequence[_Exchange]) -> float:
    """The mean number of answers being written, while a timed one was."""
    begun = [exchange for exchange in exchanges if exchange.first_token is not None]
    starts = np.array([exchange.sent + (exchange.first_token or 0) for exchange in begun])
    ends = np.array([exchange.sent + exchange.seconds for exchange in begun])
    timed = [exchange.is_timed for exchange in begun]
    if not any(timed) or (spent := (ends - starts)[timed].sum()) <= 0:
        return 1.0
    shared = np.minimum.outer(ends[timed], ends) - np.maximum.outer(starts[timed], starts)
    return float(np.maximum(shared, 0).sum() / spent)


def _most_bytes(body: Body, max_tokens: int) -> int:
    """The size limit of a response. Scoring a prompt brings logprobs for each of its tokens."""
    scored = body.get("input_ids") or (body.get("prompt") if "prompt_logprobs" in body else None) or ()
    return _MOST_BYTES + _MOST_BYTES_A_TOKEN * (max_tokens + len(scored))


@dataclass(frozen=True)
class Client:
    address: Address
    timeout_seconds: float  # with no token on any stream
    deadline: Deadline = NO_DEADLINE

    async def _exchange(
        self,
        http: aiohttp.ClientSession,
        exchange: _Exchange,
        progress: Callable[[], None],
        is_over: Callable[[], bool],
    ) -> None:
        (path, body), events, tail = exchange.call, 0, b""
        max_tokens = max((body or {}).get(name, 0) for name in ("max_tokens", "max_completion_tokens"))
        room, enough_events = _most_bytes(body or {}, max_tokens), max_tokens + _SPARE_EVENTS
        method, url = "GET" if body is None else "POST", self.address.url(path)
        exchange.sent = time.perf_counter()
        try:
            async with http.request(method, url, json=body, allow_redirects=False) as response:
                exchange.status, wait = response.status, response.headers.get("Retry-After", "")
                exchange.retry_after = float(wait) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", wait) else 0.0
                async for data in response.content.iter_any():
                    exchange.reads.append((time.perf_counter() - exchange.sent, data))
                    if (body or {}).get("stream") and (tokens := len(_TOKEN.findall(data))):
                        events, exchange.first_token = events + tokens, exchange.first_token or exchange.seconds
                        if is_over():  # only between tokens: a server can't be stopped during a prefill
                            break
                        if events > enough_events:  # these don't reset the timeout, so a slow one ends too
                            exchange.fault = "endless answer"
                        else:
                            progress()
                    if (room := room - len(data)) < 0 or events > _MOST_EVENTS_A_TOKEN * enough_events:
                        exchange.fault = "endless answer"
                        return
                    tail = (tail + data[-16:])[-16:]
                    if tail.rstrip().endswith((b"data: [DONE]", b"data:[DONE]")):
                        break
            exchange.fault = None
            progress()
        except aiohttp.ClientConnectorError as error:
            is_refused = isinstance(error.os_error, ConnectionRefusedError)
            exchange.fault, exchange.detail = (
                "no connection",
                "connection refused" if is_refused else str(error.os_error),
            )
        except aiohttp.InvalidURL:
            exchange.fault, exchange.detail = "no connection", "its host's name is not valid"
        except (aiohttp.ClientError, OSError):
            exchange.fault = "cut short"

    async def _held(self, calls: Calls) -> list[_Exchange]:
        """Holds the load constant: each of `load` workers sends its next request as soon as its last has ended."""
        waiting = deque([_Exchange(call) for call in session] for session in calls.sessions)
        exchanges, loop = [exchange for session in waiting for exchange in session], asyncio.get_running_loop()
        leads, tails = iter(calls.lead), islice(cycle(calls.tail), _MOST_TAILS * calls.load)
        unfinished, primers = len(waiting), iter(calls.primers)

        def progress() -> None:
            if not stall.expired():
                stall.reschedule(loop.time() + self.timeout_seconds)

        async def untimed(call: Call) -> None:
            exchanges.append(exchange := _Exchange(call, is_timed=False))
            await self._exchange(http, exchange, progress, lambda: not unfinished)

        async def worker() -> None:
            nonlocal unfinished
            if lead := next(leads, None):
                await untimed(lead)
            while waiting:
                session = waiting.popleft()
                if primer := next(primers, None):
                    await untimed(primer)
                for exchange in session:
                    await self._exchange(http, exchange, progress, lambda: False)
                unfinished -= 1
            while unfinished and (tail := next(tails, None)):
                await untimed(tail)

        # Connections aren't reused, since a server may close an idle one while another server is being timed.
        connector, unlimited = aiohttp.TCPConnector(limit=0, force_close=True), aiohttp.ClientTimeout()
        headers = self.address.headers | {"Accept-Encoding": "identity"}  # compression holds tokens back
        async with aiohttp.ClientSession(connector=connector, headers=headers, timeout=unlimited) as http:
            limit = asyncio.timeout(None if math.isinf(self.deadline.at) else self.deadline.seconds_left)
            with suppress(TimeoutError):
                async with limit, asyncio.timeout(self.timeout_seconds) as stall, asyncio.TaskGroup() as group:
                    for _ in range(calls.load):
                        group.create_task(worker())
        if limit.expired():
            raise OutOfTime
        return exchanges

    def _error_message(self, exchange: _Exchange) -> str:
        try:
            return f"{exchange.status}: {message_of(json.loads(exchange.text))}"
        except (ValueError, RecursionError):
            return f"{exchange.status}: {exchange.text}"

    def _check(self, exchange: _Exchange) -> None:
        name, status, path = self.address.shown, exchange.status, exchange.call[0]
        if status in (401, 403):  # the server's message is left out, since it may quote part of the key
            sent = self.address.headers.get("Authorization", "").partition(" ")[0]
            variable = self.address.key_name
            remedies = {"Bearer": f"check the key in {variable}", "Basic": "check the URL's user and password"}
            no_key = f"set {variable} to its key" if variable else "name its key's variable with --api-key-env"
            raise Unusable(f"{name} answered {status}: {remedies.get(sent, no_key)}")
        if 300 <= status < 400:
            raise Unusable(f"{name} answered {status}, a redirect, which is never followed: give the URL it leads to")
        if status in (404, 405):
            mode = "--raw sends prompts to /completions" if "chat" in path else "--chat sends prompts as chat"
            raise Unusable(
                f"{name} has no /{path}, or no such model ({self.shorten(self._error_message(exchange))}). "
                f"Check --model and the URL, which usually ends in /v1. {mode}"
            )

    def _failure(self, exchange: _Exchange) -> Streamed | None:
        if exchange.status == 429:
            return failed("rate limit", self._error_message(exchange))
        if exchange.status >= 500 or exchange.status == 408:
            return failed("server error", self._error_message(exchange))
        if exchange.status >= 400:
            return failed("prompt too long" if exchange.status == 413 else "refused", self._error_message(exchange))
        if exchange.fault == "stall":
            return failed("stall", f"no token for {self.timeout_seconds:g} s, which --timeout sets")
        return failed(exchange.fault, exchange.detail) if exchange.fault else None

    @staticmethod
    def _streamed(exchange: _Exchange) -> Streamed:
        if exchange.text.lstrip().startswith(("{", "<")):
            return failed("bad stream", "it answered in one piece, and not as a stream of events")
        return read_answer(exchange.reads)

    def shorten(self, detail: str) -> str:
        return " ".join(self.address.hide(detail).split())[:_SHOWN_CHARACTERS]

    def _unreachable(self, exchange: _Exchange) -> Unusable:
        reason = self.shorten(exchange.detail)
        return Unusable(f"can't connect to {self.address.shown} ({reason}): check that it is running, and its port")

    @staticmethod
    def _whole(exchange: _Exchange) -> Streamed:
        try:
            return Streamed(whole=json.loads(exchange.text))
        except (ValueError, RecursionError):
            return failed("bad stream", "its answer is not JSON")

    def run_round(self, calls: Calls, is_streamed: bool = True) -> tuple[Round, list[Streamed]]:
        """If the server turns a request away, the whole round is sent again, so that it is timed at the full load."""
        retries: list[Fault] = []
        parse = self._streamed if is_streamed else self._whole
        while True:
            started, cpu_started = time.perf_counter(), time.thread_time()
            exchanges = asyncio.run(self._held(calls))
            cpu_share = (time.thread_time() - cpu_started) / max(time.perf_counter() - started, 1e-9)
            for exchange in exchanges:
                self._check(exchange)
            parsed = [(exchange, self._failure(exchange) or parse(exchange)) for exchange in exchanges]
            for exchange, answer in parsed:
                answer.is_turned_away |= exchange.status != 200 and answer.response.fault in _TRANSIENT
            turned_away = [answer.response.fault for _, answer in parsed if answer.is_turned_away]
            if not turned_away or len(retries) == len(RETRY_SECONDS):
                break
            asked = min(max(exchange.retry_after for exchange in exchanges), _LONGEST_RETRY_SECONDS)
            time.sleep(min(max(asked, RETRY_SECONDS[len(retries)]), self.deadline.seconds_left))
            retries.append(turned_away[0] or "server error")
        answers = [answer for exchange, answer in parsed if exchange.is_timed]
        if all(answer.response.fault == "no connection" for answer in answers):
            raise self._unreachable(exchanges[0])
        seconds = max(sum(exchange.seconds for exchange in exchanges if exchange.is_timed) / calls.load, 1e-9)
        responses, writing = [answer.response for answer in answers], _writing(exchanges) if is_streamed else 1.0
        return Round(
            replies=responses, seconds=seconds, client_seconds=cpu_share * seconds, writing=writing, retries=retries
        ), answers

    def ask(self, path: str, body: Body | None = None) -> Any:
        """The JSON or the text at a path that a server need not have, or None."""
        # A page is quick to get, and is still wanted once the time has run out.
        client = self if body else Client(self.address, min(self.timeout_seconds, _LONGEST_GET_SECONDS))
        (exchange,) = asyncio.run(client._held(Calls([[(path, body)]])))
        if body and exchange.fault == "no connection":
            raise self._unreachable(exchange)
        if exchange.status != 200 or exchange.fault:
            return None
        try:
            return json.loads(exchange.text)
        except (ValueError, RecursionError):
            return exchange.text
