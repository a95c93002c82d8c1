"""A live server: find out what it is, send it requests, and give up on it when it keeps failing."""

import json
import secrets
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from typing import Any

from bench.engines import ENGINES, engine_named
from bench.engines.base import BEYOND_OPENAI, Engine
from bench.engines.records import REMEDIES, Fault, Request, Round, Server, Streamed, Traffic
from bench.engines.serving.client import Call, Calls, Client, Unusable
from bench.engines.serving.stream import failed
from bench.engines.settings import SETTINGS
from bench.engines.structure import at
from bench.errors import InputError
from bench.render import words

# Faults that one prompt can cause on a healthy server.
_PROMPT_FAULTS: tuple[Fault, ...] = ("prompt too long", "refused", "empty answer", "endless answer")
_MOST_FAILED_ROUNDS, _MOST_FAILED_PROMPTS = 3, 12  # in a row

_WARM_UP = "Count from one to thirty in words. One, two, three,"  # in no set, so no drafter learns from it
_WARM_UP_AT_LOAD = "Say it all again: " + "one, two, three, four, five, six, seven, eight. " * 4  # so that it drafts
_WARM_TOKENS, _MOST_WARM_KINDS = 16, 8
_BYTES_PER_TOKEN = 3  # few prompts have fewer
_IN_OPENAIS_API = ("temperature", "top_p", "presence_penalty", "frequency_penalty", "seed")
_OPTIONAL = ("top_p", "presence_penalty", "frequency_penalty", "seed", *BEYOND_OPENAI)
_ON = {"top_k": 40, "min_p": 0.05, "repetition_penalty": 1.1}
_REFUSALS: tuple[Fault, ...] = ("refused", "cut short", "server error")


@dataclass
class Endpoint:
    client: Client
    server: Server
    model: str | None  # as requests name it, which may be a path
    is_candidate: bool = False  # if so, its failures are a result, and don't stop the run while it is alive
    earlier_work: int | None = None  # `work` before our first request, if it counts its work
    listed: Mapping[str, Any] = field(default_factory=dict)  # its model's entry in /v1/models
    output: str = field(default="", repr=False)  # what it printed as it started, if we started it
    _failed_rounds: list[int] = field(default_factory=list)
    _explained: set[Fault | None] = field(default_factory=set)
    _failed_prompts: set[str] = field(default_factory=set)
    _warm_kinds: set[str] = field(default_factory=set)
    _warm_loads: set[int] = field(default_factory=set)

    @property
    def engine(self) -> Engine:
        return engine_named(self.server.engine)

    def call(self, request: Request) -> Call:
        server = self.server
        unsent = {
            *server.cannot_set,
            *(name for name in server.refuses if request.settings.get(name) == SETTINGS.get(name)),
        }
        settings = {name: value for name, value in request.settings.items() if name not in unsent}
        our_seed = {} if self.engine.is_slowed_by_a_seed or "seed" in server.refuses else {"seed": request.seed}
        return request.path, {
            **request.extra,
            **({"model": self.model} if self.model else {}),
            **request.content,
            **our_seed,
            **{name: settings[name] for name in _IN_OPENAIS_API if name in settings},
            "max_completion_tokens" if "max_tokens" in server.refuses else "max_tokens": request.max_tokens,
            "stream": True,
            "stream_options": {"include_usage": True},
        } | self.engine.fields(request, settings, server)

    def _calls(self, traffic: Traffic) -> Calls:
        """Lets requests use the prompt cache for the prefixes that they would share in service, and for nothing else.

        A primer is an untimed request for such a prefix. Where the engine takes a `cache_salt`, each round has a new
        one. Where it doesn't, a primer just before a request evicts the rest of any earlier copy of its prompt.
        """
        round_salt, seen = secrets.token_hex(16), list[Mapping[str, Any]]()

        def calls(session: Sequence[Request]) -> list[Call]:
            is_shared = session[0].primer and session[0].content not in seen
            seen.append(session[0].content)
            salt = round_salt if is_shared else secrets.token_hex(16)
            return [self.call(replace(request, salt=salt)) for request in session]

        def primer(request: Request) -> Call | None:
            if not request.primer or request.is_exercise or not self.engine.can_skip_cache:
                return None
            return self.call(replace(request, content=request.primer, max_tokens=1, extra={}, salt=round_salt))

        sessions, primers = [*map(calls, traffic.sessions)], [primer(session[0]) for session in traffic.sessions]
        lead, tail = ([calls([request])[0] for request in untimed] for untimed in (traffic.lead, traffic.tail))
        return Calls(sessions, traffic.load, lead, tail, primers)

    def send(self, traffic: Traffic) -> tuple[Round, list[Streamed]]:
        calls = self._calls(traffic)
        if primers := [[primer] for primer in calls.primers if primer]:
            self.client.run_round(Calls(primers))  # so that no timed answer waits while a long prefix is first read
        timed, answers = self.client.run_round(replace(calls, primers=()) if self.engine.salts_its_cache else calls)
        most_bytes = _BYTES_PER_TOKEN * (self.server.context or 0)
        for index, request in enumerate(traffic.requests if most_bytes else ()):
            if len(json.dumps(request.content, ensure_ascii=False).encode()) > most_bytes:
                answers[index] = failed("prompt too long", "it silently truncates prompts longer than its context")
                timed.replies[index] = answers[index].response
        return timed, answers

    def answer(self, request: Request) -> Streamed:
        return self.send(Traffic.together([request]))[1][0]

    def warm_up(self, load: int, like: Sequence[Request]) -> None:
        """Engines compile at their first batch of a size, and at their first use of a sampler or a schema."""
        new = []
        for request in like:
            is_greedy = request.settings.get("temperature") == 0
            kind = json.dumps([request.path, is_greedy, sorted(request.settings), request.extra], sort_keys=True)
            if kind not in self._warm_kinds and len(self._warm_kinds) < _MOST_WARM_KINDS:
                self._warm_kinds.add(kind)
                new.append(request)
        if new or load not in self._warm_loads:
            self._warm_loads.add(load)
            requests = [
                replace(
                    request, content=_content(_WARM_UP_AT_LOAD, request.path), max_tokens=_WARM_TOKENS, is_exercise=True
                )
                for request in islice(cycle(new or like), max(load, len(new)))
            ]
            self.send(replace(Traffic.together(requests), load=load))

    def refuses(self, request: Request) -> bool:
        """Whether it turns down that request's settings, whatever its prompt."""
        probe = replace(request, content=_content(_WARM_UP, request.path), max_tokens=2, primer=None, follows=False)
        return self.answer(probe).response.fault == "refused"

    def sampling_defaults(self, chat: bool) -> Mapping[str, Any] | None:
        return self.engine.sampling_defaults(self.client.ask, self.listed, self.output, chat)

    def explain(self, answer: Streamed) -> str:
        fault, detail = answer.response.fault or "bad stream", self.client.shorten(answer.detail)
        return f"{fault}{f' ({detail})' if detail else ''}. {REMEDIES[fault].removesuffix('.')}"

    def work(self) -> int | None:
        return self.engine.work(self.client.ask)

    def _is_alive(self, chat: bool) -> bool:
        return self.answer(_first_request(chat)).response.fault in (None, *_PROMPT_FAULTS)

    def run_round(self, traffic: Traffic) -> tuple[Round, list[Streamed]]:
        """Like `send`, but warns of failures, and raises if the server keeps failing or has been replaced."""
        (timed, answers), requests = self.send(traffic), traffic.requests
        versions = {self.client.address.hide(answer.fingerprint) for answer in answers if answer.fingerprint}
        if self.server.version and (others := versions - {self.server.version}):
            now = self.client.shorten(others.pop())
            raise Unusable(f"{self.server.name} was {self.server.version}, and is now {now}: start it as it was")
        failures = [answer for answer in answers if answer.response.fault]
        server_faults = [answer for answer in failures if answer.response.fault not in _PROMPT_FAULTS]
        if not server_faults:
            self._failed_rounds.clear()
        elif server_faults[0].response.fault != "server error" or requests[0].seed not in self._failed_rounds:
            self._failed_rounds.append(requests[0].seed)  # by seed, as one answer may always trip a parser
        if len(failures) < len(answers):
            self._failed_prompts.clear()
        else:
            self._failed_prompts.update(repr(request.content) for request in requests)
        if len(self._failed_rounds) >= _MOST_FAILED_ROUNDS or len(self._failed_prompts) >= _MOST_FAILED_PROMPTS:
            if not (self.is_candidate and self._is_alive("messages" in requests[0].content)):
                raise Unusable(f"{self.server.name} keeps failing: {self.explain((server_faults or failures)[0])}")
            self._failed_rounds.clear()
            self._failed_prompts.clear()
        for answer in failures:
            if answer.response.fault not in self._explained:  # the message may quote a prompt, so it is never stored
                self._explained.add(answer.response.fault)
                warnings.warn(f"{self.server.name}: {self.explain(answer)}", stacklevel=2)
        return timed, answers


def listed_models(client: Client) -> list[Mapping[str, Any]]:
    """With any LoRAs last."""
    listing = at(client.ask("models"), "data")
    listed = [entry for entry in listing if isinstance(at(entry, "id"), str)] if isinstance(listing, list) else []
    return sorted(listed, key=lambda entry: bool(entry.get("parent")))


def _listed_model(client: Client, wanted: str | None) -> Mapping[str, Any]:
    listed = listed_models(client)
    if len(listed) > 1 and not wanted:
        names = client.shorten(", ".join(entry["id"] for entry in listed))
        raise InputError(f"{client.address.shown} serves several models: choose one with --model ({names})")
    # llama-server answers to any name, so a single listed model is the one in use.
    return listed[0] if len(listed) == 1 else next((entry for entry in listed if entry["id"] == wanted), {})


def _content(text: str, path: str) -> dict[str, Any]:
    return {"messages": [{"role": "user", "content": text}]} if "chat" in path else {"prompt": text}


def _first_request(chat: bool, **settings: float) -> Request:
    content = _content(_WARM_UP, "chat" if chat else "")
    return Request(content, SETTINGS | {"temperature": 0.0} | settings, seed=1, max_tokens=_WARM_TOKENS)


def _find_what_it_takes(endpoint: Endpoint, chat: bool) -> None:
    """Finds what a strict server refuses, by adding one at a time to the barest request that it answers."""
    server = endpoint.server

    def takes(refuses: Iterable[str], **settings: float) -> bool:
        server.refuses = tuple(refuses)
        return endpoint.answer(_first_request(chat, **settings)).response.fault not in _REFUSALS

    refused = next((names for names in ([*_OPTIONAL], [*_OPTIONAL, "max_tokens"]) if takes(names)), [])
    for name in _OPTIONAL if refused else ():
        if takes(other for other in refused if other != name):
            refused.remove(name)
    unknown = [name for name in BEYOND_OPENAI if name in refused and not takes(refused, **{name: _ON[name]})]
    server.refuses, server.cannot_set = tuple(refused), tuple(unknown)


def _first_answer(endpoint: Endpoint, chat: bool) -> Streamed:
    answer = endpoint.answer(request := _first_request(chat))
    if answer.response.fault in ("cut short", "server error", "bad stream"):  # once may be bad luck
        answer = endpoint.answer(replace(request, seed=2))
    if answer.response.fault in _REFUSALS and not answer.is_turned_away and endpoint.server.engine == "other":
        _find_what_it_takes(endpoint, chat)
        answer = endpoint.answer(request)
    if answer.response.fault not in (None, "empty answer", "endless answer"):
        raise Unusable(f"{endpoint.server.name} failed its first request: {endpoint.explain(answer)}")
    return answer


def connect(client: Client, name: str, model: str | None, chat: bool) -> Endpoint:
    listed, hide = _listed_model(client, model), client.address.hide
    owners = {engine.owner: engine.name for engine in ENGINES.values()}
    server = Server(name=name, engine=owners.get(str(listed.get("owned_by")), "other"), model="")
    endpoint = Endpoint(client, server, model or listed.get("id"), listed=listed)
    before, answer = endpoint.work(), _first_answer(endpoint, chat)
    if before is not None and (endpoint.work() or 0) > before:
        endpoint.earlier_work = before
    if server.engine == "other" and not server.refuses:
        server.engine = next((engine.name for engine in ENGINES.values() if engine.wrote(answer)), "other")
    first = answer.chunks[0] if answer.chunks else None
    served = listed.get("root") or listed.get("id") or (first and first.model) or model or "an unnamed model"
    server.model = words.short(hide(str(served)).replace("\\", "/"))
    # A hosted service's fingerprint changes from one request to the next.
    if answer.fingerprint and (server.engine != "other" or answer.fingerprint.startswith(tuple(ENGINES))):
        server.version = hide(answer.fingerprint)
    endpoint.engine.describe(server, client.ask, listed)
    server.drafter = server.drafter and hide(server.drafter)
    server.settings = endpoint.engine.revealed_settings(client.ask, listed)
    if answer.response.drafted or server.drafter:
        server.drafts = bool(answer.response.drafted) or server.drafter != "none"
    return endpoint
