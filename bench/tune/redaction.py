"""A command's words as they are stored. Results get forwarded, so only what is known to be harmless is kept."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from bench.engines.launching import Flags
from bench.engines.serving.command import PORT, SPECULATION_VARIABLE

HIDDEN, FOLDER = "HIDDEN_", "…/"

_FLAG = re.compile(r"--[a-z][a-z0-9_.+-]*|-[a-zA-Z]{1,6}(\.[a-z_.-]+|[0-3])?|--")
_VARIABLE, _JSON_KEY = re.compile(r"[A-Z][A-Z0-9_]*=[^=].*", re.DOTALL), re.compile(r"[a-z][a-z0-9_-]*")
_NUMBER = re.compile(r"-?\d{1,9}(\.\d{1,9})?[kKmMgG]?(,\d{1,3}(\.\d{1,3})?)*")
_FILE = re.compile(r"[^:=\s]*\.(gguf|safetensors|bin|py|sh|ya?ml|jsonl?|ini|txt|log|jinja)")
_NAME = re.compile(r"[\w.+-]+([/,][\w.+-]+)*(:[\w.]+)?")  # an option's name, a list of them, or a hub id
_PLAIN_WORDS = (
    *("env", "bash", "sh", "python", "python3", "uv", "docker", "podman", "numactl", "taskset", "run", "serve"),
    *("llama-server", "vllm", "sglang", "true", "false", "None", "none", "on", "off", "auto", "all", PORT),
    *("0.0.0.0", "127.0.0.1"),
)
# Flags, variables and JSON keys, by their last part. Their values name a model, a method or a number format.
_HARMLESS = re.compile(
    r"serve|m|md|hf|method|dtype|tokenizer|quantization|fa|ct[kv]d?|sm|dev|device"
    r"|(spec-|spec-draft-|draft-|speculative-draft-)?model(-path|-draft)?|served-model-name|alias|hf-repo"
    r"|(llama-arg-)?spec-(type|method|draft-sampling)|speculative-algorithm|(draft|rejection)-sample-method"
    r"|(kv-cache-d|cache-)type(-[kv])?|load-format|split-mode|flash-attn|(tool-call|reasoning)-parser|attention-backend"
)
# Not even a number or a file's name is kept of these. This list only adds to what is hidden.
_SECRET = re.compile(r"(.*-)?(key|token|secret|password|pass|pin|hft)s?\d*(?<!tokens)")


def _name_of(flag: str) -> str:
    return flag.lstrip("-").rpartition(".")[2].lower().replace("_", "-")


def _json_object(text: str) -> dict[str, Any] | None:
    try:
        return value if isinstance(value := json.loads(text), dict) else None
    except (ValueError, RecursionError):
        return None


class Redactor:
    """Given the same words in the same order, it gives the same placeholders, which a resumed run reads back."""

    def __init__(self) -> None:
        self.originals: dict[str, str] = {}  # by what is stored in their place

    def _hidden(self, value: str) -> str:
        hidden = {real: name for name, real in self.originals.items() if re.fullmatch(rf"{HIDDEN}\d+", name)}
        self.originals[name := hidden.get(value, f"{HIDDEN}{len(hidden) + 1}")] = value
        return name

    def _base_name(self, path: str) -> str:
        if not re.fullmatch(r"[\w.+-]+", name := os.path.basename(path.rstrip("/"))):
            return self._hidden(path)
        while name != path and self.originals.setdefault(name := FOLDER + name, path) != path:
            pass  # another file has that name
        return name

    def _json(self, owner: str, value: Any) -> Any:
        if isinstance(value, dict) and all(map(_JSON_KEY.fullmatch, value)) and not _SECRET.fullmatch(owner):
            return {key: self._json(_name_of(key), item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._json(owner, item) for item in value]
        if isinstance(value, str):
            return self._value(owner, value)
        is_plain = not (isinstance(value, dict) or _SECRET.fullmatch(owner))
        return value if is_plain else {HIDDEN: self._hidden(json.dumps(value))}

    def _value(self, owner: str, value: str) -> str:
        """`owner` names the flag, variable or key that it belongs to."""
        if _SECRET.fullmatch(owner):
            return self._hidden(value)
        if not value or value in _PLAIN_WORDS or _NUMBER.fullmatch(value) or SPECULATION_VARIABLE.fullmatch(value):
            return value
        if (fields := _json_object(value)) is not None:
            stored = self._json(owner, fields)
            text = value if stored == fields and value.isprintable() else json.dumps(stored, ensure_ascii=False)
            self.originals.setdefault(text, value)
            return text
        is_harmless, is_local = _HARMLESS.fullmatch(owner), value.startswith(("/", "~", ".")) or os.path.isdir(value)
        if _FILE.fullmatch(value) or (is_local and (is_harmless or os.path.basename(value) in _PLAIN_WORDS)):
            return self._base_name(value)
        if is_harmless and _NAME.fullmatch(value):
            return self._base_name(value) if value.count("/") > 1 else value
        return self._hidden(value)

    def _words(self, words: Iterable[str], owner: str) -> Iterator[str]:
        is_first_value = False
        for word in words:
            name, equals, value = word.partition("=")
            is_a_secret = is_first_value and _SECRET.fullmatch(owner) and not word.startswith("--")
            if not is_a_secret and (_FLAG.fullmatch(name) or _VARIABLE.fullmatch(word)):
                owner, is_first_value = _name_of(name), not equals
                stored = f"{name}={self._value(owner, value)}" if equals else word
                self.originals.update({stored: word} if stored != word else {})
                owner = "" if equals else owner
                yield stored
            else:
                yield self._value(owner, word)
                # Only a flag's first value is known to be its own, but --api-key takes several.
                owner, is_first_value = owner if _SECRET.fullmatch(owner) else word * (word == "serve"), False

    def flags(self, words: Iterable[str]) -> Flags:
        return tuple(self._words(words, ""))

    def model(self, name: str) -> str:
        return self._value("model", name)

    def command(self, words: Sequence[str]) -> Flags:
        return self._base_name(words[0]), *self.flags(words[1:])


def restored(words: Iterable[str], originals: Mapping[str, str]) -> Flags:
    """The search writes JSON of its own around the user's values, so placeholders are looked for inside that too."""

    def in_json(value: Any) -> Any:
        if isinstance(value, dict) and value.get(HIDDEN) in originals:
            return json.loads(originals[value[HIDDEN]])
        if isinstance(value, dict):
            return {key: in_json(item) for key, item in value.items()}
        if isinstance(value, list):
            return [*map(in_json, value)]
        return originals.get(value, value) if isinstance(value, str) else value

    def real(word: str) -> str:
        fields = None if word in originals else _json_object(word)
        return originals.get(word, word) if fields is None or in_json(fields) == fields else json.dumps(in_json(fields))

    return tuple(map(real, words))
