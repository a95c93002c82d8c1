"""A live server: find out what it is, put questions to it, and give up on it when it keeps failing."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from bench.engines import ENGINES, engine_named
from bench.engines.base import BEYOND_OPENAI, Engine, at
from bench.engines.records import REMEDIES, Fault, Question, Server, Streamed, Turn
from bench.engines.serving.client import Client, Unusable
from bench.engines.settings import SETTINGS
from bench.render import words

_PROMPTS_OWN: tuple[Fault, ...] = ("prompt too long", "refused", "empty answer", "endless answer")
_MOST_FAILED_TURNS, _MOST_FAILED_PROMPTS = 3, 12  # in a row

_WARM_UP = "Count from one to thirty in words. One, two, three,"  # in no set, so it teaches a drafter nothing


@dataclass
class Endpoint:
    client: Client
    server: Server
    model: str | None  # as requests name it, which may be a path
    is_candidate: bool = False  # then its failures are a finding, for as long as it is alive
    earlier_work: int | None = None  # `work` before our first request, if it counts its work
    _failed_turns: list[int] = field(default_factory=list)
    _explained: set[Fault | None] = field(default_factory=set)
    _failed_prompts: set[str] = field(default_factory=set)

    @property
    def engine(self) -> Engine:
        return engine_named(self.server.engine)

    def _body(self, question: Question) -> dict[str, Any]:
        settings = SETTINGS | dict(question.settings)
        return {
            **({"model": self.model} if self.model else {}),
            **question.content,
            **{name: settings[name] for name in ("temperature", "top_p", "presence_penalty", "frequency_penalty")},
            "seed": question.seed,
            "max_tokens": question.max_tokens,
            "stream": True,
            "stream_options": {"include_usage": True},
        } | self.engine.fields(question, settings, self.server)

    def send(self, questions: Sequence[Question]) -> tuple[Turn, list[Streamed]]:
        return self.client.turn([(own.path, self._body(own)) for own in questions])

    def explain(self, answer: Streamed) -> str:
        fault, detail = answer.reply.fault or "bad stream", self.client.shorten(answer.detail)
        return f"{fault}{f' ({detail})' if detail else ''}. {REMEDIES[fault].removesuffix('.')}"

    def work(self) -> int | None:
        return self.engine.work(self.client.ask)

    def _is_alive(self, chat: bool) -> bool:
        return self.send([_first_question(chat)])[1][0].reply.fault in (None, *_PROMPTS_OWN)

    def turn(self, questions: Sequence[Question]) -> tuple[Turn, list[Streamed]]:
        turn, answers = self.send(questions)
        versions = {self.client.address.hide(own.fingerprint) for own in answers if own.fingerprint}
        if self.server.version and (others := versions - {self.server.version}):
            now = self.client.shorten(others.pop())
            raise Unusable(f"{self.server.name} was {self.server.version}, and is now {now}: start it as it was")
        failures = [answer for answer in answers if answer.reply.fault]
        its_own = [answer for answer in failures if answer.reply.fault not in _PROMPTS_OWN]
        if not its_own:
            self._failed_turns.clear()
        elif its_own[0].reply.fault != "server error" or questions[0].seed not in self._failed_turns:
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
            if answer.reply.fault not in self._explained:  # its words may quote a prompt, so they are never stored
                self._explained.add(answer.reply.fault)
                warnings.warn(f"{self.server.name}: {self.explain(answer)}", stacklevel=2)
        return turn, answers


def _listed_model(client: Client, wanted: str | None) -> Mapping[str, Any]:
    listing = at(client.ask("models"), "data")
    listed = [own for own in listing if isinstance(at(own, "id"), str)] if isinstance(listing, list) else []
    if len(listed) > 1 and not wanted:
        names = client.shorten(", ".join(own["id"] for own in listed))
        raise ValueError(f"{client.address.shown} serves several models: choose one with --model ({names})")
    # llama-server answers to any name, so its one model is the truth.
    return listed[0] if len(listed) == 1 else next((own for own in listed if own["id"] == wanted), {})


def _first_question(chat: bool) -> Question:
    content = {"messages": [{"role": "user", "content": _WARM_UP}]} if chat else {"prompt": _WARM_UP}
    return Question(content, {"temperature": 0.0}, seed=1, max_tokens=16)


def _warm_up(endpoint: Endpoint, chat: bool) -> Streamed:
    question = _first_question(chat)
    (answer,) = endpoint.send([question])[1]
    if answer.reply.fault == "refused" and endpoint.server.engine == "other" and not endpoint.server.cannot_set:
        endpoint.server.cannot_set = BEYOND_OPENAI  # a strict server refuses fields that OpenAI doesn't have
        return _warm_up(endpoint, chat)
    if answer.reply.fault in ("cut short", "server error", "bad stream"):  # once may be bad luck
        (answer,) = endpoint.send([replace(question, seed=2)])[1]
    if answer.reply.fault not in (None, "empty answer", "endless answer"):
        raise Unusable(f"{endpoint.server.name} failed its first request: {endpoint.explain(answer)}")
    return answer


def connect(client: Client, name: str, model: str | None, chat: bool) -> Endpoint:
    listed, hide = _listed_model(client, model), client.address.hide
    owners = {engine.owner: engine.name for engine in ENGINES.values()}
    server = Server(name=name, engine=owners.get(str(listed.get("owned_by")), "other"), model="")
    endpoint = Endpoint(client, server, model or listed.get("id"))
    before, answer = endpoint.work(), _warm_up(endpoint, chat)
    if before is not None and (endpoint.work() or 0) > before:
        endpoint.earlier_work = before
    if server.engine == "other" and not server.cannot_set:
        server.engine = next((engine.name for engine in ENGINES.values() if engine.wrote(answer)), "other")
    first = answer.chunks[0] if answer.chunks else None
    served = listed.get("root") or listed.get("id") or (first and first.model) or model or "an unnamed model"
    server.model = words.short(hide(str(served)).replace("\\", "/"))
    # A hosted service's changes from one request to the next.
    if answer.fingerprint and (server.engine != "other" or answer.fingerprint.startswith(tuple(ENGINES))):
        server.version = hide(answer.fingerprint)
    endpoint.engine.describe(server, client.ask, listed)
    server.drafter = server.drafter and hide(server.drafter)
    return endpoint
