"""A GGUF file as a model."""

import ctypes
import os
import weakref
from pathlib import Path
from typing import Any

from decoder._checks import refuse
from decoder._llamacpp import library, recent_errors
from decoder.models.base import Cache, Model
from decoder.models.llamacpp.context import LlamaCppCache
from decoder.models.llamacpp.tokenizer import GgufTokenizer

_NO_VOCABULARY, _ONE_GPU, _ALL_LAYERS = 0, 0, -1
# What a GGUF file may carry of its checkpoint's generation config, under that config's names.
_SAMPLING_KEYS = {
    "temp": "temperature",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "penalty_repeat": "repetition_penalty",
}


class _Weights:
    def __init__(self, path: Path, device: str) -> None:
        llama = library()
        settings, (kind, _, index) = llama.llama_model_default_params(), device.partition(":")
        settings.n_gpu_layers = 0 if kind == "cpu" else _ALL_LAYERS
        if kind != "cpu" and not (llama.llama_supports_gpu_offload() and (index or "0").isdigit()):
            refuse("device", device, "'cpu', or a GPU such as 'cuda:0' once llama-cpp-python is built for one")
        if index and kind != "cpu":
            settings.split_mode, settings.main_gpu = _ONE_GPU, int(index)
        recent_errors.clear()
        self.handle = llama.llama_model_load_from_file(os.fsencode(path), settings)
        if not self.handle:
            raise ValueError(
                f"llama.cpp can't load model {str(path)!r}: {'; '.join(recent_errors) or 'not a GGUF file'}"
            )
        weakref.finalize(self, llama.llama_model_free, self.handle).atexit = False

    def text(self, getter: Any, *key: bytes) -> str | None:
        value = ctypes.create_string_buffer(256)
        return value.value.decode(errors="replace") if getter(self.handle, *key, value, len(value)) >= 0 else None


class LlamaCppModel(Model):
    backend = "llama.cpp"
    _same_logits_at_any_width = _same_logits_on_any_threads = False
    _flash_attention = -1  # llama.cpp decides

    def __init__(self, path: Path, threads: int, device: str, context_length: int | None) -> None:
        llama = library()
        if not path.is_file():
            refuse("model", str(path), "a .gguf file that exists, for backend 'llama.cpp'")
        self._weights = weights = _Weights(path, device)
        vocab, longest = llama.llama_model_get_vocab(weights.handle), llama.llama_model_n_ctx_train(weights.handle)
        if context_length and context_length > longest:
            refuse("context_length", context_length, f"at most the model's {longest}")
        self.threads, self.context_length = threads, context_length or longest
        self.vocab_size = size = llama.llama_vocab_n_tokens(vocab)
        self.eos = ()
        if llama.llama_vocab_type(vocab) != _NO_VOCABULARY:
            self._tokenizer = GgufTokenizer(weights)
            self.eos = tuple(token for token in range(size) if llama.llama_vocab_is_eog(vocab, token))
        if llama.llama_model_is_recurrent(weights.handle) or llama.llama_model_is_hybrid(weights.handle):
            self._no_rollback = "its cache holds recurrent state"
        self._cancels = device == "cpu"  # the abort callback is polled only there
        self._facts = {
            "revision": None,
            "dtype": weights.text(llama.llama_model_desc),
            "device": device,
            "weight_bytes": llama.llama_model_size(weights.handle),
        }
        self._generation_config = {
            name: int(value) if name == "top_k" else float(value)
            for key, name in _SAMPLING_KEYS.items()
            if (value := weights.text(llama.llama_model_meta_val_str, f"general.sampling.{key}".encode()))
        }

    def _new_cache(self) -> Cache:
        return LlamaCppCache(self)
