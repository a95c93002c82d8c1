"""Get the tokens that a server generates, and the distribution that each should have been drawn from.

`LogprobScorer` works with only OpenAI's logprobs. An engine's subclass uses whatever better means it has.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from bench.engines.records import Request, Server, Streamed
from bench.engines.settings import ORDERS, SETTINGS
from bench.engines.structure import at
from bench.errors import InputError

Call = tuple[str, Any]
Token = int | str
Logprobs = dict[Token, float]  # of the likeliest few tokens at one position
PENALTIES, FILTERS = tuple(name for name in SETTINGS if name.endswith("penalty")), ("top_k", "top_p", "min_p")
MOST_LOGPROBS = 20  # OpenAI's limit, and vLLM's by default
_FROM_A_MODEL = ("temperature", *FILTERS, "repetition_penalty")  # what its generation config may set
# Request fields for samplers that the check doesn't model, each with the value that turns it off, if that isn't 0.
_OTHER_SAMPLERS: dict[str, Any] = {
    **dict.fromkeys(("logit_bias", "bad_words", "allowed_token_ids", "min_tokens", "ignore_eos", "use_beam_search")),
    **dict.fromkeys(("dry_multiplier", "xtc_probability", "mirostat", "dynatemp_range", "custom_logit_processor")),
    "typical_p": 1,
    "top_n_sigma": -1,
    "adaptive_target": -1,
}


class NoLogprobs(InputError):
    """The server doesn't give the token ids or logprobs that scoring needs."""


class Untestable(Exception):
    """A request's settings can't be checked on this server. The message says why."""


class RequestFailed(Exception):
    """One request failed. The next may still succeed."""

    def __init__(self, answer: Streamed) -> None:
        self.answer = answer


def switched_on(settings: Mapping[str, Any], names: Iterable[str]) -> list[str]:
    return [name for name in names if settings[name] != SETTINGS[name]]


def require_known_samplers(fields: Mapping[str, Any]) -> None:
    if used := [name for name, off in _OTHER_SAMPLERS.items() if fields.get(name) and fields[name] != off]:
        raise Untestable(f"Requests with {used[0]} can't be tested, as the check doesn't model that sampler.")


@dataclass(frozen=True)
class Written:
    prompt: Sequence[Token]
    tokens: Sequence[Token]
    response: Any


@dataclass(frozen=True)
class Scores:
    """For each token of an answer. A row is empty where there is no score."""

    raw: Sequence[Logprobs]
    penalised: Sequence[Logprobs] = ()  # where the server applied the penalties itself


@dataclass
class LogprobScorer:
    server: Server
    defaults: Callable[[bool], Mapping[str, Any] | None]  # the server's sampling defaults, for chat or for raw text
    chat: bool
    call: Callable[[Request], Call]  # builds a request as the `server` command would
    fetch: Callable[[Sequence[Call]], list[Any]]  # sends them one after another. Raises `RequestFailed`
    limits: dict[str, None] = field(default_factory=dict)  # sentences on what limited the check's sensitivity

    usual_temperature = 1.0  # to test at, where the user gives none
    scores_others = False  # whether it can score an answer that another server generated
    has_rounding_control = False  # whether `score` can run again with different rounding
    measures_top_p_first = False  # on the whole distribution, before top-k cuts it

    def _applied(self, request: Request) -> dict[str, Any]:
        """The request's settings, with the server's defaults for the rest."""
        ignored = {*self.server.cannot_set} - {*self.server.refuses, *ORDERS}
        sent = {name: value for name, value in request.settings.items() if name not in ignored}
        defaults = self.defaults("messages" in request.content)
        deciding = ("repetition_penalty",) if sent.get("temperature") == 0 else _FROM_A_MODEL
        if defaults is None and (unknown := [name for name in deciding if name not in (*sent, *self.server.refuses)]):
            flags = ", ".join(f"--{name.replace('_', '-')}" for name in unknown)
            remedy = "" if ignored else f" If you know them, give {flags}."
            raise Untestable(f"The server's defaults for {', '.join(unknown)} can't be learned.{remedy}")
        known = {name: value for name in ("temperature", *SETTINGS) if (value := at(defaults, name)) is not None}
        settings = {**SETTINGS, "temperature": 1.0, **known, **sent}
        settings.pop("seed", None)
        unsent = [f"{name} {settings[name]:g}" for name in _FROM_A_MODEL if name not in sent]
        if unsent and sent.get("temperature") != 0:
            self.limits[f"Where requests leave them out, the server is taken to apply {', '.join(unsent)}."] = None
        return settings | {"top_k": max(0, settings["top_k"])}

    def require_plain_logprobs(self, settings: Mapping[str, Any]) -> None:
        self.limits["It can't score given tokens, so it was checked against the logprobs of its answers."] = None
        if settings["temperature"] not in (0, 1) or switched_on(settings, PENALTIES):
            raise Untestable(
                "Only temperatures 0 and 1, with no penalty, can be tested on this server: servers differ on whether "
                "their logprobs include the others."
            )

    def require_testable(self, settings: Mapping[str, Any]) -> None:
        self.require_plain_logprobs(settings)
        if settings["temperature"] and len(switched_on(settings, FILTERS)) > 1:
            raise Untestable("Several filters at once can't be tested on this server, as their order isn't known.")
        if ignored := switched_on(settings, set(self.server.cannot_set) - set(ORDERS)):
            raise Untestable(f"The server takes no {ignored[0]}.")

    def resolved(self, request: Request) -> Request:
        """The request with every setting filled in as the server should apply it. Raises `Untestable`."""
        require_known_samplers(request.extra)
        self.require_testable(settings := self._applied(request))
        return replace(request, settings=settings, extra={})

    def unstreamed_call(self, request: Request) -> Call:
        path, body = self.call(request)
        return path, {name: value for name, value in body.items() if name != "stream_options"} | {"stream": False}

    def generation_call(self, request: Request) -> Call:
        path, body = self.unstreamed_call(request)
        is_chat = "messages" in body
        return path, body | ({"logprobs": True, "top_logprobs": MOST_LOGPROBS} if is_chat else {"logprobs": 5})

    def written(self, call: Call, response: Any) -> Written:
        logprobs = at(response, "choices", 0, "logprobs")
        tokens = at(logprobs, "tokens") or [at(entry, "token") for entry in at(logprobs, "content") or ()]
        if not tokens:
            raise NoLogprobs("it gives no logprobs")
        return Written((), tokens, response)

    def score(self, request: Request, written: Written, as_control: bool = False) -> Scores:
        logprobs = at(written.response, "choices", 0, "logprobs")
        rows = at(logprobs, "top_logprobs") or [
            {at(top, "token"): at(top, "logprob") for top in reversed(at(entry, "top_logprobs") or ())}
            for entry in at(logprobs, "content") or ()
        ]
        return Scores(checked(rows[: len(written.tokens)], len(written.tokens)))


def checked(rows: Sequence[Any], count: int) -> list[Logprobs]:
    def is_usable(row: Any) -> bool:
        values = row.values() if isinstance(row, dict) else ()
        return any(values) and all(isinstance(value, int | float) for value in values)

    if len(rows) != count or not all(map(is_usable, rows)):
        raise NoLogprobs("its top logprobs are missing or all 0, as some servers' are after a drafted step")
    return [*rows]
