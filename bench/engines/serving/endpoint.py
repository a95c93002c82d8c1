"""A live server: find out what it is, put questions to it, and give up on it when it keeps failing."""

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

_PROMPTS_OWN: tuple[Fault, ...] = ("prompt too long", "refused", "empty answer", "endless answer")
_MOST_FAILED_TURNS, _MOST_FAILED_PROMPTS = 3, 12  # in a row

_WARM_UP = "Count from one to thirty in words. One, two, three,"  # in no set, so it teaches a drafter nothing
_WARM_UP_AT_LOAD = "Say it all again: " + "one, two, three, four, five, six, seven, eight. " * 4  # so that it drafts
_WARM_TOKENS, _MOST_WARM_KINDS = 16, 8
_BYTES_A_TOKEN = 3  # few prompts have fewer
_IN_OPENAIS_API = ("temperature", "top_p", "presence_penalty", "frequency_penalty", "seed")
_OPTIONAL = ("top_p", "presence_penalty", "frequency_penalty", "seed", *BEYOND_OPENAI)
_ON = {"top_k": 40, "min_p": 0.05, "repetition_penalty": 1.1}
_REFUSALS: tuple[Fault, ...] = ("refused", "cut short", "server error")


@dataclass
class Endpoint:
    client: Client
    server: Server
    model: str | None  # as requests name it, which may be a path
    is_candidate: bool = False  # then its failures are a finding, for as long as it is alive
    earlier_work: int | None = None  # `work` before our first request, if it counts its work
    listed: Mapping[str, Any] = field(default_factory=dict)  # its model's entry in /v1/models
    output: str = field(default="", repr=False)  # what it printed as it started, if we started it
    _failed_turns: list[int] = field(default_factory=list)
    _explained: set[Fault | None] = field(default_factory=set)
    _failed_prompts: set[str] = field(default_factory=set)
    _warm_kinds: set[str] = field(default_factory=set)
    _warm_loads: set[int] = field(default_factory=set)

    @property
    def engine(self) -> Engine:
        return engine_named(self.server.engine)

    def call(self, question: Request) -> Call:
        server = self.server
        unsent = {
            *server.cannot_set,
            *(name for name in server.refuses if question.settings.get(name) == SETTINGS.get(name)),
        }
        settings = {name: value for name, value in question.settings.items() if name not in unsent}
        our_seed = {} if self.engine.is_slowed_by_a_seed or "seed" in server.refuses else {"seed": question.seed}
        return question.path, {
            **question.extra,
            **({"model": self.model} if self.model else {}),
            **question.content,
            **our_seed,
            **{name: settings[name] for name in _IN_OPENAIS_API if name in settings},
            "max_completion_tokens" if "max_tokens" in server.refuses else "max_tokens": question.max_tokens,
            "stream": True,
            "stream_options": {"include_usage": True},
        } | self.engine.fields(question, settings, server)

    def _calls(self, traffic: Traffic) -> Calls:
        """Requests share prefixes as they would in service. Nothing else in the prompt cache is of use to them.

        Under a salt, that is this turn's alone. With no salt, a primer just before a request cuts any earlier copy of
        its prompt back to the shared part.
        """
        turn_salt, seen = secrets.token_hex(16), list[Mapping[str, Any]]()

        def calls(visit: Sequence[Request]) -> list[Call]:
            is_shared = visit[0].primer and visit[0].content not in seen
            seen.append(visit[0].content)
            salt = turn_salt if is_shared else secrets.token_hex(16)
            return [self.call(replace(question, salt=salt)) for question in visit]

        def primer(question: Request) -> Call | None:
            if not question.primer or question.is_exercise or not self.engine.can_skip_cache:
                return None
            return self.call(replace(question, content=question.primer, max_tokens=1, extra={}, salt=turn_salt))

        visits, primers = [*map(calls, traffic.sessions)], [primer(visit[0]) for visit in traffic.sessions]
        lead, tail = ([calls([question])[0] for question in untimed] for untimed in (traffic.lead, traffic.tail))
        return Calls(visits, traffic.load, lead, tail, primers)

    def send(self, traffic: Traffic) -> tuple[Round, list[Streamed]]:
        calls = self._calls(traffic)
        if primers := [[primer] for primer in calls.primers if primer]:
            self.client.turn(Calls(primers))  # so that no timed answer waits while a long prefix is first read
        turn, answers = self.client.turn(replace(calls, primers=()) if self.engine.salts_its_cache else calls)
        for index, question in enumerate(traffic.requests if self.server.context else ()):
            if len(json.dumps(question.content, ensure_ascii=False).encode()) > _BYTES_A_TOKEN * (
                self.server.context or 0
            ):
                answers[index] = failed("prompt too long", "it cuts a prompt past its context without a word")
                turn.replies[index] = answers[index].response
        return turn, answers

    def answer(self, question: Request) -> Streamed:
        return self.send(Traffic.together([question]))[1][0]

    def warm_up(self, load: int, like: Sequence[Request]) -> None:
        """Engines compile at their first batch of a size, and at their first use of a sampler or a schema."""
        new = []
        for own in like:
            kind = json.dumps(
                [own.path, own.settings.get("temperature") == 0, sorted(own.settings), own.extra], sort_keys=True
            )
            if kind not in self._warm_kinds and len(self._warm_kinds) < _MOST_WARM_KINDS:
                self._warm_kinds.add(kind)
                new.append(own)
        if new or load not in self._warm_loads:
            self._warm_loads.add(load)
            questions = [
                replace(own, content=_asking(_WARM_UP_AT_LOAD, own.path), max_tokens=_WARM_TOKENS, is_exercise=True)
                for own in islice(cycle(new or like), max(load, len(new)))
            ]
            self.send(replace(Traffic.together(questions), load=load))

    def refuses(self, question: Request) -> bool:
        """Whether it turns down that request's settings, whatever its prompt."""
        probe = replace(question, content=_asking(_WARM_UP, question.path), max_tokens=2, primer=None, follows=False)
        return self.answer(probe).response.fault == "refused"

    def sampling_defaults(self, chat: bool) -> Mapping[str, Any] | None:
        return self.engine.sampling_defaults(self.client.ask, self.listed, self.output, chat)

    def explain(self, answer: Streamed) -> str:
        fault, detail = answer.response.fault or "bad stream", self.client.shorten(answer.detail)
        return f"{fault}{f' ({detail})' if detail else ''}. {REMEDIES[fault].removesuffix('.')}"

    def work(self) -> int | None:
        return self.engine.work(self.client.ask)

    def _is_alive(self, chat: bool) -> bool:
        return self.answer(_first_question(chat)).response.fault in (None, *_PROMPTS_OWN)

    def turn(self, traffic: Traffic) -> tuple[Round, list[Streamed]]:
        (turn, answers), questions = self.send(traffic), traffic.requests
        versions = {self.client.address.hide(own.fingerprint) for own in answers if own.fingerprint}
        if self.server.version and (others := versions - {self.server.version}):
            now = self.client.shorten(others.pop())
            raise Unusable(f"{self.server.name} was {self.server.version}, and is now {now}: start it as it was")
        failures = [answer for answer in answers if answer.response.fault]
        its_own = [answer for answer in failures if answer.response.fault not in _PROMPTS_OWN]
        if not its_own:
            self._failed_turns.clear()
        elif its_own[0].response.fault != "server error" or questions[0].seed not in self._failed_turns:
            self._failed_turns.append(questions[0].seed)  # one answer can trip a server's parser, each time it comes
        if len(failures) < len(answers):
            self._failed_prompts.clear()
        else:
            self._failed_prompts.update(repr(question.content) for question in questions)
        if len(self._failed_turns) >= _MOST_FAILED_TURNS or len(self._failed_prompts) >= _MOST_FAILED_PROMPTS:
            if not (self.is_candidate and self._is_alive("messages" in questions[0].content)):
                raise Unusable(f"{self.server.name} keeps failing: {self.explain((its_own or failures)[0])}")
            self._failed_turns.clear()
            self._failed_prompts.clear()
        for answer in failures:
            if answer.response.fault not in self._explained:  # its words may quote a prompt, so they are never stored
                self._explained.add(answer.response.fault)
                warnings.warn(f"{self.server.name}: {self.explain(answer)}", stacklevel=2)
        return turn, answers


def listed_models(client: Client) -> list[Mapping[str, Any]]:
    """With any LoRAs last."""
    listing = at(client.ask("models"), "data")
    listed = [entry for entry in listing if isinstance(at(entry, "id"), str)] if isinstance(listing, list) else []
    return sorted(listed, key=lambda entry: bool(entry.get("parent")))


def _listed_model(client: Client, wanted: str | None) -> Mapping[str, Any]:
    listed = listed_models(client)
    if len(listed) > 1 and not wanted:
        names = client.shorten(", ".join(own["id"] for own in listed))
        raise InputError(f"{client.address.shown} serves several models: choose one with --model ({names})")
    # llama-server answers to any name, so its one model is the truth.
    return listed[0] if len(listed) == 1 else next((own for own in listed if own["id"] == wanted), {})


def _asking(text: str, path: str) -> dict[str, Any]:
    return {"messages": [{"role": "user", "content": text}]} if "chat" in path else {"prompt": text}


def _first_question(chat: bool, **settings: float) -> Request:
    content = _asking(_WARM_UP, "chat" if chat else "")
    return Request(content, SETTINGS | {"temperature": 0.0} | settings, seed=1, max_tokens=_WARM_TOKENS)


def _find_what_it_takes(endpoint: Endpoint, chat: bool) -> None:
    """From the barest request that it answers, add one field at a time."""
    server = endpoint.server

    def takes(refuses: Iterable[str], **settings: float) -> bool:
        server.refuses = tuple(refuses)
        return endpoint.answer(_first_question(chat, **settings)).response.fault not in _REFUSALS

    refused = next((own for own in ([*_OPTIONAL], [*_OPTIONAL, "max_tokens"]) if takes(own)), [])
    for name in _OPTIONAL if refused else ():
        if takes(own for own in refused if own != name):
            refused.remove(name)
    unknown = [name for name in BEYOND_OPENAI if name in refused and not takes(refused, **{name: _ON[name]})]
    server.refuses, server.cannot_set = tuple(refused), tuple(unknown)


def _first_answer(endpoint: Endpoint, chat: bool) -> Streamed:
    answer = endpoint.answer(question := _first_question(chat))
    if answer.response.fault in ("cut short", "server error", "bad stream"):  # once may be bad luck
        answer = endpoint.answer(replace(question, seed=2))
    if answer.response.fault in _REFUSALS and not answer.is_turned_away and endpoint.server.engine == "other":
        _find_what_it_takes(endpoint, chat)
        answer = endpoint.answer(question)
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
    # A hosted service's changes from one request to the next.
    if answer.fingerprint and (server.engine != "other" or answer.fingerprint.startswith(tuple(ENGINES))):
        server.version = hide(answer.fingerprint)
    endpoint.engine.describe(server, client.ask, listed)
    server.drafter = server.drafter and hide(server.drafter)
    server.settings = endpoint.engine.revealed_settings(client.ask, listed)
    if answer.response.drafted or server.drafter:
        server.drafts = bool(answer.response.drafted) or server.drafter != "none"
    return endpoint
