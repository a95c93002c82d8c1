"""The model protocol, two models for tests and plug-ins, and the backends."""

import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from decoder._checks import one_of, refuse, whole_number
from decoder._cores import default_threads, usable_cores
from decoder._errors import InputError
from decoder.models.base import Model
from decoder.models.tokenizer import Tokenizer

if TYPE_CHECKING:
    from decoder._device import Device

BACKENDS = ("auto", "native", "transformers", "llama.cpp")
_DTYPE_BYTES = {"float32": 4, "float16": 2, "bfloat16": 2}
DTYPES = tuple(_DTYPE_BYTES)
_MAX_THREADS = 1024
_THREADS_BESIDE_A_GPU = 2  # one launches steps, and one may sample meanwhile
_Q8_0_BYTES = 34 / 32  # a block of 32 weights has a 16-bit scale


def _accelerator(device: str) -> "Device | None":
    if device.partition(":")[0] == "cpu":
        return None
    from decoder._device import open_device

    return open_device(device)


def _why_not_native(accelerator: "Device | None") -> str | None:
    if accelerator:
        return accelerator.why_no_triton
    lacking = [name for name in ("register_at_fork", "sched_yield") if not hasattr(os, name)]
    return f"its threads need os.{lacking[0]}, which this operating system lacks" if lacking else None


def _is_gguf(name: str | os.PathLike[str]) -> bool:
    return os.fspath(name).lower().endswith(".gguf")


def _fall_back(name: str, backend: str, lack: Exception) -> None:
    reason = f"backend 'native' can't run {name}: {lack}"
    if backend == "native":
        raise InputError(f"{reason}; use backend 'transformers'") from None
    warnings.warn(f"{reason}; using 'transformers', which is slower", stacklevel=3)


def load_tokenizer(name: str | os.PathLike[str]) -> Tokenizer:
    """The tokenizer of a hub id, a folder or a .gguf file. No weights are fetched or read."""
    found: Tokenizer | None
    if _is_gguf(name):
        from decoder.models.llamacpp.file import GgufFile
        from decoder.models.llamacpp.tokenizer import GgufTokenizer

        found = GgufTokenizer.find(GgufFile(Path(name).expanduser(), vocabulary_only=True))
    else:
        from decoder.models.checkpoint import open_tokenizer

        found = open_tokenizer(os.fspath(name))
    if found is None:
        raise InputError(f"model {os.fspath(name)!r} has no tokenizer")
    return found


def load(
    model: str | os.PathLike[str],
    backend: str = "auto",
    threads: int | None = None,
    device: str = "cpu",
    dtype: object = None,
    context_length: int | None = None,
    revision: str | None = None,
    weights: str | None = None,
) -> Model:
    """Load a hub id, a folder or a .gguf file. A checkpoint's own code is never run.

    "auto" is `native` on a CPU and on CUDA. Where that can't run the checkpoint, it warns and uses `transformers`.
    `weights="q8_0"` quantises them to 8 bits at load. Only `native` on a CPU can, so then nothing falls back.
    """
    if not isinstance(model, str | os.PathLike) or not os.fspath(model):
        refuse("model", model, "a hub id, or the path of a folder or a .gguf file")
    one_of("backend", backend, BACKENDS)
    device = str(device)
    if threads is None:
        threads = default_threads() if device == "cpu" else min(usable_cores(), _THREADS_BESIDE_A_GPU)
    threads = whole_number("threads", threads, 1, _MAX_THREADS)
    dtype = None if dtype is None else one_of("dtype", str(dtype).removeprefix("torch."), DTYPES)
    context_length = None if context_length is None else whole_number("context_length", context_length, 2)
    if weights is not None:
        one_of("weights", weights, ("q8_0",))
        if backend not in ("auto", "native") or _is_gguf(model) or dtype is not None:
            raise InputError(f"weights={weights!r} needs backend 'native', and so no .gguf file and no dtype")
        if device != "cpu":
            refuse("device", device, f"'cpu' for weights={weights!r}")
        backend = "native"

    if backend == "llama.cpp" or _is_gguf(model):
        one_of("backend, for a .gguf file,", backend, ("auto", "llama.cpp"))
        for name, value in (("dtype", dtype), ("revision", revision)):
            if value is not None:
                refuse(name, value, "None for a .gguf file, which is run as it is")
        from decoder.models.llamacpp.model import LlamaCppModel

        return LlamaCppModel(Path(model).expanduser(), threads, device, context_length)

    # Imported here because table and function models needn't pay for the hub's client.
    from decoder.models.checkpoint import open_checkpoint
    from decoder.models.native.architecture import UnsupportedError, read_architecture

    accelerator = _accelerator(device)
    checkpoint = open_checkpoint(os.fspath(model), revision)
    if context_length and context_length > (checkpoint.longest_context or context_length):
        refuse("context_length", context_length, f"at most the model's {checkpoint.longest_context}")
    shape = None
    try:
        if backend == "native" or (backend == "auto" and device.startswith(("cpu", "cuda"))):
            if reason := _why_not_native(accelerator):
                raise UnsupportedError(reason)
            # Most reasons show in the config, and are better given before a download.
            shape = read_architecture(checkpoint.config, context_length)
    except UnsupportedError as error:
        _fall_back(checkpoint.name, backend, error)
    bytes_per_weight = None if dtype is None else _DTYPE_BYTES[dtype]
    checkpoint.fetch_weights(
        accelerator, _Q8_0_BYTES if weights else bytes_per_weight, shape.weight_count if shape else None
    )
    if shape:
        try:
            if accelerator:
                from decoder.models.native.cuda.model import load_on_gpu

                return load_on_gpu(checkpoint, shape, accelerator, threads, dtype, context_length)
            from decoder.models.native.model import load_native

            return load_native(checkpoint, shape, threads, dtype, context_length, weights)
        except UnsupportedError as error:
            _fall_back(checkpoint.name, backend, error)
    from decoder.models.transformers import TransformersModel

    return TransformersModel(checkpoint, threads, accelerator, dtype, context_length)
