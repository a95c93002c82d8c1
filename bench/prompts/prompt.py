"""One request, before any tokenizer has seen it, with the answer that a log may hold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: str  # JSON, as the model wrote it
    id: str | None = None

    def as_dict(self) -> dict[str, Any]:
        call = {"type": "function", "function": {"name": self.name, "arguments": self.arguments}}
        return call if self.id is None else {"id": self.id, **call}


@dataclass(unsafe_hash=True)  # not frozen: one is made for every turn, and frozen dataclasses are slow to build
class Message:
    role: str  # "system", "user", "assistant" or "tool"
    content: str
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None  # the call that a tool's result answers
    name: str | None = None
    reasoning: str = ""
    time: float | None = field(default=None, compare=False)  # when it was written, where a log has that

    def all_text(self) -> str:
        calls = "".join([f"{call.name}{call.arguments}{call.id or ''}" for call in self.tool_calls])
        return f"{self.name or ''}{self.tool_call_id or ''}{self.reasoning}{self.content}{calls}"

    def as_dict(self) -> dict[str, Any]:
        """In OpenAI's chat format, which chat templates take too."""
        optional = {
            "tool_calls": [call.as_dict() for call in self.tool_calls],
            "tool_call_id": self.tool_call_id,
            "name": self.name,
            "reasoning_content": self.reasoning,
        }
        return {"role": self.role, "content": self.content} | {key: value for key, value in optional.items() if value}


@dataclass(unsafe_hash=True)
class Answer:
    text: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    token_ids: Sequence[int] = ()  # with any end token
    finish_reason: str | None = None  # in OpenAI's words: "stop", "length", "tool_calls"
    counted_tokens: int | None = field(default=None, compare=False)  # by the server, in the log's `usage`
    retokenised: bool = False  # the ids were made from the text, which the model may have split otherwise

    @classmethod
    def of(cls, turn: Message) -> "Answer | None":
        return cls(turn.content, turn.reasoning, turn.tool_calls) if turn.all_text() else None

    def as_message(self) -> Message:
        return Message("assistant", self.text, self.tool_calls, reasoning=self.reasoning)


@dataclass
class Prompt:
    text: str  # for a conversation, its last user turn; empty where the file has only token ids
    messages: tuple[Message, ...] = ()  # a conversation up to the turn that is to be answered; otherwise empty
    category: str | None = None
    tools: tuple[Mapping[str, Any], ...] = ()  # in OpenAI's chat format
    token_ids: Sequence[int] = ()
    sampling: Mapping[str, float] = field(default_factory=dict)  # what the request sets, by `Sampling`'s names
    max_tokens: int | None = None
    answer: Answer | None = None
    template_options: Mapping[str, Any] = field(default_factory=dict)  # the request's own, for the chat template
    raw: bool = False  # it is to be continued as it is, with no chat template
    extra: Mapping[str, Any] = field(default_factory=dict)  # the request's other fields, as they were logged
    conversation: str | None = field(default=None, compare=False)  # the log's id for it, or one of ours
    started: float | None = None  # in Unix seconds
    ended: float | None = None

    def turns(self) -> list[dict[str, Any]]:
        """For a chat template or a request's body. Plain text is one user turn."""
        return [message.as_dict() for message in self.messages or [Message("user", self.text)]]

    def whole_text(self) -> str:
        """For a model that continues raw text."""
        return "\n\n".join(message.content for message in self.messages) or self.text


def joined(turns: Sequence[Message]) -> Message:
    """Merges the consecutive assistant turns that one request produced."""
    if len(turns) == 1:
        return turns[0]
    content = "\n".join(turn.content for turn in turns if turn.content)
    reasoning = "\n".join(turn.reasoning for turn in turns if turn.reasoning)
    calls = sum((turn.tool_calls for turn in turns), ())
    return Message("assistant", content, calls, reasoning=reasoning, time=turns[-1].time if turns else None)
