"""Read the usual config.json of a family that `native` runs, without transformers' classes, which import torch.

Whatever is unusual or faulty is left to them. The tests compare the two readings.
"""

from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

Size = Annotated[int, msgspec.Meta(ge=1)]

_QWEN = {"num_key_value_heads": 32, "sliding_window": 4096, "use_sliding_window": False, "max_window_layers": 28}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "llama": {"eos_token_id": 2},
    "mistral": {"eos_token_id": 2, "num_key_value_heads": 8, "sliding_window": 4096},
    "qwen2": _QWEN | {"layer_types": None},
    "qwen3": _QWEN | {"layer_types": None, "head_dim": 128},
    "phi3": {"eos_token_id": 32000, "original_max_position_embeddings": 4096},
}
# In a family that has no default for one of these, it means something else, or nothing.
_FAMILY_FIELDS = {"use_sliding_window", "max_window_layers", "layer_types", "original_max_position_embeddings"}
# Published configs hold these, and they don't bear on the logits that transformers gives.
_UNREAD = """
    _name_or_path _attn_implementation_autoset architectures auto_map transformers_version dtype torch_dtype
    initializer_range use_cache pad_token_id bos_token_id pretraining_tp attention_dropout resid_pdrop embd_pdrop
    is_llama_config rope_interleaved use_mrope full_attn_mod interpolate_factor lm_head_bias
    transformers.js_config unsloth_fixed unsloth_version
"""
_NEEDED_FOR_ROPE = {
    "default": (),
    "linear": ("factor",),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor"),
    "yarn": ("factor",),
    "longrope": ("short_factor", "long_factor"),
}


class PlainConfig(msgspec.Struct, forbid_unknown_fields=True):
    """What we read of transformers' config, under its names. Sizes that every checkpoint states have no default."""

    name_or_path: str
    model_type: str
    vocab_size: Size
    hidden_size: Size
    intermediate_size: Size
    num_hidden_layers: Size
    num_attention_heads: Size
    max_position_embeddings: Size
    rms_norm_eps: float
    rope_parameters: dict[str, str | bool | int | float | list[float] | None]
    num_key_value_heads: Size | None = None
    head_dim: Size | None = None
    hidden_act: str = "silu"
    tie_word_embeddings: bool = False
    attention_bias: bool = False
    mlp_bias: bool = False
    eos_token_id: int | list[int] | None = None
    sliding_window: Size | None = None
    use_sliding_window: bool = True
    max_window_layers: int = 0
    layer_types: list[Literal["full_attention", "sliding_attention"]] | None = None
    original_max_position_embeddings: Size | None = None

    def __post_init__(self) -> None:
        self.num_key_value_heads = self.num_key_value_heads or self.num_attention_heads
        self.head_dim = self.head_dim or self.hidden_size // self.num_attention_heads
        if self.hidden_size % self.num_attention_heads or self.head_dim % 2:
            raise ValueError("some families refuse such heads")
        if not self.use_sliding_window:
            self.sliding_window = None
        if self.model_type.startswith("qwen") and self.layer_types is None:
            self.layer_types = [
                "sliding_attention" if self.sliding_window and layer >= self.max_window_layers else "full_attention"
                for layer in range(self.num_hidden_layers)
            ]
        if self.layer_types is not None and len(self.layer_types) != self.num_hidden_layers:
            raise ValueError("there must be a type for each layer")

    def get_text_config(self, decoder: bool) -> "PlainConfig":
        """As transformers' configs have it, for models that also read images."""
        return self


def _take_rope(settings: dict[str, Any]) -> dict[str, Any]:
    """Gather into one dict what older files spread over several fields."""
    older, newer = settings.pop("rope_scaling", None), settings.pop("rope_parameters", None)
    rope = {"rope_theta": settings.pop("rope_theta", 10000.0)}
    if "partial_rotary_factor" in settings:
        rope["partial_rotary_factor"] = settings.pop("partial_rotary_factor")
    rope |= older or newer or {}
    if rope.setdefault("rope_type", rope.get("type", "default")) in ("llama3", "yarn", "longrope"):
        original = rope.get("original_max_position_embeddings", settings["max_position_embeddings"])
        rope["original_max_position_embeddings"] = settings.get("original_max_position_embeddings", original)
    return rope


def _has_usual_rope(config: PlainConfig) -> bool:
    rope: dict[str, Any] = config.rope_parameters
    kind, fraction = rope["rope_type"], rope.get("partial_rotary_factor", 1.0)
    if config.model_type == "phi3" and kind not in ("default", "longrope"):  # it calls longrope "yarn" too
        return False
    pairs = int(config.head_dim * fraction) // 2
    if any(len(rope[name]) != pairs for name in _NEEDED_FOR_ROPE["longrope"] if name in rope):
        return False
    return all(isinstance(rope.get(name), int | float | list) for name in ("rope_theta", *_NEEDED_FOR_ROPE[kind]))


def read_plain_config(folder: Path, stored: dict[str, Any]) -> PlainConfig | None:
    """`stored` is the folder's config.json. None unless transformers is known to read the same values from it."""
    try:
        defaults = _DEFAULTS[stored["model_type"]]
        settings = defaults | {name: value for name, value in stored.items() if name not in _UNREAD.split()}
        if (settings.keys() - defaults.keys()) & _FAMILY_FIELDS:
            return None
        rope = _take_rope(settings)
        config = msgspec.convert(settings | {"rope_parameters": rope, "name_or_path": str(folder)}, PlainConfig)
        return config if _has_usual_rope(config) else None
    except (LookupError, TypeError, ValueError):
        return None
