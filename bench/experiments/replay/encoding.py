"""A logged request's text as the tokens that a server would have seen and written."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile
from typing import Any

import numpy as np

from bench.engines.drafting.index import Ints, shared_start
from bench.errors import InputError
from bench.experiments.replay.growing import Growing
from bench.experiments.replay.screening import without_echo, without_padding
from bench.prompts.prompt import Answer, Message, Prompt, ToolCall
from decoder import _harness

TOKENISED_AGAIN = (
    "answers were tokenised again from their text, which can differ from the tokens that the server produced. "
    "Log token ids to be exact"
)
_LEAST_ECHOED_WORDS = 3
_NOT_IN_TEMPLATE = (
    "the chat template doesn't show some answers' reasoning or tool calls, so those went in as plain text"
)


class Unreplayable(Exception):
    """Why a record is skipped. The reason is stored, so it never quotes the record."""


def _as_plain_text(turn: Message) -> str:
    return "\n".join(filter(None, (turn.content, *(f"{call.name} {call.arguments}" for call in turn.tool_calls))))


@dataclass
class Encoder:
    """Token ids in a log are taken as they are, and need no tokenizer."""

    tokenizer: _harness.Tokenizer | None
    chat: bool | None = None  # None: where the tokenizer has a template
    template_options: Mapping[str, Any] = field(default_factory=dict)
    notes: dict[str, None] = field(default_factory=dict)
    trimmed: Counter[str] = field(default_factory=Counter)  # answers, by what was taken off them

    def __post_init__(self) -> None:
        if self.tokenizer and not self.tokenizer.has_chat_template:
            if self.chat:
                raise InputError("--chat needs a chat template, and this tokenizer has none: use --raw")
            self.chat = False

    @property
    def end_tokens(self) -> Sequence[int]:
        return self.tokenizer.eos if self.tokenizer else ()

    @property
    def fingerprint(self) -> str:
        """Of all that decides a text's ids."""
        pieces = "".join(self.tokenizer.pieces) if self.tokenizer else ""
        templates = self.tokenizer._templates if self.tokenizer else {}
        return hashlib.sha256(ascii([pieces, templates, self.chat, self.template_options]).encode()).hexdigest()

    @cached_property
    def _special_ids(self) -> frozenset[int]:
        return self.tokenizer.special_ids.union(self.end_tokens) if self.tokenizer else frozenset()

    @property
    def _needed(self) -> _harness.Tokenizer:
        if self.tokenizer is None:
            raise InputError(
                "the log holds text, so it needs --tokenizer MODEL: the served model's hub id, folder or .gguf file. "
                "No weights are fetched"
            )
        return self.tokenizer

    def _rendered(self, prompt: Prompt, *answers: Answer) -> Ints:
        turns = [*(prompt.messages or [Message("user", prompt.text)]), *(answer.as_message() for answer in answers)]
        if not answers and any(turn.tool_calls for turn in turns) and not self._shows_calls:
            turns = [
                replace(turn, content=_as_plain_text(turn), tool_calls=()) if turn.tool_calls else turn
                for turn in turns
            ]
        options, tokenizer = {**prompt.template_options, **self.template_options}, self._needed
        if answers:
            options["add_generation_prompt"] = False
        try:
            return np.array(tokenizer.encode_chat([turn.as_dict() for turn in turns], prompt.tools or None, options))
        except ValueError as error:
            raise Unreplayable("the chat template refuses the conversation") from error

    @cached_property
    def _growing(self) -> Growing:
        return Growing(self._rendered)

    def _is_raw(self, prompt: Prompt) -> bool:
        return prompt.raw if self.chat is None else not self.chat

    def prompt(self, prompt: Prompt) -> Ints:
        if prompt.token_ids:
            return np.array(prompt.token_ids)
        ids = np.array(self._needed.encode(prompt.whole_text())) if self._is_raw(prompt) else self._growing.ids(prompt)
        if not len(ids):
            raise Unreplayable("an empty prompt")
        return ids

    @cached_property
    def _end(self) -> list[int]:
        """The end token with which the template closes an answer, since the next prompt may hold it."""
        try:
            closing = [] if self.chat is False else self._rendered(Prompt("a"), Answer("b")).tolist()[::-1]
        except Unreplayable:
            closing = []
        return [token for token in (*closing, *self.end_tokens) if token in self.end_tokens][:1]

    @cached_property
    def _shows_calls(self) -> bool:
        """If not, a history's calls go in as an answer's do, since the model that wrote the log did see them."""
        return self._through_template(Prompt("a"), Answer(tool_calls=(ToolCall("zq", "{}", "123456789"),))) is not None

    def _through_template(self, prompt: Prompt, answer: Answer) -> list[int] | None:
        """Only the template knows how a model spells its reasoning and its calls. The prompt makes no difference."""
        if self._is_raw(prompt) or prompt.token_ids:
            return None
        asked = Prompt("a", tools=prompt.tools[:1], template_options=prompt.template_options)
        try:
            whole = self._rendered(asked, answer)
        except Unreplayable:
            return None
        written = whole[shared_start(self._rendered(asked), whole) :].tolist()
        ids = list(takewhile(lambda token: token not in self.end_tokens, written))
        text = self._needed.decode(ids)
        parts = answer.reasoning, answer.text, *(call.name for call in answer.tool_calls)
        return ids if all(part.strip() in text for part in parts) else None

    def _without_echo(self, prompt: Prompt, prompt_ids: Ints, text: str) -> str:
        """The prompt may come back as it was sent, or in its chat template with or without the special tokens."""
        if prompt.text.strip() not in text or len(prompt.text.split()) < _LEAST_ECHOED_WORDS:
            return text
        echoes = (
            *(self._needed.decode(prompt_ids.tolist(), special) for special in (True, False)),
            prompt.whole_text(),
        )
        return next(
            (text.removeprefix(echo) for echo in echoes if text.startswith(echo) and text[len(echo) :].strip()), text
        )

    def _of_text(self, prompt: Prompt, answer: Answer) -> list[int]:
        ids = None
        if answer.reasoning or answer.tool_calls:
            ids = self._through_template(prompt, answer)
            if ids is None:
                self.notes[_NOT_IN_TEMPLATE] = None
        if ids is None:
            text = "\n".join(filter(None, (answer.reasoning, _as_plain_text(answer.as_message()))))
            ids = self._needed._encode_rendered(text)  # with no start token
        is_cut_off = answer.finish_reason == "length" or len(ids) >= (prompt.max_tokens or len(ids) + 1)
        return ids if is_cut_off or (ids and ids[-1] in self.end_tokens) else ids + self._end

    def answer(self, prompt: Prompt, prompt_ids: Ints) -> Sequence[int]:
        """Only what the model wrote."""
        answer = prompt.answer or Answer()
        ids, text = answer.token_ids, answer.text
        if answer.retokenised or not ids:
            self.notes[TOKENISED_AGAIN] = None
        if not ids:
            text = self._without_echo(prompt, prompt_ids, text)
            ids = self._of_text(prompt, replace(answer, text=text))
        unechoed = without_echo(prompt_ids, ids)
        written = without_padding(unechoed, self._special_ids)
        self.trimmed["began with their own prompt"] += text != answer.text or len(unechoed) < len(ids)
        self.trimmed["ended in padding"] += len(written) < len(unechoed)
        return written
