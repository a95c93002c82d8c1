"""One model in each engine, loaded when first needed."""

import copy
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import decoder
from bench.experiments.peers.rounds import has_llama_cpp
from bench.experiments.peers.spec import Q8, STORED
from bench.lab.lab import Lab
from decoder import _harness

SIXTEEN_BITS = ("BF16", "F16")
LLAMA_CPP = (*SIXTEEN_BITS, "Q8_0", "Q4_0")

T = TypeVar("T")


class _Stamps:
    """A streamer for `generate` that notes when tokens arrive. The prompt comes first."""

    def __init__(self) -> None:
        self.arrivals: list[tuple[float, int]] = []

    def put(self, tokens: Any) -> None:
        self.arrivals.append((time.perf_counter(), tokens.numel()))

    def end(self) -> None:
        pass


@dataclass(frozen=True)
class Engine:
    name: str
    model: decoder.Model
    precision: str  # STORED or Q8 for ours, and a GGML type for llama.cpp
    flash: bool = False

    @property
    def is_peer(self) -> bool:
        return self.model.backend == "llama.cpp"

    @property
    def family(self) -> str:
        if not self.is_peer:
            return self.name
        return "llama.cpp" if self.precision in SIXTEEN_BITS else f"llama.cpp {self.precision}"


@dataclass
class Engines:
    ours: decoder.Model
    _kept: dict[tuple[Any, ...], Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return "native" if self.ours.backend == "native" else f"decoder on {self.ours.backend}"

    @property
    def folder(self) -> Path:
        folder = _harness.checkpoint_folder(self.ours)
        assert folder is not None  # the command refuses a model without a checkpoint
        return folder

    @property
    def our_precisions(self) -> tuple[str, ...]:
        return (STORED, Q8) if self.ours.backend == "native" and not _harness.is_on_gpu(self.ours) else (STORED,)

    def once(self, key: tuple[Any, ...], make: Callable[[], T]) -> T:
        if key not in self._kept:
            self._kept[key] = make()
        return cast(T, self._kept[key])

    def _quantised(self) -> decoder.Model:
        ours = self.ours
        return decoder.load(self.folder, "native", ours.threads, context_length=ours.context_length, weights=Q8)

    def _gguf(self, precision: str) -> decoder.Model:
        from bench.engines.llama_cpp.to_gguf import write_gguf

        with tempfile.TemporaryDirectory() as scratch:  # a loaded file stays mapped after it is removed
            write_gguf(self.folder, path := Path(scratch, f"{precision}.gguf"), precision)
            return decoder.load(path, threads=self.ours.threads, device=_harness.facts(self.ours)["device"])

    @cached_property
    def has_llama_cpp_engine(self) -> bool:
        if not has_llama_cpp():
            return False
        from bench.engines.llama_cpp.to_gguf import can_convert

        return can_convert(self.folder)

    def _engines_at(self, precision: str) -> list[Engine]:
        if precision == STORED:
            return [Engine(self.name, self.ours, STORED)]
        if precision == Q8:
            return [Engine(f"{self.name} {Q8}", self._quantised(), Q8)] if Q8 in self.our_precisions else []
        if not self.has_llama_cpp_engine:
            return []
        model, engines = self._gguf(precision), []
        for flash in (False, True):  # neither is always faster
            engines.append(Engine(f"llama.cpp {precision}{', flash' * flash}", copy.copy(model), precision, flash))
            _harness.set_flash_attention(engines[-1].model, flash)
        return engines

    def at(self, *precisions: str) -> list[Engine]:
        """Those that can be loaded, in this order."""
        return [
            engine for name in precisions for engine in self.once(("engines", name), partial(self._engines_at, name))
        ]

    def prefill(self, engine: Engine, prompt: list[int], new_tokens: int, sequence: int = 0) -> _harness.Prefill:
        """Each round starts from it and writes over the last round's tokens, so none pays for a new cache."""
        key = ("prefill", engine.name, tuple(prompt), new_tokens, sequence)
        return self.once(key, lambda: _harness.Prefill(engine.model, prompt, len(prompt) + new_tokens))

    def network(self, dtype: str) -> Any:
        import transformers

        def load() -> Any:
            network: Any = transformers.AutoModelForCausalLM.from_pretrained(self.folder, dtype=dtype)
            return network.to(_harness.facts(self.ours)["device"])

        return self.once(("network", dtype), load)

    def generate(self, dtype: str, prompt: list[int], new_tokens: int, **options: Any) -> list[tuple[float, int]]:
        """transformers' own greedy `generate`. Returns when the prompt, and then each batch of tokens, arrived."""
        import torch

        network, stamps = self.network(dtype), _Stamps()
        ids = torch.tensor([prompt], device=network.device)
        options |= {"max_new_tokens": new_tokens, "do_sample": False, "repetition_penalty": 1.0, "pad_token_id": 0}
        with _harness.torch_threads(self.ours.threads), torch.inference_mode():
            network.generate(ids, attention_mask=torch.ones_like(ids), streamer=stamps, **options)
        return stamps.arrivals


def engines_of(lab: Lab, name: str) -> Engines:
    found: Engines = lab.kept.setdefault(("loaded", name), Engines(lab.models[name]))
    return found
