"""A live server: find out what it is, put questions to it, and give up on it when it keeps failing."""

import hashlib
import json
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from bench.engine_defaults import ORDERS
from bench.experiments.server.client import Client, Unusable
from bench.experiments.server.dialects import BEYOND_OPENAI, Question, body_of
from bench.experiments.server.spec import REMEDIES, Engine, Fault, Server, Turn
from bench.experiments.server.stream import Answer
from bench.render import words

_PROMPTS_OWN: tuple[Fault, ...] = ("prompt too long", "refused", "empty answer", "endless answer")
_MOST_FAILED_TURNS, _MOST_FAILED_PROMPTS = 3, 12  # in a row

_OWNERS: dict[str, Engine] = {"llamacpp": "llama.cpp", "vllm": "vllm", "sglang": "sglang"}
_REMEMBERING = ("ngram-mod", "ngram-cache", "NGRAM", "SUFFIX")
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

    def send(self, questions: Sequence[Question]) -> tuple[Turn, list[Answer]]:
        return self.client.turn([(own.path, body_of(own, self.server, self.model)) for own in questions])

    def explain(self, answer: Answer) -> str:
        fault, detail = answer.reply.fault or "bad stream", self.client.shorten(answer.detail)
        return f"{fault}{f' ({detail})' if detail else ''}. {REMEDIES[fault].removesuffix('.')}"

    def work(self) -> int | None:
        """A count that grows by about one for each token that it writes, and starts again when it is restarted."""
        if self.server.engine == "llama.cpp" and isinstance(slots := self.client.ask("/slots"), list):
            return max((task + 1 for slot in slots if isinstance(task := at(slot, "id_task"), int)), default=0)
        metrics = str(self.client.ask("/metrics")) if self.server.engine == "vllm" else ""
        for name in ("generation_tokens_total", "spec_decode_num_drafts_total"):
            if counts := re.findall(rf"^vllm:{name}(?:{{.*}})? (\d+(?:\.\d+)?(?:e\+\d+)?)$", metrics, re.MULTILINE):
                return round(sum(map(float, counts)))
        return None

    def _is_alive(self, chat: bool) -> bool:
        return self.send([_first_question(chat)])[1][0].reply.fault in (None, *_PROMPTS_OWN)

    def turn(self, questions: Sequence[Question]) -> tuple[Turn, list[Answer]]:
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


def at(value: Any, *path: str | int) -> Any:
    """What lies at `path` in a server's JSON, or None."""
    try:
        for key in path:
            value = value[key]
    except (LookupError, TypeError):
        return None
    return value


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


def _warm_up(endpoint: Endpoint, chat: bool) -> Answer:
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


def _drafter(client: Client, engine: Engine) -> str | None:
    if engine == "llama.cpp":
        slots = client.ask("/slots")  # only a slot that has been used names its drafters
        named = (at(slot, "params", "speculative.types") for slot in (slots if isinstance(slots, list) else ()))
        if types := next(filter(None, named), None):
            return ",".join(name for name in str(types).split(",") if name != "none") or "none"
        return "none" if at(slots, 0, "speculative") is False else None
    if engine == "vllm" and "vllm:" in (metrics := str(client.ask("/metrics"))):
        return None if "vllm:spec_decode" in metrics else "none"
    if engine == "sglang" and isinstance(info := client.ask("/server_info"), dict) and "speculative_algorithm" in info:
        return str(info["speculative_algorithm"] or "none")
    return None


def _configuration(client: Client, engine: Engine) -> str | None:
    """vLLM needs none, since its fingerprint holds one."""
    shown = client.ask("/server_info") if engine == "sglang" else None
    if engine == "llama.cpp" and isinstance(slots := client.ask("/slots"), list):
        shown = next(filter(None, (at(slot, "params") for slot in slots)), None)
    if not isinstance(shown, dict):
        return None
    settings = {name: value for name, value in shown.items() if name.startswith("speculative")}
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:12]


def _engine_by_answer(answer: Answer) -> Engine:
    """For a server behind a gateway, which lists its models as its own."""
    if any(chunk.timings and chunk.timings.predicted_n for chunk in answer.chunks):
        return "llama.cpp"
    return "ollama" if answer.fingerprint == "fp_ollama" else "other"


def connect(client: Client, name: str, model: str | None, chat: bool) -> Endpoint:
    listed, hide = _listed_model(client, model), client.address.hide
    server = Server(name=name, engine=_OWNERS.get(str(listed.get("owned_by")), "other"), model="")
    endpoint = Endpoint(client, server, model or listed.get("id"))
    before, answer = endpoint.work(), _warm_up(endpoint, chat)
    if before is not None and (endpoint.work() or 0) > before:
        endpoint.earlier_work = before
    if server.engine == "other" and not server.cannot_set:
        server.engine = _engine_by_answer(answer)
    first = answer.chunks[0] if answer.chunks else None
    served = listed.get("root") or listed.get("id") or (first and first.model) or model or "an unnamed model"
    server.model = words.short(hide(str(served)).replace("\\", "/"))
    if drafter := _drafter(client, server.engine):
        server.drafter, server.remembers = hide(drafter), any(kind in drafter for kind in _REMEMBERING)
    server.configuration = _configuration(client, server.engine)
    if server.engine == "ollama":  # it takes those fields and ignores them
        server.cannot_set, server.remembers = BEYOND_OPENAI, False
    elif answer.fingerprint and (server.engine != "other" or answer.fingerprint.startswith("vllm")):
        server.version = hide(answer.fingerprint)  # a hosted service's changes from one request to the next
    if server.engine == "llama.cpp":
        slots = at(client.ask("/props"), "total_slots")
        parameters, size = at(listed, "meta", "n_params"), at(listed, "meta", "size")
        server.slots = slots if isinstance(slots, int) and slots > 0 else None
        if isinstance(parameters, int) and isinstance(size, int):
            server.model_size = f"{parameters:,} parameters in {size:,} bytes"
    else:
        server.cannot_set += ("temperature_last",) if server.engine == "vllm" else tuple(ORDERS)
    return endpoint
