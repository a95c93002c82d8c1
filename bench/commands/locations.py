"""Results and reports get forwarded, so they know a local file by its own name, and never by its folders."""

import argparse
import hashlib
import json
import os
from pathlib import Path

from bench.prompts.catalogue import is_named

_WITH_A_VALUE, _ALONE = ("--name", "--out"), ("--overwrite", "--json")
_FILES = ("prompts", "logs", "answers", "save_log", "costs", "curves", "tokenizer")
_MODELS, _SAMPLERS = ("model", "draft_model"), ("sampler", "against")


def _given(args: argparse.Namespace, flags: tuple[str, ...]) -> list[str]:
    values = (getattr(args, flag, None) for flag in flags)
    return [str(own) for value in values for own in (value if isinstance(value, list) else [value]) if own]


def _is_path(model: str) -> bool:
    """And not a hub id. A server's model may lie on another machine."""
    return (
        os.path.exists(os.path.expanduser(model))
        or model.startswith(("/", "~", "."))
        or model.count("/") > 1
        or model.endswith(".gguf")
    )


def _own_name(typed: str) -> str:
    return os.path.basename(os.path.abspath(os.path.expanduser(typed)))


def locations_of(args: argparse.Namespace) -> dict[str, str]:
    """What was typed for each local model and sampler, by the name that it goes by."""
    local = [*filter(_is_path, _given(args, _MODELS)), *(own for own in _given(args, _SAMPLERS) if ".py:" in own)]
    found: dict[str, str] = {}
    for typed in dict.fromkeys(local):
        name, copies = _own_name(typed), 1
        while name in found:
            copies += 1
            name = f"{_own_name(typed)} ({copies})"
        found[name] = typed
    return found


def name_of(args: argparse.Namespace, typed: str) -> str:
    return next((name for name, own in locations_of(args).items() if own == typed), typed)


def repeatable(args: argparse.Namespace) -> list[str]:
    """The command without folders, and without the flags that only say where its results go."""
    files = (
        own
        for own in _given(args, _FILES)
        if not is_named(own) and (own != getattr(args, "tokenizer", "") or _is_path(own))
    )
    paths = {Path(own) for own in (*files, *locations_of(args).values())}
    words = []
    for word, before in zip(args.words, ["", *args.words], strict=False):
        flag, equals, value = word.partition("=") if word.startswith("--") else ("", "", word)
        if flag not in (*_WITH_A_VALUE, *_ALONE) and before not in _WITH_A_VALUE:
            words.append(flag + equals + (_own_name(value) if value and Path(value) in paths else value))
    return words


def model_digest(typed: str) -> str:
    """Tells a local model from another of the same name, and from itself after more training."""
    path = Path(typed).expanduser().resolve()
    files = sorted(own for own in path.iterdir() if own.is_file()) if path.is_dir() else [path]
    marks = [(str(own), own.stat().st_size, own.stat().st_mtime_ns) for own in files]
    return hashlib.sha256(json.dumps(marks).encode()).hexdigest()[:16]
