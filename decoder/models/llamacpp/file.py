"""A GGUF file, opened by llama.cpp."""

import ctypes
import os
import re
import weakref
from pathlib import Path
from typing import Any

from decoder._checks import refuse
from decoder._errors import InputError
from decoder._llamacpp import library, recent_errors
from decoder.models.footprint import announce, require_room

_ONE_GPU, _ALL_LAYERS = 0, -1


def _stored_bytes(path: Path) -> int:
    """A large model comes in parts, of which the first is named."""
    split = re.fullmatch(r"(.*)-00001-of-(\d{5})\.gguf", path.name)
    if split is None:
        return path.stat().st_size
    parts = (path.with_name(f"{split[1]}-{part:05}-of-{split[2]}.gguf") for part in range(1, int(split[2]) + 1))
    return sum(part.stat().st_size for part in parts if part.exists())


class GgufFile:
    def __init__(self, path: Path, device: str = "cpu", vocabulary_only: bool = False) -> None:
        llama = library()
        if not path.is_file():
            refuse("model", str(path), "a .gguf file that exists, for backend 'llama.cpp' (`hf download` fetches one)")
        if not vocabulary_only:
            size = _stored_bytes(path)
            if device == "cpu":  # llama.cpp finds its own cards, and says when one is full
                require_room(str(path), size)
            announce(str(path), size, device == "cpu")
        self._arguments = (path.absolute(), device, vocabulary_only)
        settings, (kind, _, index) = llama.llama_model_default_params(), device.partition(":")
        settings.vocab_only = vocabulary_only
        settings.n_gpu_layers = 0 if kind == "cpu" else _ALL_LAYERS
        if kind != "cpu" and not (llama.llama_supports_gpu_offload() and (index or "0").isdigit()):
            refuse("device", device, "'cpu', or a GPU such as 'cuda:0' once llama-cpp-python is built for one")
        if index and kind != "cpu":
            settings.split_mode, settings.main_gpu = _ONE_GPU, int(index)
        recent_errors.clear()
        self.handle = llama.llama_model_load_from_file(os.fsencode(path), settings)
        if not self.handle:
            raise InputError(
                f"llama.cpp can't load model {str(path)!r}: {'; '.join(recent_errors) or 'not a GGUF file'}"
            )
        weakref.finalize(self, llama.llama_model_free, self.handle).atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy opens the file again, since the handle means nothing once this object or process is gone."""
        return GgufFile, self._arguments

    def text(self, getter: Any, *key: bytes) -> str | None:
        value = ctypes.create_string_buffer(256)
        return value.value.decode(errors="replace") if getter(self.handle, *key, value, len(value)) >= 0 else None

    def metadata(self, key: str) -> str | None:
        return self.text(library().llama_model_meta_val_str, key.encode())
