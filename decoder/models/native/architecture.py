"""Read a config into the few numbers that the engine needs, refusing whatever it doesn't implement."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from decoder._errors import InputError
from decoder.models.config import cause
from decoder.models.native import rotary
from decoder.models.plain_config import PlainConfig

FAMILIES = ("llama", "mistral", "qwen2", "qwen3", "phi3")
NO_WINDOW = 2**40

_IMPLEMENTED = """
    vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads head_dim
    hidden_act max_position_embeddings original_max_position_embeddings rms_norm_eps tie_word_embeddings
    rope_parameters attention_bias mlp_bias sliding_window use_sliding_window max_window_layers layer_types
"""
_WITHOUT_EFFECT_ON_LOGITS = """
    initializer_range use_cache pad_token_id bos_token_id eos_token_id pretraining_tp
    attention_dropout resid_pdrop embd_pdrop
"""
# transformers acts on these for every family, though no config class declares them.
_UNDECLARED = {"quantization_config": None, "is_causal": True, "per_layer_config": None}


class UnsupportedError(Exception):
    """The checkpoint is sound, but needs something that this engine lacks."""


@dataclass(frozen=True)
class Architecture:
    vocab_size: int
    hidden: int
    intermediate: int
    heads: int
    kv_heads: int
    head_size: int
    epsilon: float
    windows: tuple[int, ...]  # one a layer
    frequencies: NDArray[np.float32]
    rotary_scale: float
    tied: bool
    fused: bool  # Phi-3 stores q, k and v as one tensor, and gate and up as another
    normalises_heads: bool
    biased: frozenset[str]

    @property
    def weight_count(self) -> int:
        """Of the matrices. Gains and biases are too few to matter."""
        layer = 2 * (self.heads + self.kv_heads) * self.head_size + 3 * self.intermediate
        return self.hidden * (len(self.windows) * layer + self.vocab_size * (1 if self.tied else 2))


def _refuse_unknown_fields(config: Any) -> None:
    """A field that a later transformers adds to one of these families must not pass unnoticed."""
    if isinstance(config, PlainConfig):  # which holds only fields that we know
        return
    import transformers

    given, defaults = config.to_dict(), type(config)().to_dict()
    known = {*_IMPLEMENTED.split(), *_WITHOUT_EFFECT_ON_LOGITS.split(), *transformers.PretrainedConfig().to_dict()}
    for name, default in (defaults | _UNDECLARED).items():
        if name not in known and given.get(name, default) != default:
            raise UnsupportedError(f"it doesn't implement {name}")


def _windows(config: Any) -> tuple[int, ...]:
    window = getattr(config, "sliding_window", None) or NO_WINDOW
    kinds = getattr(config, "layer_types", None)
    if config.model_type in ("qwen2", "qwen3"):
        if unknown := set(kinds or ()) - {"full_attention", "sliding_attention"}:
            raise UnsupportedError(f"it doesn't implement layer_types {sorted(unknown)}")
        return tuple(window if kind == "sliding_attention" else NO_WINDOW for kind in kinds or ())
    if kinds and len(set(kinds)) > 1:
        raise UnsupportedError(f"it doesn't implement mixed layer_types for {config.model_type}")
    if config.model_type == "llama" and window != NO_WINDOW:
        raise UnsupportedError("it doesn't implement sliding_window for llama")
    return (window,) * int(config.num_hidden_layers)


def _rotary(config: Any, head_size: int, context_length: int) -> rotary.Rotary:
    rope = config.rope_parameters
    kind, fraction = rope.get("rope_type"), rope.get("partial_rotary_factor", 1.0)
    if fraction != 1 and config.model_type != "phi3":
        raise UnsupportedError(f"it doesn't implement partial_rotary_factor for {config.model_type}")
    if kind == "longrope" and context_length > (short := rope["original_max_position_embeddings"]):
        raise UnsupportedError(f"its 'longrope' scaling changes past {short} tokens (set context_length={short})")
    if kind not in rotary.KINDS:
        raise UnsupportedError(f"it doesn't implement rope_type {kind!r}")
    found = rotary.read_rotary(config, head_size)
    if 2 * len(found.frequencies) > head_size:
        raise UnsupportedError(f"it doesn't implement an odd head_dim ({head_size})")
    return found


def _biased(config: Any) -> frozenset[str]:
    names = {"q_proj", "k_proj", "v_proj"} if config.model_type == "qwen2" else set()
    if config.model_type in ("llama", "qwen3") and config.attention_bias:
        names |= {"q_proj", "k_proj", "v_proj", "o_proj"}
    if config.model_type == "llama" and config.mlp_bias:
        names |= {"gate_proj", "up_proj", "down_proj"}
    return frozenset(names)


def _faulty(config: Any, fault: str) -> InputError:
    return InputError(f"{os.path.join(config.name_or_path, 'config.json')} has {fault}")


def _check_sizes(config: Any, head_size: int) -> None:
    """Kernels check no bounds."""
    heads, kv_heads = config.num_attention_heads, config.num_key_value_heads
    if heads % kv_heads:
        raise _faulty(config, f"num_attention_heads ({heads}) that is no multiple of num_key_value_heads ({kv_heads})")
    sizes = {"head_dim": head_size, "intermediate_size": config.intermediate_size}
    for name, size in (sizes | {"sliding_window": min(_windows(config))}).items():
        if not isinstance(size, int) or size < 1:
            raise _faulty(config, f"{name} {size!r}, which must be a whole number of at least 1")


def read_architecture(config: Any, context_length: int | None) -> Architecture:
    if config.model_type not in FAMILIES:
        raise UnsupportedError(f"model_type {config.model_type!r} is not one of {', '.join(FAMILIES)}")
    if config.hidden_act not in ("silu", "swish"):
        raise UnsupportedError(f"it doesn't implement hidden_act {config.hidden_act!r}")
    _refuse_unknown_fields(config)
    heads, kv_heads = config.num_attention_heads, config.num_key_value_heads
    head_size = getattr(config, "head_dim", None) or config.hidden_size // heads
    _check_sizes(config, head_size)
    try:
        frequencies, rotary_scale = _rotary(config, head_size, context_length or config.max_position_embeddings)
    except (ArithmeticError, KeyError, TypeError, ValueError) as error:
        raise _faulty(config, f"rotary settings that can't be used ({cause(error)})") from error
    if not np.isfinite(frequencies).all():
        raise _faulty(config, "rotary settings whose frequencies are not finite")
    return Architecture(
        vocab_size=config.vocab_size,
        hidden=config.hidden_size,
        intermediate=config.intermediate_size,
        heads=heads,
        kv_heads=kv_heads,
        head_size=head_size,
        epsilon=config.rms_norm_eps,
        windows=_windows(config),
        frequencies=frequencies,
        rotary_scale=rotary_scale,
        tied=config.tie_word_embeddings,
        fused=config.model_type == "phi3",
        normalises_heads=config.model_type == "qwen3",
        biased=_biased(config),
    )
