"""How a server is made to show the tokens that it writes, and the distribution that each should have come from.

The defaults are those of a server that gives only OpenAI's logprobs.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from bench.engines.records import Question, Server
from bench.engines.settings import SETTINGS
from bench.engines.structure import at

Call = tuple[str, Any]
Token = int | str
Logprobs = dict[Token, float]  # of the likeliest few tokens at one position
PENALTIES = tuple(name for name in SETTINGS if name.endswith("penalty"))
MOST_LOGPROBS = 20  # OpenAI's limit, and vLLM's by default


class NoLogprobs(ValueError):
    """The server can't be the judge."""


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
class Witness:
    server: Server
    defaults: Mapping[str, Any]
    call: Callable[[Question], Call]  # as `server` would send it
    fetch: Callable[[Sequence[Call]], list[Any]]  # one after another
    limits: dict[str, None] = field(default_factory=dict)  # what couldn't be tested, in words

    scores_others = False  # whether it can score an answer that it is given
    can_round_otherwise = False  # whether `score` has a second way, for a control

    def _without(self, settings: Mapping[str, Any], off: Mapping[str, Any], why: str) -> dict[str, Any]:
        if any(settings[name] != value for name, value in off.items()):
            self.limits[why] = None
        return {**settings, **off}

    def settled(self, question: Question) -> Question:
        """With every setting named, and none that can't be judged."""
        self.limits["It can't be asked for one token after given ones, so it was judged by its own logprobs."] = None
        fixed = {name: own for name, own in self.defaults.items() if name in self.server.cannot_set}
        settings = SETTINGS | {"temperature": 1.0} | dict(question.settings) | fixed
        plain = {name: SETTINGS[name] for name in PENALTIES} | {"temperature": float(settings["temperature"] > 0)}
        why = "Temperatures other than 0 and 1, and penalties: servers differ on whether logprobs include them."
        return replace(question, settings=self._without(settings, plain, why), extra={})

    def whole(self, question: Question) -> Call:
        path, body = self.call(question)
        return path, {name: own for name, own in body.items() if name != "stream_options"} | {"stream": False}

    def writing(self, question: Question) -> Call:
        path, body = self.whole(question)
        is_chat = "messages" in body
        return path, body | ({"logprobs": True, "top_logprobs": MOST_LOGPROBS} if is_chat else {"logprobs": 5})

    def written(self, call: Call, response: Any) -> Written:
        logprobs = at(response, "choices", 0, "logprobs")
        tokens = at(logprobs, "tokens") or [at(own, "token") for own in at(logprobs, "content") or ()]
        if not tokens:
            raise NoLogprobs("it gives no logprobs")
        return Written((), tokens, response)

    def score(self, question: Question, written: Written, otherwise: bool = False) -> Scores:
        logprobs = at(written.response, "choices", 0, "logprobs")
        rows = at(logprobs, "top_logprobs") or [
            {at(own, "token"): at(own, "logprob") for own in reversed(at(entry, "top_logprobs") or ())}
            for entry in at(logprobs, "content") or ()
        ]
        return Scores(checked(rows[: len(written.tokens)], len(written.tokens)))


def checked(rows: Sequence[Any], count: int) -> list[Logprobs]:
    def is_usable(row: Any) -> bool:
        return isinstance(row, dict) and all(isinstance(own, int | float) for own in row.values()) and any(row.values())

    if len(rows) != count or not all(map(is_usable, rows)):
        raise NoLogprobs("its top logprobs are missing or all 0, as some servers' are after a drafted step")
    return [*rows]
