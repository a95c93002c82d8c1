"""A GGUF file's own tokenizer and chat template."""

import ctypes
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import jinja2

from decoder._llamacpp import library
from decoder.models.base import Conversation


class GgufTokenizer:
    def __init__(self, weights: Any) -> None:
        self._llama, self._weights = library(), weights  # the vocabulary lives as long as they do
        self._vocab = self._llama.llama_model_get_vocab(weights.handle)
        self._template = self._llama.llama_model_chat_template(weights.handle, None)

    @cached_property
    def pieces(self) -> Sequence[str]:
        ids = range(self._llama.llama_vocab_n_tokens(self._vocab))
        return [self._llama.llama_vocab_get_text(self._vocab, token).decode(errors="replace") for token in ids]

    @property
    def special_ids(self) -> frozenset[int]:
        return frozenset(
            token for token in range(len(self.pieces)) if self._llama.llama_vocab_is_control(self._vocab, token)
        )

    @property
    def has_chat_template(self) -> bool:
        return bool(self._template)

    def _piece(self, token: int) -> str:
        return "" if token < 0 else str(self._llama.llama_vocab_get_text(self._vocab, token).decode(errors="replace"))

    def _tokenize(self, text: str, add_start: bool) -> list[int]:
        raw = text.encode()
        ids = (ctypes.c_int32 * (len(raw) + 8))()
        return list(ids[: self._llama.llama_tokenize(self._vocab, raw, len(raw), ids, len(ids), add_start, True)])

    def encode(self, text: str) -> list[int]:
        start = self._piece(self._llama.llama_vocab_bos(self._vocab))
        return self._tokenize(text, add_start=not (start and text.startswith(start)))

    def encode_chat(self, messages: Conversation) -> list[int]:
        from transformers.utils.chat_template_utils import render_jinja_template

        if not self._template:
            raise ValueError("chat=True needs a chat template, and this model has none: encode the text raw")
        try:
            rendered: Any = render_jinja_template(
                [[dict(message) for message in messages]],
                chat_template=self._template.decode(),
                add_generation_prompt=True,
                bos_token=self._piece(self._llama.llama_vocab_bos(self._vocab)),
                eos_token=self._piece(self._llama.llama_vocab_eos(self._vocab)),
            )
        except jinja2.TemplateError as error:
            raise ValueError(f"the model's chat template refuses this conversation: {error}") from error
        return self._tokenize(rendered[0][0], add_start=False)

    def decode(self, ids: list[int], special: bool) -> str:
        tokens, size = (ctypes.c_int32 * len(ids))(*ids), 16 * len(ids) + 16
        while True:
            text = ctypes.create_string_buffer(size)
            length = self._llama.llama_detokenize(self._vocab, tokens, len(ids), text, size, False, special)
            if length >= 0:
                return text.raw[:length].decode(errors="replace")
            size = -length  # what it needs
