"""A checkpoint's tokenizer, as one of transformers' classes loads it."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from decoder._errors import InputError
from decoder.models.config import cause
from decoder.models.hub_tokenizer import HubTokenizer


class TransformersTokenizer(HubTokenizer):
    def __init__(self, folder: Path, class_name: str) -> None:
        self._folder, self._class_name = folder, class_name

    @cached_property
    def _loaded(self) -> Any:
        import transformers

        try:
            return getattr(transformers, self._class_name).from_pretrained(self._folder, trust_remote_code=False)
        except Exception as error:  # the tokenizers library raises nothing narrower
            raise InputError(f"the tokenizer in {self._folder} can't be loaded ({cause(error)})") from error

    @cached_property
    def pieces(self) -> Sequence[str]:
        return list(self._loaded.convert_ids_to_tokens(list(range(len(self._loaded)))))

    @property
    def special_ids(self) -> frozenset[int]:
        return frozenset(self._loaded.all_special_ids) | frozenset(self._loaded.added_tokens_decoder)

    @property
    def _templates(self) -> Mapping[str, str]:
        templates = getattr(self._loaded, "chat_template", None) or {}
        return {"default": templates} if isinstance(templates, str) else templates

    @property
    def _markers(self) -> Mapping[str, Any]:
        return dict(self._loaded.special_tokens_map)

    def _id_of(self, piece: str) -> int | None:
        token: int | None = self._loaded.convert_tokens_to_ids(piece)
        return token

    def _ids(self, text: str, adds_markers: bool) -> list[int]:
        return list(self._loaded.encode(text, add_special_tokens=adds_markers, verbose=False))

    def _text(self, ids: Sequence[int], special: bool) -> str:
        return str(self._loaded.decode(list(ids), skip_special_tokens=not special, clean_up_tokenization_spaces=False))
