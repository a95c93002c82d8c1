"""A tokenizer.json, run by the tokenizers library alone, where transformers is known to make the same of it."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import tokenizers

from decoder.models.config import read_optional_json
from decoder.models.hub_tokenizer import HubTokenizer
from decoder.models.tokenizer_class import AS_STORED, GPT2

_MARKERS = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
_GPT2_MARKERS = dict.fromkeys(("bos_token", "eos_token", "unk_token"), "<|endoftext|>")
_OTHER_MARKERS = ("additional_special_tokens", "extra_special_tokens")
_READ = (*_MARKERS, *_OTHER_MARKERS, "added_tokens_decoder", "chat_template", "add_prefix_space", "tokenizer_class")
# Beside a tokenizer.json, transformers ignores even the first two. The rest bear on calls that we don't make.
_UNREAD = """
    add_bos_token add_eos_token backend clean_up_tokenization_spaces errors is_local legacy local_files_only
    model_input_names model_max_length padding_side sp_model_kwargs spaces_between_special_tokens truncation_side
    use_default_system_prompt vocab_size
"""
_BPE_OPTIONS = "dropout unk_token continuing_subword_prefix end_of_word_suffix fuse_unk byte_fallback ignore_merges"


class PlainTokenizer(HubTokenizer):
    def __init__(self, inner: Any, markers: Mapping[str, str], templates: Mapping[str, str]) -> None:
        self._inner, self._named_markers, self._named_templates = inner, markers, templates

    @cached_property
    def pieces(self) -> Sequence[str]:
        return [self._inner.id_to_token(token) for token in range(self._inner.get_vocab_size())]

    @property
    def special_ids(self) -> frozenset[int]:
        return frozenset(self._inner.get_added_tokens_decoder())

    @property
    def _templates(self) -> Mapping[str, str]:
        return self._named_templates

    @property
    def _markers(self) -> Mapping[str, Any]:
        return self._named_markers

    def _id_of(self, piece: str) -> int | None:
        token: int | None = self._inner.token_to_id(piece)
        return token

    def _ids(self, text: str, adds_markers: bool) -> list[int]:
        # Unlike `encode`, this lets other threads run.
        return list(self._inner.encode_batch_fast([text], add_special_tokens=adds_markers)[0].ids)

    def _text(self, ids: Sequence[int], special: bool) -> str:
        return str(self._inner.decode(list(ids), skip_special_tokens=not special))


def _read_templates(folder: Path, settings: Mapping[str, Any]) -> dict[str, str]:
    files = {"default": folder / "chat_template.jinja"}
    files |= {file.stem: file for file in folder.glob("additional_chat_templates/*.jinja")}
    if templates := {name: file.read_text(encoding="utf-8") for name, file in files.items() if file.is_file()}:
        return templates
    listed = settings.get("chat_template") or []
    return {"default": listed} if isinstance(listed, str) else {each["name"]: each["template"] for each in listed}


def _has_added_tokens_of(inner: Any, folder: Path, settings: Mapping[str, Any]) -> bool:
    """transformers adds or changes any on which the files differ."""
    if "added_tokens_decoder" not in settings:
        return not any((folder / name).exists() for name in ("special_tokens_map.json", "added_tokens.json"))
    added = {str(at): token.__getstate__() for at, token in inner.get_added_tokens_decoder().items()}
    return bool(added == settings["added_tokens_decoder"])


def _has_markers(inner: Any, markers: Mapping[str, str], settings: Mapping[str, Any]) -> bool:
    special = [token.content for token in inner.get_added_tokens_decoder().values() if token.special]
    others = [settings.get(name) or [] for name in _OTHER_MARKERS]
    return all(isinstance(group, list) and all(m in special for m in group) for group in [[*markers.values()], *others])


def _is_gpt2s_kind(inner: Any) -> bool:
    is_bare = isinstance(inner.model, tokenizers.models.BPE) and inner.normalizer is None
    return is_bare and not any(getattr(inner.model, option) for option in _BPE_OPTIONS.split())


def read_plain_tokenizer(folder: Path, class_name: str) -> PlainTokenizer | None:
    """What transformers' `class_name` makes of the folder, or None if only that can say."""
    if class_name not in (AS_STORED, GPT2):
        return None
    settings = read_optional_json(folder / "tokenizer_config.json")
    if settings.keys() - {*_READ, *_UNREAD.split()}:
        return None
    inner: Any = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    if class_name == GPT2:
        if not _is_gpt2s_kind(inner):
            return None
        settings = _GPT2_MARKERS | {"add_prefix_space": False} | settings
        inner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=settings["add_prefix_space"])
        inner.decoder = tokenizers.decoders.ByteLevel()
    markers = {name: settings[name] for name in _MARKERS if settings.get(name) is not None}
    if inner.padding or inner.truncation:
        return None
    if not (_has_added_tokens_of(inner, folder, settings) and _has_markers(inner, markers, settings)):
        return None
    return PlainTokenizer(inner, markers, _read_templates(folder, settings))
