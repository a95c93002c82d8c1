"""What every tokenizer offers, and the rules for chats that they share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import takewhile
from typing import Any

from decoder._errors import InputError
from decoder.models.chat import Conversation, TemplateOptions, Tools, check_chat, render_chat

_QUESTION = {"role": "user", "content": "a"}
_CALL = {"id": "123456789", "type": "function", "function": {"name": "f", "arguments": {}}}
# Chats that end in different ways, so that what their ends share is the template's own.
_PROBES: tuple[Conversation, ...] = (
    [_QUESTION],
    [{"role": "user", "content": "?"}],
    [_QUESTION, {"role": "assistant", "content": "b"}, {"role": "user", "content": "7"}],
    [_QUESTION, {"role": "assistant", "tool_calls": [_CALL]}, {"role": "tool", "content": "c"}],
)


class Tokenizer(ABC):
    eos: tuple[int, ...] = ()  # the model's end tokens

    @abstractmethod
    def encode(self, text: str) -> list[int]: ...

    @abstractmethod
    def decode(self, ids: Sequence[int], special: bool = True) -> str: ...

    @property
    @abstractmethod
    def pieces(self) -> Sequence[str]: ...

    @property
    @abstractmethod
    def special_ids(self) -> frozenset[int]: ...

    @property
    @abstractmethod
    def _templates(self) -> Mapping[str, str]:
        """Chat templates by name: "default", and "tool_use" where a model keeps that apart."""

    @property
    @abstractmethod
    def _markers(self) -> Mapping[str, Any]:
        """The special tokens that a template may print by name."""

    @abstractmethod
    def _encode_rendered(self, text: str) -> list[int]: ...

    @property
    def has_chat_template(self) -> bool:
        return "default" in self._templates

    def encode_chat(
        self, messages: Conversation, tools: Tools = None, template_options: TemplateOptions = None
    ) -> list[int]:
        check_chat(messages, tools, template_options)
        if not self.has_chat_template:
            raise InputError("chat=True needs a chat template, and this model has none: encode the text raw")
        template = self._templates["tool_use" if tools and "tool_use" in self._templates else "default"]
        return self._encode_rendered(render_chat(template, self._markers, messages, tools, template_options))

    @cached_property
    def _chat_ending(self) -> list[int]:
        backwards = []
        for messages in _PROBES:
            with suppress(ValueError):  # there is no template, or it takes no such chat
                backwards.append(self.encode_chat(messages)[::-1])
        shared = takewhile(lambda tokens: len(set(tokens)) == 1, zip(*backwards, strict=False))
        return [tokens[0] for tokens in shared][::-1]

    def awaits_answer(self, prompt: Sequence[int]) -> bool:
        """Whether `prompt` ends as the chat template ends every prompt."""
        ending = self._chat_ending
        return bool(ending) and list(prompt[-len(ending) :]) == ending
