"""Results and reports get forwarded, so they know a local file by its name alone, and never by its folders."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from bench.commands.flags import Options, Place, spelling
from bench.prompts.catalogue import parse_set, unused_name

_NOT_STORED = ("name", "out", "overwrite", "json")  # these flags only say where the results go


def _values(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def _is_local(kind: Place | None, typed: str) -> bool:
    """Whether a model or sampler is given by its path. A server's model may be a path on another machine."""
    if kind == "model":
        looks_like_a_path = typed.startswith(("/", "~", ".")) or typed.count("/") > 1 or typed.endswith(".gguf")
        return looks_like_a_path or os.path.exists(typed)
    return kind == "sampler" and ".py:" in typed


def _file_name(path: str | Path) -> str:
    return os.path.basename(os.path.abspath(os.path.expanduser(path)))


def locations_of(options: Options) -> dict[str, str]:
    """The path that was typed for each local model and sampler, by the name that results know it by."""
    locations: dict[str, str] = {}
    for option, value in options.given():
        for typed in _values(value):
            if _is_local(option.metadata["names"], typed) and typed not in locations.values():
                locations[unused_name(_file_name(typed), locations)] = typed
    return locations


def name_of(options: Options, typed: str) -> str:
    return next((name for name, path in locations_of(options).items() if path == typed), typed)


def _stored(kind: Place | None, value: Any) -> str:
    if kind == "url":
        from bench.engines.serving.address import parse_address

        return parse_address(value).shown
    if kind == "file":  # a prompt set is kept as text, since it may have a name and a mode
        return _file_name(value) if isinstance(value, Path) else parse_set(value).without_folders()
    return _file_name(value) if _is_local(kind, value) else str(value)


def command_line(options: Options) -> list[str]:
    """The command that repeats a run, with no folder and no secret."""
    command, flags = [type(options).__module__.rpartition(".")[2].replace("_", "-")], []
    for option, value in options.given():
        texts = [_stored(option.metadata["names"], item) for item in _values(value)]
        flag = spelling(option.name, value)
        if not option.kw_only:
            command += texts
        elif option.name in _NOT_STORED:
            continue
        elif isinstance(value, bool):
            flags.append(flag)
        else:
            are_numbers = isinstance(_values(value)[0], int | float)
            for text in [",".join(texts)] if are_numbers else texts:
                flags += [f"{flag}={text}"] if text.startswith("-") else [flag, text]
    return command + flags


def model_digest(typed: str) -> str:
    """Tells a local model from another of the same name, and from itself after more training."""
    path = Path(typed).expanduser().resolve()
    files = sorted(child for child in path.iterdir() if child.is_file()) if path.is_dir() else [path]
    stamps = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return hashlib.sha256(json.dumps(stamps).encode()).hexdigest()[:16]
