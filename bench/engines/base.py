"""All that is known of an engine. The defaults are those of a server that gives only OpenAI's API."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from bench.engines.records import Question, Reported, Server, Streamed, WidthMethod
from bench.engines.settings import ORDERS

if TYPE_CHECKING:
    from bench.engines.drafting.rule import Rule

BEYOND_OPENAI = ("top_k", "min_p", "repetition_penalty")
Ask = Callable[..., Any]  # a path, with any body to post there, to the JSON or text that comes back, or None


class Stepper(Protocol):
    """Makes a server take one step of a chosen width."""

    @property
    def prompt(self) -> list[int]: ...

    def fill_cache(self) -> None: ...

    def seconds(self, width: int) -> float | None: ...


class Engine:
    name = "other"
    label = "an unknown engine"
    owner: str | None = None  # of its models, as /v1/models lists them
    defaults: Mapping[str, Any] = {}  # where neither the request nor the model says. docs/samplers.md has the sources
    order: Mapping[str, bool] = {}  # of its filters, where its defaults don't show it
    can_skip_cache = False
    counts_its_work = False
    settings_come_from = "its own configuration"  # those that a request can't set
    how_to_count_drafts = ""
    how_to_time_steps = ""

    def fields(self, question: Question, settings: Mapping[str, Any], server: Server) -> dict[str, Any]:
        """Those beyond OpenAI's. Every setting is sent, since no two engines have the same defaults."""
        own = {name: settings[name] for name in BEYOND_OPENAI} | {"top_k": settings["top_k"] or -1}
        return {name: value for name, value in own.items() if name not in server.cannot_set}

    def reported(self, chunk: str) -> Reported | None:
        return None

    def wrote(self, answer: Streamed) -> bool:
        """For a server behind a gateway, which lists its models as its own."""
        return False

    def describe(self, server: Server, ask: Ask, listed: Mapping[str, Any]) -> None:
        """Fill in what it says of itself, once it has answered a request. `listed` is its model's entry."""
        server.cannot_set += tuple(ORDERS)

    def work(self, ask: Ask) -> int | None:
        """A count that grows by about one for each token that it writes, and starts again when it is restarted."""
        return None

    def tokenise_again(self, ask: Ask, question: Question, answer: Streamed) -> tuple[list[int], list[int]] | None:
        """The ids of a prompt and of its answer, where the stream gives none."""
        return None

    def width_method(self, ask: Ask, server: Server) -> WidthMethod | None:
        return None

    def stepper(self, ask: Ask, method: WidthMethod, copies: int, texts: Sequence[str], context: int) -> Stepper:
        """Only for an engine that has a `width_method`."""
        raise NotImplementedError

    def sweep(self) -> Sequence["Rule"]:
        """Each rule's defaults, then settings from short drafts to long ones. Rules need numba, so import them here."""
        return ()

    @property
    def has_rules(self) -> bool:
        return type(self).sweep is not Engine.sweep

    def release_of(self, build: str) -> str | None:
        """Where its releases draft differently, the one that calls itself `build`."""
        return None


def at(value: Any, *path: str | int) -> Any:
    """What lies at `path` in a server's JSON, or None."""
    try:
        for key in path:
            value = value[key]
    except (LookupError, TypeError):
        return None
    return value


def speculation_hash(shown: Mapping[str, Any]) -> str:
    settings = {name: value for name, value in shown.items() if name.startswith("speculative")}
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:12]
