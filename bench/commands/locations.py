"""Results and reports get forwarded, so they know a local file by its own name, and never by its folders."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from bench.commands.flags import Options, Place, spelling
from bench.prompts.catalogue import is_named

_NOT_REPEATED = ("name", "out", "overwrite", "json")  # they only say where the results go


def _each(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def _is_path(names: Place | None, typed: str) -> bool:
    """And not a hub id, a shipped set or one of our samplers. A server's model may lie on another machine."""
    if names == "model":
        looks_like_one = typed.startswith(("/", "~", ".")) or typed.count("/") > 1 or typed.endswith(".gguf")
        return looks_like_one or os.path.exists(typed)
    return ".py:" in typed if names == "sampler" else names == "file" and not is_named(typed)


def _own_name(typed: str) -> str:
    return os.path.basename(os.path.abspath(os.path.expanduser(typed)))


def locations_of(options: Options) -> dict[str, str]:
    """What was typed for each local model and sampler, by the name that it goes by."""
    given = [(own.metadata["names"], one) for own, value in options.given() for one in _each(value)]
    found: dict[str, str] = {}
    for typed in dict.fromkeys(one for names, one in given if names in ("model", "sampler") and _is_path(names, one)):
        name, copies = _own_name(typed), 1
        while name in found:
            copies += 1
            name = f"{_own_name(typed)} ({copies})"
        found[name] = typed
    return found


def name_of(options: Options, typed: str) -> str:
    return next((name for name, own in locations_of(options).items() if own == typed), typed)


def _shown(names: Place | None, value: Any) -> str:
    if names == "url":
        from bench.engines.serving.address import parse_address

        return parse_address(value).shown
    return _own_name(str(value)) if _is_path(names, str(value)) else str(value)


def command_line(options: Options) -> list[str]:
    """What measures it again, with no folder and no secret."""
    words = [type(options).__module__.rpartition(".")[2].replace("_", "-")]
    for own, value in sorted(options.given(), key=lambda given: bool(given[0].kw_only)):
        texts, name = [_shown(own.metadata["names"], one) for one in _each(value)], spelling(own.name, value)
        if not own.kw_only:
            words += texts
        elif isinstance(value, bool):
            words += [name] * (own.name not in _NOT_REPEATED)
        elif own.name not in _NOT_REPEATED:
            for text in [",".join(texts)] if isinstance(_each(value)[0], int | float) else texts:
                words += [f"{name}={text}"] if text.startswith("-") else [name, text]
    return words


def model_digest(typed: str) -> str:
    """Tells a local model from another of the same name, and from itself after more training."""
    path = Path(typed).expanduser().resolve()
    files = sorted(own for own in path.iterdir() if own.is_file()) if path.is_dir() else [path]
    marks = [(str(own), own.stat().st_size, own.stat().st_mtime_ns) for own in files]
    return hashlib.sha256(json.dumps(marks).encode()).hexdigest()[:16]
