"""Which of a checkpoint's tensors make up each layer, checked against its config. Both engines load from this."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from decoder._errors import InputError
from decoder.models.native.architecture import Architecture, UnsupportedError
from decoder.models.native.tensors import Tensor

Gain = TypeVar("Gain")
Product = TypeVar("Product")


@dataclass(frozen=True)
class Linear:
    """One product. The rows of its matrix are those of `weights`, one after another, and likewise its bias."""

    weights: list[Tensor]
    biases: list[Tensor]  # empty if it has none


@dataclass(frozen=True)
class Layer(Generic[Gain, Product]):
    """As stored, or as an engine holds it."""

    attention_gain: Gain
    qkv: Product
    query_gain: Gain | None
    key_gain: Gain | None
    out: Product
    mlp_gain: Gain
    gate_up: Product
    down: Product


StoredLayer = Layer[Tensor, Linear]


@dataclass(frozen=True)
class Layout:
    embedding: Linear
    layers: list[StoredLayer]
    final_gain: Tensor
    head: Linear | None  # None where it is the embedding


class _Reader:
    def __init__(self, shape: Architecture, tensors: dict[str, Tensor]) -> None:
        self._shape, self.unused = shape, dict(tensors)

    def take(self, name: str, *sizes: int) -> Tensor:
        if name not in self.unused:
            raise UnsupportedError(f"it has no tensor {name}")
        tensor = self.unused.pop(name)
        if tensor.shape != sizes:
            raise InputError(f"{name} has shape {tensor.shape}, but config.json implies {sizes}")
        return tensor

    def linear(self, prefix: str, columns: int, **rows: int) -> Linear:
        """`rows` names each module, with its number of rows."""
        biased = [name for name in rows if name in self._shape.biased]
        return Linear(
            [self.take(f"{prefix}{name}.weight", count, columns) for name, count in rows.items()],
            [self.take(f"{prefix}{name}.bias", rows[name]) for name in biased],
        )

    def layer(self, prefix: str) -> StoredLayer:
        shape, attention, mlp = self._shape, f"{prefix}.self_attn.", f"{prefix}.mlp."
        queries, keys, inner = shape.heads * shape.head_size, shape.kv_heads * shape.head_size, shape.intermediate
        if shape.fused:
            qkv = self.linear(attention, shape.hidden, qkv_proj=queries + 2 * keys)
            gate_up = self.linear(mlp, shape.hidden, gate_up_proj=2 * inner)
        else:
            qkv = self.linear(attention, shape.hidden, q_proj=queries, k_proj=keys, v_proj=keys)
            gate_up = self.linear(mlp, shape.hidden, gate_proj=inner, up_proj=inner)
        return Layer(
            attention_gain=self.take(f"{prefix}.input_layernorm.weight", shape.hidden),
            qkv=qkv,
            query_gain=self.take(f"{attention}q_norm.weight", shape.head_size) if shape.normalises_heads else None,
            key_gain=self.take(f"{attention}k_norm.weight", shape.head_size) if shape.normalises_heads else None,
            out=self.linear(attention, queries, o_proj=shape.hidden),
            mlp_gain=self.take(f"{prefix}.post_attention_layernorm.weight", shape.hidden),
            gate_up=gate_up,
            down=self.linear(mlp, inner, down_proj=shape.hidden),
        )


def read_layout(shape: Architecture, tensors: dict[str, Tensor]) -> Layout:
    reader = _Reader(shape, tensors)
    has_head = not shape.tied or "lm_head.weight" in tensors  # transformers too prefers a stored head to a tied one
    layout = Layout(
        layers=[reader.layer(f"model.layers.{index}") for index in range(len(shape.windows))],
        embedding=reader.linear("model.", shape.hidden, embed_tokens=shape.vocab_size),
        head=reader.linear("", shape.hidden, lm_head=shape.vocab_size) if has_head else None,
        final_gain=reader.take("model.norm.weight", shape.hidden),
    )
    # Old checkpoints store the rotary frequencies, which follow from the config.
    if unused := [name for name in reader.unused if not name.endswith("rotary_emb.inv_freq")]:
        raise UnsupportedError(f"it has no use for the tensor {unused[0]}")
    return layout
