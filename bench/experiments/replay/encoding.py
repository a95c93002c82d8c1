"""A logged request's text as the tokens that a server would have seen and written."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile
from typing import Any

from bench.experiments.replay.screening import without_echo, without_padding
from bench.prompts.prompt import Answer, Prompt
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
                raise ValueError("--chat needs a chat template, and this tokenizer has none: use --raw")
            self.chat = False

    @property
    def end_tokens(self) -> Sequence[int]:
        return self.tokenizer.eos if self.tokenizer else ()

    @cached_property
    def _special_ids(self) -> frozenset[int]:
        return self.tokenizer.special_ids.union(self.end_tokens) if self.tokenizer else frozenset()

    @property
    def _needed(self) -> _harness.Tokenizer:
        if self.tokenizer is None:
            raise ValueError(
                "the log holds text, so it needs --tokenizer MODEL: the served model's hub id, folder or .gguf file. "
                "No weights are fetched"
            )
        return self.tokenizer

    def _rendered(self, prompt: Prompt, *answers: Answer) -> list[int]:
        turns = [*prompt.conversation(), *(answer.as_message().as_dict() for answer in answers)]
        options, tokenizer = {**prompt.template_options, **self.template_options}, self._needed
        if answers:
            options["add_generation_prompt"] = False
        try:
            return tokenizer.encode_chat(turns, prompt.tools or None, options)
        except ValueError as error:
            raise Unreplayable("the chat template refuses the conversation") from error

    def prompt(self, prompt: Prompt) -> list[int]:
        if prompt.token_ids:
            return list(prompt.token_ids)
        ids = self._needed.encode(prompt.whole_text()) if self.chat is False else self._rendered(prompt)
        if not ids:
            raise Unreplayable("an empty prompt")
        return ids

    @cached_property
    def _end(self) -> list[int]:
        """The end token with which the template closes an answer, since the next prompt may hold it."""
        try:
            closing = [] if self.chat is False else self._rendered(Prompt("a"), Answer("b"))[::-1]
        except Unreplayable:
            closing = []
        return [token for token in (*closing, *self.end_tokens) if token in self.end_tokens][:1]

    def _through_template(self, prompt: Prompt, prompt_ids: list[int], answer: Answer) -> list[int] | None:
        """Only the template knows how a model spells its reasoning and its calls."""
        if self.chat is False or prompt.token_ids:
            return None
        whole = self._rendered(prompt, answer)
        shared = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(prompt_ids, whole, strict=False)))
        ids = list(takewhile(lambda token: token not in self.end_tokens, whole[shared:]))
        text = self._needed.decode(ids)
        parts = answer.reasoning, answer.text, *(call.name for call in answer.tool_calls)
        return ids if all(part.strip() in text for part in parts) else None

    def _without_echo(self, prompt: Prompt, prompt_ids: list[int], text: str) -> str:
        """The prompt may come back as it was sent, or in its chat template with or without the special tokens."""
        if len(prompt.text.split()) < _LEAST_ECHOED_WORDS or prompt.text.strip() not in text:
            return text
        echoes = (*(self._needed.decode(prompt_ids, special) for special in (True, False)), prompt.whole_text())
        return next(
            (text.removeprefix(echo) for echo in echoes if text.startswith(echo) and text[len(echo) :].strip()), text
        )

    def _of_text(self, prompt: Prompt, prompt_ids: list[int], answer: Answer) -> list[int]:
        ids = None
        if answer.reasoning or answer.tool_calls:
            ids = self._through_template(prompt, prompt_ids, answer)
            if ids is None:
                self.notes[_NOT_IN_TEMPLATE] = None
        if ids is None:
            parts = answer.reasoning, answer.text, *(f"{call.name} {call.arguments}" for call in answer.tool_calls)
            ids = self._needed._encode_rendered("\n".join(filter(None, parts)))  # with no start token
        is_cut_off = answer.finish_reason == "length" or len(ids) >= (prompt.max_tokens or len(ids) + 1)
        return ids if is_cut_off or (ids and ids[-1] in self.end_tokens) else ids + self._end

    def answer(self, prompt: Prompt, prompt_ids: list[int]) -> Sequence[int]:
        """Only what the model wrote."""
        answer = prompt.answer or Answer()
        ids, text = answer.token_ids, answer.text
        if answer.retokenised or not ids:
            self.notes[TOKENISED_AGAIN] = None
        if not ids:
            text = self._without_echo(prompt, prompt_ids, text)
            ids = self._of_text(prompt, prompt_ids, replace(answer, text=text))
        own = without_echo(prompt_ids, ids)
        written = without_padding(own, self._special_ids)
        self.trimmed["began with their own prompt"] += text != answer.text or len(own) < len(ids)
        self.trimmed["ended in padding"] += len(written) < len(own)
        return written
