"""Read safetensors files a few rows at a time.

The `safetensors` package maps a file, and mapped pages would count toward memory beside their packed copy.
It still checks each file here, and only the offsets are read from the header.
"""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from decoder._errors import InputError
from decoder.models.config import weight_files
from decoder.models.native.architecture import UnsupportedError
from decoder.models.native.panels import BF16, F16, F32, KINDS, STORAGE

_DTYPES = {BF16: "bfloat16", F16: "float16", F32: "float32"}
_READ_BYTES = 1 << 19  # small enough to stay in the cache until it is packed


@dataclass(frozen=True)
class Tensor:
    name: str
    path: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]

    @property
    def kind(self) -> int:
        if self.dtype not in KINDS:
            raise UnsupportedError(f"{self.name} is stored as {self.dtype}, not as one of {', '.join(KINDS)}")
        return KINDS[self.dtype]

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * int(np.dtype(STORAGE[self.kind]).itemsize)

    def pieces(self) -> Iterator[tuple[int, NDArray[Any]]]:
        """Each piece's first row and its rows, as stored bits. A piece is overwritten by the next."""
        columns, storage = math.prod(self.shape[1:]), np.dtype(STORAGE[self.kind])
        buffer = np.empty((max(1, _READ_BYTES // (columns * storage.itemsize)), columns), storage)
        with self.path.open("rb") as file:
            file.seek(self.offset)
            for first in range(0, self.shape[0], len(buffer)):
                piece = buffer[: self.shape[0] - first]
                if file.readinto(piece.data) != piece.nbytes:
                    raise InputError(f"{self.path} ends within {self.name}: download it again")
                yield first, piece


def list_tensors(folder: Path) -> dict[str, Tensor]:
    files = weight_files(folder)
    if not files or any(path.suffix != ".safetensors" for path in files):
        raise UnsupportedError("it has no model.safetensors")
    tensors = {}
    for path in files:
        try:
            with safe_open(path, "numpy"), path.open("rb") as file:
                header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
                start = file.tell()
        except (OSError, SafetensorError) as error:
            raise InputError(f"{path} is missing or damaged ({error}): download it again") from error
        header.pop("__metadata__", None)
        for name, entry in header.items():
            offset = start + entry["data_offsets"][0]
            tensors[name] = Tensor(name, path, offset, entry["dtype"], tuple(entry["shape"]))
    return tensors


def stored_dtypes(tensors: dict[str, Tensor], wanted: str | None) -> list[str]:
    """Of the matrices, which the engine never converts."""
    stored = sorted({_DTYPES[tensor.kind] for tensor in tensors.values() if len(tensor.shape) == 2})
    if wanted is not None and [wanted] != stored:
        raise UnsupportedError(f"it keeps weights as stored ({', '.join(stored)}), and dtype is {wanted!r}")
    return stored
