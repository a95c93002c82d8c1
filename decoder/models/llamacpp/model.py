"""A GGUF file as a model."""

from pathlib import Path

from decoder._checks import refuse
from decoder._llamacpp import library
from decoder.models.base import Capabilities, Model
from decoder.models.llamacpp.context import LlamaCppCache
from decoder.models.llamacpp.file import GgufFile
from decoder.models.llamacpp.tokenizer import GgufTokenizer
from decoder.models.longrope import RECOMPUTING_FAMILIES, LongropeCache
from decoder.models.step import Cache

# What a GGUF file may carry of its checkpoint's generation config, under that config's names.
_SAMPLING_KEYS = {
    "temp": "temperature",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "penalty_repeat": "repetition_penalty",
}


def _rotary_boundary(weights: GgufFile) -> int | None:
    """The original context of a model with `longrope`, for which alone a converter writes these families' factor."""
    family = weights.metadata("general.architecture")
    if family not in RECOMPUTING_FAMILIES or not weights.metadata(f"{family}.rope.scaling.attn_factor"):
        return None
    return int(weights.metadata(f"{family}.rope.scaling.original_context_length") or 0) or None


class LlamaCppModel(Model):
    backend = "llama.cpp"
    context_length: int
    _flash_attention = -1  # llama.cpp decides

    def __init__(self, path: Path, threads: int, device: str, context_length: int | None) -> None:
        llama = library()
        self._weights = weights = GgufFile(path, device)
        vocab, longest = llama.llama_model_get_vocab(weights.handle), llama.llama_model_n_ctx_train(weights.handle)
        if context_length and context_length > longest:
            refuse("context_length", context_length, f"at most the model's {longest}")
        self.threads, self.context_length = threads, context_length or longest
        self.vocab_size = llama.llama_vocab_n_tokens(vocab)
        self._tokenizer = GgufTokenizer.find(weights)
        self.eos = self._tokenizer.eos if self._tokenizer else ()
        recurrent = llama.llama_model_is_recurrent(weights.handle) or llama.llama_model_is_hybrid(weights.handle)
        self._capabilities = Capabilities(
            cancels=device == "cpu",  # the abort callback is polled only there
            no_rollback="its cache holds recurrent state" if recurrent else None,
            no_rivals="llama.cpp would need a sequence for each guess, and its contexts here hold one",
            same_logits_at_any_width=False,
            same_logits_on_any_threads=False,
        )
        self._rotary_boundary = _rotary_boundary(weights)
        self._facts = {
            "revision": None,
            "dtype": weights.text(llama.llama_model_desc),
            "device": device,
            "weight_bytes": llama.llama_model_size(weights.handle),
        }
        self._generation_config = {
            name: int(value) if name == "top_k" else float(value)
            for key, name in _SAMPLING_KEYS.items()
            if (value := weights.metadata(f"general.sampling.{key}"))
        }

    def _new_cache(self) -> Cache:
        if self._rotary_boundary is None:
            return LlamaCppCache(self, self.context_length)
        # llama.cpp picks the frequencies by a context's size, so the short side's must never grow past the boundary.
        limits = {False: self._rotary_boundary, True: self.context_length}
        return LongropeCache(
            self.threads, self._rotary_boundary, lambda is_long: LlamaCppCache(self, limits[is_long]), recomputes=True
        )
