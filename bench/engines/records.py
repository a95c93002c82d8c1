"""What is sent to a server, and what is kept of it and of its answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Annotated, Any, Literal, NamedTuple, Self

from bench.engines.chunks import Chunk, ChunkChoice, Delta, Function
from bench.engines.structure import is_structured
from bench.fields import NOT_EMPTY, Amount, Count, Record, Seconds, Share, Size

Fault = Literal[
    "no connection",
    "rate limit",
    "server error",
    "stall",
    "endless answer",
    "cut short",
    "prompt too long",
    "refused",
    "no usage",
    "empty answer",
    "bad stream",
]
REMEDIES: dict[Fault, str] = {
    "no connection": "Check that it is running, and how many connections it allows.",
    "rate limit": "Lower --concurrency, or raise its limit.",
    "server error": "Its log should say why.",
    "stall": "Check that it is alive, or raise --timeout.",
    "endless answer": "It must stop at a request's max_tokens.",
    "cut short": "Check its log, and the time limit of any proxy before it.",
    "prompt too long": "Give it a larger context, or use shorter prompts or a lower --max-new-tokens.",
    "refused": "Its log should say why.",
    "no usage": "A chunk may hold several tokens, so it must count them, by stream_options.include_usage.",
    "empty answer": "Fewer than two tokens can't be timed. Check its chat template, or try --chat or --raw.",
    "bad stream": "It must stream as OpenAI's API does.",
}
# A width is timed on the server's own drafts, or on a cached prompt with so many tokens added.
WidthMethod = Literal["drafts", "prompt", "model"]  # "model" steps include the draft model's own work
Setting = bool | int | float | str


class Server(Record, kw_only=True):
    """What a server says of itself. None stands for what it doesn't say."""

    name: str  # its URL, with no user, password or query
    engine: str
    model: str
    model_size: str | None = None
    version: str | None = None
    drafter: str | None = None  # "none" where it is known to have none
    drafts: bool | None = None  # vLLM shows that it does, without naming its drafter
    configuration: str | None = None  # a hash of the speculation settings that it shows
    remembers: bool | None = None  # whether it drafts from earlier requests
    slots: Size | None = None
    cannot_set: tuple[str, ...] = ()  # sampling settings that a request has no field for
    refuses: tuple[str, ...] = ()  # fields that it takes only when they switch something on, or by another name
    context: Size | None = None  # in tokens, where it would cut a longer prompt without a word
    label: str | None = None  # the user's name for it, or one made from what it says
    settings: dict[str, Setting] = {}  # the others that it reveals, under its own names. No secret and no path

    @property
    def title(self) -> str:
        return self.label or self.name

    @property
    def has_a_drafter(self) -> bool:
        """As far as is known."""
        return bool(self.drafts) or self.drafter not in (None, "none")

    @property
    def may_remember(self) -> bool:
        """A drafter that can't be identified is taken to."""
        return self.remembers is not False


class Response(Record, kw_only=True, omit_defaults=True):
    """One request. With a fault, nothing else is set."""

    fault: Fault | None = None
    tokens: Count = 0
    first_seconds: Amount = 0.0  # from sending to the first token
    seconds: Amount = 0.0  # from the first token to the last
    timed_tokens: Count = 0  # those that came in `seconds`
    timed_range: tuple[Count, Count] | None = None  # the fewest and the most, where `timed_tokens` is an estimate
    held_back: bool = False  # it came in one piece, so `seconds` says nothing
    server_seconds: Amount | None = None  # `seconds` by the server's own clock
    prompt_tokens: Count = 0
    cached_tokens: Count = 0
    drafted: Count | None = None
    accepted: Count | None = None
    cut_off: bool = False
    repetition: Share = 0.0
    differs: bool = False  # from the baseline's text
    digest: str | None = None  # of a greedy answer, keyed by its prompt, so that two runs can be compared

    @property
    def steps(self) -> int:
        """After the first token, which the prompt's own step gives."""
        return max(1, self.tokens - 1 - (self.accepted or 0))


class Round(Record, kw_only=True, omit_defaults=True):
    """The timed requests that one server answered in one go."""

    replies: Annotated[list[Response], NOT_EMPTY]
    seconds: Seconds  # that they took of the server: their own times, over the load
    client_seconds: Amount  # of this program's own processor time, in that time
    writing: Amount = 1.0  # the mean number of answers being written, while one of these was
    retries: list[Fault] = []


@dataclass(frozen=True)
class Request:
    content: Mapping[str, Any]  # `messages` with any `tools`, or `prompt`
    settings: Mapping[str, Any]  # by `Sampling`'s names. What is left out is left to the server
    seed: int  # ours, for an engine on which a seed costs nothing. A logged one is among the settings
    max_tokens: int
    extra: Mapping[str, Any] = field(default_factory=dict)  # sent as they are
    is_exercise: bool = False  # only its steps matter, so it may use the prompt cache and run past an end token
    follows: bool = False  # the last request of its conversation, whose prompt cache it may use
    primer: Mapping[str, Any] | None = None  # content that puts into the cache what earlier requests would have left
    salt: str = ""  # of that cache, for one round of one arm

    @property
    def path(self) -> str:
        return "chat/completions" if "messages" in self.content else "completions"

    @property
    def runs_past_its_end(self) -> bool:
        """A grammar that has ended allows nothing but the end token."""
        return self.is_exercise and not is_structured(self.extra)


@dataclass(frozen=True)
class Traffic:
    """One round's requests. `load` of them are open at every moment, and a session's are sent one after another."""

    sessions: Sequence[Sequence[Request]]
    load: int
    lead: Sequence[Request] = ()  # untimed, one for each place. They end at different times
    tail: Sequence[Request] = ()  # untimed. They hold the load until the last timed one ends

    @classmethod
    def together(cls, requests: Sequence[Request]) -> Self:
        return cls([[request] for request in requests], len(requests))

    @property
    def requests(self) -> list[Request]:
        return [request for session in self.sessions for request in session]


class Reported(NamedTuple):
    """What an engine adds to a chunk of OpenAI's."""

    tokens_so_far: int | None = None
    milliseconds: float | None = None  # of decoding, by its own clock
    drafts: tuple[int, int] | None = None  # the tokens drafted, and those accepted
    cached_tokens: int = 0
    histogram: Sequence[int] = ()  # its steps, by the number of drafted tokens that they accepted


@dataclass
class Streamed:
    """Only `response` is ever stored with the results."""

    response: Response = field(default_factory=Response)
    detail: str = ""  # of a fault, in the server's words
    is_turned_away: bool = False  # the server was busy or away, so it is worth sending again
    whole: Any = None  # the JSON of an answer that wasn't streamed
    text: str = ""
    pieces: list[str] = field(default_factory=list)  # the text, as its chunks held it
    reasoning: str = ""
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    finish_reason: str | None = None
    token_ids: list[int] = field(default_factory=list)
    prompt_token_ids: list[int] = field(default_factory=list)
    chunks: list[Chunk] = field(default_factory=list)
    reports: list[tuple[str, Reported]] = field(default_factory=list)  # each with the engine whose form it has
    _calls_by_index: dict[int, dict[str, Any]] = field(default_factory=dict)

    @property
    def fingerprint(self) -> str | None:
        """vLLM gives it in the last chunk only."""
        return next((chunk.system_fingerprint for chunk in self.chunks if chunk.system_fingerprint), None)

    @property
    def written(self) -> str:
        calls = (call["function"]["name"] + call["function"]["arguments"] for call in self.tool_calls)
        return "".join([self.reasoning, self.text, *calls])

    @property
    def accepted_in_steps(self) -> list[int]:
        """For each step that accepted any: from a histogram, or else from the jumps of a running count."""
        if histogram := next((report.histogram for _, report in self.reports if report.histogram), None):
            return [length for length, steps in enumerate(histogram) for _ in range(steps) if length]
        counts = [0, *(report.drafts[1] for _, report in self.reports if report.drafts)]
        return [later - earlier for earlier, later in pairwise(counts) if later > earlier]

    def add(self, choice: ChunkChoice) -> bool:
        """Whether it held a token."""
        delta = choice.delta or Delta()
        text, reasoning = choice.text or delta.text, delta.reasoning_content or delta.reasoning or ""
        self.text += text
        self.pieces += [text] if text else []
        self.reasoning += reasoning
        self.token_ids += choice.token_ids or ()
        self.prompt_token_ids = self.prompt_token_ids or choice.prompt_token_ids or []
        for call in delta.tool_calls or ():
            known = self._calls_by_index.get(call.index)
            if not known or (call.id and known["id"] and call.id != known["id"]):  # some give every call index 0
                known = {"id": call.id, "type": "function", "function": {"name": "", "arguments": ""}}
                self._calls_by_index[call.index] = known
                self.tool_calls.append(known)
            function, more = known["function"], call.function or Function()
            function["name"] += more.name or ""
            function["arguments"] += more.arguments or ""
        return bool(text or reasoning or choice.token_ids or delta.tool_calls)
