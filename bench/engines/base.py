"""The interface that each engine implements. The defaults describe a server that has only OpenAI's API."""

import hashlib
import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from bench.engines.launching import Launching
from bench.engines.logprobs import LogprobScorer
from bench.engines.records import Reported, Request, Server, Setting, Streamed, WidthMethod
from bench.engines.settings import ORDERS

if TYPE_CHECKING:
    from bench.engines.drafting.simulator import DrafterSimulator

BEYOND_OPENAI = ("top_k", "min_p", "repetition_penalty")
Ask = Callable[..., Any]  # gets a path, or posts a body to it. Returns the JSON or text, or None on failure


class Stepper(Protocol):
    """Makes a server take one step of a chosen width."""

    @property
    def prompt(self) -> list[int]: ...

    @property
    def drafting(self) -> int:
        """How many of the step's requests have that width. The others have one token."""

    def fill_cache(self) -> None: ...

    def seconds(self, width: int) -> float | None: ...


class Engine:
    name = "other"
    label = "an unknown engine"
    owner: str | None = None  # the `owned_by` of its models in /v1/models, by which it is recognised
    defaults: Mapping[str, Any] = {}  # its sampling defaults. docs/samplers.md has the sources
    order: Mapping[str, bool] = {}  # of its filters, where its defaults don't show it
    logprob_scorer: type[LogprobScorer] = LogprobScorer
    launching: Launching = Launching()
    can_skip_cache = False
    salts_its_cache = False  # requests share the prompt cache only if they have the same `cache_salt`
    counts_its_work = False  # whether it implements `work`
    is_slowed_by_a_seed = False
    pads_its_drafts = False  # so that every step of its n-gram drafter has one width
    settings_come_from = "its own configuration"  # for settings that a request can't set
    how_to_count_drafts = ""
    how_to_time_steps = ""
    how_to_sample_on_device = ""  # for an engine that lets a request choose, by `sampling_on`

    def fields(self, request: Request, settings: Mapping[str, Any], server: Server) -> dict[str, Any]:
        """The request's fields that are not in OpenAI's API."""
        fields = {name: settings[name] for name in BEYOND_OPENAI if name in settings}
        return fields | ({"top_k": -1} if fields.get("top_k") == 0 else {})

    def refusal(self, content: Mapping[str, Any]) -> str | None:
        """Why this prompt can't be sent, if the server would silently change it."""
        return None

    def reported(self, chunk: str) -> Reported | None:
        """The timings and draft counts that this engine adds to a streamed chunk."""
        return None

    def wrote(self, answer: Streamed) -> bool:
        """Whether the answer came from this engine. It identifies one behind a gateway, which hides `owned_by`."""
        return False

    def describe(self, server: Server, ask: Ask, listed: Mapping[str, Any]) -> None:
        """Fills in `server`, once it has answered a request. `listed` is its model's entry in /v1/models."""
        server.cannot_set += tuple(ORDERS)

    def revealed_settings(self, ask: Ask, listed: Mapping[str, Any]) -> dict[str, Setting]:
        """For telling two servers apart. They are stored, so none may hold a secret or a path, or vary by launch."""
        return {}

    def sampling_on(self, server: Server, device: bool) -> dict[str, Any]:
        """The fields that have one request sampled on the device, or on the host. Empty where it can't be chosen."""
        return {}

    def build(self, server: Server) -> str:
        version = re.sub(r"^vllm-|-[0-9a-f]{8}$|^b[01]-", "", server.version or "").removeprefix("unknown")
        return f"{self.label} {version}".strip()

    def title(self, server: Server) -> str | None:
        """What a report calls it. None where nothing is known."""
        drafter = {"none": "no drafter", None: "an unnamed drafter"}.get(server.drafter, server.drafter)
        return None if self.name == Engine.name else f"{self.build(server)} with {drafter}"

    def work(self, ask: Ask) -> int | None:
        """A count that grows by about one for each token that it writes, and starts again when it is restarted."""
        return None

    def accepted(self, ask: Ask) -> int | None:
        """The drafted tokens that it has accepted since it started, where a response may not say."""
        return None

    def accepted_by_position(self, ask: Ask) -> list[int]:
        """The same, for each position in a draft."""
        return []

    def sampling_defaults(
        self, ask: Ask, listed: Mapping[str, Any], output: str, chat: bool
    ) -> Mapping[str, Any] | None:
        """What this server applies where a request sets nothing, if known. `output` is its log, if we started it."""
        return None

    def tokenise_again(self, ask: Ask, request: Request, answer: Streamed) -> tuple[list[int], list[int]] | None:
        """The ids of a prompt and of its answer, where the stream gives none."""
        return None

    def width_method(self, ask: Ask, server: Server) -> WidthMethod | None:
        return None

    def stepper(self, ask: Ask, method: WidthMethod, copies: int, texts: Sequence[str], context: int) -> Stepper:
        """Only for an engine that has a `width_method`."""
        raise NotImplementedError

    def sweep(self) -> Sequence["DrafterSimulator"]:
        """Each drafter at its defaults, then from short drafts to long ones. Import them here, as they need numba."""
        return ()

    @property
    def has_rules(self) -> bool:
        return type(self).sweep is not Engine.sweep

    def release_of(self, build: str) -> str | None:
        """For an engine whose drafters differ between releases, the release that reports itself as `build`."""
        return None


def numbers_and_switches(shown: Any) -> dict[str, Setting]:
    """Text is left out, since it may be a secret or a path."""
    items = shown.items() if isinstance(shown, dict) else ()
    return {name: round(value, 6) if isinstance(value, float) else value for name, value in items if _is_plain(value)}


def _is_plain(value: Any) -> bool:
    return isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))


def speculation_hash(shown: Mapping[str, Any]) -> str:
    settings = {name: value for name, value in shown.items() if name.startswith("speculative")}
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:12]
