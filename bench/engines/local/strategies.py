"""The strategies that can be measured: how each is built, labelled and written as Python."""

from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any, Literal

from bench.fields import Record, Share, Size


@dataclass(frozen=True)
class Strategy:
    label: str
    target: str  # the class, as "module:name"
    settings: dict[str, Any] = field(default_factory=dict)
    is_optimistic: bool = False  # behind a temperature gate, on a core of its own
    drafts: bool = False  # so `crossover`, `advise` and `generate` offer it by name
    needs_draft_model: bool = False
    remembers: bool = False  # earlier answers, so it is timed on fresh prompts in order, and never projected
    explained: str = ""  # the label, for a reader who hasn't met it
    scored_as: str = ""  # the field of a stored text from which drafts of any fixed length follow

    def _settings(self, gate: float, guesses: int) -> dict[str, Any]:
        gated = {"max_temperature": gate} if self.is_optimistic else {}
        return gated | self.settings | ({"guesses": guesses} if guesses > 1 else {})

    def build(self, gate: float = float("inf"), draft_model: Any = None, guesses: int = 1) -> Any:
        models = [draft_model] if self.needs_draft_model else []
        return resolve_name(self.target)(*models, **self._settings(gate, guesses))

    def as_python(self, gate: float, draft_model: str | None = None, guesses: int = 1) -> str:
        arguments = [f"decoder.load({draft_model!r})"] if self.needs_draft_model else []
        arguments += [f"{name}={value!r}" for name, value in self._settings(gate, guesses).items()]
        return f"{self.target.replace(':', '.')}({', '.join(arguments)})"


_GUESSING = "optimistic forward (starting the next step on a guess while the sampler is still choosing)"
STRATEGIES = {
    "plain": Strategy("plain decoding", "decoder:Plain"),
    "wait": Strategy(
        "optimistic forward", "decoder:Optimistic", {"on_miss": "wait"}, is_optimistic=True, explained=_GUESSING
    ),
    "cancel": Strategy(
        "optimistic forward", "decoder:Optimistic", {"on_miss": "cancel"}, is_optimistic=True, explained=_GUESSING
    ),
    "lookup": Strategy(
        "prompt lookup",
        "decoder:PromptLookup",
        drafts=True,
        explained="prompt lookup (n-gram speculation, which drafts by copying earlier text)",
        scored_as="lookup_runs",
    ),
    "suffix": Strategy(
        "suffix lookup",
        "decoder:SuffixLookup",
        drafts=True,
        remembers=True,
        explained="suffix lookup (n-gram speculation that also drafts from earlier answers)",
    ),
    "draft": Strategy(
        "a draft model",
        "decoder:DraftModel",
        drafts=True,
        needs_draft_model=True,
        explained="a draft model (a small model that drafts tokens for the large one to check)",
        scored_as="draft_acceptance",
    ),
}


def drafters(has_draft_model: bool = True, remembering: bool = True) -> list[str]:
    return [
        name
        for name, row in STRATEGIES.items()
        if row.drafts and (has_draft_model or not row.needs_draft_model) and (remembering or not row.remembers)
    ]


def scored_drafters(has_draft_model: bool = True) -> list[str]:
    return [name for name in drafters(has_draft_model) if STRATEGIES[name].scored_as]


class Arm(Record):
    """A strategy with its sampler and threads.

    Threads are "best" for plain decoding, "reserved" (one fewer than all) or "all". On a GPU every arm has "all".
    """

    name: str
    strategy: str
    sampler: str
    threads: Literal["best", "reserved", "all"]
    guesses: Size = 1  # the tokens that optimistic forward steps on at once
    # Controls: guesses that are all "right" or all "wrong", and time added as a share of the arm's own.
    forced: Literal["right", "wrong"] | None = None
    delay: Share = 0.0

    def __post_init__(self) -> None:
        if self.strategy not in STRATEGIES:
            raise ValueError(f"unknown strategy {self.strategy!r}")

    @property
    def traits(self) -> Strategy:
        return STRATEGIES[self.strategy]

    def build(self, draft_model: Any = None) -> Any:
        """With optimistic forward's gate forced open."""
        return self.traits.build(draft_model=draft_model, guesses=self.guesses)
