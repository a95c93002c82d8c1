"""Text to ids and back, through a checkpoint's own tokenizer and chat template."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import jinja2
import transformers

from decoder.models.base import Conversation

_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json", "vocab.txt", "tekken.json", "spiece.model")


class HubTokenizer:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @classmethod
    def find(cls, folder: Path) -> "HubTokenizer | None":
        # Without these files transformers would build an empty tokenizer, and say nothing.
        return cls(folder) if any((folder / name).exists() for name in _FILES) else None

    @cached_property
    def _loaded(self) -> Any:
        try:
            return transformers.AutoTokenizer.from_pretrained(self._folder, trust_remote_code=False)
        except (OSError, ValueError, KeyError, ImportError) as error:
            raise ValueError(f"the tokenizer in {self._folder} can't be loaded: {error}") from error

    @cached_property
    def pieces(self) -> Sequence[str]:
        return list(self._loaded.convert_ids_to_tokens(list(range(len(self._loaded)))))

    @property
    def special_ids(self) -> frozenset[int]:
        return frozenset(self._loaded.all_special_ids) | frozenset(self._loaded.added_tokens_decoder)

    @property
    def has_chat_template(self) -> bool:
        return bool(self._loaded.chat_template)

    def encode(self, text: str) -> list[int]:
        start = self._loaded.bos_token
        has_start = bool(start) and text.startswith(start)
        return list(self._loaded.encode(text, add_special_tokens=not has_start, verbose=False))

    def encode_chat(self, messages: Conversation) -> list[int]:
        if not self.has_chat_template:
            raise ValueError("chat=True needs a chat template, and this model has none: encode the text raw")
        try:
            text = self._loaded.apply_chat_template(list(messages), add_generation_prompt=True, tokenize=False)
        except jinja2.TemplateError as error:
            raise ValueError(f"the model's chat template refuses this conversation: {error}") from error
        # The template has already placed any start token.
        return list(self._loaded.encode(text, add_special_tokens=False, verbose=False))

    def decode(self, ids: list[int], special: bool) -> str:
        return str(self._loaded.decode(ids, skip_special_tokens=not special, clean_up_tokenization_spaces=False))
